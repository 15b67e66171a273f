#pragma once

#include "common/error.h"
#include "portable/host.h"

namespace j2k {

// How much structure one image may make us build. Each is charged before its
// memory is allocated.
class Limits {
 public:
  class Counter {
   public:
    Counter(u64 limit, const char* what) : base_(limit), what_(what) {}

    void charge(u64 count) {
      u64 limit = min(base_ + extra_, u64(1) << 30);
      if (count > limit || add(count) > limit) {
        fail(
            Fault::Limit, "it has more than ", limit, " ", what_,
            "; raise max_samples, which this limit follows");
      }
    }

    void raise(u64 extra) { extra_ = max(extra_, extra); }
    void reset() { used_ = 0; }
    // Lets several threads charge it at once, which makes each charge slower.
    void share() { is_shared_ = true; }

   private:
    u64 add(u64 count) {
      if (!is_shared_) return used_ += count;
      return __atomic_add_fetch(&used_, count, __ATOMIC_RELAXED);
    }

    bool is_shared_ = false;
    u64 base_, extra_ = 0, used_ = 0;
    const char* what_;
  };

  // A small max_samples does not tighten these, and indices stay 32-bit.
  explicit Limits(u64 max_samples)
      : scale_(std::clamp<u64>(max_samples, u64(1) << 30, u64(1) << 39)) {}

  // Real structure takes bytes to code, so a tile's data earns it some more.
  void allow_for(u64 bytes) {
    earned_ += bytes / 16;
    for (Counter* counter :
         {&parsed_blocks, &planned_blocks, &packets, &precincts, &resolutions,
          &planned_parts}) {
      counter->raise(earned_);
    }
  }

  // A new attempt plans everything again, but parses nothing twice.
  void restart() {
    earned_ = 0;
    planned_blocks.reset(), planned_parts.reset();
  }

 private:
  u64 scale_, earned_ = 0;

 public:
  Counter parsed_blocks{scale_ >> 9, "code-blocks"};
  Counter planned_blocks{scale_ >> 9, "code-blocks"};
  Counter packets{scale_ >> 9, "packets"};
  Counter precincts{scale_ >> 10, "precincts"};
  Counter resolutions{scale_ >> 12, "resolutions in all its tiles"};
  Counter planned_parts{scale_ >> 12, "resolutions in all its tiles"};
};

} // namespace j2k
