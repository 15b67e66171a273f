// A sub-batch is a few images or tiles whose coefficients are in memory
// together: first all of their blocks are decoded, and then all of their pixels
// written.
#pragma once

#include <functional>
#include <map>

#include "cpu/memory.h"
#include "cpu/schedule.h"

namespace j2k::cpu {

class SubBatch {
 public:
  // Tasks start in order. This one may start once the first `after` are
  // finished.
  struct Task {
    size_t after;
    std::function<void(Runner&)> run;
    float cost = 0; // if it decodes classic blocks
  };

  SubBatch(
      Schedule& schedule, std::span<const StoreRange> ranges,
      MemoryCache& cache);
  SubBatch(const SubBatch&) = delete;

  std::vector<Task> tasks;
  size_t block_tasks; // which come first, and need no output
  Memory memory;

 private:
  // The stages of a Piece, as in plan.h.
  enum class Stage { Stores, Renders, Resize };
  static constexpr Stage kStages[] = {
      Stage::Stores, Stage::Renders, Stage::Resize};

  // A range, and where its data is in memory.
  struct Placed {
    const StoreRange& range;
    Buffers buffers;
    std::vector<StoreJob> stores;
  };

  u8* allocate(size_t bytes);
  void place(const Store& store, Placed& placed);
  Coefficients place(const Piece& piece, const Band& band, u32 size);
  void decode_ht(std::span<BlockJob> jobs);

  void next_stage() { after_ = tasks.size(); }
  void add_classic(float fraction);
  template <class F>
  void add_blocks(std::span<BlockJob> jobs, size_t length, F run);
  template <class F>
  void add_parts(Rect window, u64 cost, u32 least_rows, F run);
  void add_stage(const Placed& placed, Stage stage);
  void add_renders(const Placed& placed, bool pixels);
  void add_resize(const Placed& placed);
  void add_private(Placed& placed);
  void add_fill(const Fill& fill, const Buffers& buffers);

  Schedule& schedule_;
  size_t used_ = kOverread, after_ = 0;
  u64 part_samples_ = schedule_.task_samples;
  std::vector<Placed> placed_;
  std::vector<Coefficients> bands_;
  // Where each lender's bands start.
  std::map<const Piece*, const Coefficients*> lent_;
  std::vector<BlockJob> classic_, ht_, empty_;
  std::vector<ClassicGroup> groups_;
};

} // namespace j2k::cpu
