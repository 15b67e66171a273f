#include "codestream/boxes.h"

#include <string_view>

namespace j2k {
namespace {

using namespace std::literals;

constexpr u32 tag(std::string_view name) {
  return u32(name[0]) << 24 | u32(name[1]) << 16 | u32(name[2]) << 8 |
         u32(name[3]);
}

// Colour spaces (T.800 Table I.10, T.801 Table M.25) that share one matrix.
constexpr u32 kSycc = 18, kExtendedSycc = 24;

struct Box {
  u32 type;
  Extent content;
  bool cut;
};

// Takes the next box off `rest`. Padding ends the list.
std::optional<Box> next_box(Reader& reader, Extent& rest) {
  if (rest.size < 8) return {};
  u64 length = number_at(reader, rest.offset, 4), header = 8;
  u32 type = number_at(reader, rest.offset + 4, 4);
  if (length == 0) length = rest.size;
  if (length == 1) {
    if (rest.size < 16) return {};
    header = 16;
    length = u64(number_at(reader, rest.offset + 8, 4)) << 32;
    length |= number_at(reader, rest.offset + 12, 4);
  }
  if (length < header) fail(Fault::Corrupt, "a JP2 box has length ", length);
  bool cut = length > rest.size;
  length = min(length, rest.size);
  Box box{type, {rest.offset + header, length - header}, cut};
  rest = {rest.offset + length, rest.size - length};
  return box;
}

Palette read_palette(Fields in) {
  Palette palette;
  palette.entries = in.take(2);
  palette.columns.resize(in.take(1));
  size_t values = palette.entries * palette.columns.size();
  if (!values || values > in.left()) {
    fail(Fault::Corrupt, "the palette is empty or too short");
  }
  for (auto& column : palette.columns) {
    column = Precision::parse(in.take(1));
    if (column.depth > 31) {
      fail(Fault::Unsupported, "a palette of 32 bits; 31 is the most");
    }
  }
  palette.values.resize(values);
  for (u32 entry = 0; entry < palette.entries; ++entry) {
    for (size_t c = 0; c < palette.columns.size(); ++c) {
      Precision column = palette.columns[c];
      i32 mid = column.mid();
      i32 value = i32(in.take((column.depth + 7) / 8) & (2 * u32(mid) - 1));
      palette.values[c * palette.entries + entry] =
          (column.is_signed ? value ^ mid : value) - mid;
    }
  }
  return palette;
}

class HeaderBoxes {
 public:
  explicit HeaderBoxes(Reader& reader) : reader_(reader) {}

  Boxes boxes;

  void add(const Box& box) {
    if (box.type == tag("colr")) {
      add_colour(box);
    } else if (box.type == tag("pclr") && !boxes.palette.entries) {
      boxes.palette = read_palette(fields(box, "the pclr box"));
    } else if (box.type == tag("cmap") && boxes.mappings.empty()) {
      for (Fields in = fields(box, "the cmap box"); in.left();) {
        u32 component = in.take(2), type = in.take(1), column = in.take(1);
        boxes.mappings.push_back({component, {}});
        if (type) boxes.mappings.back().column = column;
      }
    } else if (box.type == tag("cdef") && boxes.definitions.empty()) {
      Fields in = fields(box, "the cdef box");
      for (u32 n = in.take(2); n; --n) {
        boxes.definitions.push_back({in.take(2), in.take(2), in.take(2)});
      }
    }
  }

 private:
  // The largest palette that JP2 allows takes a megabyte.
  Fields fields(const Box& box, const char* name, u64 most = 1 << 21) {
    return {
        reader_.view({box.content.offset, min(box.content.size, most)}), name};
  }

  // The first colour specification that we understand counts.
  void add_colour(const Box& box) {
    Fields in = fields(box, "the colr box", 7);
    u32 method = in.take(3) >> 16;
    if (method == 1 && !has_colour_) {
      u32 space = in.take(4);
      boxes.sycc = space == kSycc || space == kExtendedSycc;
    }
    if ((method == 2 || method == 3) && !boxes.icc.size) {
      boxes.icc = {box.content.offset + 3, box.content.size - 3};
    }
    has_colour_ |= method >= 1 && method <= 3;
  }

