// Which kernels a SubBatch launches, and the header of each launch.

#include "gpu/sub_batch.h"

namespace j2k::gpu {
namespace {

u64 groups_for(u64 items, u64 per_group) {
  return (items + per_group - 1) / per_group;
}

} // namespace

void SubBatch::add_launch(
    Kernel kernel, const LaunchHeader& header, u64 threads, u64 words) {
  u32 at = header_table_ + u32(launches_.size() * sizeof(LaunchHeader) / 16);
  u32 kinds = 0;
  for (u32 k = 0; k < LEVEL_KINDS; ++k)
    kinds |= u32(header.sections[k].count > 0) << k;
  launches_.push_back({kernel, at, threads, words, kinds});
  headers_.emplace_back(header).narrow = narrow_;
}

void SubBatch::add_block_launches() {
  auto section = [&](u32 kind) {
    return Section{0, tables_.blocks[kind], u32(blocks_.jobs[kind]), 0};
  };
  if (blocks_.jobs[ASSEMBLE]) {
    LaunchHeader header{};
    header.sections[1] = section(ASSEMBLE);
    header.constants = order_;
    u32 groups = u32(classic_ranges_.size()) * groups_per_range_;
    header.sections[0] = {0, groups_, groups, 0};
    add_launch(
        Kernel::Classic, header, 32 * u64(groups),
        4 * (blocks_.scratch + classic_state_));
    launches_.back().kinds = classic_kinds_; // its sections are not kinds
  }
  if (u64 count = blocks_.fast_ht()) {
    LaunchHeader header{};
    header.sections[0] = {0, tables_.blocks[MAGSGN_WIDE], u32(count), 0};
    header.constants = constants_;
    add_launch(Kernel::Ht, header, count, 4 * blocks_.records);
  }

  LaunchHeader header{};
  header.constants = constants_;
  // Lanes that decode GENERAL_HT blocks take different branches and wait for
  // one another. So each SIMD group gets as few blocks as the device has room
  // for.
  header.general_ht_lanes =
      u32(std::clamp<u64>(
          groups_for(
              blocks_.jobs[GENERAL_HT], max(4 * device_.schedulers, 256u)),
          1, 32));
  // A lane assembles 4 by 4 samples at a time, so tiny blocks need few lanes.
  u64 jobs = blocks_.jobs[ASSEMBLE] + blocks_.jobs[CLEAR];
  bool is_tiny = total_.coefficients < 256 * jobs;
  header.team_shift = is_tiny ? 2 : 5;
  // How many blocks of each BlockKind a SIMD group takes.
  const u32 teams = 32 >> header.team_shift;
  const u32 per_group[BLOCK_KINDS] = {2,     4,     2,
                                      teams, teams, header.general_ht_lanes};
  u64 groups = 0, status = 0;
  for (u32 kind = 0; kind < BLOCK_KINDS; ++kind) {
    Section& s = header.sections[kind] = section(kind);
    s.first_group = u32(take(groups, groups_for(s.count, per_group[kind])));
    header.first_status[kind] = u32(status);
    if (kind != ASSEMBLE && kind != CLEAR) status += s.count;
  }
  header.sections[BLOCK_KINDS].first_group = u32(groups);
  u64 words = (total_.coefficients + kMargin) / (narrow_ ? 2 : 1);
  if (groups) add_launch(Kernel::Coefficients, header, 32 * groups, words);
}

void SubBatch::add_pixel_launches() {
  for (u32 i = kPixelLaunches; i--;) {
    const LaunchCounts& counts = total_.launches[i];
    const bool resizes = is_resize(i), is_inner = i > kLastLevel;
    LaunchHeader header{};
    if (resizes) {
      header.format = plan_.format;
      header.stage = i == kResizeDown ? FILTER_DOWN
                     : plan_.nearest  ? PICK_NEAREST
                                      : FILTER_ALONG;
    } else {
      header.format = plan_.format_of(
          is_inner          ? Buffer::Components
          : tuning_.resized ? Buffer::Canvas
                            : Buffer::Output);
      header.pairs = tuning_.pairs(i);
    }
    u64 groups = 0;
    for (u32 kind = 0; kind < LEVEL_KINDS; ++kind) {
      u64 lanes = counts.lanes[kind];
      bool has_strips = !resizes && kind < LIFT_THIN;
      u64 count = groups_for(lanes, has_strips ? u32(STRIP_LANES) : 32);
      header.sections[kind] = {
          u32(take(groups, count)), tables_.launches[i][kind],
          u32(counts.jobs[kind]), u32(lanes)};
    }
    header.sections[LEVEL_KINDS].first_group = u32(groups);
    u64 size =
        i == kResizeDown ? sizeof(Filtered) : size_of(header.format.type);
    u64 words = (counts.elements * size + 3) / 4 + (is_inner ? kMargin : 0);
    Kernel kernel = resizes ? Kernel::Resize : Kernel::Wavelet;
    if (groups) add_launch(kernel, header, 32 * groups, words);
  }
}

} // namespace j2k::gpu
