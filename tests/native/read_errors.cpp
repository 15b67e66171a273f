// Reads files in tiny pieces, and makes one read after another fail, as on a
// network that drops out. That must be a read error, unless the bytes were only
// read ahead, and must not spoil the Image for the next attempt.
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <utility>

#include "harness.h"

using namespace j2k;

namespace {

using Pixels = std::optional<std::vector<std::vector<u8>>>;

int reads_until_failure = -1;

// Whatever it gives instead of an error has to be right.
bool fails_to_read(
    const Images& images, const Options& options, ThreadPool& pool,
    const Pixels& expected) {
  try {
    if (!options.strict) description_of(*images[0]);
  } catch (const Error& error) {
    require(error.fault == Fault::Read, "a failed read to be reported as one");
    return true;
  }
  PlannedBatch plan = plan_of(images, options, pool);
  if (plan.errors[0]) {
    require(
        plan.errors[0]->fault == Fault::Read,
        "a failed read to be reported as one");
    return true;
  }
  require(
      !plan.warnings[0] &&
          run_plan(plan, pool, cpu::simd_levels().back(), 0) == expected,
      "a file to give what its bytes in memory give");
  return false;
}

// Returns how many reads it has made to fail.
int check(const std::string& path, const Options& options, ThreadPool& pool) {
  auto open = [&](Source source) {
    auto codestream = std::make_shared<Codestream>(source, options.strict);
    return Images{std::make_shared<Image>(std::move(codestream), Hints{})};
  };
  std::vector<u8> bytes(
      std::istreambuf_iterator<char>(std::ifstream(path).rdbuf()), {});
  PlannedBatch plan = plan_of(open({bytes}), options, pool);
  require(!plan.errors[0] && !plan.warnings[0], "a sound file to decode");
  const Pixels expected = run_plan(plan, pool, cpu::simd_levels().back(), 0);
  for (int failures = 0, count = 0;; count += 1 + count / 2) {
    Images images = open(nibbled(Medium::Disk, path));
    reads_until_failure = count;
    bool reported = fails_to_read(images, options, pool, expected);
    bool failed = std::exchange(reads_until_failure, -1) < 0;
    require(failed || !reported, "no error without a failed read");
    require(
        !fails_to_read(images, options, pool, expected),
        "the next attempt to succeed");
    if (!failed) return failures;
    failures += reported;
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
  Request& request = options.requests.emplace_back();
  int failures = 0;
  for (const auto& file : std::filesystem::directory_iterator(argv[1])) {
    for (bool strict : {true, false}) {
      options.strict = strict;
      request.region = strict ? Region{0, 0, 23, 41} : Region{9, 11, 5, 4};
      request.layers = strict ? 65535 : 1;
      failures += check(file.path(), options, pool);
    }
  }
  std::printf("%d failed reads were reported and recovered from\n", failures);
  return !failures;
}
