// A libFuzzer target. The input's first bytes choose the options, and zeros
// choose the defaults. The rest is the file.

#include "common.h"

using namespace j2k;

namespace {

// Each read has a buffer of its own, so that a sanitizer sees any overrun.
RemoteReads store_of(std::span<const u8> file) {
  return [file](std::span<Fetch> fetches) {
    for (Fetch& fetch : fetches) {
      Extent& extent = fetch.run.extent;
      if (extent.offset >= file.size()) {
        fetch.run.failure = "no such range";
        continue;
      }
      extent.size = min(extent.size, file.size() - extent.offset);
      std::shared_ptr<u8[]> bytes(new u8[extent.size]);
      std::copy_n(file.data() + extent.offset, extent.size, bytes.get());
      fetch.run.bytes = bytes, fetch.stamp = Stamp{file.size()};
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
    options.components = below(16) == 15 && !image.mosaic;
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
    if (below(8) == 7) { // three by three places, with one empty cell
      u32 height = 1 + below(24), width = 1 + below(24);
      parts.insert(parts.end(), 2, {0, file.size()});
      std::vector<u64> places{below(2), 2, 3 + below(4), 7 + below(2)};
      Mosaic mosaic{2 * height + 1, 3 * width, height,          width,
                    source,         parts,     {0, 2, 2, 3, 4}, places};
      return std::make_shared<Image>(std::move(mosaic), Hints{}, nullptr);
    }
    if (below(2)) source.extents = parts;
    if (below(8) == 7) {
      source.extents = {{0, file.size()}};
      source.wrapping = Wrapping(1 + below(2));
    }
    auto codestream = std::make_shared<Codestream>(source, below(2));
    if (source.blob && rarely()) {
      try {
        codestream = std::make_shared<Codestream>(source, index(source, file));
      } catch (const Error&) {
      }
    }
    return std::make_shared<Image>(std::move(codestream), Hints{});
  }

 private:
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
    stage_for_gpu(plan_of({image}, options, pool, store), pool);
  }
  Plan plan = plan_of({image}, choices.options(*image), pool, store);
  require(
      run_plan(plan, pool, level, 0) == run_plan(plan, pool, level, 0xFF),
      "an output that does not depend on what its memory held");
  return 0;
}
