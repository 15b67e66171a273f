#include "cpu/unstuff.h"

#include <cstring>

namespace j2k::cpu {
namespace {

class BitWriter {
 public:
  explicit BitWriter(u8* out) : out_(out) {}

  // Appends `count` bits, up to 56. A further bit of `value` is a carry.
  void append(u64 value, u32 count) {
    bits_ = (bits_ << count) + value;
    pending_ += count;
    if (bits_ >> pending_) {
      for (u32 i = size_; i > 0 && ++out_[i - 1] == 0;) --i;
    }
    u64 word = __builtin_bswap64(bits_ << (64 - pending_));
    std::memcpy(out_ + size_, &word, 8);
    size_ += pending_ / 8;
    pending_ %= 8;
    bits_ &= (1u << pending_) - 1;
  }

  u32 finish() {
    append(0xFF, 8);
    std::memset(out_ + size_, 0xFF, 16);
    return size_;
  }

 private:
  u8* out_;
  u64 bits_ = 0;
  u32 size_ = 0, pending_ = 0;
};

// The first 8 of `size` bytes, the first one lowest; zeros if there are fewer.
u64 first_bytes(const u8* from, u32 size) {
  auto word = [&]<class T>(T value, u32 at) {
    std::memcpy(&value, from + at, sizeof value);
    return u64(value) << 8 * at;
  };
  if (size >= 8) return word(u64(), 0);
  if (size >= 4) return word(u32(), 0) | word(u32(), size - 4);
  return word(u8(), 0) | word(u8(), size / 2) | word(u8(), size - 1);
}

// The index of the first byte that is 0xFF, or 8.
u32 first_ff(u64 word) {
  u64 marks = (~word - 0x0101010101010101) & word & 0x8080808080808080;
  return u32(std::countr_zero(marks)) / 8;
}

} // namespace

u32 unstuff(std::span<const Chunk> chunks, u32 segment, bool raw, u8* out) {
  BitWriter writer(out);
  bool stuffed = false;
  for (const Chunk& chunk : chunks) {
    if (chunk.segment != segment) continue;
    for (u32 i = 0; i < chunk.size;) {
      if (stuffed) {
        u32 byte = chunk.data[i++];
        if (byte > 0x8F) return writer.finish();
        writer.append(raw ? byte & 0x7F : byte, 7);
        stuffed = false;
        continue;
      }
      u64 word = first_bytes(chunk.data + i, chunk.size - i);
      u32 count = min(chunk.size - i, 7u);
      if (first_ff(word) < 7) [[unlikely]] {
        count = first_ff(word) + 1, stuffed = true;
      }
      writer.append(__builtin_bswap64(word) >> (64 - 8 * count), 8 * count);
      i += count;
    }
  }
  return writer.finish();
}

} // namespace j2k::cpu
