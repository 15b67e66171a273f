// From a window of a level to the work for each Placement in it.
#pragma once

#include "plan/draft.h"

namespace j2k {

// A Sheet, as one request sees it. An image that is one codestream has one of
// these too, with no `sheet`.
struct OpenSheet {
  Sheet* sheet;
  const Headers& headers;
  const Hints& hints;
  Rendering rendering;

  // Why lower resolutions make no sense, or null.
  const char* irreducible() const;
  // The most levels that can be dropped, if the codestreams have `coded`.
  u32 levels(u32 coded) const;
};

// The sheets of a level, or of an image that has no levels. None while bytes
// are lacking.
std::vector<OpenSheet> open_sheets(
    const Image& image, const StoredLevel* level, Attempt& attempt,
    Color color = Color::Auto, std::optional<bool> is_signed = {},
    Outlook outlook = {});

// The sheet that has one of the image's channels, and its index there.
std::pair<const OpenSheet*, u32> find_channel(
    std::span<const OpenSheet> sheets, u32 channel);

// Adds the pixels of `window`, which lies within the reduced level.
void add_placements(
    Draft& draft, std::span<const OpenSheet> sheets, const Rect& window,
    const View& view);

} // namespace j2k
