// Decodes one classic block, for when there are too few to fill lanes.
//
// Masks of 16 columns by 4 rows, in scan order, say which samples a pass must
// visit, so that there is no branch for the others. Contexts come from a word
// for each column.
#include <utility>

#include "cpu/memory.h"
#include "cpu/simd/classic_paths.h"
#include "cpu/unstuff.h"
#include "portable/classic_contexts.h"
#include "portable/mq_states.h"

namespace j2k::cpu::J2K_SIMD::classic {
namespace {

// A context has Qe in its top 16 bits, and in its low 16 the index of its
// successors. That is 4 * state + 2 * MPS.
constexpr u64 context_word(u32 state, u32 mps) {
  return u64(MQ_STATES[state] >> 16) << 48 | 4 * state | 2 * mps;
}

// After an MPS that renormalises, then after an LPS.
constexpr auto kSuccessors = [] {
  std::array<u64, 4 * 47> table{};
  for (u32 i = 0; i < table.size(); i += 2) {
    u32 entry = MQ_STATES[i / 4], mps = i / 2 % 2;
    table[i] = context_word(entry >> 8 & 63, mps);
    table[i + 1] = context_word(entry >> 1 & 63, mps ^ (entry & 1));
  }
  return table;
}();

// Hides a value's origin. Compilers would otherwise merge conditional moves
// into a branch, and updates of neighbouring words into a vector's, which
// stalls the loads that follow.
template <class T>
J2K_INLINE T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

// A and C are in the top 16 bits of their words, and input continues C.
class MqDecoder {
 public:
  void start(const u8* bits, u32 size, bool raw) {
    next_ = bits;
    end_ = bits + size;
    a_ = u64(1) << 63;
    c_ = 0;
    held_ = raw ? -16 : -15;
    refill();
  }

  template <bool RAW>
  J2K_INLINE u32 decide(u64& context) {
    if (RAW) {
      u32 bit = u32(c_ >> 63);
      shift(1);
      return bit;
    }
    const u64 word = context, qe = word & ~u64(0xFFFF), rest = a_ - qe;
    const u64 lps = opaque(u64(c_ < qe) ^ u64(rest < qe));
    a_ = opaque(c_) < qe ? qe : rest;
    c_ = min(c_, opaque(c_ - qe));
    const u64* next = &kSuccessors[u16(word)];
    const u64 after_mps = opaque(next[0]), after_lps = opaque(next[1]);
    const u64 likely = opaque(i64(rest) < 0 ? word : after_mps);
    context = lps ? after_lps : likely;
    int zeros = __builtin_clzll(a_);
    a_ <<= zeros;
    shift(zeros);
    return u32((word >> 1 & 1) ^ lps);
  }

  // The same, where most decisions are likely ones.
  J2K_INLINE u32 decide_skewed(u64& context) {
    u64 qe = context & ~u64(0xFFFF);
    if (c_ < qe || i64(a_ - qe) >= 0) return decide<false>(context);
    a_ -= qe;
    c_ -= qe;
    return context >> 1 & 1;
  }

 private:
  J2K_INLINE void shift(int count) {
    c_ <<= count;
    held_ -= count;
    if (held_ < 0) [[unlikely]]
      refill();
  }

  J2K_INLINE void refill() {
    c_ |= __builtin_bswap64(load<u64>(next_)) >> 16 << -held_;
    held_ += 48;
    next_ = min(next_ + 6, end_);
  }

