// The element types of an output.
#pragma once

#include "codestream/boxes.h"
#include "portable/sample.h"

namespace j2k {

inline bool is_float(u32 type) {
  return type == F16 || type == BF16 || type == F32 || type == F64;
}
inline bool is_signed_integer(u32 type) {
  return type == I8 || type == I16 || type == I32 || type == I64;
}
inline u32 bit_count(u32 type) {
  return type >= U64 ? 64 : 8 * size_of(type);
}

// The narrowest integer type for all that is added, or float32 once any of it
// is mapped through a container's Values.
class IntegerType {
 public:
  void add(Precision precision, u32 least_bytes = 1) {
    magnitude_bits_ =
        max<u32>(magnitude_bits_, precision.depth - precision.is_signed);
    bytes_ = max(bytes_, least_bytes);
    signed_ |= precision.is_signed;
  }
  void add_mapped() { mapped_ = true; }
  void add(const IntegerType& other) {
    mapped_ |= other.mapped_;
    add({u8(other.magnitude_bits_ + other.signed_), other.signed_},
        other.bytes_);
  }

  bool is_signed() const { return signed_; }
  bool is_mapped() const { return mapped_; }
  Type type() const {
    if (mapped_) return F32;
    u32 bits = max(magnitude_bits_ + signed_, 8 * bytes_);
    return Type((bits <= 8 ? U8 : bits <= 16 ? U16 : U32) + signed_);
  }
  bool fits(Type type) const {
    if (is_float(type)) return true;
    bool has_sign = is_signed_integer(type);
    return has_sign >= signed_ && magnitude_bits_ + has_sign <= bit_count(type);
  }

 private:
  u32 magnitude_bits_ = 0, bytes_ = 1;
  bool signed_ = false, mapped_ = false;
};

} // namespace j2k
