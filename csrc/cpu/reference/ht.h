#pragma once

#include "cpu/block_job.h"

namespace j2k::cpu::reference {

// False if the block is corrupt.
bool decode_ht(const BlockJob& job);

// The same, to i64 coefficients.
bool decode_deep_ht(const BlockJob& job);

} // namespace j2k::cpu::reference
