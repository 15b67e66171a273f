#include "cpu/classic_groups.h"

#include <numeric>

namespace j2k::cpu {
namespace {

// Consecutive jobs, and what their cost depends on.
struct Run {
  u32 count = 0, width = 0, height = 0, planes = 0;
  float dearest = 0, apart = 0; // costs alone: the highest, and their sum

  explicit Run(const Block& block)
      : count(1),
        width(block.width),
        height(round_up<u32>(block.height, 4)),
        planes(coded_planes(block.passes)),
        dearest(classic_cost(block)),
        // Raw passes are quick alone, but no quicker than others in a lane.
        apart(dearest * (block.style & BYPASS ? 0.67f : 1)) {}

  void add(const Run& b) {
    count += b.count, apart += b.apart;
    width = max(width, b.width), height = max(height, b.height);
    planes = max(planes, b.planes), dearest = max(dearest, b.dearest);
  }

  // This bounds a group's working memory, since its blocks may differ in shape.
  bool fits() const { return width * height <= 8192; }

  // Lanes take a step wherever any of them has a decision. The steps are at
  // least those of the dearest block, and at most one for each bit. Measured
  // times follow the geometric mean of the two, and rise a little with the
  // number of blocks.
  float together(ClassicLanes lanes) const {
    const float steps = std::sqrt(dearest * float(width * height * planes));
    return lanes.slowness * steps * float(96 + count) / 128;
  }
};

// A class of similar shapes, which is higher for the larger.
u32 shape_of(const Block& block) {
  u32 x = 32 - clz32(block.width - 1), y = 32 - clz32(block.height - 1);
  return 16 * (x + y) + x;
}

// Blocks near in this order make good groups. The large and deep come first.
u32 rank(const Block& block) {
  u32 bytes = bits_of(float(block.bytes + 2)) >> 19 & 255; // its logarithm
  return ~(shape_of(block) << 16 | coded_planes(block.passes) << 8 | bytes);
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

// The runs that a group may begin with. Other threads wait while the groups are
// chosen, so the runs are longer among many blocks. Small blocks decode so soon
// that they are only tried 32 at a time.
std::vector<Run> runs_of(std::span<const BlockJob> jobs, u32 lanes) {
  const u32 usual =
      min(max(std::bit_ceil<u32>(jobs.size() / 256 + 1), lanes / 16), lanes);
  std::vector<Run> runs;
  while (!jobs.empty()) {
    const Block& first = *jobs[0].block;
    const bool is_small = first.width * first.height <= 256;
    const size_t most =
        min<size_t>(is_small ? min(lanes, 32u) : usual, jobs.size());
    Run& run = runs.emplace_back(first);
    while (run.count < most &&
           (is_small || shape_of(*jobs[run.count].block) == shape_of(first))) {
      run.add(Run(*jobs[run.count].block));
    }
    jobs = jobs.subspan(run.count);
  }
  return runs;
}

// The groups that cost least in all, if none in lanes may cost over `limit`.
class Cut {
 public:
  Cut(std::span<const BlockJob> sorted, ClassicLanes lanes, float limit) {
    // A block is set aside if a group of up to 32 like it would pass the limit.
    // That leaves the others next to each other, so that they can form groups.
    jobs.reserve(sorted.size());
    std::vector<BlockJob> aside;
    for (const BlockJob& job : sorted) {
      Run like(*job.block);
      like.count = min(lanes.count, 32u);
      const bool suits = is_ordinary(*job.block) &&
                         (limit == INFINITY || like.together(lanes) <= limit);
      (suits ? jobs : aside).push_back(job);
    }
    choose(lanes, limit);
    for (const BlockJob& job : aside) {
      total += Run(*job.block).apart;
      add_alone(jobs.emplace_back(job));
    }
  }

  // When so many threads will have finished.
  float time(float threads) const { return max(total / threads, longest); }

  std::vector<BlockJob> jobs;
  std::vector<ClassicGroup> groups; // which point into `jobs`
  float total = 0, longest = 0;     // of all groups; of one in lanes

 private:
  // The cheapest way to decode the jobs from some run on: so many together, or
  // else each of them alone, and then the best way from the `next` run on.
  struct Way {
    float total = 0, together = 0;
    u32 count = 0;
    size_t next = 0;
  };

  void choose(ClassicLanes lanes, float limit) {
    const std::vector<Run> runs = runs_of(jobs, lanes.count);
    std::vector<Way> ways(runs.size() + 1);
    for (size_t first = runs.size(); first--;) {
      Run run = runs[first];
      Way best{run.apart + ways[first + 1].total, 0, run.count, first + 1};
      for (size_t next = first + 1;; run.add(runs[next++])) {
        const float cost = run.together(lanes);
        if (run.count > lanes.count || !run.fits() || cost > limit) break;
        if (float sum = cost + ways[next].total; sum < best.total) {
          best = {sum, cost, run.count, next};
        }
        if (next == runs.size()) break;
      }
      ways[first] = best;
    }
    total = ways[0].total;
    std::span<const BlockJob> rest = jobs;
    for (Way way = ways[0]; way.count; way = ways[way.next]) {
      const auto some = rest.first(way.count);
      rest = rest.subspan(way.count);
      longest = max(longest, way.together);
      if (way.together) {
        groups.push_back({some, way.together});
      } else {
        for (const BlockJob& job : some) add_alone(job);
      }
    }
  }

  void add_alone(const BlockJob& job) {
    groups.push_back({{&job, 1}, classic_cost(*job.block)});
  }
};

} // namespace

std::vector<ClassicGroup> group_classic(
    std::vector<BlockJob>& jobs, ClassicLanes lanes, float threads) {
  if (jobs.empty()) return {};
  sort(jobs);
  Cut best(jobs, lanes, INFINITY);
  // One group may keep the other threads waiting. But the less a group may
  // cost, the more blocks go alone, and the more work there is. The best limit
  // is about a thread's share of the work that it leads to.
  float low = best.total / threads, high = best.longest;
  for (u32 round = 0; round < 3 && high > 1.05f * low; ++round) {
    const float limit = std::sqrt(low * high);
    Cut cut(jobs, lanes, limit);
    const float share = cut.total / threads;
    low = max(low, min(share, limit));
    high = min(high, max(share, cut.longest));
    if (cut.time(threads) < best.time(threads)) best = std::move(cut);
  }
  jobs = std::move(best.jobs);
  return std::move(best.groups);
}

} // namespace j2k::cpu
