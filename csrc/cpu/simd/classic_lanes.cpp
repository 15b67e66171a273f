// Decodes a group of classic blocks, one in each byte lane. The lanes end on
// the same plane, since that puts their dense planes side by side.
#include "cpu/simd/classic_paths.h"

#if !defined(J2K_BASELINE)

#include "cpu/memory.h"
#include "cpu/simd/classic_passes.h"
#include "cpu/unstuff.h"

namespace j2k::cpu::J2K_SIMD::classic {
namespace {

// Transposes 16 rows, separately in each 16 bytes of them.
J2K_INLINE void transpose(Bytes (&rows)[16]) {
  unrolled<4>([&](auto) J2K_LAMBDA {
    Bytes mixed[16];
    unrolled<8>([&](auto i) J2K_LAMBDA {
      mixed[2 * i] = interleave<0>(rows[i], rows[i + 8]);
      mixed[2 * i + 1] = interleave<1>(rows[i], rows[i + 8]);
    });
    unrolled<16>([&](auto i) J2K_LAMBDA { rows[i] = mixed[i]; });
  });
}

// Swaps the `mask` bits of `b` with those of `a` that are `distance` higher.
J2K_INLINE void swap_bits(Bytes& a, Bytes& b, u32 distance, u8 mask) {
  Bytes difference = (down(a, distance) ^ b) & mask;
  a ^= up(difference, distance);
  b ^= difference;
}

class ClassicGroupDecoder {
 public:
  explicit ClassicGroupDecoder(std::span<const BlockJob> jobs) : jobs_(jobs) {
    u32 bytes = 0;
    for (u32 lane = 0; lane < jobs.size(); ++lane) {
      const Block& block = *jobs[lane].block;
      width_ = max(width_, round_up<u32>(block.width, 2));
      stripes_ = max<u32>(stripes_, (block.height + 3) / 4);
      planes_ = max(planes_, coded_planes(block.passes));
      styles_ |= block.style;
      style_[lane] = block.style, passes_[lane] = block.passes;
      first_pass_[lane] = u8(-3 * coded_planes(block.passes));
      first_byte_[lane] = bytes;
      bytes += block.bytes + kUnstuffSlack;
      for (const Chunk& chunk : jobs[lane].chunks)
        prefetch(chunk.data, 0, min(chunk.size, 256u));
      settings_.set_orientation(lane, block.orientation);
      settings_.sees_below[lane] = block.style & CAUSAL ? 0 : 32;
    }
    first_pass_ += u8(3 * planes_);
    lay_out(bytes);
    reset_contexts(is_zero(Bytes{}));
  }

  void decode(float cost, Runner& runner) {
    runner.run(cost, 3 * planes_ - 2, [this](u32 pass) { run_pass(pass); });
    const u32 across = std::clamp(std::bit_ceil(width_), 4u, kAtOnce / 4);
    for (u32 y = 0; y < 4 * stripes_; y += kAtOnce / across) {
      for (u32 x = 0; x < width_; x += across) {
        write_area({x, y, x + across, min(y + kAtOnce / across, 4 * stripes_)});
      }
    }
  }

 private:
  static constexpr u32 kAtOnce = 256; // samples that are written at a time
  static constexpr u32 kMaxOctets = (kMaxPlanes + 8) / 8;

  // Bit b of the codes (see Reconstruction) is in nibble b / 4 % 2 of the
  // layer b / 8 * 4 + b % 4, which has a byte for each column.
  Bytes* layer(u32 index, u32 stripe) const {
    return layers_ + (index * stripes_ + stripe) * width_;
  }
  u32 octets() const { return planes_ / 8 + 1; }
  Column* columns(u32 stripe) const {
    return columns_ + (stripe + 1) * (width_ + 1);
  }

