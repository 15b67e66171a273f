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

bool has_ff(u64 word) {
  return (~word - 0x0101010101010101) & word & 0x8080808080808080;
}

} // namespace

u32 unstuff(std::span<const Chunk> chunks, u32 segment, bool raw, u8* out) {
  BitWriter writer(out);
  bool stuffed = false;
  for (const Chunk& chunk : chunks) {
    if (chunk.segment != segment) continue;
    for (u32 i = 0; i < chunk.size;) {
      if (!stuffed && chunk.size - i >= 8) {
        u64 word;
        std::memcpy(&word, chunk.data + i, 8);
        if (!has_ff(word)) {
          writer.append(__builtin_bswap64(word) >> 8, 56);
          i += 7;
          continue;
        }
      }
      u32 byte = chunk.data[i++];
      if (stuffed && byte > 0x8F) return writer.finish();
      writer.append(stuffed && raw ? byte & 0x7F : byte, stuffed ? 7 : 8);
      stuffed = byte == 0xFF;
    }
  }
  return writer.finish();
}

} // namespace j2k::cpu
