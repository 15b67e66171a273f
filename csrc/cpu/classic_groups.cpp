#include "cpu/classic_groups.h"

#include <numeric>

namespace j2k::cpu {
namespace {

// Bounds the scratch of a group, whose blocks may differ in shape.
constexpr u32 kMaxColumns = 2048;

// Blocks near in this order make good groups. The large and deep come first.
u32 rank(const Block& block) {
  u32 x = 32 - clz32(block.width - 1), y = 32 - clz32(block.height - 1);
  u32 bytes = bits_of(float(block.bytes + 2)) >> 19 & 255; // its logarithm
  return ~((16 * (x + y) + x) << 16 | block.passes << 8 | bytes);
}

// By rank, a byte at a time. Comparisons would take as long as decoding does,
// where blocks are tiny.
void sort(std::vector<BlockJob>& jobs) {
  std::vector<u64> keys(jobs.size()), moved(jobs.size());
  u32 starts[3][256]{};
  for (size_t i = 0; i < jobs.size(); ++i) {
    keys[i] = u64(i) << 32 | rank(*jobs[i].block);
    for (u32 d = 0; d < 3; ++d) ++starts[d][u8(keys[i] >> 8 * d)];
  }
  for (u32 d = 0; d < 3; ++d) {
    std::exclusive_scan(starts[d], starts[d] + 256, starts[d], 0u);
    for (u64 key : keys) moved[starts[d][u8(key >> 8 * d)]++] = key;
    keys.swap(moved);
  }
  std::vector<BlockJob> sorted;
  sorted.reserve(jobs.size());
  for (u64 key : keys) sorted.push_back(jobs[key >> 32]);
  jobs.swap(sorted);
}

// The most that a group should cost, which is a thread's share of all the work.
// The less it is, the more blocks go alone, and the more work there is.
float longest_group(
    std::span<const BlockJob> jobs, Lanes lanes, float threads) {
  if (threads <= 1) return INFINITY;
  std::vector<float> costs;
  for (const BlockJob& job : jobs) costs.push_back(classic_cost(*job.block));
  // Blocks are never quite alike, so that lanes wait for each other.
  const float in_lane = min(1.5f * lanes.full / float(lanes.count), 1.f);
  auto share = [&](float longest) {
    const float dearest = longest / lanes.full;
    float sum = 0;
    for (float cost : costs) sum += cost > dearest ? cost : cost * in_lane;
    return sum / threads;
  };
  float low = share(INFINITY), high = share(low);
  while (high > 1.02f * low) {
    float middle = (low + high) / 2;
    (share(middle) >= middle ? low : high) = middle;
  }
  return low;
}

// As many of the first jobs as fit in lanes or, if that is no gain, just one.
ClassicGroup first_group(std::span<const BlockJob> jobs, Lanes lanes) {
  u32 width = 0, stripes = 0, count = 0;
  float apart = 0, dearest = 0;
  for (; count < min<size_t>(jobs.size(), lanes.count); ++count) {
    const Block& block = *jobs[count].block;
    width = max<u32>(width, block.width);
    stripes = max<u32>(stripes, (block.height + 3) / 4);
    if (width * stripes > kMaxColumns) break;
    float cost = classic_cost(block);
    // Raw passes are quick alone, but no quicker than others in a lane.
    apart += block.style & BYPASS ? cost * 2 / 3 : cost;
    dearest = max(dearest, cost);
  }
  float used = float(count) / float(lanes.count);
  float together = dearest * std::lerp(lanes.empty, lanes.full, used);
  if (together < apart) return {jobs.first(count), together};
  return {jobs.first(1), classic_cost(*jobs[0].block)};
}

} // namespace

std::vector<ClassicGroup> group_classic(
    std::vector<BlockJob>& jobs, Lanes lanes, float threads) {
  if (jobs.empty()) return {};
  const float longest = longest_group(jobs, lanes, threads);
  sort(jobs);
  auto alone = std::ranges::stable_partition(jobs, [=](const BlockJob& job) {
    return is_ordinary(*job.block) &&
           classic_cost(*job.block) * lanes.full <= longest;
  });
  std::vector<ClassicGroup> groups;
  for (std::span rest(jobs.begin(), alone.begin()); !rest.empty();) {
    groups.push_back(first_group(rest, lanes));
    rest = rest.subspan(groups.back().jobs.size());
  }
  for (const BlockJob& job : alone) {
    groups.push_back({{&job, 1}, classic_cost(*job.block)});
  }
  return groups;
}

} // namespace j2k::cpu
