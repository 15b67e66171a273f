// This level's Kernels.
#pragma once

#include "cpu/kernels.h"

namespace j2k::cpu::J2K_SIMD {

// It sorts the blocks and gives each a byte of a vector, so it is fastest with
// several times kVectorBytes of them.
void decode_classic(std::span<BlockJob> jobs);
void decode_ht(std::span<BlockJob> jobs, std::vector<const Block*>& corrupt);
void run_store(const StoreJob& job, Rect part);
void run_render(
    const Piece& piece, const Render& render, const Buffers& buffers,
    Rect part);
void run_resize(const Piece& piece, const Buffers& buffers, Rect part);

} // namespace j2k::cpu::J2K_SIMD
