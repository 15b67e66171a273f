#include "codestream/parse_cache.h"

namespace j2k {

size_t ParseCache::touch(
    std::span<const std::shared_ptr<Image>> images, size_t limit) {
  std::lock_guard lock(mutex_);
  const u64 before = time_;
  for (const auto& image : images) {
    Entry& entry = entries_[image.get()];
    if (entry.time > before) continue; // a slide comes once for each patch
    bytes_ -= entry.bytes;
    entry = {image, image->kept_bytes(), ++time_};
    bytes_ += entry.bytes;
  }
  // Both kinds of sweep leave room, so that they are rare.
  if (bytes_ > limit) {
    trim_locked(limit - limit / 8);
  } else if (entries_.size() > 2 * survivors_ + 1024) {
    trim_locked(limit);
  }
  return bytes_;
}

size_t ParseCache::trim(size_t limit) {
  std::lock_guard lock(mutex_);
  trim_locked(limit);
  return bytes_;
}

void ParseCache::trim_locked(size_t limit) {
  std::erase_if(entries_, [&](const auto& item) {
    bool dead = item.second.image.expired();
    if (dead) bytes_ -= item.second.bytes;
    return dead;
  });
  if (bytes_ > limit) {
    std::vector<std::pair<u64, const Image*>> by_age;
    for (auto& [key, entry] : entries_) by_age.emplace_back(entry.time, key);
    std::ranges::sort(by_age);
    for (size_t i = 0; bytes_ > limit; ++i) {
      Entry entry = entries_.extract(by_age[i].second).mapped();
      if (auto image = entry.image.lock()) image->forget();
      bytes_ -= entry.bytes;
    }
  }
  survivors_ = entries_.size();
}

} // namespace j2k
