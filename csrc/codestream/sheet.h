// A sheet says where each of an image's many sources, its cells, lies.
#pragma once

#include <unordered_map>

#include "codestream/codestream.h"
#include "codestream/hints.h"
#include "codestream/tile_table.h"

namespace j2k {

// How cells that are not JPEG 2000 become dense, interleaved integers.
struct Foreign {
  u32 type, channels;
  Precision precision;
  bool converts; // from YCbCr, as a codestream's MCT does
  void* codec;   // the caller's; null if the bytes are the pixels already
};

// The cells of a sheet, which share their channels, size and coding. They are
// given as columns, which the caller keeps alive.
struct Cells {
  u32 height, width;           // of all; what passes these is cropped
  u32 cell_height, cell_width; // of each
  // If there are none, the sheet's model is its one cell.
  std::vector<Source> files{};
  // Cell i is extents[starts[i]] up to extents[starts[i + 1]], in the file
  // file_of[i], and has its corner at (y, x) = corners[i]. With no `starts`
  // each has one extent, with no `file_of` all are in the first file, and with
  // no `corners` they fill a grid in raster order.
  std::span<const Extent> extents{};
  std::span<const u32> starts{}, file_of{};
  std::span<const std::array<i32, 2>> corners{};
  // In place of `extents`, if the first file is to be asked for them.
  std::optional<TileTable> table{};

  size_t count() const {
    if (files.empty()) return 1;
    if (table) return table->count;
    return starts.empty() ? extents.size() : starts.size() - 1;
  }
  bool is_valid() const;
};

// How a sheet's samples come onto its level's grid.
struct Fit {
  u32 factor = 1; // the grid's pixels for one sample, up to 255
  bool linear = false;
  std::optional<i64> nodata{};
};

// A rectangle of a sheet, and the cell that shows there, if any.
struct Placement {
  Rect area;
  std::optional<u32> cell;
  u32 x, y; // where the area starts, in the cell
};

// Any number of threads may use one.
class Sheet {
 public:
  // The cells must be valid. `model` describes their channels; by default, the
  // first cell that has bytes does, unless they have a table.
  Sheet(
      Cells cells, Hints hints, Fit fit, std::optional<Foreign> foreign,
      std::shared_ptr<Codestream> model, std::string name = {});

  const Cells cells;
  const Hints hints;
  const Fit fit;
  const std::optional<Foreign> foreign;
  const std::string name; // for messages, if the image's does not do

  // The model's, or what a codestream of the foreign cells would have. Null
  // while bytes are lacking.
  const Headers* open(Attempt& attempt) const;
  // Null if the cells are foreign.
  Codestream* model() const { return model_.get(); }

  // The most levels that can be dropped with the cells still aligned.
  u32 levels() const { return levels_; }

  // Cuts a window of the reduced sheet into placements. Where cells overlap,
  // the leftmost shows, then the topmost, then the first.
  std::vector<Placement> placements(const Rect& window, u32 reduce) const;

  // Nothing, or null, if the cell has no bytes or its entry in a table is
  // lacking.
  std::optional<Source> source(u32 cell, Attempt& attempt) const;
  std::shared_ptr<Codestream> codestream(u32 cell, Attempt& attempt);

  // What kept parses take, and how to be rid of them.
  size_t kept_bytes();
  void count_kept_bytes(size_t bytes);
  void forget();

 private:
  struct Spot {
    i64 x, y;
    u32 cell;
    auto operator<=>(const Spot&) const = default;
  };

  std::optional<Source> listed(u32 cell) const;
  std::pair<i64, i64> rank(u32 cell) const;
  std::vector<Spot> touching(const Rect& window, u32 reduce) const;

  std::shared_ptr<Codestream> model_;
  std::optional<Headers> foreign_headers_;
  // The cells that have corners, by rank(). Empty if they come in that order.
  std::vector<u32> order_;
  u32 levels_ = 0;
  SpinLock lock_;
  std::unordered_map<u32, std::shared_ptr<Codestream>> opened_;
  size_t kept_bytes_ = 0;
};

} // namespace j2k
