#include "cpu/reference/reference.h"

#include "common/ht_codewords.h"
#include "portable/ht_block.h"

namespace j2k::cpu::reference {
namespace {

template <class Word>
bool decode(const BlockJob& job) {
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
  Word samples[4096];
  HtBlock<Word> ht{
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
      .out = samples,
      .pitch = block.width};
  bool valid = decode_ht_block(ht, kCodewords.data());
  for (u32 y = 0; y < block.height; ++y) {
    for (u32 x = 0; x < block.width; ++x) {
      job.put(x, y, i64(samples[y * block.width + x]));
    }
  }
  return valid;
}

} // namespace

bool decode_ht(const BlockJob& job) {
  return job.size == 8 ? decode<u64>(job) : decode<u32>(job);
}

} // namespace j2k::cpu::reference
