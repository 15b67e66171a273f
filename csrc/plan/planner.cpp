#include "plan/planner.h"

#include <numeric>
#include <utility>

#include "plan/image_task.h"
#include "plan/lending.h"
#include "plan/output_type.h"

namespace j2k {
namespace {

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

// Groups the images by shape. Failed images keep their slots if there is just
// one shape, and are otherwise left out.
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
  View view = whole_output(options, group.height, group.width, group.channels);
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

// Plans each image by itself. The Fetcher tries an image again until it lacks
// no bytes, and the outer loop until it lacks no foreign cells. Late blocks are
// listed last.
std::vector<ImagePlan> plan_images(
    size_t count, const std::function<std::shared_ptr<Image>(size_t)>& image,
    const Options& options, ThreadPool& pool, Fetcher& fetcher,
    const DecodeForeign& decode) {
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
      bool goes_on = attempt.is_lacking() || task.awaits_foreign() ||
                     !planned[i].late.empty();
      if (!goes_on) waiting[i].reset();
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
    waiting[i]->task.list_late(k);
  });
  for (auto& unfinished : waiting) {
    if (unfinished) unfinished->task.finish_late();
  }
  return planned;
}

// Moves the images' pieces into the plan. Threads share that, since each piece
// is in the cache of the one that planned it, and slow for any other to fetch.
void gather_pieces(
    Plan& plan, std::span<ImagePlan> planned, const Options& options,
    ThreadPool& pool) {
  struct Place {
    u32 image, group, slot;
    size_t first_piece;
  };
  std::vector<Place> places;
  places.reserve(planned.size());
  size_t pieces = 0;
  for (u32 g = 0; g < plan.groups.size(); ++g) {
    const Group& group = plan.groups[g];
    for (u32 slot = 0; slot < group.images.size(); ++slot) {
      ImagePlan& image = planned[group.images[slot]];
      if (image.error) image.pieces = filled(group, options);
      places.push_back({group.images[slot], g, slot, pieces});
      pieces += image.pieces.size();
    }
  }
  plan.pieces.resize(pieces);
  pool.run_in_chunks(places.size(), 16, [&](size_t i) {
    auto [image, group, slot, next] = places[i];
    for (Piece& piece : std::exchange(planned[image].pieces, {})) {
      piece.image = image, piece.group = group, piece.slot = slot;
      saturate(piece, plan);
      plan.pieces[next++] = std::move(piece);
    }
  });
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
    const Options& options, ThreadPool& pool, Fetcher& fetcher,
    const DecodeForeign& decode) {
  PlannedBatch plan;
  std::vector<ImagePlan> planned =
      plan_images(count, image, options, pool, fetcher, decode);
  plan.planar = options.planar, plan.nearest = options.nearest;
  choose_type(plan, planned, options);
  plan.groups = make_groups(planned, options);
  gather_pieces(plan, planned, options, pool);
  // Only images that the caller holds can come twice.
  if (options.keep_parses) lend_bands(plan, options, pool);
  for (const Piece& piece : plan.pieces) {
    plan.needs_cores |= piece.deep;
    plan.workload.samples += u64(std::ranges::max(piece.elements));
    plan.workload.classic_bytes += piece.classic_bytes;
    plan.workload.ht_bytes += piece.ht_bytes;
  }
  plan.errors.reserve(count);
  plan.warnings.reserve(count);
  for (ImagePlan& image : planned) {
    plan.errors.push_back(std::move(image.error));
    plan.warnings.push_back(std::move(image.warning));
    plan.parses += image.parsed;
  }
  plan.read = fetcher.reads.counts;
  return plan;
}

} // namespace j2k
