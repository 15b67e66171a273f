#pragma once

#include "codestream/image.h"

namespace j2k {

// Images keep their own parses. This bounds the sum, by making those that were
// used longest ago forget theirs. It keeps no Image alive.
class ParseCache {
 public:
  // Both return the bytes that remain.
  size_t touch(std::span<const std::shared_ptr<Image>> images, size_t limit);
  size_t trim(size_t limit);

 private:
  struct Entry {
    std::weak_ptr<Image> image;
    size_t bytes = 0;
    u64 time = 0;
  };

  void trim_locked(size_t limit);

  std::mutex mutex_;
  std::unordered_map<const Image*, Entry> entries_;
  size_t bytes_ = 0, survivors_ = 0;
  u64 time_ = 0;
};

} // namespace j2k
