// This level's Kernels.
#pragma once

#include "cpu/kernels.h"

namespace j2k::cpu::J2K_SIMD {

void decode_ht(std::span<BlockJob> jobs, std::vector<const Block*>& corrupt);
void run_store(const StoreJob& job, Rect part);
void run_render(
    const Piece& piece, const Render& render, const Buffers& buffers,
    Rect part);
void run_resize(const Piece& piece, const Buffers& buffers, Rect part);

} // namespace j2k::cpu::J2K_SIMD
