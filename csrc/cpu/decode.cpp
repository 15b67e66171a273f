#include "cpu/decode.h"

#include "cpu/buffers.h"
#include "cpu/reference/piece.h"

namespace j2k::cpu {

std::vector<std::string> simd_levels() {
  return {"reference"};
}

std::vector<u32> decode(
    const Plan& plan, std::span<void* const> arrays, ThreadPool& pool,
    const std::string&) {
  std::vector<u8> corrupt(plan.pieces.size());
  pool.run(plan.pieces.size(), [&](size_t i) {
    const Piece& piece = plan.pieces[i];
    void* output = Buffers::output(plan, piece, arrays);
    corrupt[i] = !reference::decode_piece(plan, piece, output);
  });
  std::vector<u32> images;
  for (size_t i = 0; i < corrupt.size(); ++i) {
    if (corrupt[i]) images.push_back(plan.pieces[i].image);
  }
  return images;
}

} // namespace j2k::cpu
