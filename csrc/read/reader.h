// A Source's bytes, as far as its batch holds them.
#pragma once

#include "read/excerpt.h"
#include "read/fetcher.h"
#include "read/fields.h"

namespace j2k {

// How much of a codestream a task is likely to need, as far as it can tell
// before it has seen the headers.
struct Outlook {
  static constexpr u32 kHeadersOnly = 32;
  u32 reduce = kHeadersOnly; // each level leaves about a quarter of the bytes
  bool cropped = true;
};

// For one thread, within one attempt. Positions count from the start of the
// source. Whatever needs bytes that could not be read fails with Fault::Read.
class Reader {
 public:
  explicit Reader(std::span<const u8> memory);
  // Fails if the blob no longer matches the source's stamp.
  Reader(const Source& source, Attempt& attempt, Excerpt* excerpt = nullptr);

  // Asks for the first bytes, or all if there are few. Until that has succeeded
  // or the source has a stamp, size() is only an upper bound.
  bool want_start(Outlook outlook);

  u64 size() const { return size_; }
  std::optional<Stamp> stamp() const;
  bool is_remote() const { return is_remote_; }
  bool has_excerpt() const { return excerpt_; }
  const Appetite& appetite() const { return *appetite_; }
  // All the bytes, if they are at hand in one run, and what keeps that alive.
  const u8* memory() const { return memory_; }
  const Bytes* owner() const { return owner_; }

  // Whether these bytes are at hand. If not, the attempt lacks them.
  bool want(Extent extent) {
    return memory_ || want(extent, 0, appetite_->gap);
  }
  // The same for a header, which may go on for `ahead` more. It is not merged
  // across gaps, since what lies between headers is seldom needed.
  bool want_header(Extent extent, u64 ahead = 0) {
    return memory_ || want(extent, max(ahead, appetite_->ahead), 0);
  }

  // These two throw Lack if they must. A view lasts until the next one.
  std::span<const u8> view(Extent extent) {
    return view_from(extent.offset, extent.size).first(extent.size);
  }
  std::span<const u8> view_from(u64 offset, u64 at_least) {
    if (!memory_ || noting_) return find(offset, at_least);
    return {memory_ + offset, size_t(size_ - offset)};
  }

  // Bytes that want() has granted, which last as long as `owners` does.
  const u8* hold(Extent extent, std::vector<Bytes>& owners);

  // While one lives, what is viewed is looked for in the excerpt, and added.
  class Noting {
   public:
    explicit Noting(Reader& reader) : reader_(reader), before_(reader.noting_) {
      reader.noting_ = reader.excerpt_, reader.views_ = 0;
    }
    Noting(const Noting&) = delete;
    ~Noting() { reader_.noting_ = before_; }

   private:
    Reader& reader_;
    bool before_;
  };

 private:
  struct Found {
    std::span<const u8> bytes{}; // to the end of their run or extent
    const Bytes* owner = nullptr;
  };

  Extent locate(u64 offset) const;
  Found held_at(u64 offset) const;
  std::span<const u8> noted_at(u64 offset) const;
  bool want(Extent extent, u64 ahead, u64 gap);
  void lack(Extent extent, u64 gap, u64 whole = 0);
  void copy(Extent from, u8* to) const;
  std::span<const u8> find(u64 offset, u64 at_least);

  const Source* source_ = nullptr;
  Attempt* attempt_ = nullptr;
  Excerpt* excerpt_ = nullptr;
  const Held* held_ = nullptr;
  const Appetite* appetite_ = &appetite_for(Medium::Disk);
  const u8* memory_ = nullptr;
  const Bytes* owner_ = nullptr;
  u64 size_ = 0, views_ = 0;
  std::vector<u64> starts_; // of the extents after the first
  std::vector<u8> joined_;  // a view that spans runs
  bool noting_ = false, is_remote_ = false;
};

// The number of up to four bytes at `offset`, which the caller has checked.
inline u32 number_at(Reader& reader, u64 offset, u32 size) {
  return Fields(reader.view({offset, size}), "").take(size);
}

// The source without its container's headers. Nothing while bytes are lacking.
std::optional<Source> unwrap(
    const Source& source, Attempt& attempt, Outlook outlook,
    Excerpt* excerpt = nullptr);

} // namespace j2k
