#include "gpu/part.h"

#include <cstring>
#include <utility>

#include "gpu/ht_tables.h"

namespace j2k::gpu {
namespace {

// Strips read a little past both ends of the planes that they lift.
constexpr u32 kMargin = 32;
// More than a GPU decodes at once, so that few groups are left part empty.
constexpr u32 kPortionBlocks = 1 << 15;

// Returns the old total.
template <class T>
T take(T& total, const T& amount) {
  T start = total;
  total += amount;
  return start;
}

u64 groups_for(u64 items, u64 per_group) {
  return (items + per_group - 1) / per_group;
}

// The HT kernel takes these three tables as one.
u64 fast_ht(const BlockCounts& blocks) {
  return blocks.jobs[MAGSGN_WIDE] + blocks.jobs[MAGSGN_SLIM] +
         blocks.jobs[REFINED_HT];
}

void check_size(u64 count, u64 most) {
  if (count < most) return;
  fail(
      Fault::Limit,
      "an image needs more scratch memory than the GPU's kernels can index; "
      "use region, reduce or backend=\"cpu\"");
}

} // namespace

Part::Part(const Plan& plan, const Device& device, const Tuning& tuning)
    : plan_(plan), device_(device), tuning_(tuning), narrow_(device.narrow) {
  total_.coefficients = kMargin;
  for (u32 i = kResizeLaunches + 1; i < kLaunches; ++i) {
    total_.launches[i].elements = kMargin;
  }
}

std::vector<std::unique_ptr<Part>> Part::split(
    const Plan& plan, const Device& device, ThreadPool& pool) {
  auto samples = [](const Piece& piece) {
    return u64(
        piece.elements[size_t(piece.resize ? Buffer::Canvas : Buffer::Output)]);
  };
  Tuning tuning{device.columns, false, 0};
  for (const Piece& piece : plan.pieces) {
    tuning.resized |= piece.resize.has_value();
    tuning.samples += samples(piece);
  }
  tuning.samples = min(tuning.samples, device.part_bytes / 8);

  // A part cannot start between pieces that share bands.
  std::vector<bool> may_start(plan.pieces.size());
  for (u32 i = u32(may_start.size()), first = i; i--;) {
    first = min(first, plan.pieces[i].cluster.value_or(i));
    may_start[i] = first == i;
  }
  std::vector<size_t> starts;
  u64 share = tuning.samples / max(2 * pool.size(), 16u), taken = share;
  for (size_t i = 0; i < plan.pieces.size();
       taken += samples(plan.pieces[i++])) {
    // One that is within a cluster ends with it, so that a part can too.
    bool is_last = !starts.empty() && !may_start[starts.back()] && may_start[i];
    if (taken >= share || is_last) starts.push_back(i), taken = 0;
  }
  std::vector<Bundle> bundles(starts.size());
  starts.push_back(plan.pieces.size());
  pool.run(bundles.size(), [&](size_t b) {
    Bundle bundle;
    bundle.entries.reserve(starts[b + 1] - starts[b]);
    for (size_t i = starts[b]; i < starts[b + 1]; ++i) {
      const Piece& piece = plan.pieces[i];
      Entry entry{&piece, {piece.top, piece.rows}, {}, count_blocks(piece), 0};
      entry.coefficients =
          take(bundle.counts.coefficients, lay_out_bands(piece, entry.bands));
      lower_levels(
          plan, piece, entry.run, entry.bands, 0, tuning, bundle.counts,
          nullptr);
      bundle.entries.push_back(std::move(entry));
    }
    bundles[b] = std::move(bundle);
  });

  std::vector<std::unique_ptr<Part>> parts;
  for (size_t b = 0; b < bundles.size(); ++b) {
    // Otherwise, a part passes its budget by less than a bundle.
    if (parts.empty() || (parts.back()->is_full() && may_start[starts[b]])) {
      parts.emplace_back(new Part(plan, device, tuning));
    }
    parts.back()->add(std::move(bundles[b]));
  }
  for (auto& part : parts) part->lay_out();
  return parts;
}

bool Part::is_full() const {
  return device_bytes() >= device_.part_bytes ||
         (blocks_.coded + total_.extras) * 16 >= device_.part_coded_bytes ||
         classic_bytes_ >= device_.part_classic_bytes;
}

// Points each band that has a lender at that one's coefficients.
void Part::find_lenders() {
  std::vector<std::pair<const Entry*, u64>> placed; // by piece, with its start
  u32 first = u32(bundles_[0].entries[0].piece - plan_.pieces.data());
  for (Bundle& bundle : bundles_) {
    for (Entry& entry : bundle.entries) {
      u64 start = bundle.counts.coefficients + entry.coefficients;
      placed.emplace_back(&entry, start);
      for (size_t b = 0; entry.piece->cluster && b < entry.bands.size(); ++b) {
        const auto& lender = entry.piece->bands[b].lender;
        if (!lender) continue;
        auto [owner, its_start] = placed[lender->piece - first];
        entry.bands[b] = owner->bands[lender->band];
        entry.bands[b].base += u32(its_start - start);
      }
    }
  }
}

void Part::add(Bundle bundle) {
  u32 classic_before = u32(blocks_.jobs[ASSEMBLE]);
  u64 state_before = classic_state_;
  for (u32 e = 0; e < bundle.entries.size(); ++e) {
    const Entry& entry = bundle.entries[e];
    for (u32 s = 0; s < entry.blocks.slices.size(); ++s) {
      tasks_.push_back(
          {u32(bundles_.size()), e, s, entry.piece->image, blocks_});
      blocks_ += entry.blocks.slices[s].counts;
    }
    narrow_ &= entry.blocks.narrow;
    classic_kinds_ |= entry.blocks.classic_kinds;
    classic_bytes_ += entry.blocks.classic_bytes;
    classic_state_ += entry.blocks.classic_state;
  }
  if (u32 classic = u32(blocks_.jobs[ASSEMBLE]) - classic_before) {
    if (portions_.empty() || portions_.back().blocks >= kPortionBlocks) {
      portions_.push_back(
          {u32(bundles_.size()), 0, classic_before, 0, state_before, {}});
    }
    portions_.back().end_bundle = u32(bundles_.size()) + 1;
    portions_.back().blocks += classic;
  }
  PieceCounts& own = bundle.counts;
  for (u32 i = 0; i < kLaunches; ++i) {
    own.launches[i] = take(total_.launches[i], own.launches[i]);
  }
  own.coefficients = take(total_.coefficients, own.coefficients);
  own.extras = take(total_.extras, own.extras);
  bundles_.push_back(std::move(bundle));
}

u64 Part::device_bytes() const {
  u64 words = total_.coefficients + total_.launches[1].elements;
  for (const LaunchCounts& launch : total_.launches) words += launch.elements;
  return 4 * words + 16 * (blocks_.coded + total_.extras + blocks_.scratch +
                           classic_state_ + blocks_.records);
}

u64 Part::status_bytes() const {
  return fast_ht(blocks_) + blocks_.jobs[GENERAL_HT];
}

// The coded bytes come first, in the order of the tasks.
void Part::lay_out() {
  u64 size = blocks_.coded + 1;
  auto place = [&](u64 bytes) { return u32(take(size, (bytes + 15) / 16)); };
  for (u32 kind = 0; kind < BLOCK_KINDS; ++kind) {
    tables_.blocks[kind] = place(blocks_.jobs[kind] * block_job_size(kind));
  }
  for (u32 i = 0; i < kLaunches; ++i) {
    const LaunchCounts& launch = total_.launches[i];
    check_size(launch.elements, i == 1 ? 1 << 30 : 0x7FFF0000);
    for (u32 kind = 0; kind < LEVEL_KINDS; ++kind) {
      tables_.launches[i][kind] =
          place(launch.jobs[kind] * level_job_size(i, kind));
    }
  }
  u64 classic = blocks_.jobs[ASSEMBLE];
  tables_.extras = place(total_.extras * 16);
  order_ = place(classic * 4);
  u32 schedulers = portions_.size() > 1 ? 0 : device_.schedulers;
  for (Portion& portion : portions_) {
    portion.grouper = std::make_unique<ClassicGrouper>(
        portion.first_block, portion.blocks, schedulers);
    portion_groups_ =
        max(portion_groups_, most_classic_groups(portion.blocks, schedulers));
  }
  groups_ = place(portions_.size() * portion_groups_ * sizeof(ClassicGroup));
  constants_ = place(status_bytes() ? ht_tables().size_bytes() : 0);
  headers_ = place((kLaunches + 3) * sizeof(Launch));
  check_size(size, 0x7FF0000);
  check_size(total_.coefficients, 0x7FFF0000);
  check_size(max(blocks_.scratch + classic_state_, blocks_.records), 1 << 29);
  quads_ = u32(round_up(size, 4));
  find_lenders();
  find_runs();
  add_block_steps();
  add_level_steps();
}

void Part::find_runs() {
  std::vector<Entry*> entries;
  for (Bundle& bundle : bundles_) {
    for (Entry& entry : bundle.entries) entries.push_back(&entry);
  }
  for (size_t i = 0, end = 0; i < entries.size(); i = end) {
    const Piece& first = *entries[i]->piece;
    Rows rows{first.top, 0};
    for (; end < entries.size() && entries[end]->piece->image == first.image;
         ++end) {
      rows.count += entries[end]->piece->rows;
    }
    for (size_t k = i; k < end; ++k) entries[k]->run = rows;
    u32 height = plan_.groups[first.group].height;
    if (rows.count == height && !runs_.empty() &&
        runs_.back().group == first.group && runs_.back().rows == height) {
      ++runs_.back().images;
    } else {
      runs_.push_back({first.group, 1, rows.count});
    }
  }
}

void Part::start(
    Quad* buffer, ThreadPool& pool, std::function<void(size_t)> done_with) {
  tables_.quads = buffer;
  std::memset(buffer + quads_, 0, 128 + status_bytes());
  std::ranges::copy(launches_, &tables_.at<Launch>(headers_, 0));
  if (status_bytes()) {
    std::ranges::copy(ht_tables(), &tables_.at<u32>(constants_, 0));
  }
  size_t count = tasks_.size() + bundles_.size() + portions_.size();
  done_ = std::vector<std::atomic<bool>>(count);
  // The portions take longest, so they start first.
  filling_ = pool.start(count, [this, count](size_t i) {
    run_task((i + count - portions_.size()) % count);
  });
  // The kernels may only wait for threads that never wait for them.
  if (pool.size() == 1) complete(pool);
  // Freeing takes a while too, and is best done while the caller launches.
  freeing_ = pool.start(bundles_.size(), [this, count, done_with](size_t i) {
    while (!spin_until([&] { return first_undone_ == count; })) {
    }
    for (const Entry& entry : bundles_[i].entries) {
      if (done_with) done_with(size_t(entry.piece - plan_.pieces.data()));
    }
    bundles_[i] = {};
  });
}

void Part::complete(ThreadPool& pool) {
  if (filling_) pool.wait(std::exchange(filling_, nullptr), false);
}

void Part::finish(ThreadPool& pool) {
  complete(pool);
  if (freeing_) pool.wait(std::exchange(freeing_, nullptr), false);
  portions_.clear();
}

// It allocates nothing, so it cannot fail.
void Part::run_task(size_t index) {
  if (index < tasks_.size()) {
    const Task& task = tasks_[index];
    const Bundle& bundle = bundles_[task.bundle];
    const Entry& entry = bundle.entries[task.entry];
    write_blocks(
        *entry.piece, entry.bands,
        u32(bundle.counts.coefficients + entry.coefficients),
        entry.blocks.slices[task.slice], task.at, tables_);
  } else if (index >= tasks_.size() + bundles_.size()) {
    group_portion(index - tasks_.size() - bundles_.size());
  } else {
    Bundle& bundle = bundles_[index - tasks_.size()];
    for (const Entry& entry : bundle.entries) {
      lower_levels(
          plan_, *entry.piece, entry.run, entry.bands,
          u32(bundle.counts.coefficients + entry.coefficients), tuning_,
          bundle.counts, &tables_);
    }
  }
  publish(index);
}

// Raises the count of ready Quads past every task that is done.
void Part::publish(size_t index) {
  done_[index] = true;
  for (size_t i = first_undone_; i < done_.size() && done_[i];) {
    if (!first_undone_.compare_exchange_strong(i, i + 1)) continue;
    ++i;
    u32 ready = i == done_.size() ? quads_
                                  : u32(i < tasks_.size() ? tasks_[i].at.coded
                                                          : blocks_.coded);
    u32* word = &tables_.quads[quads_].a;
    u32 old = __atomic_load_n(word, __ATOMIC_RELAXED);
    while (old < ready &&
           !__atomic_compare_exchange_n(
               word, &old, ready, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {
    }
  }
}

void Part::add_step(
    Kernel kernel, const Launch& launch, u64 threads, u64 words) {
  u32 header = headers_ + u32(steps_.size() * sizeof(Launch) / 16), kinds = 0;
  for (u32 k = 0; k < LEVEL_KINDS; ++k)
    kinds |= u32(launch.sections[k].count > 0) << k;
  steps_.push_back({kernel, header, threads, words, kinds});
  launches_.emplace_back(launch).narrow = narrow_;
}

// The portions' groups alternate in the table, so that all the costly come
// first.
void Part::group_portion(size_t index) {
  const Portion& portion = portions_[index];
  for (u32 b = portion.first_bundle; b < portion.end_bundle; ++b) {
    for (const Entry& entry : bundles_[b].entries) {
      portion.grouper->add(entry.blocks.classic_keys);
    }
  }
  portion.grouper->write(
      &tables_.at<u32>(order_, 0), &tables_.at<ClassicGroup>(groups_, index),
      portion_groups_, u32(portions_.size()), blocks_.scratch + portion.state);
}

void Part::add_block_steps() {
  auto section = [&](u32 kind) {
    return Section{0, tables_.blocks[kind], u32(blocks_.jobs[kind]), 0};
  };
  if (blocks_.jobs[ASSEMBLE]) {
    Launch launch{};
    launch.sections[1] = section(ASSEMBLE);
    launch.constants = order_;
    u32 groups = u32(portions_.size()) * portion_groups_;
    launch.sections[0] = {0, groups_, groups, 0};
    add_step(
        Kernel::Classic, launch, 32 * u64(groups),
        4 * (blocks_.scratch + classic_state_));
    steps_.back().kinds = classic_kinds_; // its sections are not kinds
  }
  if (u64 count = fast_ht(blocks_)) {
    Launch launch{};
    launch.sections[0] = {0, tables_.blocks[MAGSGN_WIDE], u32(count), 0};
    launch.constants = constants_;
    add_step(Kernel::Ht, launch, count, 4 * blocks_.records);
  }

  Launch launch{};
  launch.constants = constants_;
  // General HT blocks diverge, so they are spread as thin as the device allows.
  launch.general_ht_lanes =
      u32(std::clamp<u64>(
          groups_for(
              blocks_.jobs[GENERAL_HT], max(4 * device_.schedulers, 256u)),
          1, 32));
  const u32 per_group[BLOCK_KINDS] = {2, 4, 2, 1, 1, launch.general_ht_lanes};
  u64 groups = 0, status = 0;
  for (u32 kind = 0; kind < BLOCK_KINDS; ++kind) {
    Section& s = launch.sections[kind] = section(kind);
    s.first_group = u32(take(groups, groups_for(s.count, per_group[kind])));
    launch.first_status[kind] = u32(status);
    if (kind != ASSEMBLE && kind != CLEAR) status += s.count;
  }
  launch.sections[BLOCK_KINDS].first_group = u32(groups);
  u64 words = (total_.coefficients + kMargin) / (narrow_ ? 2 : 1);
  if (groups) add_step(Kernel::Coefficients, launch, 32 * groups, words);
}

void Part::add_level_steps() {
  for (u32 i = kLaunches; i--;) {
    const LaunchCounts& counts = total_.launches[i];
    bool resize = i < kResizeLaunches;
    Launch launch{};
    launch.pairs = resize ? 0 : tuning_.pairs(i);
    launch.stage = i               ? FILTER_DOWN
                   : plan_.nearest ? PICK_NEAREST
                                   : FILTER_ALONG;
    launch.format = i > kResizeLaunches ? kComponentsFormat
                    : i == kResizeLaunches && tuning_.resized
                        ? plan_.format_of(Buffer::Canvas)
                        : plan_.format;
    u64 groups = 0;
    for (u32 kind = 0; kind < LEVEL_KINDS; ++kind) {
      u64 lanes = counts.lanes[kind];
      u64 count = groups_for(lanes, !resize && kind < LIFT_THIN ? 30 : 32);
      launch.sections[kind] = {
          u32(take(groups, count)), tables_.launches[i][kind],
          u32(counts.jobs[kind]), u32(lanes)};
    }
    launch.sections[LEVEL_KINDS].first_group = u32(groups);
    u64 bytes = counts.elements * (i == 1 ? 8 : size_of(launch.format.type));
    u64 words = (bytes + 3) / 4 + (i > kResizeLaunches ? kMargin : 0);
    Kernel kernel = resize ? Kernel::Resize : Kernel::Wavelet;
    if (groups) add_step(kernel, launch, 32 * groups, words);
  }
}

std::vector<u32> Part::corrupt_images(const u8* status) const {
  std::vector<u32> images;
  if (!std::memchr(status, 1, status_bytes())) return images;
  for (u32 kind : {MAGSGN_WIDE, MAGSGN_SLIM, REFINED_HT, GENERAL_HT}) {
    for (size_t i = 0; i < tasks_.size(); ++i) {
      const BlockCounts& end =
          i + 1 < tasks_.size() ? tasks_[i + 1].at : blocks_;
      u64 count = end.jobs[kind] - tasks_[i].at.jobs[kind];
      if (std::memchr(status, 1, count)) images.push_back(tasks_[i].image);
      status += count;
    }
  }
  return images;
}

} // namespace j2k::gpu
