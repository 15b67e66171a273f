#include "cpu/reference/ht.h"

#include "common/ht_codewords.h"
#include "portable/ht_block.h"

namespace j2k::cpu::reference {

bool decode_ht(const BlockJob& job) {
  const Block& block = *job.block;
  Chunk cleanup{};
  std::vector<u8> refinement;
  for (const Chunk& chunk : job.chunks) {
    if (chunk.segment == 0) {
      cleanup = chunk;
    } else {
      refinement.insert(refinement.end(), chunk.data, chunk.data + chunk.size);
    }
  }
  HtBlock ht{
      .cleanup = cleanup.data,
      .refinement = refinement.data(),
      .cleanup_bytes = cleanup.size,
      .refinement_bytes = u32(refinement.size()),
      .width = block.width,
      .height = block.height,
      .passes = block.passes,
      .planes = block.planes,
      .low = block.low,
      .roi = block.roi,
      .causal = (block.style & CAUSAL) != 0,
      .reversible = block.reversible,
      .out = static_cast<i32*>(job.out),
      .pitch = job.pitch};
  return decode_ht_block(ht, kCodewords.data());
}

} // namespace j2k::cpu::reference
