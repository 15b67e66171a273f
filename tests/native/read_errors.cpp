// Makes each read of a file fail in turn, as on a network that drops out. That
// must be a read error, and must not spoil the Image for the next attempt.
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <utility>

#include "harness.h"
#include "plan/description.h"

using namespace j2k;

namespace {

int reads_until_failure = -1;

bool fails_to_read(
    const Images& images, const Options& options, ThreadPool& pool) {
  try {
    if (!options.strict) describe(*images[0]);
  } catch (const Error& error) {
    return error.fault == Fault::Read;
  }
  std::optional<Error> error = plan_of(images, options, pool).errors[0];
  return error && error->fault == Fault::Read;
}

// Returns how many reads it has made to fail.
int check(const std::string& path, const Options& options, ThreadPool& pool) {
  auto open = [&] {
    return Images{std::make_shared<Image>(Source{{}, path}, Hints{})};
  };
  auto pixels = [&](const Images& images) {
    PlannedBatch plan = plan_of(images, options, pool);
    require(!plan.errors[0] && !plan.warnings[0], "a sound file to decode");
    return run_plan(plan, pool, cpu::simd_levels().back(), 0);
  };
  const auto expected = pixels(open());
  for (int count = 0;; ++count) {
    Images images = open();
    reads_until_failure = count;
    bool reported = fails_to_read(images, options, pool);
    if (std::exchange(reads_until_failure, -1) >= 0) return count;
    require(reported, "a failed read to be reported as one");
    require(pixels(images) == expected, "the next attempt to be right");
  }
}

} // namespace

// This takes the place of the C library's.
extern "C" ssize_t pread(int file, void* to, size_t size, off_t offset) {
  if (reads_until_failure-- == 0) return errno = EIO, -1;
  return lseek(file, offset, SEEK_SET) < 0 ? -1 : read(file, to, size);
}

int main(int argc, char** argv) {
  require(argc == 2, "a folder of files");
  ThreadPool pool(1);
  Options options;
  options.requests.emplace_back().region = Region{0, 0, 23, 41};
  int failures = 0;
  for (const auto& file : std::filesystem::directory_iterator(argv[1])) {
    for (bool strict : {true, false}) {
      options.strict = strict;
      failures += check(file.path(), options, pool);
    }
  }
  std::printf("%d failed reads were reported and recovered from\n", failures);
  return !failures;
}
