#include "codestream/image.h"

namespace j2k {

size_t Image::kept_bytes() {
  size_t bytes = codestream ? codestream->kept_bytes() : 0;
  for (const StoredLevel& level : levels) {
    for (const auto& sheet : level.sheets) bytes += sheet->kept_bytes();
  }
  return bytes;
}

void Image::forget() {
  if (codestream) codestream->forget();
  for (const StoredLevel& level : levels) {
    for (const auto& sheet : level.sheets) sheet->forget();
  }
}

} // namespace j2k
