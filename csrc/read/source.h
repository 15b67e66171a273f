// Where an image's bytes are.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/error.h"
#include "portable/host.h"

namespace j2k {

using Bytes = std::shared_ptr<const u8[]>;

struct Extent {
  u64 offset = 0, size = 0;
  u64 end() const { return offset + size; }
  bool contains(Extent b) const {
    return b.offset >= offset && b.end() <= end();
  }
  bool operator==(const Extent&) const = default;
};

// No offset or size is above this, so that their sums cannot overflow.
inline constexpr u64 kLargestFile = u64(1) << 60;

// The version of a file. The times are in nanoseconds, modulo 2^64.
struct Stamp {
  u64 size = 0, inode = 0, modified = 0, status_changed = 0;
  u64 tag = 0; // a hash of the version that a store gives, or 0 if it gave none

  // A replaced file has both a new inode and a new status. Either alone proves
  // nothing: network mounts renumber inodes, and chmod changes the status.
  bool matches(const Stamp& b) const {
    return size == b.size && modified == b.modified &&
           (inode == b.inode || status_changed == b.status_changed) &&
           (tag == b.tag || !tag || !b.tag);
  }
};

inline constexpr const char* kChanged =
    "the file has changed since it was opened; open it again";

// We read a disk ourselves. The caller reads the others for us.
enum class Medium : u8 {
  Disk,
  Store,     // each request is slow, but many can be in flight
  Compressed // it can only be had whole
};

// What is worth reading from a medium, in bytes.
struct Appetite {
  u64 head;       // of a file, for its main header
  u64 ahead;      // of any other header
  u64 gap;        // between two ranges, to make them one
  u64 small;      // a file or tile that is read whole, whatever is needed of it
  u64 codestream; // one that is read whole if all its resolutions are needed
  u64 tile;       // likewise, where no PLT says where its packets are
};

inline const Appetite& appetite_for(Medium medium) {
  constexpr u64 K = 1 << 10, M = 1 << 20, kAll = kLargestFile;
  static constexpr Appetite kTable[] = {
      {4 * K, 1 * K, 16 * K, 16 * K, 1 * M, 4 * M},
      {16 * K, 4 * K, 64 * K, 256 * K, 2 * M, 32 * M},
      {kAll, kAll, kAll, kAll, kAll, kAll}};
  return kTable[size_t(medium)];
}

// A file, or anything else that is read by ranges.
struct Blob {
  Medium medium;
  std::string name;       // the same for the same bytes; on a disk, the path
  void* handle = nullptr; // the caller's, for the media that it reads
  std::optional<Error> failure{}; // if set, why no bytes can be had
  const Appetite* appetite = &appetite_for(medium);
};

// A container's own headers, which lie within a Source's one extent. Finding
// them takes a read, so that is left until the codestream is needed.
enum class Wrapping : u8 {
  None,
  ZipEntry,  // the extent has the local header's offset, and the data's size
  DicomItems // the extent is the items that hold a frame's fragments
};

// Part of a Blob if that is set, else of memory that another keeps alive.
struct Source {
  std::span<const u8> memory{};
  std::shared_ptr<const Blob> blob{};
  std::optional<std::vector<Extent>> extents{}; // its parts, if not all of it
  std::optional<Stamp> stamp{}; // from when the blob was first read
  Wrapping wrapping = Wrapping::None;
  std::optional<u32> crc{}; // of a ZipEntry's data

  static Source file(std::string path) {
    return {{}, std::make_shared<Blob>(Blob{Medium::Disk, std::move(path)})};
  }
};

} // namespace j2k
