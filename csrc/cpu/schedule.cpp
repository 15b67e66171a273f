#include "cpu/schedule.h"

namespace j2k::cpu {
namespace {

// The size of a sub-batch. One of HT blocks should stay in a core's cache. One
// of classic blocks needs enough of them to fill each vector with similar ones.
constexpr u64 kHtSamples = 5 << 17;
constexpr size_t kClassicBytes = 8 << 20;
// One thread lays a sub-batch out, which takes a while for each block.
constexpr u64 kFewBlocks = 2048, kManyBlocks = 8192;

void measure(StoreRange& range, const Store& store) {
  const Piece& piece = *range.piece;
  const u32 size = coefficient_size(piece, store);
  for (const Plane& plane : planes_of(piece, store)) {
    u64 decoded = 0;
    for (const Band& band : bands_of(piece, plane)) {
      if (!band.columns) continue;
      range.bytes += padded(pitch_of(band, size) * band.area.height());
      decoded += band.area.area();
      range.blocks += band.columns * band.rows;
      for (const Block& block : blocks_of(piece, band)) {
        if (!(block.style & HT)) range.classic_cost += classic_cost(block);
      }
    }
    range.samples += max(decoded, store.window.area());
  }
}

void measure(StoreRange& range) {
  const Piece& piece = *range.piece;
  for (const Store& store : stores_of(range)) measure(range, store);
  if (range.first_store) return;
  range.bytes += is_private(piece) ? 0 : buffer_bytes(piece);
  range.samples += inner_elements(piece);
  for (const Fill& fill : piece.fills) {
    range.samples += fill.length * fill.rows / 8;
  }
  for (const Render& render : piece.renders) {
    if (render.pixels) range.samples += render.window.area() * render.channels;
  }
  if (piece.resize) range.samples += elements_of(piece, Buffer::Output);
}

std::vector<StoreRange> ranges_of(const Plan& plan, ThreadPool& pool) {
  std::vector<StoreRange> ranges;
  for (const Piece& piece : plan.pieces) {
    if (piece.deep) continue;
    const u32 stores = u32(piece.stores.size());
    u32 end = buffer_bytes(piece) ? stores : min(stores, 1u);
    ranges.push_back({&piece, 0, end});
    for (; end < stores; ++end) ranges.push_back({&piece, end, end + 1});
  }
  size_t chunk = max<size_t>(ranges.size() / (4 * pool.size()) + 1, 16);
  pool.run_in_chunks(
      ranges.size(), chunk, [&](size_t i) { measure(ranges[i]); });
  return ranges;
}

// Adds sub-batches of about the same size, since a small one at the end would
// leave lanes empty. `fullness` says what fraction of a full one a range takes.
template <class F>
void add_sub_batches(
    Schedule& schedule, std::span<const StoreRange> ranges, F fullness) {
  double left = 0;
  for (const StoreRange& range : ranges) left += fullness(range);
  while (!ranges.empty()) {
    double even = left / max(std::ceil(left), 1.), sum = 0;
    size_t count = 0;
    auto joins = [&](const StoreRange& next) {
      // A cluster's pieces use each other's coefficients.
      const auto& cluster = next.piece->cluster;
      if (cluster && cluster == ranges[count - 1].piece->cluster) return true;
      return sum < even && sum + fullness(next) <= 1;
    };
    do {
      sum += fullness(ranges[count]);
    } while (++count < ranges.size() && joins(ranges[count]));
    schedule.sub_batches.push_back(ranges.first(count));
    ranges = ranges.subspan(count), left -= sum;
  }
}

} // namespace

StoreRange sum_of(std::span<const StoreRange> ranges) {
  StoreRange sum{};
  for (const StoreRange& range : ranges) {
    sum.bytes += range.bytes, sum.samples += range.samples;
    sum.blocks += range.blocks, sum.classic_cost += range.classic_cost;
  }
  return sum;
}

size_t bytes_of(std::span<const StoreRange> ranges) {
  return 2 * kOverread + sum_of(ranges).bytes;
}

Schedule::Schedule(
    const Plan& plan, std::span<void* const> arrays, const Kernels& kernels,
    ThreadPool& pool)
    : plan(plan),
      arrays(arrays),
      kernels(kernels),
      ranges(ranges_of(plan, pool)) {
  const StoreRange all = sum_of(ranges);
  classic_cost = all.classic_cost;
  // The samples of a task that has no classic block.
  constexpr u64 kLeast = 1 << 16, kMost = 1 << 20;
  u64 worth = all.samples / kLeast + u64(classic_cost / kShortTask);
  threads = u32(std::clamp<u64>(worth, 1, pool.size()));
  u64 even = threads == 1 ? kMost : all.samples / (8 * threads);
  task_samples = u32(std::clamp(even, kLeast, kMost));

  // Classic tasks are the longest, so the others are kept for the end. A small
  // batch is not worth dividing for that.
  auto leader = [&](const StoreRange& range) {
    return range.piece->cluster.value_or(range.piece - plan.pieces.data());
  };
  std::vector<bool> is_late(plan.pieces.size(), all.samples > kHtSamples);
  for (const StoreRange& range : ranges) {
    if (range.classic_cost > 0) is_late[leader(range)] = false;
  }
  auto order = [&](const StoreRange& range) {
    return std::pair(bool(is_late[leader(range)]), leader(range));
  };
  if (!std::ranges::is_sorted(ranges, {}, order)) {
    std::ranges::stable_sort(ranges, {}, order);
  }
  auto others = std::ranges::find_if(
      ranges, [&](const StoreRange& range) { return order(range).first; });

  u64 blocks = std::clamp(all.blocks / threads, kFewBlocks, kManyBlocks);
  auto fullness = [=](const StoreRange& range) {
    return max(
        double(range.bytes) / kClassicBytes,
        double(range.blocks) / double(blocks));
  };
  add_sub_batches(*this, {ranges.begin(), others}, fullness);
  classic_sub_batches = sub_batches.size();
  add_sub_batches(*this, {others, ranges.end()}, [&](const StoreRange& range) {
    return max(fullness(range), double(range.samples) / kHtSamples);
  });
}

} // namespace j2k::cpu
