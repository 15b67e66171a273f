#include "cpu/sub_batch.h"

#include <utility>

namespace j2k::cpu {
namespace {

// A part with more samples than this is no quicker for each of them.
constexpr u64 kLargePart = 1 << 18;

void place_buffers(Buffers& buffers, const Piece& piece, u8* memory) {
  buffers.components = reinterpret_cast<i32*>(memory);
  buffers.canvas =
      reinterpret_cast<u32*>(memory) + elements_of(piece, Buffer::Components);
}

void clear(std::span<BlockJob> jobs) {
  for (const BlockJob& job : jobs) {
    for (u32 y = 0; y < job.block->height; ++y) {
      std::memset(job.row(y), 0, job.block->width * job.size);
    }
  }
}

template <class T>
void fill_with(u8* to, i64 count, i64 step, u32 bits) {
  T* elements = reinterpret_cast<T*>(to);
  if (step == 1) return void(std::fill_n(elements, count, T(bits)));
  for (i64 i = 0; i < count; ++i) elements[i * step] = T(bits);
}

} // namespace

SubBatch::SubBatch(
    Schedule& schedule, std::span<const StoreRange> ranges, MemoryCache& cache)
    : memory(cache.take(bytes_of(ranges))), schedule_(schedule) {
  size_t bands = 0;
  for (const StoreRange& range : ranges) {
    for (const Store& store : stores_of(range)) {
      for (const Plane& plane : planes_of(*range.piece, store)) {
        bands += bands_of(*range.piece, plane).size();
      }
    }
  }
  bands_.reserve(bands); // StoreJobs point into it
  placed_.reserve(ranges.size());
  for (const StoreRange& range : ranges) {
    const Piece& piece = *range.piece;
    Placed& placed = placed_.emplace_back(
        Placed{range, {schedule.plan, piece, schedule.arrays}, {}});
    if (!is_private(piece)) {
      place_buffers(placed.buffers, piece, allocate(buffer_bytes(piece)));
    }
    if (piece.cluster) lent_.try_emplace(&piece, bands_.data() + bands_.size());
    for (const Store& store : stores_of(range)) place(store, placed);
  }

  const StoreRange all = sum_of(ranges);
  add_classic(all.classic_cost / max(schedule.classic_cost, 1.f));
  const size_t blocks = schedule.task_samples / 4096;
  // With few blocks, it is better to fill half the lanes than to idle threads.
  u32 lanes = schedule.kernels.ht_lanes;
  if (schedule.sub_batches.size() == 1 && ht_.size() < lanes * schedule.threads)
    lanes /= 2;
  add_blocks(
      ht_, round_up(blocks, lanes), [this](auto jobs) { decode_ht(jobs); });
  add_blocks(empty_, blocks, clear);
  block_tasks = tasks.size();

  next_stage();
  for (Placed& placed : placed_) {
    if (is_private(*placed.range.piece)) add_private(placed);
  }
  for (Stage stage : kStages) {
    // Large parts repeat less of each other's work, and small ones let the
    // threads end together. So the parts shrink with the work that is left.
    u64 left = all.samples;
    for (const Placed& placed : placed_) {
      part_samples_ = max<u64>(
          schedule.task_samples,
          min(left / (2 * schedule.threads), kLargePart));
      left -= placed.range.samples;
      if (!is_private(*placed.range.piece)) add_stage(placed, stage);
    }
    next_stage();
  }
}

u8* SubBatch::allocate(size_t bytes) {
  return memory.data() + std::exchange(used_, used_ + padded(bytes));
}

void SubBatch::place(const Store& store, Placed& placed) {
  const Piece& piece = *placed.range.piece;
  StoreJob job{
      &piece, &store, &placed.buffers, {}, coefficient_size(piece, store)};
  for (u32 c = 0; c < store.planes; ++c) {
    job.bands[c] = bands_.data() + bands_.size();
    for (const Band& band : bands_of(piece, planes_of(piece, store)[c])) {
      const auto& lender = band.lender;
      const Piece* pieces = schedule_.plan.pieces.data();
      bands_.push_back(
          lender ? *(lent_.at(pieces + lender->piece) + lender->band)
                 : place(piece, band, job.coefficient_size));
    }
  }
  placed.stores.push_back(job);
}

Coefficients SubBatch::place(const Piece& piece, const Band& band, u32 size) {
  if (!band.columns) return {};
  const size_t pitch = pitch_of(band, size);
  u8* data = allocate(pitch * band.area.height());
  auto blocks = blocks_of(piece, band);
  // Clearing small blocks one by one would take longer.
  bool cleared = band.area.area() <= 256 * blocks.size() &&
                 !std::ranges::all_of(blocks, &Block::passes);
  if (cleared) std::memset(data, 0, pitch * band.area.height());
  for (const Block& block : blocks) {
    if (cleared && !block.passes) continue;
    u8* out = data + (block.y - band.area.y0) * pitch +
              size_t(block.x - band.area.x0) * size;
    auto& jobs = !block.passes ? empty_ : block.style & HT ? ht_ : classic_;
    jobs.push_back({&block, piece.chunks_of(block), out, pitch, size});
  }
  return {data, pitch};
}

void SubBatch::decode_ht(std::span<BlockJob> jobs) {
  std::vector<const Block*> corrupt;
  schedule_.kernels.decode_ht(jobs, corrupt);
  for (const Block* block : corrupt) {
    auto owner = std::ranges::find_if(placed_, [&](const Placed& placed) {
      const auto& blocks = placed.range.piece->blocks;
      return !std::less()(block, blocks.data()) &&
             std::less()(block, blocks.data() + blocks.size());
    });
    std::lock_guard lock(schedule_.mutex);
    schedule_.corrupt.push_back(owner->range.piece->image);
  }
}

// `fraction` is how much of the batch's classic cost is in this sub-batch.
void SubBatch::add_classic(float fraction) {
  const float threads = float(schedule_.threads);
  groups_ = group_classic(
      classic_, schedule_.kernels.classic_lanes, fraction * threads);
  const float least = std::clamp(
      schedule_.classic_cost / (256 * threads), kShortTask, kLongTask);
  for (std::span rest(groups_); !rest.empty();) {
    size_t count = 0;
    float cost = 0;
    while (count < rest.size() && cost < least) cost += rest[count++].cost;
    auto run = [this, some = rest.first(count)](Runner& runner) {
      for (auto& group : some) schedule_.kernels.decode_classic(group, runner);
    };
    tasks.push_back({after_, run, cost});
    rest = rest.subspan(count);
  }
  // The costliest go first, so that the last tasks are short.
  std::ranges::sort(tasks, std::greater(), &Task::cost);
}

template <class F>
void SubBatch::add_blocks(std::span<BlockJob> jobs, size_t length, F run) {
  for (size_t i = 0; i < jobs.size(); i += length) {
    auto some = jobs.subspan(i, min(length, jobs.size() - i));
    tasks.push_back({after_, [=](Runner&) { run(some); }});
  }
}

// Adds a task for each part of a window. `cost` is that of a pixel, in samples.
template <class F>
void SubBatch::add_parts(Rect window, u64 cost, u32 least_rows, F run) {
  if (window.empty()) return;
  auto evenly = [](u32 length, u64 most, u32 multiple) {
    return round_up(u64(ceil_div(length, ceil_div(length, most))), multiple);
  };
  u64 width = evenly(window.width(), kPartWidth, 64);
  u64 rows = max<u64>(part_samples_ / (width * cost), least_rows);
  u64 height = evenly(window.height(), rows, min(least_rows, 16u));
  for (u64 y = window.y0; y < window.y1; y += height) {
    for (u64 x = window.x0; x < window.x1; x += width) {
      Rect part{
          u32(x), u32(y), u32(min<u64>(x + width, window.x1)),
          u32(min<u64>(y + height, window.y1))};
      tasks.push_back({after_, [=](Runner&) { run(part); }});
    }
  }
}

void SubBatch::add_stage(const Placed& placed, Stage stage) {
  if (stage == Stage::Resize) return add_resize(placed);
  if (stage == Stage::Renders) return add_renders(placed, false);
  // Each part repeats a few rows of its neighbours' wavelet, so parts are tall.
  for (const StoreJob& job : placed.stores) {
    add_parts(job.store->window, job.store->planes, 64, [&](Rect part) {
      schedule_.kernels.store(job, part);
    });
  }
  if (placed.range.first_store) return;
  for (const Fill& fill : placed.range.piece->fills) {
    add_fill(fill, placed.buffers);
  }
  add_renders(placed, true);
}

// Adds the Renders that have Pixels, or the others. Those that write the same
// window take turns on a few rows, which stay in cache meanwhile.
void SubBatch::add_renders(const Placed& placed, bool pixels) {
  const Piece& piece = *placed.range.piece;
  auto key = [](const Render& r) {
    return std::pair(r.pixels.has_value(), r.window);
  };
  for (std::span rest(piece.renders); !rest.empty();) {
    size_t count = 0, channels = 0;
    for (; count < rest.size() && key(rest[count]) == key(rest[0]); ++count) {
      channels += rest[count].channels;
    }
    std::span some = rest.first(count);
    rest = rest.subspan(count);
    if (some[0].pixels.has_value() != pixels) continue;
    add_parts(some[0].window, channels, 1, [&, some, channels](Rect part) {
      u32 rows = some.size() == 1 ? part.height()
                                  : ceil_div(1 << 17, channels * part.width());
      for (u32 y = part.y0; y < part.y1; y += min(rows, part.y1 - y)) {
        Rect strip{part.x0, y, part.x1, y + min(rows, part.y1 - y)};
        for (const Render& render : some) {
          schedule_.kernels.render(piece, render, placed.buffers, strip);
        }
      }
    });
  }
}

void SubBatch::add_resize(const Placed& placed) {
  const Piece& piece = *placed.range.piece;
  if (!piece.resize) return;
  Rect whole{0, 0, piece.resize->x.outputs, piece.resize->y.outputs};
  u64 cost = (elements_of(piece, Buffer::Output) +
              elements_of(piece, Buffer::Canvas)) /
             whole.area();
  add_parts(whole, cost, 16, [&](Rect part) {
    schedule_.kernels.resize(piece, placed.buffers, part);
  });
}

// Makes one task of all the stages: see is_private().
void SubBatch::add_private(Placed& placed) {
  std::vector<Task> joined = std::exchange(tasks, {});
  for (Stage stage : kStages) add_stage(placed, stage);
  tasks.swap(joined);
  auto run = [&placed, joined = std::move(joined)](Runner& runner) {
    const Piece& piece = *placed.range.piece;
    place_buffers(
        placed.buffers, piece,
        thread_memory(buffer_bytes(piece), Use::Buffers));
    for (const Task& task : joined) task.run(runner);
  };
  tasks.push_back({after_, std::move(run)});
}

void SubBatch::add_fill(const Fill& fill, const Buffers& buffers) {
  u32 size = size_of(schedule_.plan.format_of(fill.buffer).type);
  u32 bits = schedule_.plan.fill_bits(fill);
  auto write = size == 1   ? fill_with<u8>
               : size == 2 ? fill_with<u16>
                           : fill_with<u32>;
  i64 total = fill.length * fill.rows, step = 4 * schedule_.task_samples;
  for (i64 first = 0; first < total; first += step) {
    auto run = [=, &fill, &buffers, end = min(first + step, total)](Runner&) {
      for (i64 i = first, count; i < end; i += count) {
        i64 x = i % fill.length, y = i / fill.length;
        count = min(fill.length - x, end - i);
        i64 at = fill.offset + y * fill.pitch + x * fill.step;
        write(buffers.at(fill.buffer, at), count, fill.step, bits);
      }
    };
    tasks.push_back({after_, run});
  }
}

} // namespace j2k::cpu
