#pragma once

#include "common/thread_pool.h"
#include "plan/options.h"

namespace j2k {

// Each image is asked for by the thread that plans it, and the plan points into
// its source's memory. A bad image gets an entry in Plan::errors; a fill that
// the type cannot hold is a std::invalid_argument.
Plan make_plan(
    size_t count, const std::function<std::shared_ptr<Image>(size_t)>& image,
    const Options& options, ThreadPool& pool);

} // namespace j2k
