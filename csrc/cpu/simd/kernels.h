// This level's Kernels.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/vector.h"

namespace j2k::cpu::J2K_SIMD {

inline constexpr u32 kHtLanes = max(2 * kLanes<u32>, 16u);

void decode_ht(std::span<BlockJob> jobs, std::vector<const Block*>& corrupt);
void run_store(const StoreJob& job, Rect part);
void run_render(
    const Piece& piece, const Render& render, const Buffers& buffers,
    Rect part);
void run_resize(const Piece& piece, const Buffers& buffers, Rect part);

} // namespace j2k::cpu::J2K_SIMD
