// Renders, for the channels that a Store cannot write.

#include <numeric>

#include "plan/stores.h"

namespace j2k {
namespace {

// Stores the components in the Components buffer, and renders from there.
class RenderBuilder {
 public:
  RenderBuilder(
      Draft& draft, Codestream::Access& access, const PixelWindow& pixels)
      : draft_(draft),
        headers_(access.headers()),
        pixels_(pixels),
        stores_(draft, access) {}

  void build() {
    std::vector<Render> renders = group_channels();
    stores_.cover(window_, rendering_.dx, rendering_.dy);
    stores_.build();
    if (stores_.absent.empty()) return add(renders, window_);
    stores_.fill_absent_planes();
    pixels_.fill(draft_, stores_.absent);
    for (u32 tile : stores_.present) {
      add(renders, pixels_.in_tile(tile, draft_.reduce));
    }
  }

 private:
  void add(const std::vector<Render>& renders, Rect part) {
    if (part.empty()) return;
    draft_.limits.planned_parts.charge(renders.size());
    for (Render render : renders) {
      render.window = part;
      for (auto& channel : render.target.channels) {
        channel.offset += pixels_.corner(part).offset - view_.offset;
      }
      draft_.piece.renders.push_back(render);
    }
  }

  // Gives the wanted channels to Renders, three at a time where it can.
  std::vector<Render> group_channels() {
    const auto& wanted = draft_.channels;
    auto converted = [&](u32 i) { return rendering_.ycbcr && wanted[i] < 3; };
    std::vector<Render> renders;
    auto start = [&](u32 count, bool ycbcr) {
      renders.push_back(new_render(count, ycbcr, window_, view_));
    };
    auto keep = [&](u32 place, u32 i) {
      Range range = rendering_.lookup ? kTableEntries
                                      : rendering_.channels[wanted[i]].range();
      renders.back().target.channels[place] = draft_.target(view_, i, range);
    };
    for (u32 i = 0; i < wanted.size();) {
      if (converted(i)) {
        if (renders.empty() || !renders.back().ycbcr ||
            renders.back().target.channels[wanted[i]].kept) {
          start(3, true);
          for (u32 c = 0; c < 3; ++c) renders.back().inputs[c] = input(c);
        }
        keep(wanted[i], i), ++i;
        continue;
      }
      bool three =
          i + 2 < wanted.size() && !converted(i + 1) && !converted(i + 2);
      start(three ? 3 : 1, false);
      for (u32 c = 0; c < renders.back().channels; ++c, ++i) {
        renders.back().inputs[c] = input(wanted[i]);
        keep(c, i);
      }
    }
    return renders;
  }

  Render::Input input(u32 index) {
    const Channel& channel = rendering_.channels[index];
    const Component& component = headers_.main.components[channel.component];
    i32 mid = component.precision.mid();
    draft_.piece.deep |= component.precision.depth == 32; // even with no Plane
    Sink& sink = stores_.sinks[channel.component];
    if (!sink.wanted) {
      Rect all = stores_.samples(channel.component, headers_.main.image);
      if (all.empty()) {
        fail(Fault::Unsupported, "component ", channel.component, " is empty");
      }
      auto column = [&](u64 x) {
        return u32(
            std::clamp<u64>(
                x * rendering_.dx / component.dx, all.x0, all.x1 - 1));
      };
      auto row = [&](u64 y) {
        return u32(
            std::clamp<u64>(
                y * rendering_.dy / component.dy, all.y0, all.y1 - 1));
      };
      sink.wanted = true;
      sink.window = {
          column(window_.x0), row(window_.y0), column(window_.x1 - 1) + 1,
          row(window_.y1 - 1) + 1};
      sink.range = {mid, 0, mid}; // clamped, but still centred
      sink.allocate(draft_.piece, Buffer::Components);
    }
    u32 x = std::gcd<u32, u32>(rendering_.dx, component.dx);
    u32 y = std::gcd<u32, u32>(rendering_.dy, component.dy);
    Render::Input in{
        sink.view.offset,
        sink.window,
        u8(rendering_.dx / x),
        u8(component.dx / x),
        u8(rendering_.dy / y),
        u8(component.dy / y),
        0,
        0,
        component.precision.is_signed ? 0 : mid};
    if (channel.column) {
      const Palette& palette = headers_.boxes.palette;
      in.palette = place_of(palette.values) + *channel.column * palette.entries;
      in.entries = palette.entries;
    } else if (const Values* values = rendering_.lookup) {
      sink.range = channel.range(); // so the buffer holds the table's indices
      sink.range.bias += values->first;
      in.palette = place_of(values->table);
      in.entries = u32(values->table.size());
      in.index_bias = 0;
    }
    return in;
  }

  // Adds the codestream's one palette or table to the piece, once.
  u32 place_of(std::span<const i32> entries) {
    auto& to = draft_.piece.palettes;
    if (!palette_) {
      palette_ = u32(to.size());
      to.insert(to.end(), entries.begin(), entries.end());
    }
    return *palette_;
  }

  Draft& draft_;
  const Headers& headers_;
  const PixelWindow& pixels_;
  const Rendering& rendering_ = pixels_.rendering;
  const Rect& window_ = pixels_.window;
  const View& view_ = pixels_.view;
  StoreBuilder stores_;
  std::optional<u32> palette_;
};

} // namespace

void add_renders(
    Draft& draft, Codestream::Access& access, const PixelWindow& pixels) {
  RenderBuilder(draft, access, pixels).build();
}

} // namespace j2k
