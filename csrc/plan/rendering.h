// From a codestream's components to the channels that users see.
#pragma once

#include "codestream/image.h"
#include "portable/sample.h"

namespace j2k {

struct Channel {
  u32 component;
  std::optional<u32> column; // of the palette
  Precision coded, result;   // they differ where the sign is reinterpreted

  Range range() const {
    i32 mid = coded.mid();
    return {mid, coded == result ? 0 : mid, result.is_signed ? mid : 0};
  }
};

struct Rendering {
  // The hints apply where `color` is Auto and `is_signed` is unset.
  Rendering(
      const Headers& headers, const Hints& hints, Color color = Color::Auto,
      std::optional<bool> is_signed = {});

  // Why lower resolutions make no sense, or null.
  const char* irreducible() const;

  std::vector<Channel> channels;
  const Values* lookup = nullptr; // the hints' Values, if they have a table
  bool ycbcr = false;     // the first three channels are to be converted
  u32 dx = 255, dy = 255; // the pixel grid is the finest component's
  Rect pixels;            // absolute, at full resolution
};

} // namespace j2k
