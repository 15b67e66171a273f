#include "read/reader.h"

#include <utility>

namespace j2k {

Reader::Reader(std::span<const u8> memory)
    : memory_(memory.data()), size_(memory.size()) {}

Reader::Reader(const Source& source, Attempt& attempt, Excerpt* excerpt)
    : source_(&source), attempt_(&attempt), size_(source.memory.size()) {
  if (const Blob* blob = source.blob.get()) {
    if (blob->failure) throw *blob->failure;
    appetite_ = blob->appetite, excerpt_ = excerpt;
    is_remote_ = blob->medium != Medium::Disk;
    held_ = attempt.held(*blob);
    if (held_ && !held_->failure.empty()) fail(Fault::Read, held_->failure);
    std::optional<Stamp> now = stamp();
    if (source.stamp && !source.stamp->matches(*now)) {
      fail(Fault::Read, kChanged);
    }
    size_ = now ? now->size : kLargestFile;
  }
  if (source.extents) {
    // Of a container that was cut short, take what there is.
    u64 whole = std::exchange(size_, 0);
    for (const Extent& extent : *source.extents) {
      if (&extent != source.extents->data()) starts_.push_back(size_);
      u64 there = min(extent.size, whole - min(extent.offset, whole));
      size_ += there = min(there, kLargestFile - size_);
      if (there < extent.size) break;
    }
  }
  if (!size_) return;
  if (held_) { // A failure counts only for those who need its bytes.
    auto got = held_->after(locate(0).offset);
    if (got == held_->fetched.end() || !got->bytes) return;
  }
  if (Found all = held_at(0); all.bytes.size() == size_) {
    memory_ = all.bytes.data(), owner_ = all.owner;
  }
}

std::optional<Stamp> Reader::stamp() const {
  return held_ && held_->stamp ? held_->stamp : source_->stamp;
}

bool Reader::want_start(Outlook outlook) {
  if (memory_ || !source_->blob) return true;
  bool headers_only = outlook.reduce >= Outlook::kHeadersOnly;
  u64 whole = headers_only ? appetite_->head
                           : max(appetite_->small,
                                 appetite_->codestream >> 2 * outlook.reduce);
  if (!size_ || !held_at(0).bytes.empty()) return true;
  // A store tells the size only with its first answer.
  bool guess = size_ > kLargestFile / 2 && !outlook.cropped && is_remote();
  bool all = size_ <= whole;
  lack(
      {0, min(size_, all || guess ? whole : appetite_->head)},
      all ? appetite_->gap : 0, source_->extents ? 0 : whole);
  return false;
}

// From this position to the end of its extent, in the blob.
Extent Reader::locate(u64 offset) const {
  if (!source_->extents) return {offset, size_ - offset};
  size_t i =
      size_t(std::ranges::upper_bound(starts_, offset) - starts_.begin());
  u64 start = i ? starts_[i - 1] : 0;
  u64 end = i < starts_.size() ? starts_[i] : size_;
  return {(*source_->extents)[i].offset + offset - start, end - offset};
}

Reader::Found Reader::held_at(u64 offset) const {
  Extent at = locate(offset);
  if (!source_->blob) return {source_->memory.subspan(at.offset, at.size)};
  if (!held_) return {};
  auto got = held_->after(at.offset);
  if (got == held_->fetched.end() || got->extent.offset > at.offset) return {};
  if (!got->bytes) fail(Fault::Read, got->failure);
  return {
      {got->bytes.get() + (at.offset - got->extent.offset),
       size_t(min(at.size, got->extent.end() - at.offset))},
      &got->bytes};
}

std::span<const u8> Reader::noted_at(u64 offset) const {
  if (!noting_) return {};
  Extent at = locate(offset);
  auto bytes = excerpt_->from(at.offset);
  return bytes.first(min<u64>(bytes.size(), at.size));
}

bool Reader::want(Extent extent, u64 ahead, u64 gap) {
  for (u64 at = extent.offset; at < extent.end();) {
    u64 size = noted_at(at).size();
    if (!size) size = held_at(at).bytes.size();
    if (!size) {
      lack({at, min(extent.end() + ahead, size_) - at}, gap);
      return false;
    }
    at += size;
  }
  return true;
}

void Reader::lack(Extent extent, u64 gap, u64 whole) {
  while (extent.size) {
    Extent part = locate(extent.offset);
    part.size = min(part.size, extent.size);
    extent = {extent.offset + part.size, extent.size - part.size};
    // Fragments lie a few bytes apart.
    u64 least_gap = starts_.empty() ? 0 : appetite_->ahead;
    attempt_->lack(source_->blob, {part, max(gap, least_gap)}, whole);
  }
}

void Reader::copy(Extent from, u8* to) const {
  while (from.size) {
    auto bytes = noted_at(from.offset);
    if (bytes.empty()) bytes = held_at(from.offset).bytes;
    u64 size = min<u64>(bytes.size(), from.size);
    to = std::copy_n(bytes.data(), size, to);
    from = {from.offset + size, from.size - size};
  }
}

std::span<const u8> Reader::find(u64 offset, u64 at_least) {
  if (!at_least) return {};
  ++views_;
  auto bytes = noted_at(offset);
  if (bytes.size() >= at_least) return bytes;
  if (bytes.empty()) bytes = held_at(offset).bytes;
  if (bytes.size() < at_least) {
    // A parse that lacks bytes starts again, so a long one reads further ahead.
    if (!want_header({offset, at_least}, 256 * views_)) throw Lack{};
    joined_.resize(at_least);
    copy({offset, at_least}, joined_.data());
    bytes = joined_;
  }
  for (u64 done = 0; noting_ && done < at_least;) {
    Extent at = locate(offset + done);
    u64 size = min(at.size, at_least - done);
    excerpt_->add(at.offset, bytes.subspan(done, size));
    done += size;
  }
  return bytes;
}

const u8* Reader::hold(Extent extent, std::vector<Bytes>& owners) {
  Found found = held_at(extent.offset);
  if (found.bytes.size() < extent.size) {
    std::shared_ptr<u8[]> joined(new u8[extent.size]);
    copy(extent, joined.get());
    return owners.emplace_back(std::move(joined)).get();
  }
  auto recent = std::span(owners).last(min<size_t>(owners.size(), 16));
  if (found.owner && std::ranges::find(recent, *found.owner) == recent.end()) {
    owners.push_back(*found.owner);
  }
  return found.bytes.data();
}

} // namespace j2k
