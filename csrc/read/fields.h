#pragma once

#include <span>

#include "common/error.h"
#include "portable/host.h"

namespace j2k {

// The big-endian fields of a marker segment or box, which `name` names.
class Fields {
 public:
  Fields(std::span<const u8> bytes, const char* name)
      : bytes_(bytes), name_(name) {}

  size_t left() const { return bytes_.size(); }
  std::span<const u8> rest() const { return bytes_; }

  std::span<const u8> take_bytes(u64 size) {
    if (size > left()) fail(Fault::Corrupt, name_, " is too short");
    auto taken = bytes_.first(size);
    bytes_ = bytes_.subspan(size);
    return taken;
  }

  u32 take(size_t size) {
    u32 value = 0;
    for (u8 byte : take_bytes(size)) value = value << 8 | byte;
    return value;
  }

 private:
  std::span<const u8> bytes_;
  const char* name_;
};

} // namespace j2k
