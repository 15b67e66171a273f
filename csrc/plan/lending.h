// Lending, by which a code-block that several pieces need is decoded only once.
#pragma once

#include "common/thread_pool.h"
#include "plan/options.h"

namespace j2k {

// Where Stores need overlapping parts of a tile's band, the first gets the
// blocks of all, and lends its band to the others: see Band::lender. Each still
// lifts only its own window.
void lend_bands(Plan& plan, const Options& options, ThreadPool& pool);

} // namespace j2k
