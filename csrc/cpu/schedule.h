// Measures a plan's work, and divides it into sub-batches.
#pragma once

#include <mutex>

#include "common/thread_pool.h"
#include "cpu/kernels.h"
#include "plan/lookup.h"

namespace j2k::cpu {

// Classic tasks below the first cost are not worth handing out one by one, and
// nothing is gained by joining those above the second.
inline constexpr float kShortTask = 20e3, kLongTask = 200e3;

// Consecutive Stores of a Piece. The first range also has the rest of the
// Piece's work. If that reads what the Stores write, they all form one range.
struct StoreRange {
  const Piece* piece;
  u32 first_store, end_store;
  size_t bytes = 0; // of working memory
  u64 samples = 0;  // decoded or written, whichever are more
  u64 blocks = 0;
  float classic_cost = 0;
};

// How a plan is divided into sub-batches, and among how many threads.
struct Schedule {
  Schedule(
      const Plan& plan, std::span<void* const> arrays, const Kernels& kernels,
      ThreadPool& pool);

  const Plan& plan;
  const std::span<void* const> arrays;
  const Kernels& kernels;
  std::vector<StoreRange> ranges; // those with classic blocks first
  std::vector<std::span<const StoreRange>> sub_batches;
  size_t classic_sub_batches = 0;
  float classic_cost = 0;
  u32 threads;      // that are worth waking
  u32 task_samples; // for all but classic blocks

  std::mutex mutex;
  std::vector<u32> corrupt; // images, in any order, perhaps repeated
};

StoreRange sum_of(std::span<const StoreRange> ranges);
// The working memory of a sub-batch.
size_t bytes_of(std::span<const StoreRange> ranges);

inline std::span<const Store> stores_of(const StoreRange& range) {
  const Store* stores = range.piece->stores.data();
  return {stores + range.first_store, stores + range.end_store};
}

inline u32 coefficient_size(const Piece& piece, const Store& store) {
  return is_narrow(piece, store) ? 2 : 4;
}

// The bytes from one row of a band to the next. With a round number, a block's
// rows would all fall in a few sets of the cache.
inline size_t pitch_of(const Band& band, u32 coefficient_size) {
  size_t bytes = size_t(band.area.width()) * coefficient_size;
  return bytes <= 256 ? bytes : round_up(bytes, 64) | 64;
}

inline size_t padded(size_t bytes) {
  return round_up(bytes, 64);
}

// The elements of the Components buffer and the Canvas together.
inline size_t inner_elements(const Piece& piece) {
  return elements_of(piece, Buffer::Components) +
         elements_of(piece, Buffer::Canvas);
}

// The memory for them, with room to read a vector past their end.
inline size_t buffer_bytes(const Piece& piece) {
  size_t elements = inner_elements(piece);
  return elements ? padded(4 * elements) + kOverread : 0;
}

// Whether they are few enough for one task to write and read them, in memory
// that its thread uses again and again.
inline bool is_private(const Piece& piece) {
  return buffer_bytes(piece) && buffer_bytes(piece) <= 4 << 20 &&
         (!piece.resize || elements_of(piece, Buffer::Output) <= 4 << 20);
}

} // namespace j2k::cpu
