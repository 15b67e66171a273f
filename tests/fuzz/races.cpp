// Threads that share a pool, Images and a parse cache. Give it the seeds.

#include <fstream>

#include "codestream/parse_cache.h"
#include "common.h"

using namespace j2k;

namespace {

constexpr u32 kCallers = 4;

template <class F>
void on_each_caller(F&& f) {
  std::vector<std::thread> callers;
  for (u32 i = 0; i < kCallers; ++i) callers.emplace_back(f, i);
  for (auto& caller : callers) caller.join();
}

// Jobs that finish, that fail, and that a poll interrupts.
void exercise_pool() {
  ThreadPool pool(3, [] { throw 'C'; });
  on_each_caller([&](u32) {
    for (size_t count = 0; count < 300; ++count) {
      std::vector<u32> runs(count);
      bool fails = count % 3 == 2, failed = false;
      try {
        auto task = [&](size_t i) {
          if (fails && i == count / 2) throw 0;
          ++runs[i];
        };
        pool.wait(pool.start(count, task), false);
      } catch (int) {
        failed = true;
      }
      require(failed == fails, "a task's exception to reach its caller");
      require(
          fails || size_t(std::ranges::count(runs, 1)) == count,
          "each task to run once");
    }
    try {
      pool.run(100000, [](size_t) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      });
      require(false, "an interruption");
    } catch (char) {
    }
  });
}

// The file alone, or as each cell of a mosaic.
std::shared_ptr<Image> open_seed(const char* path, bool as_mosaic) {
  u64 size = u64(std::ifstream(path, std::ios::ate).tellg());
  std::vector<Extent> extents{{kOptionBytes, size - kOptionBytes}};
  Source source = as_mosaic ? Source::file(path) : nibbled(Medium::Disk, path);
  source.extents = extents;
  auto image = std::make_shared<Image>(
      std::make_shared<Codestream>(source, true), Hints{});
  if (!as_mosaic) return image;
  Description d = description_of(*image);
  extents.resize(4, extents[0]);
  auto columns = std::make_shared<Columns>(Columns{extents});
  Cells cells{2 * d.height, 2 * d.width,          d.height,
              d.width,      {Source::file(path)}, columns->extents};
  auto sheet =
      std::make_shared<Sheet>(cells, Hints{}, Fit{}, std::nullopt, nullptr);
  // Another codec's cells beside it, as in a stack: the file's bytes, as
  // pixels.
  Cells bytes{2, 32, 1, 16, {Source::file(path)}, columns->extents};
  Foreign format{U8, 1, {8, false}, false, columns.get()};
  auto other =
      std::make_shared<Sheet>(bytes, Hints{}, Fit{3, true, 0}, format, nullptr);
  return image_of({{cells.height, cells.width, 1, 1, {sheet, other}}}, columns);
}

void share_images(std::span<char*> paths, ThreadPool& pool, ParseCache& cache) {
  auto open_all = [&] {
    Images images;
    for (size_t i = 0; i < paths.size(); ++i) {
      images.insert(images.end(), 2, open_seed(paths[i], i % 4 == 0));
    }
    return images;
  };
  auto shared = open_all();
  cpu::MemoryCache memory;
  on_each_caller([&](u32 caller) {
    auto levels = cpu::simd_levels();
    const std::string& level = levels[caller % levels.size()];
    Options options;
    options.requests.emplace_back().region = {3 * caller, 2 * caller, 20, 20};
    options.keep_parses = true; // so that equal crops share their bands
    options.requests[0].layers = 1 + caller;
    options.type = F32; // which holds both signs of 32 bits
    PlannedBatch plan = plan_of(shared, options, pool, {}, decode_foreign);
    if (!caller)
      for (auto& image : shared) image->forget();
    description_of(*shared[caller % shared.size()]);
    cache.touch(shared, caller << 14);
    auto arrays = run_plan(plan, pool, level, 0, &memory);
    stage_for_gpu(plan, pool);
    memory.trim(caller << 16);
    ThreadPool alone(1);
    Plan own = plan_of(open_all(), options, alone, {}, decode_foreign);
    require(
        arrays && !plan.errors[0] && arrays == run_plan(own, alone, level, 0),
        "shared Images to decode as private ones do");
  });
}

} // namespace

int main(int argc, char** argv) {
  require(argc > 1, "some files");
  exercise_pool();
  ThreadPool pool(3);
  ParseCache cache;
  for (int i = 1; i < argc; i += 8) {
    share_images({argv + i, size_t(std::min(8, argc - i))}, pool, cache);
  }
  std::printf("No race in %d files.\n", argc - 1);
}
