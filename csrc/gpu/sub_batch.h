// A sub-batch is as many consecutive Pieces of a plan as a GPU decodes at once.
// It has one staging buffer, which the host fills with their coded bytes and
// the kernels' tables, and one sequence of launches.
#pragma once

#include "common/thread_pool.h"
#include "gpu/classic_groups.h"
#include "gpu/lowering.h"

namespace j2k::gpu {

struct Device {
  // What one sub-batch should take at most: device memory; coded bytes, which
  // bound a launch's time; and those of classic blocks, which take far longer.
  u64 most_bytes, most_coded_bytes, most_classic_bytes;
  u32 schedulers; // see ClassicGrouper
  u32 columns;    // the kernels' COLUMNS
  bool narrow;    // whether their NARROW is 16-bit
};

enum class Kernel { Classic, Ht, Coefficients, Wavelet, Resize };

struct Launch {
  Kernel kernel;
  u32 header; // where its LaunchHeader is, in Vec4s
  u64 threads;
  u64 words; // of output
  u32 kinds; // a bit for each kind of job that it has
};

// The last launch writes these one after another. Each holds whole images of a
// Group, or some rows of one image.
struct OutputArray {
  u32 group, images, rows;
};

class SubBatch {
 public:
  static std::vector<std::unique_ptr<SubBatch>> split(
      const Plan& plan, const Device& device, ThreadPool& pool);

  // Whether its coefficients have 16 bits.
  bool narrow() const { return narrow_; }

  // The staging buffer has vec4s() for the kernels to read. Then come 64 bytes
  // whose first word counts those that are ready, 64 whose first byte the GPU
  // sets when it is done, and a status byte for each HT block.
  u32 vec4s() const { return vec4s_; }
  u64 done_offset() const { return (u64(vec4s_) + 4) * 16; }
  u64 status_offset() const { return done_offset() + 64; }
  u64 status_bytes() const;
  u64 staging_bytes() const { return status_offset() + status_bytes(); }

  // The device memory that it takes while it runs, output included.
  u64 device_bytes() const;
  // Whether it was laid out to have the GPU to itself.
  bool is_alone() const { return device_.schedulers; }
  const std::vector<Launch>& launches() const { return launches_; }
  const std::vector<OutputArray>& outputs() const { return outputs_; }

  // Sets the pool to fill the buffer. finish() must follow.
  void start(Vec4* buffer, ThreadPool& pool);
  // Sets the pool to free its tables once the buffer is full, and to call
  // `done_with`, if there is one, for the index of each piece.
  void start_freeing(ThreadPool& pool, std::function<void(size_t)> done_with);
  // Helps to fill the buffer, until it is full.
  void complete(ThreadPool& pool);
  // The same, and waits until it has no more use for the plan.
  void finish(ThreadPool& pool);

  std::vector<u32> corrupt_images(const u8* status) const;

 private:
  struct PieceLayout {
    const Piece* piece;
    Rows array; // the rows of its image that this sub-batch has
    std::vector<BandLayout> bands;
    BlockSummary blocks;
    u64 coefficients; // where they start, among those of its PieceRange
  };
  // Consecutive pieces that one thread counts, so that few sums are left to do
  // in turn. Later, one thread writes the jobs of their levels.
  struct PieceRange {
    std::vector<PieceLayout> pieces;
    PieceCounts counts; // what it takes; after add(), where that starts
  };
  // The classic blocks of consecutive PieceRanges, which one thread sorts into
  // SIMD groups.
  struct ClassicRange {
    u32 first_range, end_range, first_block, blocks;
    u64 state; // where its groups' starts, in Vec4s after the blocks' scratch
    std::unique_ptr<ClassicGrouper> grouper;
  };
  // Copies ranges_[range].pieces[piece].blocks.ranges[blocks] to `at`.
  struct CopyTask {
    u32 range, piece, blocks, image;
    BlockCounts at;
  };

  SubBatch(const Plan& plan, const Device& device, const Tuning& tuning);
  bool is_full() const;
  void add(PieceRange range);
  void lay_out();
  void find_lenders();
  void find_outputs();

  // In launches.cpp.
  void add_launch(
      Kernel kernel, const LaunchHeader& header, u64 threads, u64 words);
  void add_block_launches();
  void add_pixel_launches();

  // The tasks are the CopyTasks, then one for each PieceRange, and then one for
  // each ClassicRange.
  void run_task(size_t index);
  void group_classic(size_t index);
  void publish(size_t index);

  const Plan& plan_;
  const Device device_;
  const Tuning tuning_;
  std::vector<PieceRange> ranges_;
  std::vector<ClassicRange> classic_ranges_;
  std::vector<CopyTask> copies_;
  PieceCounts total_;
  BlockCounts blocks_;
  bool narrow_;
  u32 classic_kinds_ = 0;
  u64 classic_bytes_ = 0, classic_state_ = 0;
  u32 groups_per_range_ = 0; // the ClassicGroups that each has room for

  Tables tables_{};
  // Where the other tables start, and where they all end.
  u32 order_ = 0, groups_ = 0, constants_ = 0, header_table_ = 0, vec4s_ = 0;
  std::vector<OutputArray> outputs_;
  std::vector<Launch> launches_;
  std::vector<LaunchHeader> headers_; // by launch
  std::shared_ptr<ThreadPool::Loop> filling_, freeing_;
  std::vector<std::atomic<bool>> done_; // by task
  std::atomic<size_t> first_undone_{0};
};

} // namespace j2k::gpu