  Reader& reader_;
  bool has_colour_ = false;
};

// Other formats share JP2's signature. Their first codestream is only a part of
// the picture, unless they also claim to be JP2 (T.800 I.5.2).
void check_brand(Reader& reader, Extent ftyp) {
  Fields in(reader.view({ftyp.offset, min<u64>(ftyp.size, 256)}), "ftyp");
  u32 brand = in.left() >= 4 ? in.take(4) : 0;
  while (in.left() >= 4) {
    if (in.take(4) == tag("jp2 ")) return;
  }
  if (brand == tag("jpm ")) {
    fail(Fault::Unsupported, "it is a JPM document (JPEG 2000 Part 6)");
  }
  if (brand == tag("mjp2") || brand == tag("mj2s")) {
    fail(Fault::Unsupported, "it is Motion JPEG 2000 (Part 3)");
  }
}

[[noreturn]] void fail_as_foreign(std::string_view head) {
  const char* hint = "";
  if (head.starts_with("\x89PNG"))
    hint = ": it is a PNG, whose pixels from_array can take";
  if (head.starts_with("\xFF\xD8\xFF"))
    hint = ": it is a JPEG, whose pixels from_array can take";
  if (head.starts_with("II*") || head.starts_with("II+") ||
      head.starts_with("MM\0"sv)) {
    hint = ": it is a TIFF; use mlx_j2k.Slide or mlx_j2k.tiff.Tiles";
  }
  if (head.starts_with("NITF") || head.starts_with("NSIF")) {
    hint =
        ": it is a NITF file; give its image segment as mlx_j2k.File(path, "
        "offset, size), as in the NITF recipe in docs/sources.md";
  }
  if (head.starts_with("PK\3\4")) {
    hint =
        ": it is a zip; use mlx_j2k.archive.Members, or "
        "mlx_j2k.sentinel2.Product";
  }
  if (head.size() == 132 && head.ends_with("DICM")) {
    hint =
        ": it is a DICOM file; use mlx_j2k.dicom.Frames, "
        "mlx_j2k.dicom.Series or mlx_j2k.Slide";
  }
  fail(Fault::Corrupt, "not a JPEG 2000 codestream, JP2 or JPH file", hint);
}

} // namespace

Precision Precision::parse(u32 byte) {
  u32 depth = (byte & 127) + 1;
  if (depth > 38) fail(Fault::Corrupt, "a precision of ", depth, " bits");
  if (depth > 32) {
    fail(Fault::Unsupported, "a precision of ", depth, " bits; 32 is the most");
  }
  return {u8(depth), byte > 127};
}

Boxes read_boxes(Reader& reader) {
  constexpr auto kCodestream = "\xFF\x4F\xFF\x51"sv;
  constexpr auto kSignature = "\0\0\0\x0CjP  "sv;
  if (!reader.size()) fail(Fault::Truncated, "it is empty");
  auto bytes = reader.view({0, min<u64>(reader.size(), 132)});
  std::string_view head(
      reinterpret_cast<const char*>(bytes.data()), bytes.size());
  Extent rest{0, reader.size()};
  HeaderBoxes header(reader);
  Boxes& boxes = header.boxes;
  if (kCodestream.starts_with(head.substr(0, kCodestream.size()))) {
    boxes.codestream = rest;
    boxes.raw = true;
    return std::move(boxes);
  }
  if (!kSignature.starts_with(head.substr(0, kSignature.size()))) {
    fail_as_foreign(head);
  }

  // Only jp2h is ever opened, so nesting costs nothing.
  bool has_header = false, has_codestream = false, has_jpx_header = false;
  while (!has_header || !has_codestream) {
    auto box = next_box(reader, rest);
    if (!box) break;
    if (box->type == tag("jp2c")) {
      if (!has_codestream) boxes.codestream = box->content;
      has_codestream = true;
    } else if (box->cut) {
      break;
    } else if (box->type == tag("ftyp")) {
      check_brand(reader, box->content);
    } else if (box->type == tag("jpch")) {
      has_jpx_header = true;
    } else if (box->type == tag("ftbl") && !has_codestream) {
      fail(Fault::Unsupported, "a fragmented codestream (Part 2)");
    } else if (box->type == tag("jp2h")) {
      has_header = true;
      while (auto inner = next_box(reader, box->content)) {
        if (inner->cut) fail(Fault::Corrupt, "a box overruns the jp2h box");
        header.add(*inner);
      }
    } else {
      header.add(*box);
    }
  }
  if (!has_codestream) {
    fail(Fault::Truncated, "the file ends before its codestream (jp2c) box");
  }
  if (!has_header && has_jpx_header) {
    fail(Fault::Unsupported, "a JPX file (Part 2) with no JP2 header (jp2h)");
  }
  // Without it, a palette or a channel order would be lost unnoticed.
  if (!has_header) fail(Fault::Corrupt, "the file has no header (jp2h) box");
  return std::move(boxes);
}

} // namespace j2k
