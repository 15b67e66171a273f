#pragma once

#include "cpu/block_job.h"

namespace j2k::cpu::reference {

void decode_classic(const BlockJob& job);

// The same, to i64 coefficients.
void decode_deep_classic(const BlockJob& job);

} // namespace j2k::cpu::reference
