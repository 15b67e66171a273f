// A container's word on how to render its codestreams.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "portable/host.h"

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

} // namespace j2k
