// A libFuzzer target. The input's first bytes choose the options, and zeros
// choose the defaults. The rest is the file.

#include <numeric>

#include "common.h"

using namespace j2k;

namespace {

// Each read has a buffer of its own, so that a sanitizer sees any overrun.
RemoteReads store_of(std::span<const u8> file) {
  return [file](std::span<Fetch> fetches) {
    for (Fetch& fetch : fetches) {
      Extent& extent = fetch.got.extent;
      if (extent.offset >= file.size()) {
        fetch.got.failure = "no such range";
        continue;
      }
      extent.size = min(extent.size, file.size() - extent.offset);
      std::shared_ptr<u8[]> bytes(new u8[extent.size]);
      std::copy_n(file.data() + extent.offset, extent.size, bytes.get());
      fetch.got.bytes = bytes, fetch.stamp = Stamp{file.size()};
    }
  };
}

class Choices {
 public:
  explicit Choices(const u8* bytes) : bytes_(bytes) {}

  u32 below(u32 limit) { return bytes_[next_++ % kOptionBytes] % limit; }
  bool rarely() { return below(4) == 3; }
  i64 position() { return rarely() ? i64(below(256)) << 24 : below(64) - 8ll; }

  // Within what the Python layer lets through.
  Options options(const Image& image) {
    Options options;
    Request& request = options.requests.emplace_back();
    options.max_samples = 1 << 15;
    options.strict = !below(2);
    request.reduce = rarely() ? below(34) / (1 + below(16)) : 0;
    if (rarely()) request.layers = 1 + below(4);
    options.components = below(16) == 15 && image.codestream;
    if (options.components) return options;

    if (below(2)) {
      request.region = {position(), position(), 1 + below(40), 1 + below(200)};
    }
    request.color = Color(below(3));
    if (below(8) == 7) request.is_signed = below(2);
    request.flip_y = rarely(), request.flip_x = rarely();
    for (u32 n = rarely() ? below(6) : 0; n; --n) {
      options.channels.push_back(below(4));
    }
    if (rarely()) {
      options.size = {1 + below(40), 1 + below(40)};
      if (below(2)) request.reduce.reset();
      options.nearest = rarely();
    }
    options.scaled = rarely(), options.clipped = rarely();
    static float scale;
    if (options.scaled) {
      scale = std::ldexp(-1.f, below(64) - 16);
      request.scale = {&scale, 1};
    }
    if (options.clipped) request.low = -3, request.high = float(below(256));
    if (below(2)) options.type = Type(below(F64 + 1));
    options.planar = rarely();
    if (rarely()) { // values that every type holds
      size_t count = options.channels.empty() ? 3 : options.channels.size();
      options.fill.resize(count);
      for (double& fill : options.fill) fill = below(128);
    }
    return options;
  }

  std::shared_ptr<Image> image(std::span<const u8> file) {
    Source source{file};
    if (below(2)) source = nibbled(Medium::Store, "");
    u64 cut = file.size() * below(256) / 256;
    std::vector<Extent> parts{{0, cut}, {cut, file.size() - cut}};
    if (below(4) == 3) return placed(source, std::move(parts), file.size());
    if (below(2)) source.extents = parts;
    if (below(8) == 7) {
      source.extents = {{0, file.size()}};
      source.wrapping = Wrapping(1 + below(2));
      if (file.size() % 2) source.crc = 0;
    }
    auto codestream = std::make_shared<Codestream>(source, below(2));
    if (source.blob && rarely()) {
      try {
        codestream = std::make_shared<Codestream>(source, index(source, file));
      } catch (const Error&) {
      }
    }
    return std::make_shared<Image>(std::move(codestream), hints());
  }

 private:
  Hints hints() {
    Hints hints;
    if (below(8) < 7) return hints;
    Values values{
        std::ldexp(1., i32(below(256)) - 128),
        -3,
        -INFINITY,
        double(below(256)),
        std::vector<i32>(below(2) * below(256)),
        i32(below(256) << 8) - 32768};
    std::iota(values.table.begin(), values.table.end(), 0);
    hints.values = std::make_shared<Values>(std::move(values));
    return hints;
  }

