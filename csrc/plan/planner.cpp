#include "plan/planner.h"

#include <stdexcept>

#include "plan/image_plan.h"

namespace j2k {
namespace {

std::pair<double, double> range_of(u32 type) {
  if (is_float(type)) return {-INFINITY, INFINITY};
  double count = std::ldexp(1., 8 * i32(size_of(type)));
  return is_signed_integer(type) ? std::pair(-count / 2, count / 2 - 1)
                                 : std::pair(0., count - 1);
}

Format choose_format(
    std::span<const ImagePlan> images, const Options& options) {
  IntegerType stored;
  for (const ImagePlan& image : images) stored.add(image.type);
  Type type = options.type.value_or(options.scaled ? F32 : stored.type());
  double fill = options.fill;
  if (is_float(type))
    return {type, true, float(fill), encode(float(fill), type)};
  auto [low, high] = range_of(type);
  if (!(fill >= low && fill <= high && fill == std::floor(fill))) {
    // With no image to give a type, their errors are the better message.
    if (!options.type && std::ranges::all_of(images, [](auto& image) {
          return image.error.has_value();
        })) {
      return {F32, true, float(fill), bits_of(float(fill))};
    }
    throw std::invalid_argument(text(
        "[decode] Expected fill to be a whole number from ", i64(low), " to ",
        i64(high), ", got ", fill, ". Give a dtype that holds it."));
  }
  bool scaled = options.scaled || options.clipped || options.size;
  return {type, scaled, float(fill), u32(i64(fill))};
}

// Narrows each clip to the output's range.
void saturate(Piece& piece, u32 type) {
  auto range = range_of(type);
  auto narrow = [&](Affine& a) {
    a.low = clamp(a.low, float(range.first), float(range.second));
    a.high = clamp(a.high, float(range.first), float(range.second));
  };
  auto narrow_all = [&](Target& target) {
    if (target.buffer != Buffer::Output) return;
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

std::vector<Piece> filled(const Group& group, u64 piece_samples) {
  i64 pitch = i64(group.width) * group.channels;
  u64 step = max<u64>(piece_samples / u64(max<i64>(pitch, 1)), 1);
  std::vector<Piece> pieces;
  u32 top = 0;
  do {
    Piece& piece = pieces.emplace_back();
    piece.rows = u32(min<u64>(step, group.height - top));
    piece.elements[size_t(Buffer::Output)] = pitch * piece.rows;
    if (pitch && piece.rows) {
      piece.fills.push_back({Buffer::Output, 0, pitch, pitch, piece.rows});
    }
    top += piece.rows;
  } while (top < group.height);
  return pieces;
}

} // namespace

Plan make_plan(
    size_t count, const std::function<std::shared_ptr<Image>(size_t)>& image,
    const Options& options, ThreadPool& pool) {
  std::vector<ImagePlan> planned(count);
  pool.run(count, [&](size_t i) {
    planned[i] = plan_image(*image(i), options.request(i), options);
  });

  Plan plan;
  plan.format = choose_format(planned, options);
  plan.groups = make_groups(planned, options);
  plan.pieces.reserve(count);
  for (u32 g = 0; g < plan.groups.size(); ++g) {
    const Group& group = plan.groups[g];
    for (u32 slot = 0; slot < group.images.size(); ++slot) {
      ImagePlan& image = planned[group.images[slot]];
      if (image.error) image.pieces = filled(group, options.piece_samples);
      for (Piece& piece : image.pieces) {
        piece.image = group.images[slot], piece.group = g, piece.slot = slot;
        if (plan.format.scaled && !is_float(plan.format.type)) {
          saturate(piece, plan.format.type);
        }
        plan.pieces.push_back(std::move(piece));
      }
    }
  }
  plan.errors.reserve(count);
  plan.warnings.reserve(count);
  for (ImagePlan& image : planned) {
    plan.errors.push_back(std::move(image.error));
    plan.warnings.push_back(std::move(image.warning));
    plan.parses += image.parsed, plan.bytes_read += image.bytes_read;
  }
  return plan;
}

} // namespace j2k
