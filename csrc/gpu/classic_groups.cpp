#include "gpu/classic_groups.h"

#include <numeric>

namespace j2k::gpu {
namespace {

float cost_of(u32 key) {
  return float_of((kCostMask - (key & kCostMask) + (127 << 5)) << 18);
}

// One pass of a counting sort, by a digit that is less than DIGITS.
template <u32 DIGITS, class T, class F>
void sort_by(std::span<const T> from, T* to, F digit) {
  std::array<u32, DIGITS> starts{};
  for (const T& item : from) ++starts[digit(item)];
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0u);
  for (const T& item : from) to[starts[digit(item)]++] = item;
}

} // namespace

u32 most_classic_groups(u64 blocks, u32 schedulers) {
  return u32(min(blocks, max<u64>(blocks / 32 + 256, schedulers)));
}

ClassicGrouper::ClassicGrouper(u32 first, u32 count, u32 schedulers)
    : first_(first),
      count_(count),
      schedulers_(count <= 32 * schedulers ? schedulers : 0),
      items_(2 * size_t(count)) {
  groups_.reserve(most_classic_groups(count, schedulers));
  sorted_.reserve(groups_.capacity());
}

void ClassicGrouper::add(std::span<const u32> keys) {
  // Full groups gain by lanes that have equally many passes. Thin ones do not.
  u32 kept = schedulers_ ? ~(15u << kCostBits) : ~0u;
  for (u32 key : keys) {
    items_[added_] = u64(key & kept) << 32 | (first_ + added_);
    ++added_;
  }
}

// A group takes as long as its slowest lane in every stripe. So the `longest`
// block gets only `its_lanes` to a group, and one of half its cost four times
// as many. False if that makes more than `most` groups.
bool ClassicGrouper::cut(float longest, float its_lanes, size_t most) {
  groups_.clear();
  auto key_at = [&](u32 i) { return u32(items_[i] >> 32); };
  for (u32 at = 0, size; at < count_; at += size) {
    if (groups_.size() == most) return false;
    u32 key = key_at(at);
    float ratio = longest / cost_of(key);
    size = min(u32(min(its_lanes * ratio * ratio, 32.f)), count_ - at);
    while ((key_at(at + size - 1) ^ key) >> kShapeShift) --size;
    groups_.push_back({first_ + at, size, key});
  }
  return true;
}

void ClassicGrouper::write(
    u32* order, ClassicGroup* table, u32 slots, u32 stride, u64 scratch) {
  std::span<u64> items(items_.data(), count_),
      spare(items_.data() + count_, count_);
  sort_by<1 << kCostBits, u64>(
      items, spare.data(), [](u64 item) { return item >> 32 & kCostMask; });
  const float longest = cost_of(u32(spare[0] >> 32));
  sort_by<1 << 12, u64>(
      spare, items.data(), [](u64 item) { return item >> (32 + kCostBits); });
  for (u32 i = 0; i < count_; ++i) order[first_ + i] = u32(items[i]);

  // It searches for the fewest lanes that make no more groups than schedulers.
  float too_few = 1, enough = 32;
  for (u32 step = 0; schedulers_ && step < 7; ++step) {
    float lanes = std::sqrt(too_few * enough);
    (cut(longest, lanes, schedulers_) ? enough : too_few) = lanes;
  }
  cut(longest, enough, count_);
  for (KeyedGroup& group : groups_) {
    for (u64 item : items.subspan(group.first - first_, group.count)) {
      u32 key = u32(item >> 32);
      if ((key & kCostMask) < (group.key & kCostMask)) group.key = key;
    }
  }

  sorted_.resize(groups_.size());
  sort_by<1 << kCostBits, KeyedGroup>(
      groups_, sorted_.data(),
      [](const KeyedGroup& g) { return g.key & kCostMask; });
  for (u32 i = 0; i < slots; ++i) {
    KeyedGroup group = i < sorted_.size() ? sorted_[i] : KeyedGroup{};
    table[size_t(i) * stride] = {group.first, group.count, u32(scratch)};
    scratch += u64(group.count) * classic_state_vec4s(group.key);
  }
}

} // namespace j2k::gpu