  // Levels of sheets that each have four cells, one of them empty.
  std::shared_ptr<Image> placed(
      const Source& source, std::vector<Extent> parts, u64 size) {
    parts.insert(parts.end(), 2, {0, size});
    auto columns = std::make_shared<Columns>(Columns{parts, {0, 2, 2, 3, 4}});
    u32 height = 1 + below(24), width = 1 + below(24);
    for (u32 i = 0; i < 4; ++i) {
      i32 y = i32(below(3) * height), x = i32(below(3) * width);
      if (rarely()) y += i32(below(16)) - 8, x += i32(below(16)) - 8;
      columns->corners.push_back({y, x});
    }
    std::vector<StoredLevel> levels;
    for (double downsample : {1., 1.5 + below(64) / 16.}) {
      Cells cells{2 * height + 1, 3 * width,        height,         width,
                  {source},       columns->extents, columns->starts};
      if (below(2)) cells.corners = columns->corners;
      levels.push_back(
          {cells.height + below(3), cells.width + below(3), downsample,
           downsample});
      do {
        levels.back().sheets.push_back(sheet(cells));
      } while (levels.back().sheets.size() < 3 && rarely());
    }
    return image_of(std::move(levels), columns);
  }

  std::shared_ptr<Sheet> sheet(const Cells& cells) {
    Fit fit;
    if (rarely()) fit.factor = 2 + below(6), fit.linear = below(2);
    if (rarely()) fit.nodata = below(4);
    std::optional<Foreign> foreign;
    if (rarely()) {
      u32 type = std::array{U8, I8, U16, I16, U32, I32}[below(6)];
      Precision precision{u8(8 * size_of(type) - below(4)), type % 2 == 1};
      foreign = {
          type, 1 + below(4), precision, false, below(2) ? this : nullptr};
    }
    return std::make_shared<Sheet>(cells, hints(), fit, foreign, nullptr);
  }

  // The file's index, with a few bytes changed.
  Index index(const Source& source, std::span<const u8> file) {
    Codestream codestream(source, true);
    ThreadPool pool(1);
    Fetcher(pool, store_of(file)).run(1, [&](size_t, Attempt& attempt) {
      read_all_headers(codestream, attempt);
    });
    std::vector<u8> bytes = codestream.index()->save();
    for (u32 n = below(4); n; --n) {
      u32 high = below(256);
      bytes[(high << 8 | below(256)) % bytes.size()] ^= u8(below(256));
    }
    return Index::load(bytes);
  }

  const u8* bytes_;
  size_t next_ = 0;
};

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
  static ThreadPool pool(1);
  static const std::vector<std::string> levels = cpu::simd_levels();
  if (size < kOptionBytes) return -1;
  Choices choices(data);
  std::span file(data + kOptionBytes, size - kOptionBytes);
  RemoteReads store = store_of(file);
  std::shared_ptr<Image> image = choices.image(file);
  const std::string& level =
      levels[levels.size() - 1 - choices.below(u32(levels.size()))];
  try {
    description_of(*image, store);
  } catch (const Error&) {
  }

  // An earlier plan leaves some of the packets parsed. It is cut as for a GPU.
  if (choices.rarely()) {
    Options options = choices.options(*image);
    options.piece_samples = 256 + 16 * choices.below(256);
    stage_for_gpu(plan_of({image}, options, pool, store, decode_foreign), pool);
  }
  // Two crops of one image may share their bands.
  Options options = choices.options(*image);
  Images images{image};
  if (options.requests[0].region && choices.rarely()) {
    Region& moved =
        *options.requests.emplace_back(Request(options.requests[0])).region;
    moved.y += choices.below(16), moved.x += choices.below(16);
    options.keep_parses = true;
    images.push_back(image);
  }
  Plan plan = plan_of(images, options, pool, store, decode_foreign);
  if (images.size() > 1) stage_for_gpu(plan, pool);
  require(
      run_plan(plan, pool, level, 0) == run_plan(plan, pool, level, 0xFF),
      "an output that does not depend on what its memory held");
  foreign_pixels().clear();
  return 0;
}
