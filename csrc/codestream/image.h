// What users decode: a codestream, or a mosaic of them, with its container's
// word on how to render it.
#pragma once

#include <unordered_map>

#include "codestream/codestream.h"

namespace j2k {

// The `color` option. Only a container gives the last two, which say what there
// is after any MCT, whatever the file's own boxes and sub-sampling suggest.
enum class Color : u8 { Auto, Ycbcr, Raw, DecodesToRgb, DecodesToYcbcr };

// What a container says that its stored values stand for. A value v becomes
// table[v - first] if there is a table, whose ends serve for all beyond them.
// That is then scaled, offset and clamped.
struct Values {
  double scale, offset, low, high;
  std::vector<i32> table;
  i32 first;
};

struct Hints {
  Color color = Color::Auto;
  std::optional<bool> is_signed;
  u32 bytes = 1; // the least width of an integer result
  std::shared_ptr<const Values> values{}; // if null, they stay as stored
};

// A grid of codestreams in one source, cropped to `height` by `width`. Cell i
// is extents[starts[i]] up to extents[starts[i + 1]], and lies at places[i] in
// raster order. Places rise, and those that are left out cost nothing.
struct Mosaic {
  u32 height, width, cell_height, cell_width;
  Source source;
  std::vector<Extent> extents;
  std::vector<u32> starts;
  std::vector<u64> places;

  u64 columns() const { return ceil_div(width, cell_width); }
  // The first cell from this place on.
  u32 find(u64 place) const {
    return u32(std::ranges::lower_bound(places, place) - places.begin());
  }
  // Nothing if the cell has no bytes.
  std::optional<Source> cell(u32 index) const;
  // The most levels that can be dropped with the cells still aligned.
  u32 levels() const;
};

class Image {
 public:
  Image(std::shared_ptr<Codestream> codestream, Hints hints);
  Image(Source source, Hints hints)
      : Image(std::make_shared<Codestream>(std::move(source)), hints) {}
  // `like` describes the channels; by default, the first cell does.
  Image(Mosaic mosaic, Hints hints, const Image* like);

  const Hints hints;
  const std::optional<Mosaic> mosaic;

  // The codestream, or the cell that stands for all.
  Codestream& first() const;
  // Null if the cell has no bytes.
  std::shared_ptr<Codestream> cell(u32 index);

  // What kept parses take, and how to be rid of them.
  size_t kept_bytes();
  void forget();
  void count_cell_bytes(size_t bytes);

 private:
  std::shared_ptr<Codestream> first_;
  SpinLock mutex_;
  std::unordered_map<u32, std::shared_ptr<Codestream>> cells_;
  size_t cell_bytes_ = 0;
};

} // namespace j2k
