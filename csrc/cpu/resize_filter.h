#pragma once

#include <vector>

#include "portable/resize.h"

namespace j2k::cpu {

// The weights of some outputs of a Resize, which sum to 1 for each.
struct Filter {
  struct Output {
    u32 first, end;
    size_t weights; // the index of the first
  };
  std::vector<Output> outputs;
  std::vector<float> weights;

  Filter(Axis axis, u32 first, u32 end) {
    for (u32 i = first; i < end; ++i) {
      Taps taps = taps_of(axis, i);
      outputs.push_back({taps.first, taps.end, weights.size()});
      float total = total_weight(taps);
      for (u32 j = taps.first; j < taps.end; ++j) {
        weights.push_back(weight(taps, j) / total);
      }
    }
  }
};

} // namespace j2k::cpu
