// HT blocks, a group of like ones at a time: see ht_team.h.
#include <tuple>

#include "cpu/memory.h"
#include "cpu/reference/reference.h"
#include "cpu/simd/ht_samples.h"
#include "cpu/simd/ht_vlc.h"
#include "cpu/simd/kernels.h"

namespace j2k::cpu::J2K_SIMD {
namespace {

// The reference takes the others, and any block that proves to have magnitudes
// beyond kDeepest or to be corrupt.
bool suits_lanes(const BlockJob& job) {
  const Block& block = *job.block;
  return !block.roi && block.bytes <= 70000; // no valid block is as long
}

// Writes row y of each block of a team. `spare` has room for a row of each.
template <class C>
void emit_row(const Team& team, u32 y, C* spare) {
  constexpr u32 kRun = 16 / sizeof(C);
  const u32 columns = round_up(team.columns, kRun);
  C* to[kTeamSize];
  u32 partial = 0;
  for (u32 i = 0; i < kTeamSize; ++i) {
    to[i] = spare + i * columns;
    if (y >= team.height[i]) continue;
    const BlockJob& job = team.jobs[i];
    prefetch(job.row(y), 4 * job.pitch, team.width[i] * sizeof(C));
    if (team.width[i] == columns) {
      to[i] = job.row<C>(y);
    } else {
      partial |= 1 << i;
    }
  }
  const Words* from = team.row(y);
  for (size_t x = 0; x < columns; x += kRun) {
    Words v[4];
    unrolled<4>([&](auto i) J2K_LAMBDA {
      if constexpr (sizeof(C) == 4) {
        v[i] = from[x + i];
      } else {
        v[i] = (from[x + 2 * i] & 0xFFFF) | from[x + 2 * i + 1] << 16;
      }
    });
    transpose(v);
    unrolled<kTeamSize>(
        [&](auto i) J2K_LAMBDA { store_section<i / 4>(to[i] + x, v[i % 4]); });
  }
  for (; partial; partial &= partial - 1) {
    u32 i = std::countr_zero(partial);
    std::memcpy(team.jobs[i].row(y), to[i], team.width[i] * sizeof(C));
  }
}

// Brings the first Chunk of each block into cache, over about so many steps.
class Prefetcher {
 public:
  Prefetcher(std::span<const BlockJob> jobs, u32 steps) : jobs_(jobs) {
    for (const BlockJob& job : jobs) lines_ += job.chunks[0].size / 64 + 2;
    lines_ = lines_ / max(steps, 1u) + 1;
  }

  void step() {
    for (u32 i = 0; i < lines_ && !jobs_.empty(); ++i) {
      const Chunk& chunk = jobs_[0].chunks[0];
      prefetch(chunk.data, done_, 1);
      done_ = done_ < chunk.size ? done_ + 64 : 0;
      if (!done_) jobs_ = jobs_.subspan(1);
    }
  }

 private:
  std::span<const BlockJob> jobs_;
  u32 lines_ = 0, done_ = 0;
};

// Decodes blocks that have one size of coefficient, and at most `columns`.
class HtGroupDecoder {
 public:
  HtGroupDecoder(std::span<const BlockJob> jobs, u32 columns)
      : quads_(round_up(columns, 4) / 2), narrow_(jobs[0].size == 2) {
    size_t bytes = Streams::kMargin, longest = 0;
    for (const BlockJob& job : jobs) {
      bytes += 2 * job.block->bytes + 4 * Streams::kMargin;
      longest = max<size_t>(longest, job.block->bytes);
    }
    const u32 pitch = round_up(columns, 8) + 2;
    size_t vectors = (kTeams + 1) * (4 * (quads_ + 2) + 8 * pitch);
    u8* memory = thread_memory(
        vectors * sizeof(Words) + bytes + longest + 2 * Streams::kMargin);
    Words* free = reinterpret_cast<Words*>(memory);
    u8* data = memory + vectors * sizeof(Words);
    Streams streams(data, data + bytes);
    data_ = data;
    auto take = [&](size_t count) { return std::exchange(free, free + count); };
    spare_ = take(pitch);
    Words *shared = take(3 * quads_), *two_rows = take(2 * pitch);
    for (Team& team : teams_) {
      auto some = jobs.first(min<size_t>(jobs.size(), kTeamSize));
      jobs = jobs.subspan(some.size());
      team = Team{};
      team.jobs = some;
      for (u32 i = 0; i < some.size(); ++i) enrol(team, i, streams);
      team.vlc_low = gather(data, team.vlc / 32);
      team.vlc_high = gather(data, team.vlc / 32 + 1);

      std::fill_n(free, 3 * (quads_ + 2), Words{});
      for (Words** array :
           {&team.records, &team.records_above, &team.exponents,
            &team.residuals}) {
        *array = take(quads_ + 2) + 1;
      }
      team.lengths = shared;
      team.positions = shared + quads_, team.bytes = shared + 2 * quads_;
      team.samples = team.refines ? take(8 * pitch) : two_rows;
      team.pitch = pitch;
      if (team.refines) {
        std::fill_n(team.samples, 8 * pitch, Words{});
        // A stripe waits for the row below it.
        team.rows = round_up(team.rows, 4) + 2;
      }
      rows_ = max(rows_, team.rows);
    }
  }

