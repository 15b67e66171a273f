// What a caller asks of a batch. The public options of the same names say more.
#pragma once

#include "codestream/image.h"
#include "plan/plan.h"

namespace j2k {

// In full-resolution pixels. No field's magnitude is above 2^32.
struct Region {
  i64 y, x, height, width;
};

// The options that can differ from image to image.
struct Request {
  std::optional<Region> region;
  std::optional<u32> reduce = 0; // nothing: "auto", which needs a size
  u32 layers = 65535;
  Color color = Color::Auto;
  std::optional<bool> is_signed;
  bool flip_y = false, flip_x = false;
  // None, one for all, or one a channel. Whoever makes the Options keeps them.
  std::span<const float> scale, offset;
  float low = -INFINITY, high = INFINITY;
  std::optional<Error> known_error; // it fails with this, unread
};

struct Options {
  std::vector<Request> requests;          // one for all, or one an image
  std::vector<u32> channels;              // none: all
  std::optional<std::array<u32, 2>> size; // height, width
  bool nearest = false;                   // only with a size
  bool clipped = false, scaled = false;   // whether any request is
  std::optional<Type> type;
  std::vector<double> fill{0}; // one for all channels, or one for each
  bool planar = false;         // NCHW

  // The output is one row of the components' samples, one after the other.
  bool components = false;

  bool strict = true;
  bool keep_parses = true; // false if no one will plan these Images again
  bool keep_cells = true;  // false if their small cells are not worth keeping
  u64 max_samples = u64(1) << 30;
  u64 piece_samples = ~u64(0);

  // A slide's patches often have their size already, and a resize would only
  // copy them. It is left out for all or none, as a GPU's launches require.
  bool all_have_their_size = false;
  bool has_its_size(const Region& region) const {
    return size && region.height == (*size)[0] && region.width == (*size)[1];
  }
  bool resizes() const { return size && !all_have_their_size; }

  // Whether `size` makes new values, in floats.
  bool blends() const { return size && !nearest; }

  const Request& request(size_t image) const {
    return requests[requests.size() == 1 ? 0 : image];
  }
};

} // namespace j2k
