// The bit streams of an HT block, made ready for lanes to read by position.
#pragma once

#include "cpu/simd/shuffle.h"
#include "portable/ht_block.h"

namespace j2k::cpu::J2K_SIMD {

// Bits of the data of a Streams. A reader may go 128 bits past `end`: that is
// fill.
struct BitRange {
  u32 first, end;
};

// Lays streams one after another, with their stuffed bits taken out.
class Streams {
 public:
  // What a stream takes up besides its bytes.
  static constexpr u32 kMargin = 32 + 2 * kVectorBytes;

  // `raw` must hold the longest stream and two margins.
  Streams(u8* data, u8* raw) : data_(data), raw_(raw + kMargin) {
    std::memset(data, 0, used_);
  }

  // Each stream is a run of appends, then one of the three functions below.
  void append(const u8* bytes, u32 size) {
    std::memcpy(raw_ + size_, bytes, size);
    size_ += size;
  }
  void append_reversed(const u8* bytes, u32 size) {
    u8* to = raw_ + std::exchange(size_, size_ + size);
    for (; size >= kVectorBytes; size -= kVectorBytes, to += kVectorBytes) {
      store(to, reversed(load<Bytes>(bytes + size - kVectorBytes)));
    }
    for (; size >= 8; size -= 8, to += 8) {
      store(to, __builtin_bswap64(load<u64>(bytes + size - 8)));
    }
    while (size) *to++ = bytes[--size];
  }

  BitRange finish_forward(u8 fill) {
    return unstuff(0, fill, [](Bytes before, Bytes) { return before == 255; });
  }
  BitRange finish_backward() {
    return unstuff(255, 0, [](Bytes before, Bytes byte) {
      return (before > 0x8F) & ((byte & 127) == 127);
    });
  }
  // The low half of VLC's first byte belongs to Scup, and reads as ones.
  BitRange finish_vlc() {
    raw_[0] |= 15;
    BitRange range = finish_backward();
    return {range.first + 4, range.end};
  }

 private:
  // Stuffing is rare: between two such bytes, this is a copy with a shift.
  template <class F>
  BitRange unstuff(u8 before, u8 fill, F is_stuffed) {
    u8 *const raw = raw_, *const data = data_;
    const size_t size = std::exchange(size_, 0), first = 8 * used_;
    raw[-1] = before;
    std::memset(raw + size, fill, kMargin);
    size_t origin = first; // byte i starts at bit origin + 8i
    for (size_t i = 0; i < size + 24;) {
      u32 shift = origin % 8;
      u8* to = data + (origin + 8 * i) / 8;
      u8 *seam = to, joined = u8((*to & ((1 << shift) - 1)) | raw[i] << shift);
      u32 plain;
      do {
        Bytes previous = load<Bytes>(raw + i - 1), bytes = load<Bytes>(raw + i);
        store(to, Longs(bytes) << shift | Longs(previous) >> (8 - shift));
        plain = first_set(Vector<i8>(is_stuffed(previous, bytes)));
        if (plain < kVectorBytes && i + plain < size) {
          // Its last bits can fall in the byte after this vector.
          to[plain + 1] = u8(raw[i + plain] >> (8 - shift));
          i += plain + 1, --origin;
          break;
        }
        i += kVectorBytes, to += kVectorBytes;
      } while (i < size + 24);
      *seam = joined;
    }
    used_ += u32(size) + 24;
    return {u32(first), u32(origin + 8 * size)};
  }

