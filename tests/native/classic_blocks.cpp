// Seeded blocks of every style and shape, through each SIMD level that this
// processor runs, against the reference.
#include <cstdio>
#include <random>

#include "cpu/decode.h"
#include "cpu/kernels.h"
#include "cpu/reference/reference.h"

using namespace j2k;
using cpu::BlockJob;

namespace {

struct Simd {
  std::string name;
  const cpu::Kernels& kernels;
};

std::vector<Simd> levels() {
  std::vector<Simd> found;
  for (const std::string& name : cpu::simd_levels()) {
    if (auto* kernels = cpu::kernels_of(name))
      found.push_back({name, *kernels});
  }
  return found;
}

std::mt19937 generator(1);

u32 between(u32 low, u32 high) {
  return low + generator() % (high - low + 1);
}
bool one_in(u32 n) {
  return generator() % n == 0;
}

// Any bytes decode to something. A stretch of ones makes the contexts skewed
// and the planes sparse; unless `damaged`, no marker ends the segment early.
std::vector<u8> coded_bytes(u32 size, bool damaged) {
  std::vector<u8> bytes(size);
  for (u32 i = 0, ones = 0; i < size; ++i) {
    if (!ones && one_in(60)) ones = between(1, 24);
    bytes[i] = u8(ones ? 0xFF : generator());
    if (i && bytes[i - 1] == 0xFF && !(damaged && one_in(20))) {
      bytes[i] = u8(ones && !one_in(8) ? 0x7F : generator() % 0x90);
    }
    ones -= ones > 0;
  }
  return bytes;
}

struct Case {
  Block block{};
  std::vector<std::vector<u8>> bytes; // apart, for the address sanitizer
  std::vector<Chunk> chunks;
  bool narrow;
  std::vector<i32> expected;

  Case(u32 width, u32 height, u32 planes) {
    block.width = u16(one_in(3) ? between(1, width) : width);
    block.height = u16(one_in(3) ? between(1, height) : height);
    block.planes = u8(one_in(2) ? between(1, planes) : planes);
    block.reversible = one_in(2);
    u32 room = block.reversible ? 31 : 30;
    if (block.planes > room || one_in(8)) {
      block.roi = u8(between(max<u32>(block.planes, room + 1) - room, 30));
    }
    u32 all = 3 * block.planes - 2;
    block.passes = u8(one_in(2) ? between(1, all) : all);
    block.style = u8(one_in(3) ? 0 : generator() % 64);
    block.orientation = u8(generator() % 4);
    narrow = block.planes <= 15 && one_in(2);
    add_chunks();
    expected.resize(block.width * block.height);
    cpu::reference::decode_classic(
        {&block, chunks, reinterpret_cast<u8*>(expected.data()),
         4u * block.width, 4});
  }

  void add_chunks() {
    u32 segments = segment_of(block.style, block.passes - 1) + 1;
    u32 enough = block.width * block.height * block.passes / 16 / segments + 2;
    bool damaged = one_in(4);
    for (u32 segment = 0; segment < segments; ++segment) {
      for (u32 n = one_in(10) ? between(0, 3) : 1; n > 0; --n) {
        u32 size = one_in(1000) ? 70000 : between(0, enough);
        bytes.push_back(coded_bytes(size, damaged));
        chunks.push_back({bytes.back().data(), size, segment});
        block.bytes += size;
      }
    }
    block.chunks = u8(chunks.size());
  }

  // The output has gaps between its rows, which must stay as they are.
  template <class T>
  std::vector<u8> output(bool decoded) const {
    std::vector<T> samples(pitch() * (block.height - 1) + block.width, 0x5A5A);
    for (u32 i = 0; i < expected.size() && decoded; ++i) {
      samples[i / block.width * pitch() + i % block.width] = T(expected[i]);
    }
    auto* first = reinterpret_cast<u8*>(samples.data());
    return {first, first + samples.size() * sizeof(T)};
  }
  std::vector<u8> output(bool decoded) const {
    return narrow ? output<i16>(decoded) : output<i32>(decoded);
  }
  u32 pitch() const { return block.width + 3; }
};

// Small rounds take the path for single blocks, and large ones fill lanes.
std::vector<Case> make_round(u32 round) {
  constexpr u32 kShapes[][2] = {{64, 64},  {4, 4},    {32, 32},
                                {1024, 4}, {16, 8},   {4, 1024},
                                {8, 16},   {128, 32}, {819, 5}};
  constexpr u32 kPlanes[] = {3, 8, 16, 31, 12, 60, 7};
  std::vector<Case> cases;
  for (u32 n = one_in(4) ? between(1, 4) : between(8, 80); n > 0; --n) {
    auto [width, height] = kShapes[(one_in(8) ? generator() : round) % 9];
    cases.emplace_back(width, height, kPlanes[round % 7]);
  }
  return cases;
}

bool check(const Simd& level, const std::vector<Case>& cases, float threads) {
  std::vector<std::vector<u8>> outputs;
  std::vector<BlockJob> jobs;
  for (const Case& c : cases) {
    outputs.push_back(c.output(false));
    const u32 size = c.narrow ? 2 : 4;
    jobs.push_back(
        {&c.block, c.chunks, outputs.back().data(), c.pitch() * size, size});
  }
  // Lanes that cost nothing take any blocks, however unlike.
  cpu::ClassicLanes lanes = level.kernels.classic_lanes;
  if (threads == 1 && cases.size() > 4) lanes.slowness = 1e-3f;
  cpu::Runner runner;
  size_t grouped = 0;
  for (const auto& group : cpu::group_classic(jobs, lanes, threads)) {
    level.kernels.decode_classic(group, runner);
    grouped += group.jobs.size();
  }
  if (grouped != cases.size()) {
    std::printf("%zu of %zu blocks were grouped\n", grouped, cases.size());
    return false;
  }
  for (size_t i = 0; i < cases.size(); ++i) {
    if (outputs[i] == cases[i].output(true)) continue;
    const Block& b = cases[i].block;
    std::printf(
        "%s differs on block %zu of %zu: %d x %d, %d planes, %d passes, style "
        "%d, orientation %d, ROI %d\n",
        level.name.c_str(), i, cases.size(), b.width, b.height, b.planes,
        b.passes, b.style, b.orientation, b.roi);
    return false;
  }
  return true;
}

} // namespace

int main() {
  size_t blocks = 0;
  for (u32 round = 0; round < 9 * 7; ++round) {
    const std::vector<Case> cases = make_round(round);
    for (const Simd& level : levels()) {
      // With more threads, the groups are cut again to share the work.
      for (u32 threads : {1u, 2 + round % 5}) {
        if (!check(level, cases, float(threads))) return 1;
      }
    }
    blocks += cases.size();
  }
  for (const Simd& level : levels()) {
    std::printf(
        "%s: %zu blocks equal the reference\n", level.name.c_str(), blocks);
  }
}
