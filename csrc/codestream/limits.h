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
    Counter(u64 limit, const char* what) : limit_(limit), what_(what) {}

    void charge(u64 count) {
      if (count > limit_ - used_) {
        fail(
            Fault::Limit, "it has more than ", limit_, " ", what_,
            "; raise max_samples, which this limit follows");
      }
      used_ += count;
    }

    void raise(u64 count) { limit_ = min(limit_ + count, u64(1) << 30); }

   private:
    u64 limit_, used_ = 0;
    const char* what_;
  };

  // A small max_samples does not tighten these, and indices stay 32-bit.
  explicit Limits(u64 max_samples)
      : scale_(std::clamp<u64>(max_samples, u64(1) << 30, u64(1) << 39)) {}

  // Real structure takes bytes to code, so a tile's data earns it some more.
  void allow_for(u64 bytes) {
    for (Counter* counter :
         {&parsed_blocks, &planned_blocks, &packets, &precincts,
          &resolutions}) {
      counter->raise(bytes / 16);
    }
  }

 private:
  u64 scale_;

 public:
  Counter parsed_blocks{scale_ >> 9, "code-blocks"};
  Counter planned_blocks{scale_ >> 9, "code-blocks"};
  Counter packets{scale_ >> 9, "packets"};
  Counter precincts{scale_ >> 10, "precincts"};
  Counter resolutions{scale_ >> 12, "resolutions in all its tiles"};
};

} // namespace j2k