  void lay_out(u32 coded_bytes) {
    u32 columns = 4 * (stripes_ + 2) * (width_ + 1);
    u32 layers = 4 * octets() * stripes_ * width_;
    size_t size = (columns + width_ + stripes_ + layers) * sizeof(Bytes);
    u8* memory = thread_memory(size + coded_bytes);
    std::memset(memory, 0, size);
    readers_.bits = bits_ = memory + size;
    columns_ = reinterpret_cast<Column*>(memory);
    within_ = reinterpret_cast<Bytes*>(memory) + columns;
    rows_ = within_ + width_;
    layers_ = rows_ + stripes_;
    // Mark each lane's last column and stripe, then extend the marks back.
    for (u32 lane = 0; lane < jobs_.size(); ++lane) {
      const Block& block = *jobs_[lane].block;
      within_[block.width - 1][lane] = 255;
      rows_[(block.height - 1) / 4][lane] = (4 << (block.height - 1) % 4) - 2;
    }
    for (u32 x = width_ - 1; x > 0; --x) within_[x - 1] |= within_[x];
    for (u32 y = stripes_ - 1; y > 0; --y) {
      rows_[y - 1] |= keep(has<2>(rows_[y]), kAll<kAllRows>);
    }
  }

  void reset_contexts(Mask lanes) {
    for (u32 i = 0; i < std::size(contexts_); ++i) {
      u32 state = initial_state(i == kIsolated ? 0 : i == kRun ? u32(RUN) : 1);
      u8 entry = is_difference(i) ? 0 : u8(lane_state(state));
      contexts_[i] = select(lanes, splat(entry), contexts_[i]);
    }
  }

  // The style of each lane in this pass, with BYPASS only if the pass is raw,
  // and kActive if it has the pass. Starts the segments that begin here.
  static constexpr u8 kActive = 128;
  Bytes begin_pass(u32 shared_pass) {
    const Bytes pass = u8(shared_pass) - first_pass_;
    const Bytes active = Bytes(pass < passes_);
    // These are is_raw(), and whether segment_of() changes.
    const Bytes bypass = style_ & u8(BYPASS) & Bytes(pass >= 10);
    const Bytes raw = shared_pass % 3 == CLEANUP ? Bytes{} : bypass;
    const Bytes parted = (style_ & u8(TERMINATE)) |
                         (shared_pass % 3 == REFINE ? Bytes{} : bypass);
    const Bytes starting = active & Bytes((pass == 0) | (parted != 0));
    for (u64 left = lanes_in(top_bit(starting)); left; left &= left - 1) {
      const u32 lane = std::countr_zero(left), first = first_byte_[lane];
      const u32 segment = segment_of(style_[lane], pass[lane]);
      readers_.seek(
          lane, first,
          unstuff(jobs_[lane].chunks, segment, raw[lane], bits_ + first));
    }
    if (any_bits(starting)) mq_.start(starting);
    return active & (kActive | (style_ & u8(~BYPASS)) | raw);
  }

  void run_pass(u32 pass) {
    Bytes styles = begin_pass(pass);
    Mask raw = has<BYPASS>(styles);
    settings_.flips_signs = select(raw, Bytes{}, kAll<128>);
    Contexts saved;
    const bool any_raw = any(raw);
    for (u32 i = 0; any_raw && i < std::size(saved); ++i) {
      saved[i] = contexts_[i];
      contexts_[i] =
          select(raw, is_difference(i) ? Bytes{} : kAll<RAW | MPS>, saved[i]);
    }
    u32 bit = planes_ - (pass + 2) / 3;
    if (pass % 3 == PROPAGATE) scan<PROPAGATE>(top_bit(styles), bit);
    if (pass % 3 == REFINE) scan<REFINE>(top_bit(styles), bit);
    if (pass % 3 == CLEANUP) scan<CLEANUP>(top_bit(styles), bit);
    for (u32 i = 0; any_raw && i < std::size(saved); ++i) {
      contexts_[i] = select(raw, saved[i], contexts_[i]);
    }
    if (pass % 3 == CLEANUP && (styles_ & SEGMENTATION)) {
      Mask lanes = has<SEGMENTATION>(styles);
      for (u32 i = 0; i < 4; ++i) mq_.decide_uniform<LONG>(lanes);
    }
    if (styles_ & RESET) reset_contexts(has<RESET>(styles));
  }

