// Lowering turns a Piece into jobs in the kernels' tables. The same walk runs
// twice: first to count what the piece takes, and then, once the counts of the
// pieces before it say where that starts, to write.
#pragma once

#include "gpu/kernels/jobs.h"
#include "plan/plan.h"

namespace j2k::gpu {

// Strips read a little past both ends of the planes that they lift.
inline constexpr u32 kMargin = 32;

// Adds to a total, and returns what it was before.
template <class T>
T take(T& total, const T& amount) {
  T start = total;
  total += amount;
  return start;
}

// What some consecutive blocks take, or where that starts.
struct BlockCounts {
  std::array<u64, BLOCK_KINDS> jobs{};
  u64 coded = 0, scratch = 0, records = 0; // Vec4s

  void operator+=(const BlockCounts& b) {
    for (u32 k = 0; k < BLOCK_KINDS; ++k) jobs[k] += b.jobs[k];
    coded += b.coded, scratch += b.scratch, records += b.records;
  }
  // The HT kernel takes these three tables as one.
  u64 fast_ht() const {
    return jobs[MAGSGN_WIDE] + jobs[MAGSGN_SLIM] + jobs[REFINED_HT];
  }
};

// The same for a launch of the wavelet or resize kernel.
struct LaunchCounts {
  std::array<u64, LEVEL_KINDS> jobs{}, lanes{};
  u64 elements = 0; // of its output

  void operator+=(const LaunchCounts& b) {
    for (u32 k = 0; k < LEVEL_KINDS; ++k) {
      jobs[k] += b.jobs[k], lanes[k] += b.lanes[k];
    }
    elements += b.elements;
  }
};

// The launches that turn coefficients into pixels. They are numbered back from
// the last, since planes have different numbers of levels but end together.
inline constexpr u32 kResizeAlong = 0; // or picks the nearest samples
inline constexpr u32 kResizeDown = 1;
inline constexpr u32 kLastLevel = 2; // then one for each smaller level
inline constexpr u32 kFirstLevels = kLastLevel + 4; // all that are left over
inline constexpr u32 kPixelLaunches = kFirstLevels + 1;

inline bool is_resize(u32 launch) {
  return launch < kLastLevel;
}

struct PieceCounts {
  std::array<LaunchCounts, kPixelLaunches> launches;
  u64 coefficients = 0;
  u64 extras = 0; // Vec4s of palettes, affines and Pixels
};

// The staging buffer, and where in it each table starts.
struct Tables {
  Vec4* vec4s;
  std::array<u32, BLOCK_KINDS> blocks;
  std::array<std::array<u32, LEVEL_KINDS>, kPixelLaunches> launches;
  u32 extras;

  template <class Job>
  Job& at(u32 table, u64 index) const {
    return reinterpret_cast<Job*>(vec4s + table)[index];
  }
};

struct Tuning {
  u32 columns;  // of a lane in an inner level
  bool resized; // whether the plan has a `size`
  u64 samples;  // in a typical sub-batch

  // The pairs of rows in a launch's strips. Taller strips repeat less of each
  // other's work, but may be too few to keep the GPU busy.
  u32 pairs(u32 launch) const;
};

// Where each band's sample (0, 0) would be among the piece's coefficients.
struct BandLayout {
  u32 base, pitch;
};
u64 lay_out_bands(const Piece& piece, std::vector<BandLayout>& bands);

struct BlockIndex {
  u32 band, block; // within that band
};

// Consecutive blocks, band after band, that one task copies.
struct BlockRange {
  BlockIndex first, end;
  BlockCounts counts;
};

struct BlockSummary {
  std::vector<BlockRange> ranges;
  Table<u32> classic_keys; // see classic_groups.h
  u32 classic_kinds = 0;   // a bit for each ClassicKind
  u64 classic_state = 0;
  bool narrow = true;
};
BlockSummary count_blocks(const Piece& piece);

// `coefficients` is where those of the piece start.
void write_blocks(
    const Piece& piece, std::span<const BandLayout> bands, u32 coefficients,
    const BlockRange& range, BlockCounts at, const Tables& tables);

// Rows of an image, which in a sub-batch's output are an array of their own.
struct Rows {
  u32 top, count;
};

// Advances `at`, and writes the jobs unless `tables` is null. The piece's rows
// are among those of `array`, whose pieces are lowered one after another.
void lower_levels(
    const Plan& plan, const Piece& piece, Rows array,
    std::span<const BandLayout> bands, u32 coefficients, const Tuning& tuning,
    PieceCounts& at, const Tables* tables);

size_t block_job_size(u32 kind);
size_t level_job_size(u32 launch, u32 kind);

} // namespace j2k::gpu
