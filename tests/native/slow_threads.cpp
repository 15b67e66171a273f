// Threads that are far slower than another must hand their long tasks to it,
// and the pixels must not change. A slow thread here all but stops halfway
// through each task, so nothing needs to be timed.
#include <filesystem>

#include "cpu/scheduler.h"
#include "harness.h"

using namespace j2k;

namespace {

const std::thread::id kFast = std::this_thread::get_id();
const cpu::Kernels* real;
std::atomic<u32> begun_slowly, ended_slowly;

bool is_slow() {
  return std::this_thread::get_id() != kFast;
}

struct Dawdler : cpu::Runner {
  explicit Dawdler(Runner& inner) : inner(inner) {}

  void run(float, u32 steps, const Step& step) override {
    constexpr u32 kNaps = 10000;
    begun_slowly += is_slow();
    while (!begun_slowly) std::this_thread::yield();
    inner.run(1e6, steps + kNaps, [&](u32 i) {
      if (i < steps / 2) return step(i);
      if (i >= steps / 2 + kNaps) {
        ended_slowly += is_slow();
        step(i - kNaps);
      } else if (is_slow()) {
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
      }
    });
    require(!ended_slowly, "no slow thread to finish a long task");
  }

  Runner& inner;
};

void decode_classic(const cpu::ClassicGroup& group, cpu::Runner& runner) {
  Dawdler dawdler(runner);
  real->decode_classic(group, dawdler);
}

} // namespace

int main(int argc, char** argv) {
  if (argc != 2) return std::fputs("usage: slow_threads FOLDER\n", stderr), 2;
  ThreadPool pool(4);
  auto path = std::filesystem::path(argv[1]) / "classic_block_32x128";
  const Images images(
      200, std::make_shared<Image>(Source::file(path), Hints{}));
  Options options;
  options.requests.emplace_back();
  const PlannedBatch plan = plan_of(images, options, pool);
  const std::vector<std::string> levels = cpu::simd_levels();
  const std::vector<u8> expected = run_plan(plan, pool, levels[0], 0)->at(0);

  for (const std::string& level : std::span(levels).subspan(1)) {
    cpu::Kernels kernels = *(real = cpu::kernels_of(level));
    kernels.decode_classic = decode_classic;
    std::vector<u8> pixels(expected.size());
    void* arrays[] = {pixels.data()};
    cpu::Schedule schedule(plan, arrays, kernels, pool);
    require(schedule.threads == pool.size(), "enough work for all threads");
    cpu::MemoryCache cache;
    begun_slowly = 0;
    cpu::run_schedule(schedule, pool, cache, false);
    require(pixels == expected, "the reference's pixels");
    std::printf("%s: %u tasks changed hands\n", level.c_str(), +begun_slowly);
  }
}
