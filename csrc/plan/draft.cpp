#include "plan/draft.h"

#include "plan/stores.h"

namespace j2k {

bool is_direct(const Draft& draft, const MainHeader& main, const Rendering& r) {
  if (r.lookup) return false;
  std::vector<bool> used(main.components.size());
  for (u32 index : draft.channels) {
    const Channel& channel = r.channels[index];
    const Component& component = main.components[channel.component];
    if (channel.column || (r.ycbcr && index < 3) || used[channel.component] ||
        component.dx != r.dx || component.dy != r.dy) {
      return false;
    }
    used[channel.component] = true;
  }
  return true;
}

void add_fills(
    Piece& piece, const Options& options, const View& view, u32 width,
    u32 height, size_t count) {
  if (!width || !height) return;
  // A flip makes no difference to a fill, so it starts at the lowest element.
  i64 x_stride = std::abs(view.x_stride), pitch = std::abs(view.y_stride);
  i64 offset = view.at(view.x_stride < 0 ? width - 1 : 0,
                       view.y_stride < 0 ? height - 1 : 0)
                   .offset;
  bool by_channel =
      options.fill.size() > 1 && is_finished(view.buffer, options.nearest);
  if (x_stride > 1 && x_stride == i64(count) &&
      !by_channel) { // whole pixels at once
    return piece.fills.push_back(
        {view.buffer, offset, pitch, 1, width * x_stride, height, 0});
  }
  for (u32 c = 0; c < count; ++c) {
    piece.fills.push_back(
        {view.buffer, offset + c * view.channel_stride, pitch, x_stride, width,
         height, view.channel + c, view.blank});
  }
}

bool want_if_whole(const Draft& draft, Codestream::Access& access) {
  const MainHeader& main = access.headers().main;
  u64 samples = min(main.image.area(), u64(1) << 40) * main.components.size();
  bool whole =
      !draft.request.region && !draft.reduce &&
      draft.request.layers >= main.parameters.layout->layers &&
      draft.options.channels.empty() &&
      main.tile_parts.size < 5 * samples + 65536; // or much is not pixels
  return !whole || access.reader().want(main.tile_parts);
}

void refuse_fitting() {
  fail(
      Fault::Unsupported,
      "a source with a factor or nodata needs plain channels of up to 30 bits, "
      "with no palette, sub-sampling, YCbCr or table of values");
}

void add_codestream(
    Draft& draft, Codestream::Access& access, const Rendering& rendering,
    Rect window, const View& view) {
  Rect image = rendering.pixels.reduced(draft.reduce);
  window = {
      window.x0 + image.x0, window.y0 + image.y0, window.x1 + image.x0,
      window.y1 + image.y0};
  PixelWindow pixels{access.headers().main, rendering, window, view};
  if (!is_direct(draft, pixels.main, rendering)) {
    if (view.buffer == Buffer::Components) refuse_fitting();
    return add_renders(draft, access, pixels);
  }
  StoreBuilder stores(draft, access);
  for (size_t i = 0; i < draft.channels.size(); ++i) {
    const Channel& channel = rendering.channels[draft.channels[i]];
    Sink& sink = stores.sinks[channel.component];
    sink = {true, window, view, range_for(channel, view), draft.affines[i]};
    sink.view.offset += i64(i) * view.channel_stride;
  }
  stores.build();
  pixels.fill(draft, stores.absent);
}

void add_components(Draft& draft, Codestream::Access& access) {
  const MainHeader& main = access.headers().main;
  StoreBuilder stores(draft, access);
  for (u32 c = 0; c < main.components.size(); ++c) {
    Precision precision = main.components[c].precision;
    Sink& sink = stores.sinks[c];
    sink.wanted = true;
    sink.window = stores.samples(c, main.image);
    sink.range = Channel{c, {}, precision, precision}.range();
    sink.allocate(draft.piece, Buffer::Output);
  }
  stores.build();
  stores.fill_absent_planes();
}

} // namespace j2k
