// The classic block decoder (T.800 annexes C and D), plainly.
#include "cpu/reference/reference.h"

#include "cpu/unstuff.h"
#include "portable/classic_contexts.h"
#include "portable/mq_states.h"

namespace j2k::cpu::reference {
namespace {

// The decisions of a block, from the MQ decoder or raw.
class Decisions {
 public:
  explicit Decisions(const BlockJob& job)
      : chunks_(job.chunks), bits_(job.block->bytes + kUnstuffSlack) {
    reset_contexts();
  }

  void reset_contexts() {
    for (u32 i = 0; i < CONTEXTS; ++i) states_[i] = u8(initial_state(i));
    mps_ = {};
  }

  void start(u32 segment, bool raw) {
    end_ = unstuff(chunks_, segment, raw, bits_.data());
    raw_ = raw;
    position_ = 0;
    a_ = 0x8000;
    c_ = 0;
    for (u32 i = 0; i < 15 && !raw; ++i) c_ = 2 * c_ + bit();
  }

  bool raw() const { return raw_; }

  bool next(u32 context) {
    if (raw_) return bit();
    u32 entry = MQ_STATES[states_[context]], qe = entry >> 16;
    a_ -= qe;
    bool lower = c_ < qe, lps = lower != (a_ < qe);
    bool decision = mps_[context] != lps;
    if (lower) {
      a_ = qe;
    } else {
      c_ -= qe;
    }
    if (a_ >= 0x8000) return decision;
    states_[context] = lps ? entry >> 1 & 63 : entry >> 8 & 63;
    if (lps && (entry & 1)) mps_[context] = decision;
    for (; a_ < 0x8000; a_ *= 2) c_ = 2 * c_ + bit();
    return decision;
  }

 private:
  u32 bit() {
    u64 at = position_++;
    return at / 8 < end_ ? bits_[at / 8] >> (7 - at % 8) & 1 : 1;
  }

  std::span<const Chunk> chunks_;
  std::vector<u8> bits_;
  u64 position_ = 0;
  u32 end_ = 0, a_ = 0, c_ = 0;
  bool raw_ = false;
  std::array<u8, CONTEXTS> states_;
  std::array<bool, CONTEXTS> mps_;
};

struct Sample {
  u64 magnitude = 0; // down to `plane`
  i8 sign = 0;       // 0 while it is not significant
  u8 plane = 255;    // the last one in which it was coded
};

class BlockDecoder {
 public:
  explicit BlockDecoder(const BlockJob& job)
      : block_(*job.block),
        decisions_(job),
        samples_((block_.width + 2) * (block_.height + 2)) {}

  void decode() {
    const u32 style = block_.style;
    for (u32 pass = 0; pass < block_.passes; ++pass) {
      u32 segment = segment_of(style, pass);
      if (pass == 0 || segment != segment_of(style, pass - 1)) {
        decisions_.start(segment, is_raw(style, pass));
      }
      plane_ = u8(block_.planes - 1 - (pass + 2) / 3);
      for (int top = 0; top < block_.height; top += 4) {
        int bottom = min<int>(top + 4, block_.height);
        for (int x = 0; x < block_.width; ++x) {
          if (pass % 3 == PROPAGATE) propagate(x, top, bottom);
          if (pass % 3 == REFINE) refine(x, top, bottom);
          if (pass % 3 == CLEANUP) clean_up(x, top, bottom);
        }
      }
      if (pass % 3 == CLEANUP && (style & SEGMENTATION)) {
        for (u32 i = 0; i < 4; ++i) decisions_.next(UNIFORM);
      }
      if (style & RESET) decisions_.reset_contexts();
    }
  }

  i64 coefficient(int x, int y) {
    const Sample& sample = at(x, y);
    if (!sample.sign) return 0;
    u64 q = sample.magnitude;
    u32 t = sample.plane, roi = block_.roi;
    if (u32(std::bit_width(q)) + t > roi) {
      if (t < roi) q >>= roi - t;
      t = max(t, roi) - roi;
    }
    return sample.sign * i64((2 * q + 1) << t >> block_.reversible);
  }

 private:
  Sample& at(int x, int y) {
    return samples_[(y + 1) * (block_.width + 2) + x + 1];
  }

  // The sign of a neighbour of (x, y), or 0.
  int neighbour(int x, int y, int dx, int dy) {
    bool hidden = (block_.style & CAUSAL) && y % 4 + dy == 4;
    return hidden ? 0 : at(x + dx, y + dy).sign;
  }

  u32 context_at(int x, int y) {
    auto pair = [&](int dx, int dy) -> u32 {
      return !!neighbour(x, y, dx, dy) + !!neighbour(x, y, -dx, -dy);
    };
    u32 h = pair(1, 0), v = pair(0, 1), d = pair(1, 1) + pair(1, -1);
    return zero_context(block_.orientation, h, v, d);
  }

  void make_significant(int x, int y) {
    auto pair = [&](int dx, int dy) {
      return neighbour(x, y, dx, dy) + neighbour(x, y, -dx, -dy);
    };
    auto [context, flip] = sign_context(pair(1, 0), pair(0, 1));
    bool negative = decisions_.next(context) != (flip && !decisions_.raw());
    at(x, y) = {1, i8(negative ? -1 : 1), plane_};
  }

  void code_significance(int x, int y, u32 context) {
    at(x, y).plane = plane_;
    if (decisions_.next(context)) make_significant(x, y);
  }

  void propagate(int x, int top, int bottom) {
    for (int y = top; y < bottom; ++y) {
      if (at(x, y).sign) continue;
      if (u32 context = context_at(x, y)) code_significance(x, y, context);
    }
  }

  void refine(int x, int top, int bottom) {
    for (int y = top; y < bottom; ++y) {
      Sample& sample = at(x, y);
      if (!sample.sign || sample.plane == plane_) continue;
      u32 context = sample.magnitude > 1 ? 2 : min(context_at(x, y), 1u);
      bool bit = decisions_.next(MAGNITUDE + context);
      sample.magnitude = 2 * sample.magnitude + bit;
      sample.plane = plane_;
    }
  }

  void clean_up(int x, int top, int bottom) {
    auto due = [&](int y) {
      return !at(x, y).sign && at(x, y).plane != plane_;
    };
    bool run = bottom - top == 4;
    for (int y = top; y < bottom && run; ++y) {
      run = due(y) && !context_at(x, y);
    }
    int y = top;
    if (run) {
      if (!decisions_.next(RUN)) return;
      y += 2 * decisions_.next(UNIFORM);
      y += decisions_.next(UNIFORM);
      make_significant(x, y++);
    }
    for (; y < bottom; ++y) {
      if (due(y)) code_significance(x, y, context_at(x, y));
    }
  }

  const Block& block_;
  Decisions decisions_;
  std::vector<Sample> samples_; // with a border
  u8 plane_ = 0;
};

} // namespace

void decode_classic(const BlockJob& job) {
  BlockDecoder decoder(job);
  decoder.decode();
  for (int y = 0; y < job.block->height; ++y) {
    for (int x = 0; x < job.block->width; ++x) {
      job.put(x, y, decoder.coefficient(x, y));
    }
  }
}

} // namespace j2k::cpu::reference
