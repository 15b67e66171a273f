// A wave is a few images or tiles whose coefficients are in memory together:
// first all of their blocks are decoded, and then all of their pixels written.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "common/thread_pool.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace j2k::cpu {

// Consecutive Stores of a Piece. The first Share also has the rest of the
// Piece's work, and is the only one if that depends on the Stores.
struct Share {
  const Piece* piece;
  u32 first_store, end_store;
  size_t bytes = 0; // of working memory
  u64 samples = 0;  // decoded or written, whichever are more
  u64 blocks = 0;
  float classic_cost = 0;
};

// One call of decode(), cut up for its threads.
struct Batch {
  Batch(
      const Plan& plan, std::span<void* const> arrays, const Kernels& kernels,
      ThreadPool& pool);

  const Plan& plan;
  const std::span<void* const> arrays;
  const Kernels& kernels;
  std::vector<Share> shares; // those with classic blocks first
  std::vector<std::span<const Share>> waves;
  size_t classic_waves = 0;
  float classic_cost = 0;
  u32 threads;      // that are worth waking
  u32 task_samples; // for all but classic blocks

  std::mutex mutex;
  std::vector<u32> corrupt; // images, in any order, perhaps repeated
};

size_t bytes_of(std::span<const Share> shares);

class Wave {
 public:
  // It may start when the wave has finished `after` tasks, all earlier ones.
  struct Task {
    size_t after;
    std::function<void(Runner&)> run;
    float cost = 0; // if it decodes classic blocks
  };

  Wave(Batch& batch, std::span<const Share> shares, MemoryCache& cache);
  Wave(const Wave&) = delete;

  std::vector<Task> tasks;
  Memory memory;

 private:
  struct Placed {
    const Share& share;
    Buffers buffers;
    std::vector<StoreJob> stores;
  };

  u8* allocate(size_t bytes);
  void place(const Store& store, Placed& placed);
  Coefficients place(const Piece& piece, const Band& band, bool narrow);
  void decode_ht(std::span<BlockJob> jobs);

  void next_stage() { after_ = tasks.size(); }
  void add_classic(float share);
  template <class F>
  void add_spans(std::span<BlockJob> jobs, size_t length, F run);
  template <class F>
  void add_parts(Rect window, u64 cost, u32 least_rows, F run);
  void add_stores(const Placed& placed);
  void add_renders(const Placed& placed);
  void add_renders_of(const Placed& placed, bool pixels);
  void add_resize(const Placed& placed);
  void add_private(Placed& placed);
  void add_fill(const Fill& fill, const Buffers& buffers);

  Batch& batch_;
  size_t used_ = kOverread, after_ = 0;
  std::vector<Placed> placed_;
  std::vector<Coefficients> bands_;
  std::map<const Piece*, const Coefficients*> lent_; // where its bands start
  std::vector<BlockJob> classic_, ht_, empty_;
  std::vector<ClassicGroup> groups_;
};

} // namespace j2k::cpu