  u64 a_ = 0, c_ = 0;
  int held_ = 0; // bits of input below C
  const u8 *next_ = nullptr, *end_ = nullptr;
};

// A column's word has the significance of 6 rows by 3 columns about it, bit
// 3 * row + column, and the same for negative signs from bit 32.
constexpr auto kZeroContexts = [] {
  std::array<std::array<u8, 512>, 4> table{};
  for (u32 i = 0; i < 4 * 512; ++i) {
    auto count = [=](u32 mask) { return u32(std::popcount(i & mask)); };
    table[i / 512][i % 512] =
        u8(zero_context(i / 512, count(0050), count(0202), count(0505)));
  }
  return table;
}();

// By a pair of bits, negative and significant, for each of north, west, east
// and south.
constexpr auto kSignContexts = [] {
  std::array<SignContext, 256> table{};
  for (u32 i = 0; i < table.size(); ++i) {
    auto sign = [=](u32 n) {
      return int(i >> 2 * n & 2) / 2 - 2 * int(i >> 2 * n & 1);
    };
    table[i] = sign_context(sign(1) + sign(2), sign(0) + sign(3));
  }
  return table;
}();

constexpr u64 kTopRow = 0x1111111111111111, kBottomRow = kTopRow << 3;

// The neighbours of a sample that follow it in its cell.
constexpr auto kLaterNeighbours = [] {
  std::array<u64, 64> table{};
  constexpr u64 kByRow[] = {0x32, 0x74, 0xE8, 0xC0};
  for (u32 i = 0; i < 64; ++i) table[i] = kByRow[i % 4] << i / 4 * 4;
  return table;
}();

// 16 columns of a stripe, bit 4 * column + row.
struct Cell {
  u64 significant, visited, refined, within;
};

class BlockDecoder {
 public:
  explicit BlockDecoder(const BlockJob& job)
      : job_(job),
        block_(*job.block),
        width_(block_.width),
        stripes_((block_.height + 3) / 4),
        across_((width_ + 15) / 16),
        sees_below_(block_.style & CAUSAL ? 0 : ~u64(0)) {
    std::fill_n(cells_, (stripes_ + 2) * (across_ + 1) + 1, Cell{});
    std::fill_n(columns_, (stripes_ + 2) * (width_ + 2), 0);
    std::fill_n(codes_, width_ * block_.height + kLanes<u32>, 0);
    for (u32 y = 0; y < stripes_; ++y) {
      u64 rows = kTopRow * (15 >> (4 - min(block_.height - 4 * y, 4u)));
      for (u32 x = 0; x < across_; ++x) {
        cell(x, y)->within = rows >> 4 * (16 - min(width_ - 16 * x, 16u));
      }
    }
  }

  void decode(u8* bits, Runner& runner) {
    runner.run(classic_cost(block_), block_.passes, [this, bits](u32 pass) {
      run_pass(pass, bits);
    });
    Reconstruction(job_).write<u32>(
        {0, 0, width_, block_.height},
        [this](size_t i) { return load<Vector<u32>>(codes_ + i); });
  }

 private:
  // A cell, with its first column and code.
  struct Cursor {
    Cell* cell;
    u64* columns;
    u32* codes;
  };

  Cell* cell(u32 x, u32 y) { return cells_ + (y + 1) * (across_ + 1) + x + 1; }

  void run_pass(u32 pass, u8* bits) {
    const u32 style = block_.style;
    bool raw = is_raw(style, pass);
    u32 segment = segment_of(style, pass);
    if (pass == 0 || segment != segment_of(style, pass - 1)) {
      coder_.start(bits, unstuff(job_.chunks, segment, raw, bits), raw);
    }
    for (u32 i = 0; i < CONTEXTS && (pass == 0 || (style & RESET)); ++i) {
      contexts_[i] = context_word(initial_state(i), 0);
    }
    one_ = 1u << (coded_planes(block_.passes) - (pass + 2) / 3);
    if (pass % 3 == PROPAGATE) {
      raw ? scan<PROPAGATE, true>() : scan<PROPAGATE, false>();
    } else if (pass % 3 == REFINE) {
      raw ? scan<REFINE, true>() : scan<REFINE, false>();
    } else {
      scan<CLEANUP, false>();
      for (u32 i = 0; i < 4 && (style & SEGMENTATION); ++i) {
        coder_.decide<false>(contexts_[UNIFORM]);
      }
    }
  }

  template <Pass PASS, bool RAW>
  [[gnu::noinline]] void scan() {
    MqDecoder coder = coder_; // in registers
    for (u32 y = 0; y < stripes_; ++y) {
      Cursor at{
          cell(0, y), columns_ + (y + 1) * (width_ + 2) + 1,
          codes_ + 4 * y * width_};
      for (u32 x = 0; x < across_; ++x) {
        if (PASS == PROPAGATE) propagate<RAW>(coder, at);
        if (PASS == REFINE) refine<RAW>(coder, at);
        if (PASS == CLEANUP) clean_up(coder, at);
        at = {at.cell + 1, at.columns + 16, at.codes + 16};
      }
    }
    coder_ = coder;
  }

  // The samples that have a significant neighbour.
  J2K_INLINE u64 crowded(const Cell* at) const {
    auto vertical = [&](const Cell* cell) {
      u64 own = cell->significant, above = (cell - across_ - 1)->significant;
      u64 below = (cell + across_ + 1)->significant & sees_below_;
      return (own & ~kBottomRow) << 1 | (own & ~kTopRow) >> 1 |
             (above & kBottomRow) >> 3 | (below & kTopRow) << 3;
    };
    auto spread = [&](const Cell* cell) {
      return vertical(cell) | cell->significant;
    };
    return vertical(at) | spread(at) << 4 | spread(at) >> 4 |
           spread(at - 1) >> 60 | spread(at + 1) << 60;
  }

