#include "cpu/wave.h"

#include <utility>

namespace j2k::cpu {
namespace {

// HT waves should stay in a core's cache. Classic ones need enough blocks for
// every vector to find like ones.
constexpr u64 kHtWaveSamples = 3 << 18;
constexpr size_t kClassicWaveBytes = 8 << 20;
// One thread lays a wave out, which takes a while for each block.
constexpr u64 kFewBlocks = 2048, kManyBlocks = 8192;
// Costs below which a task is not worth sharing, and above which none need be.
constexpr float kShortTask = 20e3, kLongTask = 200e3;

std::span<const Plane> planes_of(const Piece& piece, const Store& store) {
  return {&piece.planes[store.first_plane], store.planes};
}
std::span<const Band> bands_of(const Piece& piece, const Plane& plane) {
  return {&piece.bands[plane.first_band], 3u * plane.levels + 1};
}
std::span<const Block> blocks_of(const Piece& piece, const Band& band) {
  return {piece.blocks.data() + band.first_block, band.columns * band.rows};
}
std::span<const Store> stores_of(const Share& share) {
  const Store* stores = share.piece->stores.data();
  return {stores + share.first_store, stores + share.end_store};
}

bool is_narrow(const Piece& piece, const Store& store) {
  return std::ranges::all_of(planes_of(piece, store), [](const Plane& plane) {
    return plane.bits <= 15;
  });
}

// A block's rows would share a few cache sets if this were a round number.
size_t pitch_of(const Band& band, bool narrow) {
  size_t bytes = size_t(band.area.width()) * (narrow ? 2 : 4);
  return bytes < 256 ? bytes : round_up(bytes, 64) | 64;
}

size_t padded(size_t bytes) {
  return round_up(bytes, 64);
}

// Of Components and Canvas, with room to read a vector past them.
size_t buffer_bytes(const Piece& piece) {
  size_t elements = piece.elements[1] + piece.elements[2];
  return elements ? padded(4 * elements) + kOverread : 0;
}

// Whether those are small enough for one task to write and read them, in memory
// that its thread uses again and again.
bool is_private(const Piece& piece) {
  return buffer_bytes(piece) && buffer_bytes(piece) <= 4 << 20 &&
         (!piece.resize || piece.elements[0] <= 4 << 20);
}

void place_buffers(Buffers& buffers, const Piece& piece, u8* memory) {
  buffers.data[1] = memory;
  buffers.data[2] = memory + 4 * piece.elements[1];
}

void measure(Share& share, const Store& store) {
  const Piece& piece = *share.piece;
  bool narrow = is_narrow(piece, store);
  for (const Plane& plane : planes_of(piece, store)) {
    u64 decoded = 0;
    for (const Band& band : bands_of(piece, plane)) {
      if (!band.columns) continue;
      share.bytes += padded(pitch_of(band, narrow) * band.area.height());
      decoded += band.area.area();
      share.blocks += band.columns * band.rows;
      for (const Block& block : blocks_of(piece, band)) {
        if (!(block.style & HT)) share.classic_cost += classic_cost(block);
      }
    }
    share.samples += max(decoded, store.window.area());
  }
}

void measure(Share& share) {
  const Piece& piece = *share.piece;
  for (const Store& store : stores_of(share)) measure(share, store);
  if (share.first_store) return;
  share.bytes += is_private(piece) ? 0 : buffer_bytes(piece);
  share.samples += piece.elements[1] + piece.elements[2];
  for (const Fill& fill : piece.fills) {
    share.samples += fill.length * fill.rows / 8;
  }
  for (const Render& render : piece.renders) {
    if (render.pixels) share.samples += render.window.area() * render.channels;
  }
  if (piece.resize) share.samples += piece.elements[0];
}

std::vector<Share> shares_of(const Plan& plan, ThreadPool& pool) {
  std::vector<Share> shares;
  for (const Piece& piece : plan.pieces) {
    if (piece.deep) continue;
    const u32 stores = u32(piece.stores.size());
    u32 end = buffer_bytes(piece) ? stores : min(stores, 1u);
    shares.push_back({&piece, 0, end});
    for (; end < stores; ++end) shares.push_back({&piece, end, end + 1});
  }
  const size_t tasks = min<size_t>(shares.size() / 16 + 1, 4 * pool.size());
  pool.run(tasks, [&](size_t task) {
    size_t end = (task + 1) * shares.size() / tasks;
    for (size_t i = task * shares.size() / tasks; i < end; ++i) {
      measure(shares[i]);
    }
  });
  return shares;
}

Share sum_of(std::span<const Share> shares) {
  Share sum{};
  for (const Share& share : shares) {
    sum.bytes += share.bytes, sum.samples += share.samples;
    sum.blocks += share.blocks, sum.classic_cost += share.classic_cost;
  }
  return sum;
}

// Adds waves of about the same size, where `load` is a Share's part of a full
// one. A small wave at the end would leave lanes empty.
template <class F>
void add_waves(Batch& batch, std::span<const Share> shares, F load) {
  double left = 0;
  for (const Share& share : shares) left += load(share);
  while (!shares.empty()) {
    double even = left / max(std::ceil(left), 1.), sum = 0;
    size_t count = 0;
    auto joins = [&](const Share& next) {
      // A cluster's pieces use each other's coefficients.
      const auto& cluster = next.piece->cluster;
      if (cluster && cluster == shares[count - 1].piece->cluster) return true;
      return sum < even && sum + load(next) <= 1;
    };
    do {
      sum += load(shares[count]);
    } while (++count < shares.size() && joins(shares[count]));
    batch.waves.push_back(shares.first(count));
    shares = shares.subspan(count), left -= sum;
  }
}

void clear(std::span<BlockJob> jobs) {
  for (const BlockJob& job : jobs) {
    size_t size = job.narrow ? 2 : 4;
    for (size_t y = 0; y < job.block->height; ++y) {
      u8* row = static_cast<u8*>(job.out) + y * job.pitch * size;
      std::memset(row, 0, job.block->width * size);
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

size_t bytes_of(std::span<const Share> shares) {
  return 2 * kOverread + sum_of(shares).bytes;
}

Batch::Batch(
    const Plan& plan, std::span<void* const> arrays, const Kernels& kernels,
    ThreadPool& pool)
    : plan(plan),
      arrays(arrays),
      kernels(kernels),
      shares(shares_of(plan, pool)) {
  const Share all = sum_of(shares);
  classic_cost = all.classic_cost;
  constexpr u64 kLeast = 1 << 16, kMost = 1 << 20;
  u64 worth = all.samples / kLeast + u64(classic_cost / kShortTask);
  threads = u32(std::clamp<u64>(worth, 1, pool.size()));
  u64 share = threads == 1 ? kMost : all.samples / (8 * threads);
  task_samples = u32(std::clamp(share, kLeast, kMost));

  // Classic tasks are the longest, so the others are kept for the end.
  auto leader = [&](const Share& share) {
    return share.piece->cluster.value_or(share.piece - plan.pieces.data());
  };
  std::vector<bool> is_late(plan.pieces.size(), true);
  for (const Share& share : shares) {
    if (share.classic_cost > 0) is_late[leader(share)] = false;
  }
  auto order = [&](const Share& share) {
    return std::pair(bool(is_late[leader(share)]), leader(share));
  };
  if (!std::ranges::is_sorted(shares, {}, order)) {
    std::ranges::stable_sort(shares, {}, order);
  }
  auto others = std::ranges::find_if(
      shares, [&](const Share& share) { return order(share).first; });

  u64 blocks = std::clamp(all.blocks / threads, kFewBlocks, kManyBlocks);
  auto load = [=](const Share& share) {
    return max(
        double(share.bytes) / kClassicWaveBytes,
        double(share.blocks) / double(blocks));
  };
  add_waves(*this, {shares.begin(), others}, load);
  classic_waves = waves.size();
  add_waves(*this, {others, shares.end()}, [&](const Share& share) {
    return max(load(share), double(share.samples) / kHtWaveSamples);
  });
}

Wave::Wave(Batch& batch, std::span<const Share> shares, MemoryCache& cache)
    : memory(cache.take(bytes_of(shares))), batch_(batch) {
  const Kernels& kernels = batch.kernels;
  size_t bands = 0;
  for (const Share& share : shares) {
    for (const Store& store : stores_of(share)) {
      for (const Plane& plane : planes_of(*share.piece, store)) {
        bands += bands_of(*share.piece, plane).size();
      }
    }
  }
  bands_.reserve(bands); // StoreJobs point into it
  placed_.reserve(shares.size());
  for (const Share& share : shares) {
    const Piece& piece = *share.piece;
    void* output = Buffers::output(batch.plan, piece, batch.arrays);
    Placed& placed =
        placed_.emplace_back(Placed{share, {&batch.plan, {output}}, {}});
    if (!is_private(piece)) {
      place_buffers(placed.buffers, piece, allocate(buffer_bytes(piece)));
    }
    if (piece.cluster) lent_.try_emplace(&piece, bands_.data() + bands_.size());
    for (const Store& store : stores_of(share)) place(store, placed);
  }

  add_classic(sum_of(shares).classic_cost / max(batch.classic_cost, 1.f));
  size_t blocks = round_up(batch.task_samples / 4096, kernels.vector_bytes / 2);
  add_spans(ht_, blocks, [this](auto jobs) { decode_ht(jobs); });
  add_spans(empty_, 4 * blocks, clear);

  next_stage();
  for (Placed& placed : placed_) {
    if (is_private(*placed.share.piece)) add_private(placed);
  }
  for (auto add : {&Wave::add_stores, &Wave::add_renders, &Wave::add_resize}) {
    for (const Placed& placed : placed_) {
      if (!is_private(*placed.share.piece)) (this->*add)(placed);
    }
    next_stage();
  }
}

u8* Wave::allocate(size_t bytes) {
  return memory.data() + std::exchange(used_, used_ + padded(bytes));
}

void Wave::place(const Store& store, Placed& placed) {
  const Piece& piece = *placed.share.piece;
  StoreJob job{&piece, &store, &placed.buffers, {}, is_narrow(piece, store)};
  for (u32 c = 0; c < store.planes; ++c) {
    job.bands[c] = bands_.data() + bands_.size();
    for (const Band& band : bands_of(piece, planes_of(piece, store)[c])) {
      const auto& lender = band.lender;
      const Piece* pieces = batch_.plan.pieces.data();
      bands_.push_back(
          lender ? *(lent_.at(pieces + lender->piece) + lender->band)
                 : place(piece, band, job.narrow));
    }
  }
  placed.stores.push_back(job);
}

Coefficients Wave::place(const Piece& piece, const Band& band, bool narrow) {
  if (!band.columns) return {};
  size_t pitch = pitch_of(band, narrow), size = narrow ? 2 : 4;
  u8* data = allocate(pitch * band.area.height());
  auto blocks = blocks_of(piece, band);
  // Clearing small blocks one by one would take longer.
  bool cleared = band.area.area() <= 256 * blocks.size() &&
                 !std::ranges::all_of(blocks, &Block::passes);
  if (cleared) std::memset(data, 0, pitch * band.area.height());
  for (const Block& block : blocks) {
    if (cleared && !block.passes) continue;
    u8* out = data + (block.y - band.area.y0) * pitch +
              (block.x - band.area.x0) * size;
    auto& jobs = !block.passes ? empty_ : block.style & HT ? ht_ : classic_;
    jobs.push_back(
        {&block, piece.chunks_of(block), out, u32(pitch / size), narrow});
  }
  return {data, pitch};
}

void Wave::decode_ht(std::span<BlockJob> jobs) {
  std::vector<const Block*> corrupt;
  batch_.kernels.decode_ht(jobs, corrupt);
  for (const Block* block : corrupt) {
    auto owner = std::ranges::find_if(placed_, [&](const Placed& placed) {
      const std::vector<Block>& blocks = placed.share.piece->blocks;
      return !std::less()(block, blocks.data()) &&
             std::less()(block, blocks.data() + blocks.size());
    });
    std::lock_guard lock(batch_.mutex);
    batch_.corrupt.push_back(owner->share.piece->image);
  }
}

// `share` is this wave's, of the batch's classic cost.
void Wave::add_classic(float share) {
  const float threads = float(batch_.threads);
  groups_ = group_classic(classic_, batch_.kernels.lanes, share * threads);
  const float least =
      std::clamp(batch_.classic_cost / (256 * threads), kShortTask, kLongTask);
  for (std::span rest(groups_); !rest.empty();) {
    size_t count = 0;
    float cost = 0;
    while (count < rest.size() && cost < least) cost += rest[count++].cost;
    auto run = [this, some = rest.first(count)](Runner& runner) {
      for (auto& group : some) batch_.kernels.decode_classic(group, runner);
    };
    tasks.push_back({after_, run, cost});
    rest = rest.subspan(count);
  }
  // The dearest go first, so that the last tasks are short.
  std::ranges::sort(tasks, std::greater(), &Task::cost);
}

template <class F>
void Wave::add_spans(std::span<BlockJob> jobs, size_t length, F run) {
  for (size_t i = 0; i < jobs.size(); i += length) {
    auto some = jobs.subspan(i, min(length, jobs.size() - i));
    tasks.push_back({after_, [=](Runner&) { run(some); }});
  }
}

// `cost` is that of a pixel, in samples.
template <class F>
void Wave::add_parts(Rect window, u64 cost, u32 least_rows, F run) {
  if (window.empty()) return;
  auto evenly = [](u32 length, u64 most, u32 multiple) {
    return round_up(u64(ceil_div(length, ceil_div(length, most))), multiple);
  };
  u64 width = evenly(window.width(), kPartWidth, 64);
  u64 rows = max<u64>(batch_.task_samples / (width * cost), least_rows);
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

void Wave::add_stores(const Placed& placed) {
  // A part repeats a few rows of its neighbours' wavelet, so it is not thin.
  for (const StoreJob& job : placed.stores) {
    add_parts(job.store->window, job.store->planes, 64, [&](Rect part) {
      batch_.kernels.store(job, part);
    });
  }
  if (placed.share.first_store) return;
  for (const Fill& fill : placed.share.piece->fills)
    add_fill(fill, placed.buffers);
  add_renders_of(placed, true);
}

void Wave::add_renders(const Placed& placed) {
  add_renders_of(placed, false);
}

// Those that write the same pixels' channels take turns on a few rows, which
// stay in cache meanwhile.
void Wave::add_renders_of(const Placed& placed, bool pixels) {
  const Piece& piece = *placed.share.piece;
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
          batch_.kernels.render(piece, render, placed.buffers, strip);
        }
      }
    });
  }
}

void Wave::add_resize(const Placed& placed) {
  const Piece& piece = *placed.share.piece;
  if (!piece.resize) return;
  Rect whole{0, 0, piece.resize->x.outputs, piece.resize->y.outputs};
  u64 cost = (piece.elements[0] + piece.elements[2]) / whole.area();
  add_parts(whole, cost, 16, [&](Rect part) {
    batch_.kernels.resize(piece, placed.buffers, part);
  });
}

void Wave::add_private(Placed& placed) {
  std::vector<Task> steps = std::exchange(tasks, {});
  add_stores(placed), add_renders(placed), add_resize(placed);
  tasks.swap(steps);
  auto run = [&placed, steps = std::move(steps)](Runner& runner) {
    const Piece& piece = *placed.share.piece;
    place_buffers(
        placed.buffers, piece,
        thread_memory(buffer_bytes(piece), Use::Buffers));
    for (const Task& step : steps) step.run(runner);
  };
  tasks.push_back({after_, std::move(run)});
}

void Wave::add_fill(const Fill& fill, const Buffers& buffers) {
  u32 size = size_of(batch_.plan.format_of(fill.buffer).type);
  u32 bits = batch_.plan.fill_bits(fill);
  auto write = size == 1   ? fill_with<u8>
               : size == 2 ? fill_with<u16>
                           : fill_with<u32>;
  i64 total = fill.length * fill.rows, step = 4 * batch_.task_samples;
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
