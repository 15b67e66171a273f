// The bytes of a file that hold its headers, and the index that stores them.
#pragma once

#include <map>

#include "read/source.h"

namespace j2k {

// Some runs of a Blob's bytes. Those that touch become one.
class Excerpt {
 public:
  bool empty() const { return runs_.empty(); }
  const auto& runs() const { return runs_; }

  // The bytes from `offset` to the end of their run, until the next add().
  std::span<const u8> from(u64 offset) const;
  void add(u64 offset, std::span<const u8> bytes);

 private:
  std::map<u64, std::vector<u8>> runs_;
};

// What spares a codestream its header reads. Since it holds the headers' own
// bytes, it goes through the same parser as a file, and is trusted no further.
struct Index {
  Stamp stamp;
  Extent place; // of the codestream in its blob
  Excerpt excerpt;

  std::vector<u8> save() const;
  static Index load(std::span<const u8> bytes);
};

} // namespace j2k
