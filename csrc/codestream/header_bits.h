// The bits of a packet header (T.800 B.10.1).
#pragma once

#include <cstring>
#include <utility>

#include "read/reader.h"

namespace j2k {

// Reads from the top of each byte down. A byte after FF has seven bits.
class HeaderBits {
 public:
  // The bytes are apart from the bits, so that those can stay in registers.
  class Input {
   public:
    // `fault` is what running out of `extent` means.
    Input(Reader& reader, Extent extent, Fault fault)
        : reader_(reader), rest_(extent), fault_(fault) {
      view();
    }

   private:
    friend HeaderBits;

    void view() {
      if (!rest_.size) fail(fault_, "the data ends inside a packet header");
      auto bytes = reader_.view_from(rest_.offset, 1);
      u64 size = min<u64>(bytes.size(), rest_.size);
      next_ = bytes.data(), end_ = next_ + size;
      rest_ = {rest_.offset + size, rest_.size - size};
    }

    // The next byte's bits, and how many they are.
    [[gnu::noinline]] std::pair<u32, u32> take() {
      if (next_ == end_) view();
      u32 byte = *next_++;
      bool is_stuffed = std::exchange(after_ff_, byte == 0xFF);
      return {is_stuffed ? byte & 127 : byte, is_stuffed ? 7 : 8};
    }

    Reader& reader_;
    Extent rest_;
    Fault fault_;
    const u8 *next_, *end_;
    bool after_ff_ = false;
  };

  explicit HeaderBits(Input& input) : input_(input) { top_up(); }

  struct Code {
    u32 value, length;
  };
  // Takes the code of up to 32 bits that `parse` finds at the top of a word.
  // The word may end early, in zeros, and `parse` is then asked again.
  template <class F>
  u32 take_code(F parse) {
    Code code = parse(bits_);
    while (code.length > count_) [[unlikely]] {
      auto [byte, length] = input_.take();
      count_ += length;
      bits_ |= u64(byte) << (64 - count_);
      code = parse(bits_);
    }
    bits_ <<= code.length, count_ -= code.length;
    return code.value;
  }

  u32 take(u32 n) {
    return take_code([n](u64 w) { return Code{u32(w >> 32 >> (32 - n)), n}; });
  }

  // Counts the bits that equal `bit`, and takes the other one that ends them.
  // It stops early once it has counted `most`, which is up to 32.
  u32 take_run(bool bit, u32 most) {
    return take_code([=](u64 word) {
      u32 run = min(u32(std::countl_zero((bit ? ~word : word) | 1)), most);
      return Code{run, run + (run < most)};
    });
  }

  // Loads as many bytes as fit, up to the next FF. This is only for speed.
  void top_up() {
    constexpr u64 kOnes = 0x0101010101010101;
    if (input_.end_ - input_.next_ < 8 || input_.after_ff_) return;
    u64 word;
    std::memcpy(&word, input_.next_, 8);
    word = __builtin_bswap64(word);
    // The top bit of each byte that is FF.
    u64 ffs = ((word & 0x7F * kOnes) + kOnes) & word & 0x80 * kOnes;
    u32 length = min(u32(std::countl_zero(ffs | 1)), 63 - count_) & ~7u;
    bits_ |= (word & ~(~u64(0) >> length)) >> count_;
    count_ += length, input_.next_ += length / 8;
  }

  // Returns the position after the header.
  u64 finish() {
    if (input_.after_ff_) input_.take();
    // Only top_up() leaves whole bytes untaken, and each of those has 8 bits.
    return input_.rest_.offset - u64(input_.end_ - input_.next_) - count_ / 8;
  }

 private:
  Input& input_;
  u64 bits_ = 0; // the top `count_` are loaded, and the others are 0
  u32 count_ = 0;
};

} // namespace j2k
