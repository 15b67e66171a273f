#include <cstring>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "gpu/classic_groups.h"
#include "gpu/lowering.h"
#include "portable/ht_block.h"

namespace j2k::gpu {
namespace {

// The coded bytes of a BlockRange: few enough that the upload can follow the
// copying closely.
constexpr u64 kRangeVec4s = 128 * 1024 / 16;
// The processor's own prefetching stops at the end of each page.
constexpr u32 kPrefetch = 2048;

u32 kind_of(const Block& block) {
  if (!block.passes) return CLEAR;
  if (!(block.style & HT)) return ASSEMBLE;
  if (block.roi || block.width > 64) return GENERAL_HT;
  if (block.passes > 1) return REFINED_HT;
  return block.width > 32 ? MAGSGN_WIDE : MAGSGN_SLIM;
}

// Calls f(segment, its chunks, its size) for each segment of a classic block.
template <class F>
void for_segments(const Piece& piece, const Block& block, F f) {
  auto chunks = piece.chunks_of(block);
  for (u32 s = 0; s <= segment_of(block.style, block.passes - 1u); ++s) {
    u32 count = 0, size = 0;
    while (count < chunks.size() && chunks[count].segment == s) {
      size += chunks[count++].size;
    }
    f(s, chunks.first(count), size);
    chunks = chunks.subspan(count);
  }
}

u32 size_table_vec4s(const Block& block) {
  if (!(block.style & (BYPASS | TERMINATE))) return 0;
  return segment_of(block.style, block.passes - 1u) / 4 + 1;
}

u32 stream_vec4s(const Block& block) {
  return block.bytes / 16 + 3;
}

void count(const Piece& piece, const Block& block, u32 kind, BlockCounts& at) {
  ++at.jobs[kind];
  u32 across = (block.width + 15u) / 16;
  if (kind == ASSEMBLE) {
    if (u32 table = size_table_vec4s(block)) {
      at.coded += table;
      for_segments(piece, block, [&](u32, auto, u32 size) {
        at.coded += size / 16 + 1;
      });
    } else {
      at.coded += block.bytes / 16 + 1;
    }
    u32 masks = coded_planes(block.passes) + 1;
    at.scratch +=
        stream_vec4s(block) + masks * across * ((block.height + 3u) / 4);
  } else if (kind != CLEAR) {
    at.coded += block.bytes / 16 + (block.passes > 1 ? 2 : 1);
    if (kind != GENERAL_HT) at.records += across * ((block.height + 1u) / 2);
  }
}

// Only the GPU reads these, so they need not pass through the cache.
void stream(Vec4* to, u64 low, u64 high) {
#ifdef __x86_64__
  _mm_stream_si128(
      reinterpret_cast<__m128i*>(to), _mm_set_epi64x(i64(high), i64(low)));
#else
  *to = {u32(low), u32(low >> 32), u32(high), u32(high >> 32)};
#endif
}
void stream(Vec4* to, const u8* from) {
#ifdef __x86_64__
  _mm_stream_si128(
      reinterpret_cast<__m128i*>(to),
      _mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#else
  std::memcpy(to, from, sizeof(Vec4));
#endif
}

template <class T>
u64 load(const u8* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

// Up to seven bytes, followed by FF. Most of a tiny block's bytes come this
// way, so it has no loop: its loads overlap instead.
u64 padded(const u8* from, u32 size) {
  u64 padding = ~u64(0) << 8 * size;
  if (size >= 4) {
    return padding | load<u32>(from) |
           load<u32>(from + size - 4) << 8 * (size - 4);
  }
  if (!size) return padding;
  return padding | from[0] | u64(from[size / 2]) << 8 * (size / 2) |
         u64(from[size - 1]) << 8 * (size - 1);
}

// Joins the chunks into size / 16 + 1 Vec4s, padded with FF. Returns their end.
Vec4* copy(std::span<const Chunk> chunks, Vec4* to) {
  u8 partial[16];
  const u8* rest = partial;
  u32 left = 0;
  for (auto [from, size, segment] : chunks) {
    if (left) {
      u32 count = min(16 - left, size);
      std::memmove(partial, rest, left);
      std::memcpy(partial + left, from, count);
      rest = partial, from += count, size -= count, left += count;
      if (left < 16) continue;
      stream(to++, partial);
    }
    for (; size >= 16; from += 16, size -= 16) {
      __builtin_prefetch(from + kPrefetch);
      stream(to++, from);
    }
    rest = from, left = size;
  }
  if (left < 8) {
    stream(to, padded(rest, left), ~u64(0));
  } else {
    stream(to, load<u64>(rest), padded(rest + 8, left - 8));
  }
  return to + 1;
}

ClassicJob classic_job(
    const Piece& piece, const Block& b, BlockTarget place,
    const BlockCounts& at, Vec4* vec4s) {
  u32 table = size_table_vec4s(b);
  u32* sizes = reinterpret_cast<u32*>(vec4s + at.coded);
  Vec4* to = vec4s + at.coded + table;
  if (table) {
    for_segments(piece, b, [&](u32 segment, auto chunks, u32 size) {
      sizes[segment] = size;
      to = copy(chunks, to);
    });
  } else {
    copy(piece.chunks_of(b), to);
  }
  u32 scratch = u32(at.scratch);
  return {place,
          u32(at.coded),
          b.bytes,
          scratch,
          scratch + stream_vec4s(b),
          b.passes,
          b.planes,
          b.style,
          b.orientation,
          b.roi,
          b.reversible};
}

HtJob ht_job(
    const Piece& piece, const Block& b, BlockTarget place,
    const BlockCounts& at, Vec4* vec4s) {
  auto chunks = piece.chunks_of(b);
  u32 cleanup = chunks[0].size, suffix = ht_suffix(chunks[0].data, cleanup);
  u32 coded = u32(at.coded);
  if (b.passes > 1) vec4s[coded++].x = b.bytes - cleanup;
  copy(chunks, vec4s + coded);
  return {
      place,
      coded * 16,
      suffix ? cleanup | suffix << 16 : 0,
      u32(at.records),
      b.planes,
      b.low,
      b.roi,
      u8(b.passes | (b.style & CAUSAL ? u32(HT_CAUSAL) : 0) |
         (b.reversible ? u32(HT_REVERSIBLE) : 0))};
}

// Calls f(block, its index, width) for the blocks from `from` up to `to`.
// Empty blocks that lie side by side come as one wider block.
template <class F>
void for_blocks(const Piece& piece, BlockIndex from, BlockIndex to, F f) {
  for (u32 band = from.band; band <= to.band && band < piece.bands.size();
       ++band) {
    const Band& b = piece.bands[band];
    const Block* blocks = piece.blocks.data() + b.first_block;
    u32 end = band == to.band ? to.block : b.columns * b.rows;
    for (u32 i = band == from.band ? from.block : 0; i < end;) {
      const Block& block = blocks[i];
      u32 start = i++, width = block.width;
      while (!block.passes && i < end && !blocks[i].passes &&
             blocks[i].y == block.y && width * block.height < 2048) {
        width += blocks[i++].width;
      }
      f(block, BlockIndex{band, start}, width);
    }
  }
}

} // namespace

size_t block_job_size(u32 kind) {
  if (kind == CLEAR) return sizeof(BlockTarget);
  return kind == ASSEMBLE ? sizeof(ClassicJob) : sizeof(HtJob);
}

u64 lay_out_bands(const Piece& piece, std::vector<BandLayout>& bands) {
  u64 size = 0;
  bands.reserve(piece.bands.size());
  for (const Band& band : piece.bands) {
    Rect r = band.columns ? band.area : Rect{};
    // Rows start on whole memory sectors, unless that would waste much.
    u32 align = r.width() >= 64 ? 16 : 4, x0 = r.x0 / align * align;
    u32 pitch = round_up(r.x1 - x0, align);
    size = round_up(size, align);
    bands.push_back({u32(size) - r.y0 * pitch - x0, pitch});
    size += u64(pitch) * r.height();
  }
  return round_up(size, 16);
}

[[gnu::flatten]] BlockSummary count_blocks(const Piece& piece) {
  BlockSummary summary;
  const BlockIndex end{u32(piece.bands.size()), 0};
  for (const Plane& plane : piece.planes) summary.narrow &= plane.bits <= 15;
  BlockRange range{{0, 0}, end, {}};
  for_blocks(
      piece, {0, 0}, end, [&](const Block& block, BlockIndex index, u32) {
        if (range.counts.coded >= kRangeVec4s) {
          summary.ranges.push_back({range.first, index, range.counts});
          range = {index, end, {}};
        }
        u32 kind = kind_of(block);
        count(piece, block, kind, range.counts);
        if (kind == ASSEMBLE) {
          u32 key = classic_key(block);
          if (summary.classic_keys.empty()) {
            summary.classic_keys.reserve(piece.blocks.size());
          }
          summary.classic_keys.push_back(key);
          summary.classic_state += classic_state_vec4s(key);
          bool unusual = (block.style & ~PREDICTABLE) || block.width > 64;
          summary.classic_kinds |=
              1 << (unusual ? UNUSUAL_CLASSIC : USUAL_CLASSIC);
        } else if (kind != CLEAR) {
          summary.narrow &= kind != GENERAL_HT && block.planes <= 14;
        }
      });
  summary.ranges.push_back(range);
  return summary;
}

[[gnu::flatten]] void write_blocks(
    const Piece& piece, std::span<const BandLayout> bands, u32 coefficients,
    const BlockRange& range, BlockCounts at, const Tables& tables) {
  auto write = [&](const Block& b, BlockIndex index, u32 width) {
    auto [base, pitch] = bands[index.band];
    BlockTarget place{
        coefficients + base + b.y * pitch + b.x, pitch, width, b.height};
    u32 kind = kind_of(b), table = tables.blocks[kind];
    if (kind == CLEAR) {
      tables.at<BlockTarget>(table, at.jobs[kind]) = place;
    } else if (kind == ASSEMBLE) {
      tables.at<ClassicJob>(table, at.jobs[kind]) =
          classic_job(piece, b, place, at, tables.vec4s);
    } else {
      tables.at<HtJob>(table, at.jobs[kind]) =
          ht_job(piece, b, place, at, tables.vec4s);
    }
    count(piece, b, kind, at);
  };
  for_blocks(piece, range.first, range.end, write);
#ifdef __x86_64__
  _mm_sfence();
#endif
}

} // namespace j2k::gpu
