// From a Piece to the kernels' tables. The same walk runs twice: to count what
// the piece takes, and then, with the counts of the pieces before it, to write.
#pragma once

#include "gpu/kernels/jobs.h"
#include "plan/plan.h"

namespace j2k::gpu {

// What a run of blocks takes, or where it starts.
struct BlockCounts {
  std::array<u64, BLOCK_KINDS> jobs{};
  u64 coded = 0, scratch = 0, records = 0; // Quads

  void operator+=(const BlockCounts& b) {
    for (u32 k = 0; k < BLOCK_KINDS; ++k) jobs[k] += b.jobs[k];
    coded += b.coded, scratch += b.scratch, records += b.records;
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

// Launches are numbered from the last: the two of a resize, then five for
// the levels. The first of those chains however many levels are left over.
inline constexpr u32 kResizeLaunches = 2, kLaunches = kResizeLaunches + 5;

struct PieceCounts {
  std::array<LaunchCounts, kLaunches> launches;
  u64 coefficients = 0;
  u64 extras = 0; // Quads of palettes, affines and Pixels
};

// The staging buffer, and where in it each table starts.
struct Tables {
  Quad* quads;
  std::array<u32, BLOCK_KINDS> blocks;
  std::array<std::array<u32, LEVEL_KINDS>, kLaunches> launches;
  u32 extras;

  template <class Job>
  Job& at(u32 table, u64 index) const {
    return reinterpret_cast<Job*>(quads + table)[index];
  }
};

struct Tuning {
  u32 columns;  // of a lane in an inner level
  bool resized; // whether the plan has a `size`
  u64 samples;  // in a typical part

  // Taller strips repeat less of each other's work, but are fewer.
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
struct Slice {
  BlockIndex first, end;
  BlockCounts counts;
};

struct BlockSummary {
  std::vector<Slice> slices;
  std::vector<u32> classic_keys; // see classic_groups.h
  u32 classic_kinds = 0;         // a bit for each ClassicKind
  u64 classic_bytes = 0, classic_state = 0;
  bool narrow = true;
};
BlockSummary count_blocks(const Piece& piece);

// `coefficients` is where the piece's start.
void write_blocks(
    const Piece& piece, std::span<const BandLayout> bands, u32 coefficients,
    const Slice& slice, BlockCounts at, const Tables& tables);

// Rows of an image, which in a part's output are an array of their own.
struct Rows {
  u32 top, count;
};

// Advances `at`, and writes the jobs unless `tables` is null. The piece's rows
// are among those of `run`, whose pieces are lowered one after another.
void lower_levels(
    const Plan& plan, const Piece& piece, Rows run,
    std::span<const BandLayout> bands, u32 coefficients, const Tuning& tuning,
    PieceCounts& at, const Tables* tables);

size_t block_job_size(u32 kind);
size_t level_job_size(u32 launch, u32 kind);

} // namespace j2k::gpu
