// What users decode: a codestream, or levels of placements.
#pragma once

#include "codestream/sheet.h"

namespace j2k {

// An image at one resolution. The sheets' channels follow one another. Row i
// covers the finest level's rows from i * dy up to (i + 1) * dy, and likewise
// for columns: unlike a wavelet's, its samples are centred.
struct StoredLevel {
  u32 height, width;
  double dy = 1, dx = 1;
  std::vector<std::shared_ptr<Sheet>> sheets{};
};

class Image {
 public:
  Image(std::shared_ptr<Codestream> codestream, Hints hints)
      : codestream(std::move(codestream)), hints(std::move(hints)) {}
  Image(Source source, Hints hints)
      : Image(std::make_shared<Codestream>(std::move(source)), hints) {}
  explicit Image(std::vector<StoredLevel> levels, double tolerance = 0)
      : levels(std::move(levels)), tolerance(tolerance) {}

  // Either these two,
  const std::shared_ptr<Codestream> codestream;
  const Hints hints;
  // or these. The finest level is first, and each has a sheet at least.
  const std::vector<StoredLevel> levels;
  const double tolerance = 0; // by which reduce="auto" may fall short of `size`

  const StoredLevel* finest() const {
    return codestream ? nullptr : &levels[0];
  }

  // What kept parses take, and how to be rid of them.
  size_t kept_bytes();
  void forget();
};

} // namespace j2k
