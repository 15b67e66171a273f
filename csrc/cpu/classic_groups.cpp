#include "cpu/classic_groups.h"

#include <numeric>

namespace j2k::cpu {
namespace {

// What the cost of some blocks depends on, if they share lanes.
class Envelope {
 public:
  void add(const Block& block, u32 copies = 1) {
    width_ = max<u32>(width_, block.width);
    height_ = max<u32>(height_, round_up<u32>(block.height, 4));
    planes_ = max(planes_, coded_planes(block.passes));
    dearest_ = max(dearest_, classic_cost(block));
    sum_ += classic_cost(block) * float(copies);
  }

  // This bounds a group's working memory, since its blocks may differ in shape.
  bool fits() const { return width_ * height_ <= 8192; }

  // Lanes take a step wherever any of them has a decision. The steps are at
  // least those of the dearest block, and at most those of all the blocks, or
  // one for each bit. Measured times follow the geometric mean of the three.
  float cost(ClassicLanes lanes) const {
    float product = dearest_ * sum_ * float(width_ * height_ * planes_);
    float rough_cube_root = float_of(bits_of(product) / 3 + 0x2A514067);
    return lanes.slowness * rough_cube_root;
  }

 private:
  u32 width_ = 0, height_ = 0, planes_ = 0;
  float dearest_ = 0, sum_ = 0;
};

// The cost of a full group of such blocks.
float full_cost(const Block& block, ClassicLanes lanes) {
  Envelope envelope;
  envelope.add(block, lanes.count);
  return envelope.cost(lanes);
}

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
    std::span<const BlockJob> jobs, ClassicLanes lanes, float threads) {
  if (threads <= 1) return INFINITY;
  std::vector<std::pair<float, float>> costs;
  for (const BlockJob& job : jobs) {
    costs.emplace_back(classic_cost(*job.block), full_cost(*job.block, lanes));
  }
  // Blocks are never quite alike, so that lanes wait for each other.
  const float in_lane = 1.5f / float(lanes.count);
  auto share = [&](float longest) {
    float sum = 0;
    for (auto [alone, full] : costs) {
      sum += full > longest ? alone : min(alone, full * in_lane);
    }
    return sum / threads;
  };
  float low = share(INFINITY), high = share(low);
  while (high > 1.02f * low) {
    float middle = (low + high) / 2;
    (share(middle) >= middle ? low : high) = middle;
  }
  return low;
}

// The cheapest way to decode the jobs from some place on: so many together, or
// else each of them alone, and then the best way for the rest.
struct Choice {
  float total = INFINITY;
  u32 count = 0;
  float together = 0; // 0 if they go alone
};

// A Choice for each place in the sorted jobs where a group may begin.
std::vector<Choice> choose(
    std::span<const BlockJob> jobs, ClassicLanes lanes, float longest) {
  std::vector<Choice> choices(jobs.size() + 1);
  choices.back().total = 0;
  // Other threads wait for this, so it tries fewer places among many blocks.
  // Small ones decode so soon that they are only tried in full groups.
  const size_t spacing =
      min<size_t>(std::bit_ceil(jobs.size() / 256 + 1), lanes.count);
  for (size_t first = jobs.size(); first;) {
    const size_t full = (first - 1) / lanes.count * lanes.count;
    const Block& largest = *jobs[full].block;
    first = largest.width * largest.height <= 256
                ? full
                : (first - 1) / spacing * spacing;

    Envelope envelope;
    float apart = 0;
    Choice& best = choices[first];
    for (u32 n = 1; n <= min<size_t>(lanes.count, jobs.size() - first); ++n) {
      const Block& block = *jobs[first + n - 1].block;
      envelope.add(block);
      // Raw passes are quick alone, but no quicker than others in a lane.
      apart += classic_cost(block) * (block.style & BYPASS ? 0.67f : 1);
      const float rest = choices[first + n].total;
      if (rest == INFINITY) continue;
      if (apart + rest < best.total) best = {apart + rest, n};
      const float cost = envelope.cost(lanes);
      if (envelope.fits() && cost <= longest && cost + rest < best.total) {
        best = {cost + rest, n, cost};
      }
    }
  }
  return choices;
}

} // namespace

std::vector<ClassicGroup> group_classic(
    std::vector<BlockJob>& jobs, ClassicLanes lanes, float threads) {
  if (jobs.empty()) return {};
  const float longest = longest_group(jobs, lanes, threads);
  sort(jobs);
  auto unfit = std::ranges::stable_partition(jobs, [=](const BlockJob& job) {
    return is_ordinary(*job.block) &&
           (threads <= 1 || full_cost(*job.block, lanes) <= longest);
  });
  std::vector<ClassicGroup> groups;
  auto add_alone = [&](std::span<const BlockJob> some) {
    for (const BlockJob& job : some) {
      groups.push_back({{&job, 1}, classic_cost(*job.block)});
    }
  };
  const std::span<const BlockJob> fit(jobs.begin(), unfit.begin());
  // The limit is rough, and must not break up a group that is just over it.
  const std::vector<Choice> choices = choose(fit, lanes, 1.1f * longest);
  for (size_t i = 0; i < fit.size(); i += choices[i].count) {
    auto some = fit.subspan(i, choices[i].count);
    if (choices[i].together) {
      groups.push_back({some, choices[i].together});
    } else {
      add_alone(some);
    }
  }
  add_alone(unfit);
  return groups;
}

} // namespace j2k::cpu
