// A plain scalar decoder. Every other implementation is held to this one.
#pragma once

#include "cpu/block_job.h"

namespace j2k::cpu::reference {

void decode_classic(const BlockJob& job);

// False if the block is corrupt.
bool decode_ht(const BlockJob& job);

// Runs a Piece as plan.h describes it, one sample at a time. `arrays` is as for
// cpu::decode(). False if a block proved to be corrupt.
bool decode_piece(
    const Plan& plan, const Piece& piece, std::span<void* const> arrays);

} // namespace j2k::cpu::reference
