#include "gpu/classic_groups.h"

#include <numeric>

namespace j2k::gpu {
namespace {

// A key has a shape of 8 bits above a cost of 10. A shape has log2 of the cells
// down and of the Quads of cells across, and whether the style has segments.
constexpr u32 kCostBits = 10, kCostMask = (1 << kCostBits) - 1;
constexpr u32 kShapeShift = kCostBits;

u32 ceil_log2(u32 x) {
  return u32(std::bit_width(x - 1));
}

// The key holds about 32 * log2(cost), inverted so that slow blocks sort first.
u32 cost_bits(u32 cost) {
  return kCostMask - ((bits_of(float(cost + 1)) >> 18) - (127 << 5));
}
float cost_of(u32 key) {
  return float_of((kCostMask - (key & kCostMask) + (127 << 5)) << 18);
}

u32 state_quads(u32 key) {
  u32 shape = key >> kShapeShift;
  return (4u << (shape >> 4 & 7)) * ((1u << (shape & 15)) + 2);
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

u32 classic_key(const Block& block) {
  u32 shape = ceil_log2((block.height + 3) / 4) |
              ceil_log2((block.width + 15) / 16) << 4 |
              (block.style & (BYPASS | TERMINATE) ? 128 : 0);
  return shape << kShapeShift | cost_bits(block.bytes);
}

u32 most_classic_groups(u64 blocks, u32 schedulers) {
  return u32(min(blocks, max<u64>(blocks / 32 + 256, schedulers)));
}

std::vector<LikeBlocks> group_classic(
    std::span<const u32> keys, u32 first, u32 schedulers, u32* order) {
  const u32 count = u32(keys.size());
  std::vector<u64> items(count), spare(count);
  u32 costliest = kCostMask;
  for (u32 i = 0; i < count; ++i) {
    items[i] = u64(keys[i]) << 32 | (first + i);
    costliest = min(costliest, keys[i] & kCostMask);
  }
  sort_by<1 << kCostBits, u64>(
      items, spare.data(), [](u64 item) { return item >> 32 & kCostMask; });
  sort_by<1 << 12, u64>(
      spare, items.data(), [](u64 item) { return item >> (32 + kCostBits); });
  for (u32 i = 0; i < count; ++i) order[first + i] = u32(items[i]);
  auto key_at = [&](u32 i) { return u32(items[i] >> 32); };
  float longest = cost_of(costliest);

  std::vector<LikeBlocks> groups;
  auto cut = [&](auto lanes_for, size_t most) {
    groups.clear();
    for (u32 at = 0, size; at < count; at += size) {
      if (groups.size() == most) return false;
      u32 key = key_at(at), lanes = min(lanes_for(cost_of(key)), count - at);
      for (size = 1; size < lanes; ++size) {
        u32 next = key_at(at + size);
        if ((next ^ key) >> kShapeShift) break;
        if ((next & kCostMask) >= (key & kCostMask)) continue;
        lanes = min(lanes, lanes_for(cost_of(next)));
        if (size >= lanes) break;
        key = next;
      }
      groups.push_back({first + at, size, key});
    }
    return true;
  };
  if (count <= 32 * schedulers) {
    for (u32 step = 0; step < 16; ++step) {
      bool fits = cut(
          [&](float cost) {
            return u32(min(float(step + 1) * longest / cost, 32.f));
          },
          schedulers);
      if (fits) return groups;
    }
  }
  cut([](float) { return 32u; }, count);
  return groups;
}

u64 write_classic_groups(
    std::span<const LikeBlocks> groups, u64 scratch, ClassicGroup* table) {
  std::vector<LikeBlocks> sorted(groups.size());
  sort_by<1 << kCostBits>(groups, sorted.data(), [](const LikeBlocks& group) {
    return group.key & kCostMask;
  });
  for (auto [first, count, key] : sorted) {
    *table++ = {first, count, u32(scratch)};
    scratch += u64(count) * state_quads(key);
  }
  return scratch;
}

} // namespace j2k::gpu