  J2K_INLINE u64& zero_context_of(const Cursor& at, u64 i) {
    return contexts_[zero_contexts_[at.columns[i / 4] >> i % 4 * 3 & 511]];
  }

  template <bool RAW>
  J2K_INLINE void set_significant(MqDecoder& coder, const Cursor& at, u64 i) {
    const u64 row = i % 4;
    u64* column = at.columns + i / 4;
    u64 window = *column >> 3 * row;
    auto [context, flip] =
        kSignContexts[(window & 0252) | (window >> 33 & 0125)];
    u64 negative = coder.decide<RAW>(contexts_[context]) ^ (flip && !RAW);
    at.codes[i % 4 * width_ + i / 4] = one_ | u32(negative);
    at.cell->significant |= u64(1) << i;
    // Only the first and the last row reach into another stripe.
    u64 mark = negative << 32 | 1;
    spread(column, mark << (3 * row + 3));
    u64 other = mark * edge_marks_[row];
    spread(column + (row & 2 ? 1 : -1) * i64(width_ + 2), other);
  }

  J2K_INLINE static void spread(u64* column, u64 mark) {
    column[-1] = opaque(column[-1] | mark << 2);
    column[0] = opaque(column[0] | mark << 1);
    column[1] = opaque(column[1] | mark);
  }

  template <bool RAW>
  J2K_INLINE void propagate(MqDecoder& coder, const Cursor& at) {
    const u64 open = at.cell->within & ~at.cell->significant;
    if (!open) return;
    u64 due = crowded(at.cell) & open, visited = due;
    while (due) {
      u64 i = __builtin_ctzll(due);
      due &= due - 1;
      if (!coder.decide<RAW>(zero_context_of(at, i))) continue;
      set_significant<RAW>(coder, at, i);
      due |= kLaterNeighbours[i] & open;
      visited |= due;
    }
    at.cell->visited = visited;
  }

  template <bool RAW>
  J2K_INLINE void refine(MqDecoder& coder, const Cursor& at) {
    u64 due = at.cell->significant & ~at.cell->visited;
    if (!due) return;
    const u64 old = std::exchange(at.cell->refined, due);
    const u64 near = RAW || due == old ? old : crowded(at.cell) | old;
    for (; due; due &= due - 1) {
      u64 i = __builtin_ctzll(due);
      u64& context = contexts_[MAGNITUDE + (near >> i & 1) + (old >> i & 1)];
      at.codes[i % 4 * width_ + i / 4] |= -coder.decide<RAW>(context) & one_;
    }
  }

  J2K_INLINE void clean_up(MqDecoder& coder, const Cursor& at) {
    u64 due = at.cell->within & ~(at.cell->significant | at.cell->visited);
    at.cell->visited = 0;
    while (due) {
      u64 i = __builtin_ctzll(due);
      if (((due >> (i & 60) & 15) ^ 15) | at.columns[i / 4]) {
        due &= due - 1;
        if (!coder.decide<false>(zero_context_of(at, i))) continue;
      } else if (coder.decide_skewed(contexts_[RUN])) {
        i += 2 * coder.decide<false>(contexts_[UNIFORM]);
        i += coder.decide<false>(contexts_[UNIFORM]);
        due &= ~u64(1) << i;
      } else {
        due ^= u64(15) << i;
        continue;
      }
      set_significant<false>(coder, at, i);
    }
  }

  const BlockJob& job_;
  const Block& block_;
  const u32 width_, stripes_, across_;
  const u64 sees_below_;
  const u8* zero_contexts_ = kZeroContexts[block_.orientation].data();
  const u64 edge_marks_[4] = {sees_below_ & 1 << 15, 0, 0, 1};
  u32 one_ = 0; // this plane's bit in a code
  MqDecoder coder_;
  u64 contexts_[CONTEXTS];
  // These have borders, which make them longest for 4 by 1024 and 819 by 5.
  Cell cells_[258 * 2 + 1];
  u64 columns_[4 * 821];
  u32 codes_[4096 + kLanes<u32>];
};

} // namespace

void decode_alone(const BlockJob& job, Runner& runner) {
  BlockDecoder(job).decode(
      thread_memory(job.block->bytes + kUnstuffSlack), runner);
}

} // namespace j2k::cpu::J2K_SIMD::classic
