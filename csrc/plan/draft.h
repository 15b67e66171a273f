// What the steps of planning share. Each adds to the Piece that a Draft builds.
#pragma once

#include "plan/blocks.h"
#include "plan/foreign.h"
#include "plan/options.h"
#include "plan/passing_cells.h"
#include "plan/rendering.h"

namespace j2k {

inline constexpr Affine kIdentity{1, 0, -INFINITY, INFINITY};
// A Range that leaves the entries of a table of Values as they are.
inline constexpr Range kTableEntries{1 << 30, 0, 1 << 30};

// Where a rectangle of pixels goes, from its top left corner.
struct View {
  Buffer buffer;
  i64 offset, x_stride, y_stride, channel_stride;
  u32 channel = 0; // which channel of the output its first is
  i32 blank = 0;   // what fills it, in the Components buffer

  View at(i64 x, i64 y) const {
    View moved = *this;
    moved.offset += x * x_stride + y * y_stride;
    return moved;
  }
};

inline View whole_output(
    const Options& options, i64 height, i64 width, i64 channels) {
  return options.planar
             ? View{Buffer::Output, 0, 1, width, height * width}
             : View{Buffer::Output, 0, channels, width * channels, 1};
}

// A Render to a View. It has no inputs yet, and keeps no channel.
inline Render new_render(
    u32 channels, bool ycbcr, const Rect& window, const View& view) {
  Target target{view.buffer, view.x_stride, view.y_stride, {}};
  target.channels.fill({false, 0, {1, 0, 0}, kIdentity});
  return {channels, ycbcr, window, {}, target};
}

// The Components buffer takes a channel clamped, but still centred.
inline Range range_for(const Channel& channel, const View& view) {
  Range range = channel.range();
  if (view.buffer == Buffer::Components) range.bias = range.mid;
  return range;
}

// Adds a rectangle that no image covers.
void add_fills(
    Piece& piece, const Options& options, const View& view, u32 width,
    u32 height, size_t channel_count);

// Thrown where a tile has fewer levels than are to be dropped.
struct TooFewLevels {
  u32 levels;
};

// Consecutive Chunks of one codestream, which do not point to their bytes yet.
struct UnreadChunks {
  Source source;
  size_t piece, first_chunk;
  std::vector<u64> offsets; // in the source

  // Sets the pointers. False, and nothing is set, while bytes are lacking.
  bool resolve(Piece& piece, Attempt& attempt) const;
};

// The state of one attempt at planning one image. If the attempt is lacking,
// its pieces are incomplete, and serve only to tell which bytes they need.
struct Draft {
  const Options& options;
  const Request& request;
  Attempt& attempt;
  ForeignCells& foreign;
  PassingCells& passing;
  std::vector<std::shared_ptr<Codestream>>& held_cells; // of those passing
  Limits& limits;
  bool& parsed;              // whether any attempt has had to parse a packet
  bool headers_only = false; // it leaves out the blocks
  u32 reduce = 0;
  std::vector<u32> channels{};   // those of the Rendering that are output
  std::vector<Affine> affines{}; // for each of these, on the way into a View
  Piece piece{};
  std::vector<Piece> pieces{}; // those before it
  std::vector<UnreadChunks> unread{};
  std::optional<Error> warning{};
  bool has_many_blocks = false; // if so, they become LateBlocks
  std::vector<LateBlocks> late{};
  bool awaits_foreign = false; // so it is incomplete, as if it lacked bytes
  bool has_nodata = false;

  // For damage that strict=False decodes around.
  void damage(Error error) {
    if (options.strict) throw error;
    if (!warning) warning = std::move(error);
  }

  // How its channel i is written to a View.
  TargetChannel target(const View& view, u32 i, Range range) const {
    return {true, view.offset + i * view.channel_stride, range, affines[i]};
  }

  void fill(const View& view, u32 width, u32 height, size_t channel_count) {
    add_fills(piece, options, view, width, height, channel_count);
  }
};

// A window of the pixel grid, in absolute coordinates, and where it goes.
struct PixelWindow {
  const MainHeader& main;
  const Rendering& rendering;
  Rect window;
  View view;

  Rect in_tile(u32 tile, u32 reduce) const {
    return window &
           main.tile(tile).sampled(rendering.dx, rendering.dy).reduced(reduce);
  }
  View corner(const Rect& part) const {
    return view.at(part.x0 - window.x0, part.y0 - window.y0);
  }
  void fill(Draft& draft, std::span<const u32> tiles) const {
    draft.limits.planned_parts.charge(tiles.size() * draft.channels.size());
    for (u32 tile : tiles) {
      Rect r = in_tile(tile, draft.reduce);
      draft.fill(corner(r), r.width(), r.height(), draft.channels.size());
    }
  }
};

// Whether each output channel is a component of its own, on the pixel grid.
bool is_direct(const Draft& draft, const MainHeader& main, const Rendering& r);

// If the request needs every byte of the codestream, this asks for all of them
// in one round, however many tiles there are. False while they are lacking.
bool want_if_whole(const Draft& draft, Codestream::Access& access);

// For a channel that cannot pass through the Components buffer as it is.
[[noreturn]] void refuse_fitting();

// Adds the pixels of `window`, which counts from the corner of the reduced
// image and lies within it.
void add_codestream(
    Draft& draft, Codestream::Access& access, const Rendering& rendering,
    Rect window, const View& view);

// The same by way of the Components buffer, which suits any rendering.
void add_renders(
    Draft& draft, Codestream::Access& access, const PixelWindow& pixels);

// Adds every component, whole, to the output, one after the other.
void add_components(Draft& draft, Codestream::Access& access);

// Adds a Plane for each component of the tile, given with the window needed.
// Unless the codestream is at hand in one run, each new Chunk has a null `data`
// and an entry in `offsets`.
void add_planes(
    Draft& draft, Codestream::Access& access, Tile& tile,
    std::span<const std::pair<u32, Rect>> windows, std::vector<u64>& offsets);

} // namespace j2k
