// Plans a batch: each image by itself, and then what they must agree on.
#pragma once

#include "common/thread_pool.h"
#include "plan/foreign.h"
#include "plan/options.h"
#include "plan/types.h"

namespace j2k {

// What the time of a decode mostly depends on.
struct Workload {
  u64 samples = 0, classic_bytes = 0, ht_bytes = 0;
};

// A Plan, and what the session needs to know about it besides.
struct PlannedBatch : Plan {
  Type type;              // of the result; the back ends write format.type
  bool is_mapped = false; // whether any image has Values
  std::vector<std::optional<Error>> errors, warnings; // by image
  // By image; empty if the options alone decide the type.
  std::vector<IntegerType> stored_types;
  Workload workload;
  u64 parses = 0; // images for which any packet had to be parsed
  ReadCounts read;

  // Whether the shapes and the type would be the same if these images, given
  // in rising order, had failed too.
  bool unchanged_without(std::span<const u32> failed) const;
};

// Each image is asked for by the thread that plans it, and the plan points into
// its source's memory. A bad image gets an entry in `errors`; a fill that the
// type cannot hold is a std::invalid_argument.
PlannedBatch make_plan(
    size_t count, const std::function<std::shared_ptr<Image>(size_t)>& image,
    const Options& options, ThreadPool& pool, Fetcher& fetcher,
    const DecodeForeign& decode = {});

} // namespace j2k
