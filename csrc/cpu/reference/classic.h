#pragma once

#include "cpu/block_job.h"

namespace j2k::cpu::reference {

// The job is never narrow.
void decode_classic(const BlockJob& job);

} // namespace j2k::cpu::reference
