// The only code that touches a disk.
#pragma once

#include <atomic>
#include <mutex>

#include "read/source.h"

namespace j2k {

// A local file, which any number of threads may read at once.
class DiskFile {
 public:
  DiskFile() = default;
  DiskFile(const DiskFile&) = delete;
  ~DiskFile() { close(); }

  // Opens it, unless it is open, and returns its version as of then.
  Stamp open(const std::string& path);
  void read(Extent from, u8* to) const;

  // These two need all reads to have ended. The first closes it only if too
  // many files are open in this process, whose descriptors are limited.
  void rest();
  void close();

 private:
  std::mutex mutex_;
  std::atomic<int> descriptor_{-1};
  Stamp stamp_;
  bool resting_ = false;
};

} // namespace j2k
