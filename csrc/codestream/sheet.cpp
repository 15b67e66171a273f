#include "codestream/sheet.h"

#include <numeric>

namespace j2k {
namespace {

// What an open codestream takes besides its tiles, with some room for its
// source.
constexpr size_t kOpenBytes = sizeof(Codestream) + sizeof(Headers) + 256;

i64 floor_div(i64 a, i64 b) {
  return a / b - (a % b < 0);
}

Headers headers_of(const Cells& cells, const Foreign& foreign) {
  Headers headers{};
  headers.main.image = {0, 0, cells.cell_width, cells.cell_height};
  headers.main.components.assign(foreign.channels, {foreign.precision, 1, 1});
  headers.main.parameters.layout =
      Layout{Order::LRCP, 1, false, false, foreign.converts};
  return headers;
}

} // namespace

bool Cells::is_valid() const {
  for (u32 side : {height, width, cell_height, cell_width}) {
    if (!side || side >> 31) return false;
  }
  auto is_sound = [](const Extent& e) { return !((e.offset | e.size) >> 63); };
  auto is_file = [&](u32 index) { return index < files.size(); };
  u64 grid = u64(ceil_div(height, cell_height)) * ceil_div(width, cell_width);
  return count() >> 32 == 0 && std::ranges::all_of(extents, is_sound) &&
         (!table || table->is_valid()) && std::ranges::is_sorted(starts) &&
         (starts.empty() || starts.back() <= extents.size()) &&
         (file_of.empty() || file_of.size() == count()) &&
         std::ranges::all_of(file_of, is_file) &&
         (corners.empty() ? count() <= grid : count() == corners.size());
}

Sheet::Sheet(
    Cells given, Hints hints, Fit fit, std::optional<Foreign> foreign,
    std::shared_ptr<Codestream> model, std::string name)
    : cells(std::move(given)),
      hints(std::move(hints)),
      fit(fit),
      foreign(foreign),
      name(std::move(name)),
      model_(std::move(model)) {
  order_.resize(cells.corners.size());
  std::iota(order_.begin(), order_.end(), 0);
  auto by_rank = [this](u32 cell) { return rank(cell); };
  if (std::ranges::is_sorted(order_, {}, by_rank)) {
    order_ = std::vector<u32>();
  } else {
    std::ranges::sort(order_, {}, by_rank);
  }
  if (foreign) {
    foreign_headers_ = headers_of(cells, *foreign);
    model_ = nullptr;
    return;
  }
  u32 edges = (cells.width > cells.cell_width ? cells.cell_width : 0) |
              (cells.height > cells.cell_height ? cells.cell_height : 0);
  for (auto [y, x] : cells.corners) {
    edges |=
        u32(y | x) | (x ? cells.cell_width : 0) | (y ? cells.cell_height : 0);
  }
  levels_ = u32(std::countr_zero(edges));
  if (cells.files.empty() || cells.table) return;
  for (u32 i = 0; !model_ && i < cells.count(); ++i) {
    if (auto source = listed(i)) {
      model_ = opened_[i] = std::make_shared<Codestream>(std::move(*source));
    }
  }
}

const Headers* Sheet::open(Attempt& attempt) const {
  if (foreign) return &*foreign_headers_;
  if (!model_) fail(Fault::Corrupt, "all of its tiles are missing");
  return model_->open(attempt, {});
}

// The row of a grid in which the cell starts, then its column of pixels.
std::pair<i64, i64> Sheet::rank(u32 cell) const {
  auto [y, x] = cells.corners[cell];
  return {floor_div(y, cells.cell_height), x};
}

// The cells that may touch the window, with their corners in the reduced sheet.
std::vector<Sheet::Spot> Sheet::touching(const Rect& window, u32 reduce) const {
  const i64 height = cells.cell_height, width = cells.cell_width;
  const i64 top = i64(window.y0) << reduce, left = i64(window.x0) << reduce;
  const i64 bottom = i64(window.y1 - 1) << reduce;
  const i64 right = i64(window.x1 - 1) << reduce;
  std::vector<Spot> spots;
  if (cells.corners.empty()) {
    const i64 columns = ceil_div(cells.width, cells.cell_width);
    const i64 count = i64(cells.count());
    for (i64 y = top / height; y <= bottom / height && y * columns < count;
         ++y) {
      i64 end = min(right / width + 1, count - y * columns);
      for (i64 x = left / width; x < end; ++x) {
        spots.push_back(
            {x * width >> reduce, y * height >> reduce, u32(y * columns + x)});
      }
    }
    return spots;
  }
  const u32 count = u32(cells.corners.size());
  auto nth = [this](u32 n) { return order_.empty() ? n : order_[n]; };
  // How many cells rank before this place.
  auto from = [&](i64 row, i64 x) {
    u32 low = 0, high = count;
    while (low < high) {
      u32 middle = low + (high - low) / 2;
      if (rank(nth(middle)) < std::pair(row, x)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  };
  // Only the rows that have cells are visited.
  u32 next = from(floor_div(top - height + 1, height), INT32_MIN);
  while (next < count && rank(nth(next)).first <= bottom / height) {
    i64 row = rank(nth(next)).first;
    u32 end = from(row, right + 1);
    for (u32 n = from(row, left - width + 1); n < end; ++n) {
      auto [y, x] = cells.corners[nth(n)];
      spots.push_back({i64(x) >> reduce, i64(y) >> reduce, nth(n)});
    }
    next = from(row + 1, INT32_MIN);
  }
  return spots;
}

// It sweeps down the window, a slab of rows at a time. No cell starts or ends
// within a slab.
std::vector<Placement> Sheet::placements(const Rect& window, u32 reduce) const {
  const i64 height = ceil_shift(cells.cell_height, reduce);
  const i64 width = ceil_shift(cells.cell_width, reduce);
  std::vector<Spot> spots = touching(window, reduce), active;
  std::ranges::sort(spots, std::greater(), &Spot::y);
  std::vector<Placement> placements;
  std::vector<size_t> above, slab; // indices of placements, from left to right
  for (i64 top = window.y0, bottom; top < window.y1; top = bottom) {
    for (; !spots.empty() && spots.back().y <= top; spots.pop_back()) {
      active.push_back(spots.back());
    }
    std::erase_if(active, [&](Spot spot) { return spot.y + height <= top; });
    std::ranges::sort(active);
    bottom = spots.empty() ? window.y1 : min<i64>(spots.back().y, window.y1);
    for (Spot spot : active) bottom = min(bottom, spot.y + height);

    i64 left = window.x0;
    auto upper = above.begin();
    auto add = [&](i64 right, const Spot* spot) {
      right = min<i64>(right, window.x1);
      if (right <= left) return;
      Placement placement{
          {u32(left), u32(top), u32(right), u32(bottom)}, {}, 0, 0};
      if (spot)
        placement = {
            placement.area, spot->cell, u32(left - spot->x),
            u32(top - spot->y)};
      while (upper != above.end() && placements[*upper].area.x0 < left) ++upper;
      Placement* before = upper == above.end() ? nullptr : &placements[*upper];
      if (before && before->cell == placement.cell && before->area.x0 == left &&
          before->area.x1 == right) {
        before->area.y1 = u32(bottom);
        slab.push_back(*upper);
      } else {
        slab.push_back(placements.size());
        placements.push_back(placement);
      }
      left = right;
    };
    for (const Spot& spot : active)
      add(spot.x, nullptr), add(spot.x + width, &spot);
    add(window.x1, nullptr);
    above.swap(slab), slab.clear();
  }
  return placements;
}

std::optional<Source> Sheet::listed(u32 cell) const {
  auto parts = cells.starts.empty()
                   ? cells.extents.subspan(cell, 1)
                   : cells.extents.first(cells.starts[cell + 1])
                         .subspan(cells.starts[cell]);
  if (std::ranges::none_of(parts, &Extent::size)) return {};
  Source source = cells.files[cells.file_of.empty() ? 0 : cells.file_of[cell]];
  source.extents.emplace();
  for (auto [offset, size] : parts) {
    source.extents->push_back(
        {min(offset, kLargestFile), min(size, kLargestFile)});
  }
  return source;
}

std::optional<Source> Sheet::source(u32 cell, Attempt& attempt) const {
  if (!cells.table) return listed(cell);
  Source source = cells.files[0];
  Extent extent = cells.table->extent(cell, source, attempt);
  if (!extent.size) return {};
  source.extents = std::vector{extent};
  return source;
}

std::shared_ptr<Codestream> Sheet::codestream(u32 cell, Attempt& attempt) {
  if (cells.files.empty()) return model_;
  {
    std::lock_guard lock(lock_);
    if (auto found = opened_.find(cell); found != opened_.end())
      return found->second;
  }
  std::optional<Source> from = source(cell, attempt);
  if (!from) return nullptr;
  auto made = std::make_shared<Codestream>(std::move(*from));
  std::lock_guard lock(lock_);
  return opened_.try_emplace(cell, std::move(made)).first->second;
}

void Sheet::count_kept_bytes(size_t bytes) {
  std::lock_guard lock(lock_);
  kept_bytes_ += bytes;
}

size_t Sheet::kept_bytes() {
  if (cells.files.empty()) return model_ ? model_->kept_bytes() : 0;
  std::lock_guard lock(lock_);
  return kept_bytes_ + opened_.size() * kOpenBytes;
}

void Sheet::forget() {
  if (model_) model_->forget();
  decltype(opened_) opened; // which is freed without the lock
  std::lock_guard lock(lock_);
  opened.swap(opened_);
  kept_bytes_ = 0;
}

} // namespace j2k
