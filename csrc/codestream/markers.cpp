#include "codestream/markers.h"

#include "portable/style.h"

namespace j2k {
namespace {

[[noreturn]] void fail_as_part2(const char* feature) {
  fail(Fault::Unsupported, "it uses ", feature, " from JPEG 2000 Part 2");
}

const char* part2_feature(u32 marker) {
  switch (marker) {
    case 0xFF5A:
    case 0xFF5B:
      return "quantisation by precinct (QPD, QPC)";
    case 0xFF70:
      return "a variable DC offset (DCO)";
    case 0xFF71:
      return "visual masking (VMS)";
    case 0xFF72:
    case 0xFF73:
      return "an arbitrary decomposition (DFS, ADS)";
    case 0xFF74:
    case 0xFF75:
    case 0xFF77:
    case 0xFF78:
      return "a multi-component transform (MCT, MCC, MCO, CBD)";
    case 0xFF76:
      return "a non-linear point transform (NLT)";
    case 0xFF79:
      return "a custom wavelet (ATK)";
    default:
      return nullptr;
  }
}

// Returns Rsiz.
u32 read_siz(Fields in, MainHeader& h) {
  u32 capabilities = in.take(2);
  h.image.x1 = in.take(4), h.image.y1 = in.take(4);
  h.image.x0 = in.take(4), h.image.y0 = in.take(4);
  h.tile_width = in.take(4), h.tile_height = in.take(4);
  h.tile_x0 = in.take(4), h.tile_y0 = in.take(4);
  if (h.image.x0 >= h.image.x1 || h.image.y0 >= h.image.y1) {
    fail(Fault::Corrupt, "SIZ describes an empty image");
  }
  if (h.tile_x0 > h.image.x0 || h.tile_y0 > h.image.y0 ||
      u64(h.tile_x0) + h.tile_width <= h.image.x0 ||
      u64(h.tile_y0) + h.tile_height <= h.image.y0) {
    fail(Fault::Corrupt, "the first tile in SIZ lies outside the image");
  }
  h.tile_columns = ceil_div(h.image.x1 - h.tile_x0, h.tile_width);
  h.tile_rows = ceil_div(h.image.y1 - h.tile_y0, h.tile_height);
  if (u64 tiles = u64(h.tile_columns) * h.tile_rows; tiles > 65535) {
    fail(
        Fault::Limit, "it claims ", tiles,
        " tiles; the format allows 65535, whatever max_samples is");
  }
  u32 count = in.take(2);
  if (!count || in.left() != 3 * count) {
    fail(
        Fault::Corrupt, "the length of SIZ does not fit ", count,
        " components");
  }
  if (count > 16384) {
    fail(
        Fault::Limit, "it claims ", count,
        " components; the format allows 16384, whatever max_samples is");
  }
  h.components.resize(count);
  for (Component& c : h.components) {
    c = {Precision::parse(in.take(1)), u8(in.take(1)), u8(in.take(1))};
    if (!c.dx || !c.dy) fail(Fault::Corrupt, "SIZ has a sub-sampling of 0");
  }
  return capabilities;
}

Order read_order(Fields& in) {
  u32 order = in.take(1);
  if (order > 4) fail(Fault::Corrupt, "unknown progression order ", order);
  return Order(order);
}

Coding read_coding(Fields& in, u32 flags) {
  if (flags & 0x18) fail_as_part2("shifted code-blocks");
  u32 levels = in.take(1), x = in.take(1) + 2, y = in.take(1) + 2;
  u32 style = in.take(1), wavelet = in.take(1);
  if (levels > 127) fail_as_part2(part2_feature(0xFF72));
  if (wavelet > 1) fail_as_part2(part2_feature(0xFF79));
  if (levels > 32) fail(Fault::Corrupt, "it claims ", levels, " levels");
  if (x + y > 12) fail(Fault::Corrupt, "code-blocks of 2^", x, " by 2^", y);
  if ((style & (HT | MIXED)) == MIXED) {
    fail(Fault::Unsupported, "the reserved code-block style ", style);
  }
  if ((style & MIXED) && (style & (BYPASS | TERMINATE))) {
    fail(
        Fault::Unsupported,
        "mixed HT and classic code-blocks with bypass or termination");
  }
  Coding coding{u8(levels), u8(x), u8(y), u8(style), wavelet == 1, {}};
  for (u32 r = 0; r <= levels; ++r) {
    u32 size = flags & 1 ? in.take(1) : 0xFF;
    if (r && (!(size & 15) || size < 16)) {
      fail(Fault::Corrupt, "a precinct size of 1 at resolution ", r);
    }
    coding.precincts[r] = u8(size);
  }
  return coding;
}

Quantisation read_quantisation(Fields& in) {
  u32 byte = in.take(1), style = byte & 31;
  if (style > 2) fail_as_part2("trellis-coded quantisation");
  Quantisation q{style == 1, u8(byte >> 5), 0, {}};
  do {
    q.steps[q.count++] = u16(style ? in.take(2) : in.take(1) >> 3 << 11);
  } while (in.left() > (style ? 1 : 0) && q.count < q.steps.size());
  return q;
}

void read_parameter(u32 marker, Fields in, size_t components, Parameters& p) {
  u32 index_size = components > 256 ? 2 : 1;
  auto component = [&] {
    u32 c = in.take(index_size);
    if (c >= components) {
      fail(Fault::Corrupt, "a marker names component ", c, " of ", components);
    }
    return c;
  };
  if (marker == COD) {
    u32 flags = in.take(1);
    Order order = read_order(in);
    u32 layers = in.take(2), mct = in.take(1);
    if (!layers) fail(Fault::Corrupt, "COD has no layers");
    if (mct > 1) fail_as_part2(part2_feature(0xFF74));
    p.layout = Layout{
        order, u16(layers), bool(flags & 2), bool(flags & 4),
        mct && components >= 3};
    p.coding.all = read_coding(in, flags);
  } else if (marker == COC) {
    u32 c = component(), flags = in.take(1);
    p.coding.some.insert_or_assign(c, read_coding(in, flags));
  } else if (marker == QCD) {
    p.quantisation.all = read_quantisation(in);
  } else if (marker == QCC) {
    u32 c = component();
    p.quantisation.some.insert_or_assign(c, read_quantisation(in));
  } else if (marker == RGN) {
    u32 c = component();
    if (in.take(1)) fail_as_part2("a scaled region of interest");
    p.roi.some.insert_or_assign(c, u8(in.take(1)));
  } else if (marker == POC) {
    while (in.left()) {
      Volume v;
      v.resolution0 = in.take(1), v.component0 = in.take(index_size);
      v.layers = in.take(2);
      v.resolution1 = in.take(1), v.component1 = in.take(index_size);
      if (!v.component1) v.component1 = u32(components);
      v.order = read_order(in);
      p.volumes.push_back(v);
    }
  }
}

struct Segment {
  u32 marker;
  Extent payload;
};

// Takes the next marker off `rest`, unless that ends first.
std::optional<Segment> next_segment(Reader& reader, Extent& rest) {
  if (rest.size < 2) return {};
  u32 marker = number_at(reader, rest.offset, 2), header = 2, size = 2;
  if (marker < 0xFF30 || marker == 0xFFFF) {
    fail(Fault::Corrupt, "expected a marker at byte ", rest.offset);
  }
  if (marker == EOC) return {};
  if (marker > 0xFF3F && marker != SOC && marker != SOD) {
    if (rest.size < 4) return {};
    header = 4, size = 2 + number_at(reader, rest.offset + 2, 2);
    if (size < 4) {
      fail(Fault::Corrupt, "bad segment length at byte ", rest.offset);
    }
    if (size > rest.size) return {};
  }
  Segment segment{marker, {rest.offset + header, size - header}};
  rest = {rest.offset + size, rest.size - size};
  return segment;
}

// Reads up to the marker `last`, and returns where that starts.
std::optional<u64> read_segments(
    Reader& reader, Extent& rest, u32 last, size_t components,
    Parameters& parameters, Numbered& numbered) {
  std::multimap<u32, Extent> lengths, packed;
  bool main = last == SOT;
  for (;;) {
    u64 start = rest.offset;
    auto segment = next_segment(reader, rest);
    if (!segment) return {};
    auto [marker, payload] = *segment;
    if (marker == last) {
      for (auto& entry : lengths) numbered.lengths.push_back(entry.second);
      for (auto& entry : packed) numbered.packed.push_back(entry.second);
      return start;
    }
    if (const char* feature = part2_feature(marker)) fail_as_part2(feature);
    if (marker == SOC || marker == SIZ || marker == SOT || marker == SOD) {
      fail(Fault::Corrupt, "a marker is out of place at byte ", start);
    }
    if (marker == (main ? TLM : PLT) || marker == (main ? PPM : PPT)) {
      if (!payload.size) continue;
      (marker >= PPM ? packed : lengths)
          .emplace(
              reader.view(payload)[0], // all, so that the excerpt has it
              Extent{payload.offset + 1, payload.size - 1});
    } else if (
        marker == COD || marker == COC || (marker >= QCD && marker <= POC)) {
      Fields in(reader.view(payload), "a marker segment");
      read_parameter(marker, in, components, parameters);
    }
  }
}

} // namespace

Rect MainHeader::tile(u32 index) const {
  u64 x = tile_x0 + u64(index % tile_columns) * tile_width;
  u64 y = tile_y0 + u64(index / tile_columns) * tile_height;
  return image & Rect{
                     u32(x), u32(y), u32(min<u64>(x + tile_width, image.x1)),
                     u32(min<u64>(y + tile_height, image.y1))};
}

MainHeader read_main_header(Reader& reader, Extent rest) {
  constexpr const char* kCut = "it ends inside the main header";
  MainHeader h;
  auto soc = next_segment(reader, rest), siz = next_segment(reader, rest);
  if (!soc || !siz) fail(Fault::Truncated, kCut);
  if (soc->marker != SOC || siz->marker != SIZ) {
    fail(Fault::Corrupt, "the codestream does not start with SOC and SIZ");
  }
  u32 capabilities = read_siz({reader.view(siz->payload), "SIZ"}, h);
  auto end = read_segments(
      reader, rest, SOT, h.components.size(), h.parameters, h.numbered);
  if (!end) fail(Fault::Truncated, kCut);
  if ((capabilities & 0x8000) && (capabilities & 0xFFF)) {
    fail_as_part2("extensions that Rsiz announces");
  }
  if (!h.parameters.layout || !h.parameters.quantisation.all) {
    fail(Fault::Corrupt, "the main header lacks COD or QCD");
  }
  h.tile_parts = {*end, rest.end() - *end};
  return h;
}

bool read_tile_part_header(
    Reader& reader, const MainHeader& main, Extent& part,
    Parameters& parameters, Numbered& numbered) {
  return read_segments(
             reader, part, SOD, main.components.size(), parameters, numbered)
      .has_value();
}

} // namespace j2k
