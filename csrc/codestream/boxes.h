// The JP2 and JPH file formats (T.800 Annex I), as far as they affect pixels.
#pragma once

#include "read/reader.h"

namespace j2k {

struct Precision {
  u8 depth;
  bool is_signed;

  // From the byte that SIZ and pclr use.
  static Precision parse(u32 byte);
  i32 mid() const { return 1 << (depth - 1); }
  bool operator==(const Precision&) const = default;
};

struct Palette {
  u32 entries = 0;
  std::vector<Precision> columns;
  std::vector<i32> values; // by column, then entry; centred on 0
};

struct Boxes {
  struct Mapping {
    u32 component;
    std::optional<u32> column;
  };
  struct Definition {
    u32 channel, type, association;
  };

  Extent codestream;
  bool raw = false; // there are no boxes
  bool sycc = false;
  Extent icc;
  Palette palette;
  std::vector<Mapping> mappings;
  std::vector<Definition> definitions;
};

Boxes read_boxes(Reader& reader);

} // namespace j2k
