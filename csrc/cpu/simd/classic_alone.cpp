// Decodes one classic block (T.800 annexes C and D), for when there are too few
// to fill lanes.
//
// A word has a bit for each sample in 8 columns of a stripe, and for each of
// their neighbours. Such words say which samples a pass must visit, so that
// there is no branch for the others, and they give the contexts too.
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
    // This is all ones for an LPS. The second test equals rest < qe, but need
    // not wait for the subtraction.
    const u64 lps = opaque(opaque(-u64(c_ < qe)) ^ opaque(-u64(a_ >> 1 < qe)));
    a_ = opaque(c_) < qe ? qe : rest;
    c_ = min(c_, opaque(c_ - qe));
    const u64* next = &kSuccessors[u16(word)];
    const u64 after_mps = opaque(next[0]), after_lps = opaque(next[1]);
    const u64 likely = opaque(i64(rest) < 0 ? word : after_mps);
    context = lps ? after_lps : likely;
    int zeros = __builtin_clzll(a_);
    a_ <<= zeros;
    shift(zeros);
    return u32((word >> 1 ^ lps) & 1);
  }

  // Takes `count` decisions at once, if all are 0 and none renormalises.
  J2K_INLINE bool skip_zeros(u64 context, u32 count) {
    const u64 qe = context >> 48;
    if ((context & 2) || count * qe > min(c_, a_ << 1 >> 1) >> 48) return false;
    a_ -= count * qe << 48;
    c_ -= count * qe << 48;
    return true;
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

// A mask of a slab's own samples has bit 6 * column + row. One that has their
// neighbours too begins a row and a column sooner, which is kMargin bits. So if
// that is shifted right by a sample's bit, kSquare has the 3 by 3 about it.
constexpr u32 kSlabColumns = 8, kMargin = 7;
constexpr u64 kEachColumn = 0x41041041041041;
constexpr u64 kSquare = 0x71C7, kBeside = 0x2002, kUpright = 0x140;
constexpr u64 kDiagonal = 0x5005;
constexpr u64 kThreeColumns = 0x3FFFF, kLaterNeighbours = 0xE2;

// These fold a sample's neighbours into an index for the tables.
constexpr u64 zero_index(u64 significant) {
  u64 square = significant & kSquare;
  return (square | square >> 9) & 511;
}
constexpr u64 sign_index(u64 significant, u64 negative) {
  constexpr u64 kCross = kBeside | kUpright;
  u64 pairs = (significant & kCross) + 2 * (negative & kCross);
  return (pairs | pairs >> 10) & 1023;
}

constexpr auto kZeroContexts = [] {
  std::array<std::array<u8, 512>, 4> table{};
  for (u32 i = 0; i < 4 * 512; ++i) {
    auto count = [=](u64 mask) {
      return u32(std::popcount(i & zero_index(mask)));
    };
    table[i / 512][i % 512] = u8(zero_context(
        i / 512, count(kBeside), count(kUpright), count(kDiagonal)));
  }
  return table;
}();

constexpr auto kSignContexts = [] {
  std::array<SignContext, 1024> table{};
  for (u32 i = 0; i < table.size(); ++i) {
    auto sum = [=](u64 mask) {
      return std::popcount(i & sign_index(mask, 0)) -
             2 * std::popcount(i & sign_index(0, mask));
    };
    table[i] = sign_context(sum(kBeside), sum(kUpright));
  }
  return table;
}();

// The samples that have a significant neighbour.
J2K_INLINE u64 crowded(u64 significant) {
  u64 threes = significant | significant >> 1 | significant >> 2;
  return threes | significant >> 6 | significant >> 8 | threes >> 12;
}

// A slab is 8 columns of a stripe.
struct Slab {
  u64 significant, negative; // with the columns beside, but not the rows
  u64 visited, refined, within;

  u64 insignificant() const { return within & ~(significant >> kMargin); }
};

class BlockDecoder {
 public:
  explicit BlockDecoder(const BlockJob& job)
      : job_(job),
        block_(*job.block),
        width_(block_.width),
        stripes_((block_.height + 3) / 4),
        across_(ceil_div(width_, kSlabColumns)),
        sees_below_(block_.style & CAUSAL ? 0 : kEachColumn << 5) {
    std::fill_n(slabs_, (stripes_ + 2) * (across_ + 1), Slab{});
    std::fill_n(codes_, width_ * block_.height + kLanes<u32>, 0);
    for (u32 y = 0; y < stripes_; ++y) {
      u64 rows = kEachColumn * (15 >> (4 - min(block_.height - 4 * y, 4u)));
      for (u32 x = 0; x < across_; ++x) {
        u32 columns = min(width_ - kSlabColumns * x, kSlabColumns);
        slab(x, y)->within = rows & ~(~u64(0) << 6 * columns);
      }
    }
    for (u32 i = 0; i < std::size(places_); ++i) {
      places_[i] = u16(i % 6 * width_ + i / 6);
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
  // A slab while its samples may become significant, with all their neighbours.
  struct LiveSlab {
    u64 significant, negative;
    u32* codes;
  };

  Slab* slab(u32 x, u32 y) { return slabs_ + (y + 1) * (across_ + 1) + x; }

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
      Slab* at = slab(0, y);
      u32* codes = codes_ + 4 * y * width_;
      for (u32 x = 0; x < across_; ++x, ++at, codes += kSlabColumns) {
        if (PASS == PROPAGATE) propagate<RAW>(coder, at, codes);
        if (PASS == REFINE) refine<RAW>(coder, at, codes);
        if (PASS == CLEANUP) clean_up(coder, at, codes);
      }
    }
    coder_ = coder;
  }

  // One of a slab's masks, with the rows above and below.
  J2K_INLINE u64 read(const Slab* at, u64 Slab::* mask) const {
    const Slab *above = at - (across_ + 1), *below = at + (across_ + 1);
    return at->*mask | (above->*mask >> 4 & kEachColumn) |
           (below->*mask << 4 & sees_below_);
  }

  // The slabs at each side get a copy of the column next to them.
  J2K_INLINE static void write(Slab* at, u64 Slab::* mask, u64 value) {
    at->*mask = value & 0x1E * kEachColumn;
    at[-1].*mask = opaque(at[-1].*mask | (value & 0x1E << 6) << 48);
    at[1].*mask = opaque(at[1].*mask | (value >> 48 & 0x1E));
  }
  J2K_INLINE static void write(Slab* at, const LiveSlab& live) {
    write(at, &Slab::significant, live.significant);
    write(at, &Slab::negative, live.negative);
  }

  template <bool RAW>
  J2K_INLINE bool decide_zero(MqDecoder& coder, const LiveSlab& live, u64 i) {
    u32 context = zero_contexts_[zero_index(live.significant >> i)];
    return coder.decide<RAW>(contexts_[context]);
  }

  template <bool RAW>
  J2K_INLINE void set_significant(MqDecoder& coder, LiveSlab& live, u64 i) {
    auto [context, flip] =
        kSignContexts[sign_index(live.significant >> i, live.negative >> i)];
    u64 negative = coder.decide<RAW>(contexts_[context]) ^ (flip && !RAW);
    live.codes[places_[i]] = one_ | u32(negative);
    live.significant |= u64(1) << kMargin << i;
    live.negative |= negative << kMargin << i;
  }

  template <bool RAW>
  J2K_INLINE void propagate(MqDecoder& coder, Slab* at, u32* codes) {
    const u64 open = at->insignificant(), near = read(at, &Slab::significant);
    u64 due = crowded(near) & open, visited = due;
    if (!due) return;
    LiveSlab live{near, read(at, &Slab::negative), codes};
    while (due) {
      u64 i = __builtin_ctzll(due);
      due &= due - 1;
      if (!decide_zero<RAW>(coder, live, i)) continue;
      set_significant<RAW>(coder, live, i);
      due |= kLaterNeighbours << i & open;
      visited |= due;
    }
    at->visited = visited;
    write(at, live);
  }

  template <bool RAW>
  J2K_INLINE void refine(MqDecoder& coder, Slab* at, u32* codes) {
    u64 due = at->within & ~(at->insignificant() | at->visited);
    if (!due) return;
    const u64 old = std::exchange(at->refined, due);
    const u64 near = crowded(read(at, &Slab::significant)) | old;
    for (; due; due &= due - 1) {
      u64 i = __builtin_ctzll(due);
      u64& context = contexts_[MAGNITUDE + (near >> i & 1) + (old >> i & 1)];
      codes[places_[i]] |= -coder.decide<RAW>(context) & one_;
    }
  }

  J2K_INLINE void clean_up(MqDecoder& coder, Slab* at, u32* codes) {
    u64 due = at->insignificant() & ~std::exchange(at->visited, 0);
    if (!due) return;
    LiveSlab live{read(at, &Slab::significant), 0, codes};
    // The top sample of each column that is wholly due.
    const u64 whole = due & due >> 1 & due >> 2 & due >> 3;
    if (!live.significant && due == 15 * whole &&
        coder.skip_zeros(contexts_[RUN], std::popcount(whole))) {
      return;
    }
    live.negative = read(at, &Slab::negative);
    while (due) {
      u64 i = __builtin_ctzll(due);
      if ((~whole >> i & 1) | (live.significant >> i & kThreeColumns)) {
        due &= due - 1;
        if (!decide_zero<false>(coder, live, i)) continue;
      } else if (coder.decide<false>(contexts_[RUN])) {
        i += 2 * coder.decide<false>(contexts_[UNIFORM]);
        i += coder.decide<false>(contexts_[UNIFORM]);
        due &= ~u64(1) << i;
      } else {
        due ^= u64(15) << i;
        continue;
      }
      set_significant<false>(coder, live, i);
    }
    write(at, live);
  }

  const BlockJob& job_;
  const Block& block_;
  const u32 width_, stripes_, across_;
  const u64 sees_below_; // the row below a slab, unless vertically causal
  const u8* zero_contexts_ = kZeroContexts[block_.orientation].data();
  u32 one_ = 0; // this plane's bit in a code
  MqDecoder coder_;
  u64 contexts_[CONTEXTS];
  u16 places_[6 * kSlabColumns]; // by bit: where in a slab's codes it is
  Slab slabs_[258 * 2]; // with a border, which is longest for 4 by 1024
  u32 codes_[4096 + kLanes<u32>];
};

} // namespace

void decode_alone(const BlockJob& job, Runner& runner) {
  BlockDecoder(job).decode(
      thread_memory(job.block->bytes + kUnstuffSlack), runner);
}

} // namespace j2k::cpu::J2K_SIMD::classic