  u8 *data_, *raw_;
  u32 used_ = 32, size_ = 0;
};

// The whole MEL codes in the next kMelBits bits, as far as 32 symbols go.
struct MelStep {
  u32 symbols;
  u8 count, bits, state;
};
inline constexpr u32 kMelBits = 6;
inline constexpr auto kMelSteps = [] {
  std::array<MelStep, 13 << kMelBits> steps{};
  for (u32 i = 0; i < steps.size(); ++i) {
    u32 state = i >> kMelBits, left = kMelBits, count = 0, symbols = 0;
    while (left) {
      u32 exponent = mel_exponent(state);
      bool full = i >> (left - 1) & 1;
      u32 length = full ? 1 : 1 + exponent;
      if (length > left) break;
      u32 run =
          full ? 1 << exponent : (i >> (left - length)) % (1 << exponent) + 1;
      if (count + run > 32) break;
      count += run, left -= length;
      symbols |= full ? 0 : 1u << (count - 1);
      state = full ? min(state + 1, 12u) : max(state, 1u) - 1;
    }
    steps[i] = {symbols, u8(count), u8(kMelBits - left), u8(state)};
  }
  return steps;
}();

// MEL symbols, as the bits of a word.
class MelSymbols {
 public:
  void start(const u8* bytes, u32 size) {
    reader_.start(bytes, size);
    symbols_ = count_ = state_ = 0;
  }

  // Drops `used` symbols, and returns the next 32.
  u32 advance(u32 used) {
    u64 symbols = symbols_ >> used;
    u32 count = count_ - used, state = state_;
    while (count < 32) {
      if (reader_.count < kMelBits) reader_.peek(31);
      const MelStep& step =
          kMelSteps[state << kMelBits | reader_.peek(kMelBits)];
      reader_.count -= step.bits;
      symbols |= u64(step.symbols) << count;
      count += step.count;
      state = step.state;
    }
    symbols_ = symbols, count_ = count, state_ = state;
    return u32(symbols);
  }

 private:
  HtReader<MEL> reader_;
  u64 symbols_;
  u32 count_, state_;
};

// Each lane's 32 bits from `position`, and from `skip` bits further on. Only
// the first 57 bits are the stream's.
struct TwoWords {
  Words first, second;
};
J2K_INLINE TwoWords
read_bits(const u8* data, const Words& bytes, Words bits, Words skip) {
  auto half = [&](auto odd) J2K_LAMBDA {
    [[maybe_unused]] auto wide = [&](Words v) J2K_LAMBDA {
      return odd ? Longs(v) >> 32 : Longs(v) & 0xFFFFFFFF;
    };
    auto shifted = [&](Longs v, Words count) J2K_LAMBDA {
#if defined(J2K_NEON) // which shifts left, by a lane's low byte alone
      return vshlq_u64(v, Vector<i64>(Longs(-count) >> 32 * odd));
#else
      return v >> wide(count);
#endif
    };
#if defined(J2K_AVX512)
    Longs v = Longs(_mm512_i64gather_epi64(Native(wide(bytes)), data, 1));
#else
    auto at = [&](u32 i) J2K_LAMBDA {
      return load<u64>(
          data + load<u32>(reinterpret_cast<const u32*>(&bytes) + 2 * i + odd));
    };
#if defined(J2K_AVX2)
    auto two = [&](u32 i) J2K_LAMBDA {
      return _mm256_blend_epi32(
          Native(splat(at(i))), Native(splat(at(i + 1))), 0xCC);
    };
    Longs v = Longs(_mm256_blend_epi32(two(0), two(2), 0xF0));
#else
    Longs v = generate<Longs>(at);
#endif
#endif
    v = shifted(v, bits);
    return TwoWords{Words(v), Words(shifted(v, skip))};
  };
  TwoWords even = half(std::false_type()), odd = half(std::true_type());
  auto join = [](Words a, Words b) J2K_LAMBDA {
#if defined(J2K_AVX2)
    return Words(_mm256_blend_epi32(Native(a), Native(Longs(b) << 32), 0xAA));
#else
    return permute(a, b, [](u32 i) { return i % 2 ? kLanes<u32> + i - 1 : i; });
#endif
  };
  return {join(even.first, odd.first), join(even.second, odd.second)};
}
J2K_INLINE TwoWords read_bits(const u8* data, Words position, Words skip) {
  Words bytes = position >> 3;
  spill(bytes);
  return read_bits(data, bytes, position & 7, skip);
}

} // namespace j2k::cpu::J2K_SIMD
