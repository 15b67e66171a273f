#pragma once

#include "plan/plan.h"

namespace j2k::cpu::reference {

// Runs a Piece as plan.h describes it, one sample at a time. Every other
// implementation is held to this one. False if a block proved to be corrupt.
bool decode_piece(const Plan& plan, const Piece& piece, void* output);

} // namespace j2k::cpu::reference
