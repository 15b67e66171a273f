// A plan as parts, each of which is one staging buffer and one run of launches.
#pragma once

#include "common/thread_pool.h"
#include "gpu/classic_groups.h"
#include "gpu/lowering.h"

namespace j2k::gpu {

struct Device {
  u64 part_bytes;       // the most device memory that a part should take
  u64 part_coded_bytes; // and the most coded data, which bounds a launch's time
  u64 part_classic_bytes; // of those, since they take far longer
  u32 schedulers;         // see group_classic()
  u32 columns;            // the kernels' COLUMNS
  bool narrow;            // whether their NARROW is 16-bit
};

enum class Kernel { Classic, Ht, Coefficients, Wavelet, Resize };

struct Step {
  Kernel kernel;
  u32 header; // its Launch, in Quads
  u64 threads;
  u64 words; // of output
  u32 kinds; // a bit for each kind of work that it has
};

// The output of a part is runs of whole images, or of rows of one.
struct Run {
  u32 group, images, rows;
};

class Part {
 public:
  static std::vector<std::unique_ptr<Part>> split(
      const Plan& plan, const Device& device, ThreadPool& pool);

  // Whether its coefficients have 16 bits.
  bool narrow() const { return narrow_; }

  // The staging buffer is quads(), a line whose first word counts those that
  // are ready, a line whose first byte the GPU sets when it is done, and then a
  // status byte for each HT block.
  u32 quads() const { return quads_; }
  u64 done_offset() const { return (u64(quads_) + 4) * 16; }
  u64 status_offset() const { return done_offset() + 64; }
  u64 status_bytes() const;
  const std::vector<Run>& runs() const { return runs_; }

  // The device memory that it takes while it runs, output included.
  u64 device_bytes() const;
  // What to launch.
  const std::vector<Step>& steps() const { return steps_; }

  // Sets the pool to fill the buffer, and then to call `done_with`, if there is
  // one, for the index of each piece. finish() must follow.
  void start(
      Quad* buffer, ThreadPool& pool,
      std::function<void(size_t)> done_with = {});
  // Helps to fill the buffer, until it is full.
  void complete(ThreadPool& pool);
  // The same, and waits until the part has no more use for the plan.
  void finish(ThreadPool& pool);

  std::vector<u32> corrupt_images(const u8* status) const;

 private:
  struct Entry {
    const Piece* piece;
    Rows run; // all that the part has of its image
    std::vector<BandLayout> bands;
    BlockSummary blocks;
    u64 coefficients; // where they start in the bundle's
  };
  // Consecutive pieces that one thread counts, so that few sums are left.
  struct Bundle {
    std::vector<Entry> entries;
    PieceCounts counts; // its own, until it joins a part; then where it starts
  };
  // Consecutive bundles whose classic blocks one thread sorts into groups.
  struct Portion {
    u32 first_bundle, end_bundle, first_block, blocks;
    u64 state; // where its groups' starts, in Quads after the blocks' scratch
    std::unique_ptr<ClassicGrouper> grouper;
  };
  // A slice to copy. A task for each bundle's levels follows these, and then
  // one for each portion.
  struct Task {
    u32 bundle, entry, slice, image;
    BlockCounts at;
  };

  Part(const Plan& plan, const Device& device, const Tuning& tuning);
  bool is_full() const;
  void add(Bundle bundle);
  void find_lenders();
  void lay_out();
  void find_runs();
  void run_task(size_t index);
  void publish(size_t index);
  void add_step(Kernel kernel, const Launch& launch, u64 threads, u64 words);
  void add_block_steps();
  void group_portion(size_t index);
  void add_level_steps();

  const Plan& plan_;
  const Device device_;
  const Tuning tuning_;
  std::vector<Bundle> bundles_;
  std::vector<Portion> portions_;
  std::vector<Task> tasks_;
  PieceCounts total_;
  BlockCounts blocks_;
  bool narrow_;
  u32 classic_kinds_ = 0;
  u64 classic_bytes_ = 0, classic_state_ = 0;
  u32 portion_groups_ = 0; // the slots that each portion has in the table

  Tables tables_{};
  u32 order_ = 0, groups_ = 0, constants_ = 0, headers_ = 0, quads_ = 0;
  std::vector<Run> runs_;
  std::vector<Step> steps_;
  std::vector<Launch> launches_; // by step
  std::shared_ptr<ThreadPool::Job> filling_, freeing_;
  std::vector<std::atomic<bool>> done_; // by task
  std::atomic<size_t> first_undone_{0};
};

} // namespace j2k::gpu
