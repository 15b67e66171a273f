#include <optional>

#include "cpu/memory.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/wavelet.h"
#include "cpu/simd/writer.h"

namespace j2k::cpu::J2K_SIMD {
namespace {

// Samples are T, and coefficients C. False if T may have overflowed.
template <class T, class C>
bool synthesise(const StoreJob& job, Rect part) {
  const Store& store = *job.store;
  const Plane* planes = &job.piece->planes[store.first_plane];
  size_t starts[4]{};
  for (u32 c = 0; c < store.planes; ++c) {
    size_t bytes = Synthesis<T, C>::bytes(planes[c], part.width());
    starts[c + 1] = starts[c] + round_up(bytes, 64);
  }
  u8* memory = thread_memory(starts[store.planes] + Writer::kSpare * sizeof(T));
  std::optional<Synthesis<T, C>> sources[3];
  for (u32 c = 0; c < store.planes; ++c) {
    // The colour transform needs one more bit to spare.
    sources[c].emplace(
        *job.piece, planes[c], job.bands[c], part,
        store.mct ? 1 << 11 : 1 << 12, memory + starts[c]);
  }

  Writer writer(
      store.target, store.planes, store.mct ? Writer::Colour : Writer::Centred,
      *job.buffers);
  for (u32 y = part.y0, count; y < part.y1; y += count) {
    Writer::Channels<T> channels{};
    count = part.y1 - y;
    for (u32 c = 0; c < store.planes; ++c) {
      channels[c] = sources[c]->rows(y);
      count = min(count, channels[c].count);
    }
    for (auto& rows : channels) rows.count = count;
    writer.write<T>(
        channels, part.x0 - store.window.x0, y - store.window.y0, part.width());
  }
  return std::ranges::all_of(
      sources, [](const auto& source) { return !source || source->exact(); });
}

} // namespace

void run_store(const StoreJob& job, Rect part) {
  const Plane& plane = job.piece->planes[job.store->first_plane];
  const bool narrow = job.coefficient_size == 2;
  if (!plane.reversible) {
    (narrow ? synthesise<float, i16> : synthesise<float, i32>)(job, part);
    return;
  }
  // 16 bits nearly always do at these depths. If not, the part is done again.
  bool shallow = plane.depth <= (job.store->mct ? 10 : 12);
  if (narrow && shallow && synthesise<i16, i16>(job, part)) return;
  (narrow ? synthesise<i32, i16> : synthesise<i32, i32>)(job, part);
}

} // namespace j2k::cpu::J2K_SIMD