  template <Pass PASS>
  [[gnu::noinline]] void scan(Mask lanes, u32 bit) {
    MqLanes mq = mq_; // in registers
    for (u32 y = 0; y < stripes_; ++y) {
      Stripe stripe{columns(y), width_,
                    width_ + 1, keep(lanes, rows_[y]),
                    within_,    layer(bit / 8 * 4 + bit % 4, y),
                    bit / 4 % 2};
      if (!any_bits(stripe.rows)) break;
      if (PASS == PROPAGATE) propagate(mq, contexts_, settings_, stripe);
      if (PASS == REFINE) refine(mq, contexts_, stripe);
      if (PASS == CLEANUP) clean_up(mq, contexts_, settings_, stripe);
    }
    mq_ = mq;
  }

  // Bytes of the codes of an area: by lane, octet and sample. The padding is
  // room for widen() to read into, and spreads the lanes over the cache's sets.
  using Samples = u8[kVectorBytes][kMaxOctets * kAtOnce + 64];

  void assemble(Samples& by_lane, Rect area, u32 octet) const {
    const u32 across = area.width();
    Bytes samples[kAtOnce];
    for (u32 y = area.y0; y < area.y1; y += 4) {
      const Bytes* planes[4];
      for (u32 j = 0; j < 4; ++j) planes[j] = layer(4 * octet + j, y / 4);
      const Column* signs = columns(y / 4);
      Bytes* to = samples + (y - area.y0) * across;
      for (u32 i = 0, last = width_ - 1; i < across; ++i) {
        u32 x = min(area.x0 + i, last);
        Bytes bits[4] = {
            planes[0][x], planes[1][x], planes[2][x], planes[3][x]};
        if (octet == 0) bits[0] |= down(signs[x].negative, 1) & 15;
        swap_bits(bits[0], bits[1], 1, 0x55);
        swap_bits(bits[2], bits[3], 1, 0x55);
        swap_bits(bits[0], bits[2], 2, 0x33);
        swap_bits(bits[1], bits[3], 2, 0x33);
        for (u32 row = 0; row < 4; ++row) to[row * across + i] = bits[row];
      }
    }
    for (u32 first = 0; first < area.area(); first += 16) {
      Bytes rows[16];
      unrolled<16>([&](auto i) J2K_LAMBDA { rows[i] = samples[first + i]; });
      transpose(rows);
      unrolled<kVectorBytes>([&](auto lane) J2K_LAMBDA {
        store_section<lane / 16>(
            &by_lane[lane][octet * kAtOnce + first], Words(rows[lane % 16]));
      });
    }
  }

  template <class T>
  J2K_INLINE static Vector<T> codes(const u8* bytes, u32 octets) {
    Vector<T> result = widen<T>(bytes);
    for (u32 i = 1; i < sizeof(T) && i < octets; ++i) {
      result |= widen<T>(bytes + i * kAtOnce) << 8 * i;
    }
    return result;
  }

  void write_area(Rect area) const {
    alignas(kVectorBytes) Samples by_lane;
    const u32 octets = this->octets();
    for (u32 octet = 0; octet < octets; ++octet) assemble(by_lane, area, octet);
    for (u32 lane = 0; lane < jobs_.size(); ++lane) {
      const Block& block = *jobs_[lane].block;
      if (area.x0 >= block.width || area.y0 >= block.height) continue;
      const Reconstruction out(jobs_[lane]);
      auto write = [&]<class T>(T) J2K_LAMBDA {
        out.write<T>(area, [octets, bytes = &by_lane[lane][0]](size_t i) {
          return codes<T>(bytes + i, octets);
        });
      };
      out.fits_16_bits() ? write(u16()) : write(u32());
    }
  }

  std::span<const BlockJob> jobs_;
  u32 width_ = 0, stripes_ = 0, planes_ = 0, styles_ = 0; // of any lane
  Bytes style_{}, passes_{}, first_pass_{};
  u8* bits_;
  std::array<u32, kVectorBytes> first_byte_;
  Column* columns_;
  Bytes *within_, *rows_, *layers_;
  LaneSettings settings_{};
  Contexts contexts_{};
  Readers readers_{};
  MqLanes mq_{readers_};
};

} // namespace

void decode_in_lanes(const ClassicGroup& group, Runner& runner) {
  ClassicGroupDecoder(group.jobs).decode(group.cost, runner);
}

} // namespace j2k::cpu::J2K_SIMD::classic

#endif
