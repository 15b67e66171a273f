// Decodes some files once, on one thread, for model.py to watch under qemu.
#include "../tests/native/harness.h"

using namespace j2k;

// The model counts from here on.
extern "C" [[gnu::noinline]] bool modelled(
    const Plan& plan, std::span<void* const> arrays, ThreadPool& pool) {
  return cpu::decode(plan, arrays, pool, cpu::simd_levels().back()).empty();
}

int main(int argc, char** argv) {
  Images images;
  for (const char* path : std::span(argv + 1, argv + argc)) {
    images.push_back(std::make_shared<Image>(Source::file(path), Hints{}));
  }
  Options options;
  options.requests.emplace_back();
  ThreadPool pool(1);
  const PlannedBatch plan = plan_of(images, options, pool);
  require(plan.groups.size() == 1, "images of one shape");
  std::vector<u8> pixels(plan.bytes_of(plan.groups[0]));
  void* arrays[] = {pixels.data()};
  require(modelled(plan, arrays, pool), "no corrupt block");
  std::fwrite(pixels.data(), 1, pixels.size(), stdout);
}
