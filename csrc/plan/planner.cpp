#include "plan/planner.h"

#include <limits>
#include <numeric>
#include <stdexcept>

#include "plan/image_plan.h"
#include "plan/lending.h"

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

// The one place that settles the type of a batch.
void choose_type(
    PlannedBatch& plan, std::span<const ImagePlan> images,
    const Options& options) {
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

// Narrows each clip to the output's range.
void saturate(Piece& piece, const Plan& plan) {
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

// The shape that the options give, whatever the images are.
std::optional<Group> shape_without_images(const Options& options) {
  if (options.channels.empty()) return {};
  std::optional<std::array<u32, 2>> size = options.size;
  for (const Request& r : options.requests) {
    if (options.size) break;
    if (!r.region) return {};
    u32 reduce = min(*r.reduce, 32u);
    std::array own{
        ceil_shift(r.region->height, reduce),
        ceil_shift(r.region->width, reduce)};
    if (size.value_or(own) != own) return {};
    size = own;
  }
  auto [height, width] = *size;
  u32 channels = u32(options.channels.size());
  if (!within_limit(height, width, channels, options)) return {};
  return Group{height, width, channels, {}};
}

// Failed images keep their slots if there is just one shape.
std::vector<Group> make_groups(
    std::span<const ImagePlan> images, const Options& options) {
  std::vector<Group> groups;
  std::map<std::array<u32, 3>, size_t> known;
  for (u32 i = 0; i < images.size(); ++i) {
    const ImagePlan& image = images[i];
    if (image.error) continue;
    auto [entry, is_new] = known.try_emplace(
        {image.height, image.width, image.channels}, groups.size());
    if (is_new)
      groups.push_back({image.height, image.width, image.channels, {}});
    groups[entry->second].images.push_back(i);
  }
  if (groups.empty()) {
    if (auto shape = shape_without_images(options)) groups.push_back(*shape);
  }
  if (groups.size() == 1) {
    groups[0].images.resize(images.size());
    for (u32 i = 0; i < images.size(); ++i) groups[0].images[i] = i;
  }
  return groups;
}

// The pieces of a failed image.
std::vector<Piece> filled(const Group& group, const Options& options) {
  i64 row = i64(group.width) * group.channels;
  i64 width = group.width;
  View view = options.planar
                  ? View{Buffer::Output, 0, 1, width, group.height * width}
                  : View{Buffer::Output, 0, group.channels, row, 1};
  u64 step = max<u64>(options.piece_samples / u64(max<i64>(row, 1)), 1);
  std::vector<Piece> pieces;
  u32 top = 0;
  do {
    Piece& piece = pieces.emplace_back();
    piece.top = top;
    piece.rows = u32(min<u64>(step, group.height - top));
    piece.elements[size_t(Buffer::Output)] = row * piece.rows;
    add_fills(
        piece, options, view.at(0, top), group.width, piece.rows,
        group.channels);
    top += piece.rows;
  } while (top < group.height);
  return pieces;
}

// Any thread may call it, while the piece is in its cache.
void add_work(const Piece& piece, Workload& total) {
  u64 classic = 0, ht = 0;
  for (const Block& block : piece.blocks) {
    (block.style & HT ? ht : classic) += block.bytes;
  }
  if (classic)
    __atomic_add_fetch(&total.classic_bytes, classic, __ATOMIC_RELAXED);
  if (ht) __atomic_add_fetch(&total.ht_bytes, ht, __ATOMIC_RELAXED);
}

// Plans each image by itself.
std::vector<ImagePlan> plan_images(
    size_t count, const std::function<std::shared_ptr<Image>(size_t)>& image,
    const Options& options, ThreadPool& pool, Fetcher& fetcher,
    const DecodeForeign& decode, Workload& work) {
  std::vector<ImagePlan> planned(count);
  struct Waiting {
    std::shared_ptr<Image> image;
    ImageTask task;
  };
  std::vector<std::unique_ptr<Waiting>> waiting(count);
  ForeignCells foreign;
  PassingCells passing;
  std::vector<size_t> left(count);
  std::iota(left.begin(), left.end(), 0);
  while (!left.empty()) {
    fetcher.run(left.size(), [&](size_t n, Attempt& attempt) {
      size_t i = left[n];
      if (!waiting[i]) {
        waiting[i].reset(new Waiting{
            image(i),
            {options.request(i), options, foreign, passing, planned[i]}});
      }
      ImageTask& task = waiting[i]->task;
      task.attempt(*waiting[i]->image, attempt);
      if (attempt.is_lacking() || task.awaits_foreign() ||
          !planned[i].late.empty())
        return;
      waiting[i].reset();
      for (const Piece& piece : planned[i].pieces) add_work(piece, work);
    });
    std::erase_if(left, [&](size_t i) {
      return !waiting[i] || !waiting[i]->task.awaits_foreign();
    });
    if (!left.empty()) foreign.decode(decode);
  }

  std::vector<std::pair<size_t, size_t>> late;
  for (size_t i = 0; i < count; ++i) {
    for (size_t k = 0; k < planned[i].late.size(); ++k) late.emplace_back(i, k);
  }
  pool.run(late.size(), [&](size_t n) {
    auto [i, k] = late[n];
    add_work(waiting[i]->task.list_late(k), work);
  });
  for (auto& unfinished : waiting) {
    if (unfinished) unfinished->task.finish_late();
  }
  return planned;
}

} // namespace

bool PlannedBatch::unchanged_without(std::span<const u32> failed) const {
  IntegerType stored;
  bool any_good = false;
  for (u32 i = 0; i < errors.size(); ++i) {
    if (errors[i] || std::ranges::binary_search(failed, i)) continue;
    any_good = true;
    if (!stored_types.empty()) stored.add(stored_types[i]);
  }
  return groups.size() == 1 && any_good &&
         (stored_types.empty() || stored.type() == type);
}

PlannedBatch make_plan(
    size_t count, const std::function<std::shared_ptr<Image>(size_t)>& image,
    const Options& options, ThreadPool& pool, RemoteReads remote,
    const DecodeForeign& decode) {
  PlannedBatch plan;
  Fetcher fetcher(pool, std::move(remote));
  std::vector<ImagePlan> planned =
      plan_images(count, image, options, pool, fetcher, decode, plan.workload);
  refuse_mixed_signs(planned, options);
  plan.planar = options.planar, plan.nearest = options.nearest;
  choose_type(plan, planned, options);
  plan.groups = make_groups(planned, options);
  plan.pieces.reserve(count);
  for (u32 g = 0; g < plan.groups.size(); ++g) {
    const Group& group = plan.groups[g];
    for (u32 slot = 0; slot < group.images.size(); ++slot) {
      ImagePlan& image = planned[group.images[slot]];
      if (image.error) image.pieces = filled(group, options);
      for (Piece& piece : image.pieces) {
        piece.image = group.images[slot], piece.group = g, piece.slot = slot;
        if (plan.format.scaled && !is_float(plan.format.type)) {
          saturate(piece, plan);
        }
        plan.needs_cores |= piece.deep;
        plan.workload.samples += u64(std::ranges::max(piece.elements));
        plan.pieces.push_back(std::move(piece));
      }
    }
  }
  // Only images that the caller holds can come twice.
  if (options.keep_parses)
    plan.workload.classic_bytes -= lend_bands(plan, options, pool);
  plan.errors.reserve(count);
  plan.warnings.reserve(count);
  for (ImagePlan& image : planned) {
    plan.errors.push_back(std::move(image.error));
    plan.warnings.push_back(std::move(image.warning));
    plan.parses += image.parsed;
  }
  plan.read = fetcher.counts();
  return plan;
}

} // namespace j2k
