#include "plan/output_type.h"

#include <limits>
#include <stdexcept>

namespace j2k {
namespace {

std::pair<double, double> range_of(u32 type) {
  double count = std::ldexp(1., i32(bit_count(type)));
  return is_signed_integer(type) ? std::pair(-count / 2, count / 2 - 1)
                                 : std::pair(0., count - 1);
}

// A float type holds a number that it can round without overflowing.
bool holds(Type type, double value) {
  if (!is_float(type)) {
    auto [low, high] = range_of(type);
    return value >= low && value < high + 1 && value == std::floor(value);
  }
  double size = std::abs(value);
  return !std::isfinite(size) ||
         (size <= std::numeric_limits<float>::max() &&
          encode(float(size), type) != encode(INFINITY, type));
}

bool holds_all(Type type, std::span<const double> values) {
  return std::ranges::all_of(values, [&](double v) { return holds(type, v); });
}

// The type that the back ends write for a result of `type`, if any can also
// hold the fill.
std::optional<Type> written_type(
    Type type, const IntegerType& stored, const Options& options) {
  const std::vector<double>& fill = options.fill;
  if (!holds_all(type == F64 ? F32 : type, fill)) return {};
  if (type < U64) return type;
  bool computed = options.scaled || options.clipped || stored.is_mapped();
  bool negative = stored.is_signed() || std::ranges::min(fill) < 0;
  Type integer = negative ? I32 : U32;
  if (!computed && !(type == F64 && options.blends()) && stored.fits(integer) &&
      holds_all(integer, fill)) {
    return integer;
  }
  if (type == F64) return F32;
  bool exact =
      std::ranges::all_of(fill, [](double v) { return float(v) == v; });
  if ((computed || options.blends()) && exact) return F32;
  return {};
}

[[noreturn]] void refuse_fill(Type type, std::span<const double> fill) {
  std::string got;
  for (double v : fill) got += text(got.empty() ? "" : ", ", v);
  std::string expected = "within the range of the dtype and of float32";
  if (!is_float(type)) {
    auto [low, high] = range_of(type == U64 ? U32 : type == I64 ? I32 : type);
    expected = text("a whole number from ", i64(low), " to ", i64(high));
  }
  throw std::invalid_argument(text(
      "[decode] Expected fill to be ", expected, ", got ", got,
      type < U64 ? ". Give a dtype that holds it."
                 : ". A fill must be within 32 bits."));
}

// Whole numbers are written in 32 bits, which cannot hold uint32 as well as
// negative values. The uint32 images fail, since they would wrap.
void refuse_mixed_signs(std::span<ImagePlan> images, const Options& options) {
  bool widened = options.type == I64 && !options.clipped;
  if (options.scaled || (options.type && !widened)) return;
  bool negative = widened && std::ranges::min(options.fill) < 0;
  for (const ImagePlan& image : images) {
    if (image.type.is_mapped()) return; // so floats are written
    negative |= image.type.is_signed();
  }
  for (ImagePlan& image : images) {
    if (!negative || image.type.fits(I32)) continue;
    image.type = {}, image.pieces.clear(), image.warning.reset();
    image.error = {
        Fault::Unsupported,
        "its unsigned 32-bit samples cannot share a result with signed values; "
        "decode them apart, or give signed=True or scale"};
  }
}

} // namespace

void choose_type(
    PlannedBatch& plan, std::span<ImagePlan> images, const Options& options) {
  refuse_mixed_signs(images, options);
  IntegerType stored;
  bool inferred = !options.type && !options.scaled, any_good = false;
  for (const ImagePlan& image : images) {
    stored.add(image.type);
    any_good |= !image.error;
    if (inferred) plan.stored_types.push_back(image.type);
  }
  plan.type = inferred ? stored.type() : options.type.value_or(F32);
  // With no image to give a type, their errors are the better message.
  if (inferred && !any_good && !holds_all(plan.type, options.fill))
    plan.type = F32;
  std::optional<Type> type = written_type(plan.type, stored, options);
  if (!type) refuse_fill(plan.type, options.fill);
  bool real = is_float(*type);
  plan.is_mapped = stored.is_mapped();
  plan.format = {
      *type, real || options.scaled || options.clipped || options.blends() ||
                 plan.is_mapped};
  for (double fill : options.fill) {
    plan.fill.push_back(
        {float(fill), real ? encode(float(fill), *type) : u32(i64(fill))});
  }
}

void saturate(Piece& piece, const Plan& plan) {
  if (!plan.format.scaled || is_float(plan.format.type)) return;
  auto range = range_of(plan.format.type);
  auto narrow = [&](Affine& a) {
    a.low = clamp(a.low, float(range.first), float(range.second));
    a.high = clamp(a.high, float(range.first), float(range.second));
  };
  auto narrow_all = [&](Target& target) {
    if (!is_finished(target.buffer, plan.nearest)) return;
    for (auto& channel : target.channels) narrow(channel.affine);
  };
  for (Store& store : piece.stores) narrow_all(store.target);
  for (Render& render : piece.renders) narrow_all(render.target);
  if (piece.resize) std::ranges::for_each(piece.resize->affines, narrow);
}

} // namespace j2k
