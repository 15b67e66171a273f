// Decodes a folder of files through every SIMD level, under several options,
// and holds each to the scalar reference. It needs no Python, so that it can
// run under an emulator.
#include <filesystem>

#include "harness.h"

using namespace j2k;

namespace {

std::vector<std::pair<const char*, Options>> scenarios() {
  Options plain;
  plain.requests.emplace_back();

  Options components = plain;
  components.components = true;

  Options cropped = plain;
  cropped.requests[0].region = Region{-2, 3, 23, 41};
  cropped.requests[0].flip_x = true;
  cropped.planar = true;

  Options scaled = plain;
  scaled.requests[0].layers = 1;
  static const float scale = 1 / 255.f;
  scaled.requests[0].scale = {&scale, 1};
  scaled.scaled = true;
  scaled.type = F16;

  Options resized = plain;
  resized.requests[0].reduce = std::nullopt;
  resized.size = {9, 17};
  resized.type = BF16;

  Options picked = cropped;
  picked.size = {31, 17};
  picked.nearest = true;
  picked.channels = {0, 0};
  picked.fill = {3, 40};

  return {{"plain", plain},   {"components", components}, {"cropped", cropped},
          {"scaled", scaled}, {"resized", resized},       {"picked", picked}};
}

// Prints what is wrong, and returns whether all is well.
bool check(const std::filesystem::path& path, ThreadPool& pool) {
  const std::vector<std::string> levels = cpu::simd_levels();
  const Images images{std::make_shared<Image>(Source::file(path), Hints{})};
  bool well = true;
  for (const auto& [scenario, options] : scenarios()) {
    auto report = [&, scenario = scenario](const std::string& fault) {
      std::printf("%s, %s: %s\n", path.c_str(), scenario, fault.c_str());
      well = false;
    };
    const PlannedBatch plan = plan_of(images, options, pool);
    if (plan.errors[0]) {
      report(plan.errors[0]->cause);
      continue;
    }
    const auto expected = run_plan(plan, pool, levels[0], 0);
    if (!expected) report("the reference finds it corrupt");
    for (const std::string& level : std::span(levels).subspan(1)) {
      if (run_plan(plan, pool, level, 0xCD) != expected)
        report(level + " differs");
    }
  }
  return well;
}

} // namespace

int main(int argc, char** argv) {
  if (argc != 2) return std::fputs("usage: simd_levels FOLDER\n", stderr), 2;
  ThreadPool pool(2);
  size_t passed = 0, failed = 0;
  for (const auto& file : std::filesystem::directory_iterator(argv[1])) {
    ++(check(file.path(), pool) ? passed : failed);
  }
  for (const auto& level : cpu::simd_levels())
    std::printf("%s ", level.c_str());
  std::printf("on %zu files: %zu failed\n", passed + failed, failed);
  return failed || !passed;
}
