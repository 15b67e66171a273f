#include "codestream/source.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <system_error>

namespace j2k {
namespace {

// Enough for most packet headers, and little beside the bodies between them.
constexpr u64 kWindow = 1024;

[[noreturn]] void fail_with_errno() {
  fail(Fault::Read, std::generic_category().message(errno));
}

[[noreturn]] void fail_as_changed() {
  fail(Fault::Read, "the file has changed since it was opened; open it again");
}

u64 nanoseconds(timespec time) {
  return u64(time.tv_sec) * 1000000000 + u64(time.tv_nsec);
}

} // namespace

Reader::File::~File() {
  if (descriptor >= 0) ::close(descriptor);
}

Reader::Reader(Source& source) : source_(source) {
  if (!source.failure.empty()) fail(Fault::Read, source.failure);
  bool in_memory = source.path.empty();
  u64 whole = in_memory ? source.memory.size() : open_file(source);
  if (!source.extents) {
    size_ = whole;
    memory_ = source.memory.data();
    return;
  }
  // Of a container that was cut short, take what there is.
  for (Extent extent : *source.extents) {
    u64 there = min(extent.size, whole - min(extent.offset, whole));
    size_ += there;
    if (there < extent.size) break;
  }
  if (in_memory && size_ && source.extents->size() == 1) {
    memory_ = source.memory.data() + source.extents->front().offset;
  }
}

u64 Reader::open_file(Source& source) {
  if (source.path.find('\0') != std::string::npos) {
    fail(Fault::Read, "the path has a null byte");
  }
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  file_.descriptor =
      ::open(source.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status;
  if (file_.descriptor < 0 || ::fstat(file_.descriptor, &status)) {
    fail_with_errno();
  }
  if (S_ISDIR(status.st_mode)) fail(Fault::Read, "it is a directory");
  if (!S_ISREG(status.st_mode)) {
    fail(Fault::Read, "it is not a regular file; pass its bytes instead");
  }
#ifdef __APPLE__
  timespec modified = status.st_mtimespec, changed = status.st_ctimespec;
#else
  timespec modified = status.st_mtim, changed = status.st_ctim;
#endif
  Stamp now{
      u64(status.st_size), status.st_ino, nanoseconds(modified),
      nanoseconds(changed)};
  if (!source.stamp) source.stamp = now;
  if (!source.stamp->matches(now)) fail_as_changed();
  return now.size;
}

void Reader::read_run(u64 offset, u64 size, u8* to) {
  if (source_.path.empty()) {
    std::copy_n(source_.memory.data() + offset, size, to);
    return;
  }
  bytes_read_ += size;
  while (size) {
    auto got = ::pread(
        file_.descriptor, to, size_t(min<u64>(size, 1 << 30)), off_t(offset));
    if (got < 0 && errno == EINTR) continue;
    failed_ |= got <= 0;
    if (got < 0) fail_with_errno();
    if (got == 0) fail_as_changed();
    offset += u64(got), size -= u64(got), to += got;
  }
}

void Reader::read(Extent from, u8* to) {
  if (!source_.extents) return read_run(from.offset, from.size, to);
  for (Extent extent : *source_.extents) {
    if (!from.size) break;
    u64 skip = min(from.offset, extent.size);
    u64 size = min(from.size, extent.size - skip);
    if (size) read_run(extent.offset + skip, size, to);
    from.offset -= skip, from.size -= size, to += size;
  }
}

std::span<const u8> Reader::buffer(u64 offset, u64 at_least) {
  if (offset < window_offset_ ||
      offset + at_least > window_offset_ + window_.size()) {
    std::vector<u8> bytes(min(max(at_least, kWindow), size_ - offset));
    read({offset, bytes.size()}, bytes.data());
    window_ = std::move(bytes);
    window_offset_ = offset;
  }
  return std::span(window_).subspan(offset - window_offset_);
}

} // namespace j2k
