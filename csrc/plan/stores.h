// From windows of a codestream's components to the Stores that write them.
#pragma once

#include "plan/draft.h"

namespace j2k {

// Where a window of one component goes.
struct Sink {
  bool wanted = false;
  Rect window;
  View view;
  Range range;
  Affine affine = kIdentity;

  // Gives it a dense plane at the end of a buffer.
  void allocate(Piece& piece, Buffer buffer) {
    i64& size = piece.elements[size_t(buffer)];
    view = {buffer, size, 1, window.width(), 0};
    size += i64(window.area());
  }
  View corner(const Rect& part) const {
    return view.at(part.x0 - window.x0, part.y0 - window.y0);
  }
};

class StoreBuilder {
 public:
  StoreBuilder(Draft& draft, Codestream::Access& access)
      : sinks(access.headers().main.components.size()),
        draft_(draft),
        access_(access),
        main_(access.headers().main) {}

  std::vector<Sink> sinks;          // by component
  std::vector<u32> present, absent; // tiles

  // The component's samples in an area of the canvas.
  Rect samples(u32 c, const Rect& area) const;

  // Makes build() visit the tiles of these samples of a sub-sampled grid.
  void cover(const Rect& window, u32 dx, u32 dy);

  // Fills the sinks, as far as the attempt has the bytes.
  void build();

  // For sinks that are dense planes.
  void fill_absent_planes();

 private:
  std::optional<Tile*> find_tile(u32 index);
  bool alike(const Geometry& tile, u32 c) const;
  void add_tile(Tile& tile);

  Draft& draft_;
  Codestream::Access& access_;
  const MainHeader& main_;
  Rect tiles_;
  std::vector<u64> offsets_; // of the Chunks that point nowhere yet
};

} // namespace j2k
