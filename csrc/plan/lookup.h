// From an entry in one of a Piece's tables to its entries in the next.
#pragma once

#include "plan/plan.h"

namespace j2k {

inline std::span<const Plane> planes_of(
    const Piece& piece, const Store& store) {
  return {&piece.planes[store.first_plane], store.planes};
}
inline std::span<const Band> bands_of(const Piece& piece, const Plane& plane) {
  return {&piece.bands[plane.first_band], 3u * plane.levels + 1};
}
inline std::span<const Block> blocks_of(const Piece& piece, const Band& band) {
  return {piece.blocks.data() + band.first_block, band.columns * band.rows};
}

// Whether the CPU keeps the Store's coefficients in 16 bits.
inline bool is_narrow(const Piece& piece, const Store& store) {
  return std::ranges::all_of(planes_of(piece, store), [](const Plane& plane) {
    return plane.bits <= 15;
  });
}

} // namespace j2k
