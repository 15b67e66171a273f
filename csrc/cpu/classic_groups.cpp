#include "cpu/classic_groups.h"

#include <numeric>

namespace j2k::cpu {
namespace {

// What the cost of some blocks depends on, if they share lanes.
class Envelope {
 public:
  void add(const Block& block) {
    width_ = max<u32>(width_, block.width);
    height_ = max<u32>(height_, round_up<u32>(block.height, 4));
    planes_ = max(planes_, coded_planes(block.passes));
    dearest_ = max(dearest_, classic_cost(block));
  }

  // This bounds a group's working memory, since its blocks may differ in shape.
  bool fits() const { return width_ * height_ <= 8192; }

  // Lanes take a step wherever any of them has a decision. The steps are at
  // least those of the dearest block, and at most one for each bit. Measured
  // times follow the geometric mean of the two, however many blocks there are.
  float cost(ClassicLanes lanes) const {
    const float bits = float(width_ * height_ * planes_);
    return lanes.slowness * std::sqrt(dearest_ * bits);
  }

 private:
  u32 width_ = 0, height_ = 0, planes_ = 0;
  float dearest_ = 0;
};

// No group that has this block in it costs less.
float least_cost(const Block& block, ClassicLanes lanes) {
  Envelope envelope;
  envelope.add(block);
  return envelope.cost(lanes);
}

// Blocks near in this order make good groups. The large and deep come first.
u32 rank(const Block& block) {
  u32 x = 32 - clz32(block.width - 1), y = 32 - clz32(block.height - 1);
  u32 bytes = bits_of(float(block.bytes + 2)) >> 19 & 255; // its logarithm
  return ~((16 * (x + y) + x) << 16 | coded_planes(block.passes) << 8 | bytes);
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

// Raw passes are quick alone, but no quicker than others in a lane.
float cost_alone(const Block& block) {
  return classic_cost(block) * (block.style & BYPASS ? 0.67f : 1);
}

void add_alone(std::span<const BlockJob> jobs, std::vector<ClassicGroup>& to) {
  for (const BlockJob& job : jobs) {
    to.push_back({{&job, 1}, classic_cost(*job.block)});
  }
}

// The cheapest way to decode the jobs from some place on: so many together, or
// else each of them alone, and then the best way for the rest.
struct Choice {
  float total = INFINITY;
  u32 count = 0;
  float together = 0; // 0 if they go alone
};

// Cuts sorted jobs into the groups that cost least in all.
class Cutter {
 public:
  Cutter(std::span<BlockJob> jobs, ClassicLanes lanes)
      : jobs_(jobs), lanes_(lanes), choices_(jobs.size() + 1) {
    choices_.back().total = 0;
    choose(0, jobs.size(), INFINITY);
  }

  // Cuts them again if one group would keep the other threads waiting. The less
  // a group may cost, the more blocks go alone, and the more work there is.
  void balance(float threads) {
    float low = choices_[0].total / threads, high = longest();
    if (high <= low) return;
    size_t heavy = jobs_.size();
    while (heavy && least_cost(*jobs_[heavy - 1].block, lanes_) < 0.7f * low) {
      --heavy;
    }
    const std::vector<BlockJob> sorted(jobs_.begin(), jobs_.begin() + heavy);
    float best = INFINITY, soonest = high, limit = INFINITY;
    for (u32 round = 0; round < 3 && high > 1.05f * low; ++round) {
      cut_within(limit = std::sqrt(low * high), sorted);
      const float share = choices_[0].total / threads, group = longest();
      if (max(share, group) < soonest)
        soonest = max(share, group), best = limit;
      if (share > limit) {
        low = limit, high = min(high, share);
      } else {
        low = max(low, share), high = min(group, limit);
      }
    }
    if (best != limit) cut_within(best, sorted);
  }

  void add_to(std::vector<ClassicGroup>& groups) const {
    for (size_t i = 0; i < jobs_.size(); i += choices_[i].count) {
      auto some = jobs_.subspan(i, choices_[i].count);
      if (choices_[i].together) {
        groups.push_back({some, choices_[i].together});
      } else {
        add_alone(some, groups);
      }
    }
  }

 private:
  float longest() const {
    float most = 0;
    for (size_t i = 0; i < jobs_.size(); i += choices_[i].count) {
      most = max(most, choices_[i].together);
    }
    return most;
  }

  // `heavy` are the first jobs. Those that are too dear for any group move to
  // the front, which brings the others together.
  void cut_within(float limit, std::span<const BlockJob> heavy) {
    auto is_dear = [&](const BlockJob& job) {
      return least_cost(*job.block, lanes_) > limit;
    };
    auto others = std::ranges::copy_if(heavy, jobs_.begin(), is_dear).out;
    std::ranges::remove_copy_if(heavy, others, is_dear);
    const size_t dear = others - jobs_.begin();
    choose(dear, min(heavy.size() + 1, jobs_.size()), limit);
    if (!dear) return;
    choices_[0] = {choices_[dear].total, u32(dear)};
    for (const BlockJob& job : jobs_.first(dear)) {
      choices_[0].total += cost_alone(*job.block);
    }
  }

  // Makes the Choices from `begin` to `end`, given those after them.
  void choose(size_t begin, size_t end, float limit) {
    std::fill(choices_.begin() + begin, choices_.begin() + end, Choice{});
    // Other threads wait for this, so it tries fewer places among many blocks.
    // Small ones decode so soon that they are only tried in full groups.
    const size_t lanes = lanes_.count;
    const size_t spacing = min(std::bit_ceil(jobs_.size() / 256 + 1), lanes);
    for (size_t first = end; first > begin;) {
      const Block& largest = *jobs_[(first - 1) / lanes * lanes].block;
      const size_t step =
          largest.width * largest.height <= 256 ? lanes : spacing;
      first = max((first - 1) / step * step, begin);

      Envelope envelope;
      float apart = 0;
      Choice& best = choices_[first];
      for (u32 n = 1; n <= min(lanes, jobs_.size() - first); ++n) {
        const Block& block = *jobs_[first + n - 1].block;
        envelope.add(block);
        apart += cost_alone(block);
        const float rest = choices_[first + n].total;
        if (rest == INFINITY) continue;
        if (apart + rest < best.total) best = {apart + rest, n};
        const float cost = envelope.cost(lanes_);
        if (envelope.fits() && cost <= limit && cost + rest < best.total) {
          best = {cost + rest, n, cost};
        }
      }
    }
  }

  const std::span<BlockJob> jobs_;
  const ClassicLanes lanes_;
  std::vector<Choice> choices_; // by place; endless where no group may begin
};

} // namespace

std::vector<ClassicGroup> group_classic(
    std::vector<BlockJob>& jobs, ClassicLanes lanes, float threads) {
  if (jobs.empty()) return {};
  sort(jobs);
  auto odd = std::ranges::stable_partition(
      jobs, [](const BlockJob& job) { return is_ordinary(*job.block); });
  Cutter cutter({jobs.begin(), odd.begin()}, lanes);
  if (threads > 1) cutter.balance(threads);
  std::vector<ClassicGroup> groups;
  cutter.add_to(groups);
  add_alone(odd, groups);
  return groups;
}

} // namespace j2k::cpu
