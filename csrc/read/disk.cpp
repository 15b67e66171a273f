#include "read/disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace j2k {
namespace {

// By default, macOS gives a process 256 descriptors.
constexpr int kMostResting = 64;
std::atomic<int> resting_files{0};

std::string last_error() {
  return std::generic_category().message(errno);
}

u64 nanoseconds(timespec time) {
  return u64(time.tv_sec) * 1000000000 + u64(time.tv_nsec);
}

Stamp stamp_of(const struct stat& status) {
#ifdef __APPLE__
  timespec modified = status.st_mtimespec, changed = status.st_ctimespec;
#else
  timespec modified = status.st_mtim, changed = status.st_ctim;
#endif
  return {
      u64(status.st_size), status.st_ino, nanoseconds(modified),
      nanoseconds(changed)};
}

} // namespace

Stamp DiskFile::open(const std::string& path) {
  if (descriptor_ >= 0) return stamp_;
  std::lock_guard lock(mutex_);
  if (descriptor_ >= 0) return stamp_;
  if (path.find('\0') != std::string::npos) {
    fail(Fault::Read, "the path has a null byte");
  }
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    std::string cause = last_error();
    if (path.find("://") != std::string::npos) {
      cause += "; for a URL, use mlx_j2k.File(path, store=...)";
    }
    fail(Fault::Read, cause);
  }
  struct stat status;
  std::string problem;
  if (::fstat(descriptor, &status)) {
    problem = last_error();
  } else if (S_ISDIR(status.st_mode)) {
    problem = "it is a directory";
  } else if (!S_ISREG(status.st_mode)) {
    problem = "it is not a regular file; pass its bytes instead";
  }
  if (!problem.empty()) {
    ::close(descriptor);
    fail(Fault::Read, problem);
  }
  stamp_ = stamp_of(status);
  descriptor_ = descriptor;
  return stamp_;
}

void DiskFile::read(Extent from, u8* to) const {
  while (from.size) {
    auto got = ::pread(descriptor_, to, size_t(from.size), off_t(from.offset));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail(Fault::Read, last_error());
    if (got == 0) fail(Fault::Read, kChanged);
    from = {from.offset + u64(got), from.size - u64(got)};
    to += got;
  }
}

void DiskFile::rest() {
  if (resting_ || descriptor_ < 0) return;
  resting_ = true;
  if (++resting_files > kMostResting) close();
}

void DiskFile::close() {
  if (std::exchange(resting_, false)) --resting_files;
  if (descriptor_ >= 0) ::close(descriptor_.exchange(-1));
}

} // namespace j2k
