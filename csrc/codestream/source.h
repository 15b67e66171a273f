// Where an image's bytes are, and how to get at them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/error.h"
#include "portable/host.h"

namespace j2k {

struct Extent {
  u64 offset = 0, size = 0;
  u64 end() const { return offset + size; }
};

// What a file is like. The times are in nanoseconds, modulo 2^64.
struct Stamp {
  u64 size, inode, modified, status_changed;

  // A replaced file has both a new inode and a new status. Either alone proves
  // nothing: network mounts renumber inodes, and chmod changes the status.
  bool matches(const Stamp& b) const {
    return size == b.size && modified == b.modified &&
           (inode == b.inode || status_changed == b.status_changed);
  }
};

// A file if `path` is set, else memory that someone else keeps alive.
struct Source {
  std::span<const u8> memory{};
  std::string path{};
  std::optional<std::vector<Extent>> extents{}; // its parts, if not all of it
  std::optional<Stamp> stamp{}; // from when the file was first read
  std::string failure{};        // if set, why its bytes could not be had
};

// An open Source, for one thread and a short time.
class Reader {
 public:
  // Sets the source's stamp, or fails if the file no longer matches it.
  explicit Reader(Source& source);

  bool has_failed() const { return failed_; }
  u64 size() const { return size_; }
  u64 bytes_read() const { return bytes_read_; }
  // All the bytes, if they lie in memory in one run; else null.
  const u8* memory() const { return memory_; }

  // These three take positions within size(). A view lasts until the next one.
  void read(Extent from, u8* to);
  std::span<const u8> view(Extent extent) {
    return view_from(extent.offset, extent.size).first(extent.size);
  }
  std::span<const u8> view_from(u64 offset, u64 at_least) {
    if (memory_) return {memory_ + offset, size_t(size_ - offset)};
    return buffer(offset, at_least);
  }

 private:
  struct File {
    int descriptor = -1;
    File() = default;
    File(const File&) = delete;
    ~File();
  };

  u64 open_file(Source& source);
  void read_run(u64 offset, u64 size, u8* to);
  std::span<const u8> buffer(u64 offset, u64 at_least);

  const Source& source_;
  File file_;
  const u8* memory_ = nullptr;
  u64 size_ = 0, bytes_read_ = 0, window_offset_ = 0;
  std::vector<u8> window_;
  bool failed_ = false;
};

// The big-endian fields of a marker segment or box, which `name` names.
class Fields {
 public:
  Fields(std::span<const u8> bytes, const char* name)
      : bytes_(bytes), name_(name) {}

  size_t left() const { return bytes_.size(); }
  std::span<const u8> rest() const { return bytes_; }

  u32 take(size_t size) {
    if (size > left()) fail(Fault::Corrupt, name_, " is too short");
    u32 value = 0;
    for (size_t i = 0; i < size; ++i) value = value << 8 | bytes_[i];
    bytes_ = bytes_.subspan(size);
    return value;
  }

 private:
  std::span<const u8> bytes_;
  const char* name_;
};

// The number of up to four bytes at `offset`, which the caller has checked.
inline u32 number_at(Reader& reader, u64 offset, u32 size) {
  return Fields(reader.view({offset, size}), "").take(size);
}

} // namespace j2k