  // Meanwhile, the bytes of the `next` blocks are brought into cache.
  void decode(
      std::span<const BlockJob> next, std::vector<const Block*>& corrupt) {
    Prefetcher prefetcher(next, rows_ / 2);
    for (u32 y = 0; y < rows_; y += 2) {
      prefetcher.step();
      constexpr u32 kHalf = kTeams / 2;
      const auto decode_vlc = y == 0 ? decode_vlc_row<true, kTeams>
                              : teams_[kHalf].jobs.empty()
                                  ? decode_vlc_row<false, kHalf>
                                  : decode_vlc_row<false, kTeams>;
      decode_vlc(teams_, data_, y, quads_);
      for (Team& team : teams_) {
        if (y < team.rows) finish_row(team, y);
        std::swap(team.records, team.records_above);
      }
    }
    for (const Team& team : teams_) {
      for (u32 i = 0; i < team.jobs.size(); ++i) {
        const Block& block = *team.jobs[i].block;
        u32 limit = min(block.planes - block.low + 1u, kDeepest);
        if (team.deepest[i] > limit && !reference::decode_ht(team.jobs[i])) {
          corrupt.push_back(&block);
        }
      }
    }
  }

 private:
  static void enrol(Team& team, u32 i, Streams& streams) {
    const Block& block = *team.jobs[i].block;
    std::span<const Chunk> chunks = team.jobs[i].chunks;
    const u8* bytes = chunks[0].data;
    u32 suffix = ht_suffix(bytes, chunks[0].size),
        prefix = chunks[0].size - suffix;
    team.mel[i].start(bytes + prefix, suffix);
    if (!suffix) {
      team.deepest[i] = ~0u;
      return;
    }
    team.width[i] = block.width, team.height[i] = block.height;
    team.columns = max(team.columns, round_up<u32>(block.width, 4));
    team.rows = max<u32>(team.rows, block.height);
    team.odd_width |= block.width % 2;

    auto value = [&](u32 q, u32 plane) {
      return reconstruct(q, plane, 0, block.reversible);
    };
    const u32 low = block.low;
    team.shift[i] = low + !block.reversible;
    team.offset[i] = block.passes < 3 ? value(1, low) : value(2, low - 1);

    auto keep = [&](BitRange range, Words& first, Words& end) {
      first[i] = range.first, end[i] = range.end;
    };
    streams.append(bytes, prefix);
    keep(streams.finish_forward(255), team.magsgn, team.magsgn_end);
    streams.append_reversed(bytes + prefix, suffix - 1);
    keep(streams.finish_vlc(), team.vlc, team.vlc_end);
    if (block.passes < 2) return;

    team.refines = true;
    team.causal[i] = block.style & CAUSAL ? ~0u : 0;
    team.found[i] = value(1, low - 1);
    for (size_t k = 1; k < chunks.size(); ++k) {
      streams.append(chunks[k].data, chunks[k].size);
    }
    keep(streams.finish_forward(0), team.sigprop, team.sigprop_end);
    if (block.passes < 3) return;

    team.refined[i] = value(3, low - 1) - value(2, low - 1);
    for (size_t k = chunks.size(); --k;) {
      streams.append_reversed(chunks[k].data, chunks[k].size);
    }
    keep(streams.finish_backward(), team.magref, team.magref_end);
  }

  // A significant sample outside its block is not an error, but it must not
  // count as a neighbour, which is left to the reference.
  static void check_edges(Team& team, u32 y) {
    constexpr u32 kBottom = 0x01000100 << kSignificantBit;
    constexpr u32 kRight = 0x01010000 << kSignificantBit;
    Words last = Words(team.height == y + 1), stray{};
    if (any(Ints(last))) {
      for (u32 q = 0; q < team.columns / 2; ++q) stray |= team.records[q];
      stray &= last & kBottom;
    }
    for (u32 i = 0; team.odd_width && i < kTeamSize; ++i) {
      if (team.width[i] % 2)
        stray[i] |= team.records[team.width[i] / 2][i] & kRight;
    }
    team.deepest = greater(team.deepest, stray);
  }

  void finish_row(Team& team, u32 y) {
    check_edges(team, y);
    decode_magsgn(team, data_, y);
    u32 first = y, end = y + 2;
    if (team.refines) {
      if (y == 0 || y % 4) return;
      first = y - 4, end = y;
      refine_stripe(team, data_, first);
    }
    for (u32 row = first; row < end; ++row) {
      if (narrow_) {
        emit_row(team, row, reinterpret_cast<i16*>(spare_));
      } else {
        emit_row(team, row, reinterpret_cast<i32*>(spare_));
      }
    }
  }

  Team teams_[kTeams];
  const u8* data_;
  Words* spare_;
  u32 quads_, rows_ = 0;
  bool narrow_;
};

} // namespace

void decode_ht(std::span<BlockJob> jobs, std::vector<const Block*>& corrupt) {
  auto suited = std::partition(jobs.begin(), jobs.end(), suits_lanes);
  for (const BlockJob& job : std::span(suited, jobs.end())) {
    if (!reference::decode_ht(job)) corrupt.push_back(job.block);
  }
  jobs = {jobs.begin(), suited};
  // Blocks of one size stay in the order of their places in memory.
  std::ranges::sort(jobs, {}, [](const BlockJob& job) {
    const Block& block = *job.block;
    u32 kind = job.size << 23 | block.height << 12 | block.width << 1 |
               (block.passes > 1);
    return std::pair(~kind, reinterpret_cast<uintptr_t>(job.out));
  });
  while (!jobs.empty()) {
    u32 count = 0, columns = 0;
    for (; count < min<size_t>(jobs.size(), kHtLanes); ++count) {
      u32 wider = max<u32>(columns, jobs[count].block->width);
      if (jobs[count].size != jobs[0].size ||
          wider * jobs[0].block->height > 4096) {
        break;
      }
      columns = wider;
    }
    HtGroupDecoder group(jobs.first(count), columns);
    jobs = jobs.subspan(count);
    group.decode(jobs.first(min<size_t>(jobs.size(), kHtLanes)), corrupt);
  }
}

} // namespace j2k::cpu::J2K_SIMD
