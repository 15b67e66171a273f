#pragma once

#include "../native/harness.h"
#include "gpu/sub_batch.h"

namespace j2k {

inline constexpr size_t kOptionBytes = 64;

// An image's columns, which its sheets borrow.
struct Columns {
  std::vector<Extent> extents{};
  std::vector<u32> starts{};
  std::vector<std::array<i32, 2>> corners{};
};

inline std::shared_ptr<Image> image_of(
    std::vector<StoredLevel> levels, std::shared_ptr<Columns> columns) {
  return {new Image(std::move(levels), 0.05), [columns](Image* image) {
            delete image;
          }};
}

// What this thread's plans point into.
inline std::vector<Bytes>& foreign_pixels() {
  thread_local std::vector<Bytes> pixels;
  return pixels;
}

// Stands for another codec: the bytes are rows of 16 pixels.
inline void decode_foreign(std::span<ForeignCell* const> cells) {
  for (ForeignCell* cell : cells) {
    u32 row = 16 * cell->format.channels * size_of(cell->format.type);
    auto pixels = std::make_shared<u8[]>(cell->bytes.size());
    std::ranges::copy(cell->bytes, pixels.get());
    cell->pixels = pixels.get();
    cell->height = u32(cell->bytes.size() / row), cell->width = 16;
    if (!cell->height) cell->error = {Fault::Corrupt, "too short"};
    foreign_pixels().push_back(std::move(pixels));
  }
}

// The host's share of a GPU decode, in small sub-batches.
inline void stage_for_gpu(const Plan& plan, ThreadPool& pool) {
  if (plan.needs_cores) return;
  const gpu::Device device{1 << 17, 1 << 12, 1 << 11, 8, 8, true};
  for (auto& sub_batch : gpu::SubBatch::split(plan, device, pool)) {
    u64 bytes = sub_batch->staging_bytes();
    std::vector<Vec4> buffer(ceil_div(bytes, sizeof(Vec4)));
    require(!sub_batch->outputs().empty(), "each sub-batch to have an output");
    sub_batch->start(buffer.data(), pool);
    sub_batch->finish(pool);
    require(
        buffer[sub_batch->vec4s()].x == sub_batch->vec4s(),
        "the GPU to be told that all is ready");
  }
}

} // namespace j2k
