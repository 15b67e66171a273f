#include "gpu/sub_batch.h"

#include <cstring>
#include <utility>

#include "gpu/ht_tables.h"

namespace j2k::gpu {
namespace {

// More than a GPU decodes at once, so that few SIMD groups are left unfilled.
constexpr u32 kClassicRangeBlocks = 1 << 15;
// Writing the jobs of so many takes a millisecond. Past that, a GPU had better
// start on them while the host writes the next ones.
constexpr u32 kMostClassicBlocks = 1 << 18;

void check_size(u64 count, u64 most) {
  if (count < most) return;
  fail(
      Fault::Limit,
      "an image needs more scratch memory than the GPU's kernels can index; "
      "use region, reduce or backend=\"cpu\"");
}

} // namespace

SubBatch::SubBatch(const Plan& plan, const Device& device, const Tuning& tuning)
    : plan_(plan), device_(device), tuning_(tuning), narrow_(device.narrow) {
  total_.coefficients = kMargin;
  for (u32 i = kLastLevel + 1; i < kPixelLaunches; ++i) {
    total_.launches[i].elements = kMargin;
  }
}

std::vector<std::unique_ptr<SubBatch>> SubBatch::split(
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
  tuning.samples = min(tuning.samples, device.most_bytes / 8);

  // A sub-batch cannot start between pieces that share bands.
  std::vector<bool> may_start(plan.pieces.size());
  for (u32 i = u32(may_start.size()), first = i; i--;) {
    first = min(first, plan.pieces[i].cluster.value_or(i));
    may_start[i] = first == i;
  }
  std::vector<size_t> starts;
  u64 enough = tuning.samples / max(2 * pool.size(), 16u), taken = enough;
  for (size_t i = 0; i < plan.pieces.size();
       taken += samples(plan.pieces[i++])) {
    // A range that starts within a cluster ends with it, so that a sub-batch
    // can end there too.
    bool is_last = !starts.empty() && !may_start[starts.back()] && may_start[i];
    if (taken >= enough || is_last) starts.push_back(i), taken = 0;
  }
  std::vector<PieceRange> ranges(starts.size());
  starts.push_back(plan.pieces.size());
  pool.run(ranges.size(), [&](size_t b) {
    PieceRange range;
    range.pieces.reserve(starts[b + 1] - starts[b]);
    for (size_t i = starts[b]; i < starts[b + 1]; ++i) {
      const Piece& piece = plan.pieces[i];
      PieceLayout layout{
          &piece, {piece.top, piece.rows}, {}, count_blocks(piece), 0};
      layout.coefficients =
          take(range.counts.coefficients, lay_out_bands(piece, layout.bands));
      lower_levels(
          plan, piece, layout.array, layout.bands, 0, tuning, range.counts,
          nullptr);
      range.pieces.push_back(std::move(layout));
    }
    ranges[b] = std::move(range);
  });

  std::vector<std::unique_ptr<SubBatch>> sub_batches;
  for (size_t b = 0; b < ranges.size(); ++b) {
    // Unless a cluster keeps it open, it passes its budget by less than a
    // range.
    if (sub_batches.empty() ||
        (sub_batches.back()->is_full() && may_start[starts[b]])) {
      sub_batches.emplace_back(new SubBatch(plan, device, tuning));
    }
    sub_batches.back()->add(std::move(ranges[b]));
  }
  for (auto& sub_batch : sub_batches) sub_batch->lay_out();
  return sub_batches;
}

bool SubBatch::is_full() const {
  return device_bytes() >= device_.most_bytes ||
         (blocks_.coded + total_.extras) * 16 >= device_.most_coded_bytes ||
         classic_bytes_ >= device_.most_classic_bytes ||
         blocks_.jobs[ASSEMBLE] >= kMostClassicBlocks;
}

// Points each band that has a lender at that one's coefficients.
void SubBatch::find_lenders() {
  if (std::ranges::none_of(
          plan_.pieces, [](const Piece& p) { return p.cluster.has_value(); }))
    return;
  // By piece, with where its coefficients start.
  std::vector<std::pair<const PieceLayout*, u64>> placed;
  u32 first = u32(ranges_[0].pieces[0].piece - plan_.pieces.data());
  for (PieceRange& range : ranges_) {
    for (PieceLayout& layout : range.pieces) {
      u64 start = range.counts.coefficients + layout.coefficients;
      placed.emplace_back(&layout, start);
      for (size_t b = 0; layout.piece->cluster && b < layout.bands.size();
           ++b) {
        const auto& lender = layout.piece->bands[b].lender;
        if (!lender) continue;
        auto [owner, its_start] = placed[lender->piece - first];
        layout.bands[b] = owner->bands[lender->band];
        layout.bands[b].base += u32(its_start - start);
      }
    }
  }
}

void SubBatch::add(PieceRange range) {
  u32 classic_before = u32(blocks_.jobs[ASSEMBLE]);
  u64 state_before = classic_state_;
  for (u32 e = 0; e < range.pieces.size(); ++e) {
    const PieceLayout& layout = range.pieces[e];
    for (u32 s = 0; s < layout.blocks.ranges.size(); ++s) {
      copies_.push_back(
          {u32(ranges_.size()), e, s, layout.piece->image, blocks_});
      blocks_ += layout.blocks.ranges[s].counts;
    }
    narrow_ &= layout.blocks.narrow;
    classic_kinds_ |= layout.blocks.classic_kinds;
    classic_bytes_ += layout.piece->classic_bytes;
    classic_state_ += layout.blocks.classic_state;
  }
  if (u32 added = u32(blocks_.jobs[ASSEMBLE]) - classic_before) {
    if (classic_ranges_.empty() ||
        classic_ranges_.back().blocks >= kClassicRangeBlocks) {
      classic_ranges_.push_back(
          {u32(ranges_.size()), 0, classic_before, 0, state_before, {}});
    }
    classic_ranges_.back().end_range = u32(ranges_.size()) + 1;
    classic_ranges_.back().blocks += added;
  }
  PieceCounts& own = range.counts;
  for (u32 i = 0; i < kPixelLaunches; ++i) {
    own.launches[i] = take(total_.launches[i], own.launches[i]);
  }
  own.coefficients = take(total_.coefficients, own.coefficients);
  own.extras = take(total_.extras, own.extras);
  ranges_.push_back(std::move(range));
}

u64 SubBatch::device_bytes() const {
  // The elements of kResizeDown count twice, since they take two words.
  u64 words = total_.coefficients + total_.launches[kResizeDown].elements;
  for (const LaunchCounts& launch : total_.launches) words += launch.elements;
  return 4 * words + 16 * (blocks_.coded + total_.extras + blocks_.scratch +
                           classic_state_ + blocks_.records);
}

u64 SubBatch::status_bytes() const {
  return blocks_.fast_ht() + blocks_.jobs[GENERAL_HT];
}

// Finds where each table lies in the staging buffer. The coded bytes come
// first, in the order of the CopyTasks, so that they can be sent as they are
// copied.
void SubBatch::lay_out() {
  u64 size = blocks_.coded + 1;
  auto place = [&](u64 bytes) { return u32(take(size, (bytes + 15) / 16)); };
  for (u32 kind = 0; kind < BLOCK_KINDS; ++kind) {
    tables_.blocks[kind] = place(blocks_.jobs[kind] * block_job_size(kind));
  }
  for (u32 i = 0; i < kPixelLaunches; ++i) {
    const LaunchCounts& launch = total_.launches[i];
    check_size(launch.elements, i == kResizeDown ? 1 << 30 : 0x7FFF0000);
    for (u32 kind = 0; kind < LEVEL_KINDS; ++kind) {
      tables_.launches[i][kind] =
          place(launch.jobs[kind] * level_job_size(i, kind));
    }
  }
  tables_.extras = place(total_.extras * 16);
  order_ = place(blocks_.jobs[ASSEMBLE] * 4);
  u32 schedulers = classic_ranges_.size() > 1 ? 0 : device_.schedulers;
  for (ClassicRange& classic : classic_ranges_) {
    classic.grouper = std::make_unique<ClassicGrouper>(
        classic.first_block, classic.blocks, schedulers);
    groups_per_range_ =
        max(groups_per_range_, most_classic_groups(classic.blocks, schedulers));
  }
  groups_ =
      place(classic_ranges_.size() * groups_per_range_ * sizeof(ClassicGroup));
  constants_ = place(status_bytes() ? ht_tables().size_bytes() : 0);
  header_table_ = place((kPixelLaunches + 3) * sizeof(LaunchHeader));
  check_size(size, 0x7FF0000);
  check_size(total_.coefficients, 0x7FFF0000);
  check_size(max(blocks_.scratch + classic_state_, blocks_.records), 1 << 29);
  vec4s_ = u32(round_up(size, 4));
  find_lenders();
  find_outputs();
  add_block_launches();
  add_pixel_launches();
}

void SubBatch::find_outputs() {
  std::vector<PieceLayout*> pieces;
  for (PieceRange& range : ranges_) {
    for (PieceLayout& layout : range.pieces) pieces.push_back(&layout);
  }
  for (size_t i = 0, end = 0; i < pieces.size(); i = end) {
    const Piece& first = *pieces[i]->piece;
    Rows rows{first.top, 0};
    for (; end < pieces.size() && pieces[end]->piece->image == first.image;
         ++end) {
      rows.count += pieces[end]->piece->rows;
    }
    for (size_t k = i; end - i > 1 && k < end; ++k) pieces[k]->array = rows;
    u32 height = plan_.groups[first.group].height;
    if (rows.count == height && !outputs_.empty() &&
        outputs_.back().group == first.group &&
        outputs_.back().rows == height) {
      ++outputs_.back().images;
    } else {
      outputs_.push_back({first.group, 1, rows.count});
    }
  }
}

void SubBatch::start(Vec4* buffer, ThreadPool& pool) {
  tables_.vec4s = buffer;
  std::memset(buffer + vec4s_, 0, 128 + status_bytes());
  std::ranges::copy(headers_, &tables_.at<LaunchHeader>(header_table_, 0));
  if (status_bytes()) {
    std::ranges::copy(ht_tables(), &tables_.at<u32>(constants_, 0));
  }
  size_t count = copies_.size() + ranges_.size() + classic_ranges_.size();
  done_ = std::vector<std::atomic<bool>>(count);
  // The ClassicRanges take longest, so they start first.
  filling_ = pool.start(count, [this, count](size_t i) {
    run_task((i + count - classic_ranges_.size()) % count);
  });
  // The pull kernel waits for the filling, so that must never wait for the
  // caller, who may be waiting for the GPU. With no other thread, it comes
  // first.
  if (pool.size() == 1) complete(pool);
}

void SubBatch::start_freeing(
    ThreadPool& pool, std::function<void(size_t)> done_with) {
  freeing_ = pool.start(ranges_.size(), [this, done_with](size_t i) {
    while (!spin_until([&] { return first_undone_ == done_.size(); })) {
    }
    for (const PieceLayout& layout : ranges_[i].pieces) {
      if (done_with) done_with(size_t(layout.piece - plan_.pieces.data()));
    }
    ranges_[i] = {};
  });
}

void SubBatch::complete(ThreadPool& pool) {
  if (filling_) pool.wait(std::exchange(filling_, nullptr), false);
}

void SubBatch::finish(ThreadPool& pool) {
  complete(pool);
  if (freeing_) pool.wait(std::exchange(freeing_, nullptr), false);
  classic_ranges_.clear();
}

// It allocates nothing, so it cannot fail.
void SubBatch::run_task(size_t index) {
  if (index < copies_.size()) {
    const CopyTask& task = copies_[index];
    const PieceRange& range = ranges_[task.range];
    const PieceLayout& layout = range.pieces[task.piece];
    write_blocks(
        *layout.piece, layout.bands,
        u32(range.counts.coefficients + layout.coefficients),
        layout.blocks.ranges[task.blocks], task.at, tables_);
  } else if (index >= copies_.size() + ranges_.size()) {
    group_classic(index - copies_.size() - ranges_.size());
  } else {
    PieceRange& range = ranges_[index - copies_.size()];
    for (const PieceLayout& layout : range.pieces) {
      lower_levels(
          plan_, *layout.piece, layout.array, layout.bands,
          u32(range.counts.coefficients + layout.coefficients), tuning_,
          range.counts, &tables_);
    }
  }
  publish(index);
}

// Raises the count of ready Vec4s past every task that is done.
void SubBatch::publish(size_t index) {
  done_[index] = true;
  for (size_t i = first_undone_; i < done_.size() && done_[i];) {
    if (!first_undone_.compare_exchange_strong(i, i + 1)) continue;
    ++i;
    u32 ready = i == done_.size() ? vec4s_
                                  : u32(i < copies_.size() ? copies_[i].at.coded
                                                           : blocks_.coded);
    u32* word = &tables_.vec4s[vec4s_].x;
    u32 old = __atomic_load_n(word, __ATOMIC_RELAXED);
    while (old < ready &&
           !__atomic_compare_exchange_n(
               word, &old, ready, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {
    }
  }
}

// The ranges' groups alternate in the table, so that the GPU starts on the
// costliest groups of all of them.
void SubBatch::group_classic(size_t index) {
  const ClassicRange& classic = classic_ranges_[index];
  for (u32 b = classic.first_range; b < classic.end_range; ++b) {
    for (const PieceLayout& layout : ranges_[b].pieces) {
      classic.grouper->add(layout.blocks.classic_keys);
    }
  }
  classic.grouper->write(
      &tables_.at<u32>(order_, 0), &tables_.at<ClassicGroup>(groups_, index),
      groups_per_range_, u32(classic_ranges_.size()),
      blocks_.scratch + classic.state);
}

std::vector<u32> SubBatch::corrupt_images(const u8* status) const {
  std::vector<u32> images;
  if (!std::memchr(status, 1, status_bytes())) return images;
  for (u32 kind : {MAGSGN_WIDE, MAGSGN_SLIM, REFINED_HT, GENERAL_HT}) {
    for (size_t i = 0; i < copies_.size(); ++i) {
      const BlockCounts& end =
          i + 1 < copies_.size() ? copies_[i + 1].at : blocks_;
      u64 count = end.jobs[kind] - copies_[i].at.jobs[kind];
      if (std::memchr(status, 1, count)) images.push_back(copies_[i].image);
      status += count;
    }
  }
  return images;
}

} // namespace j2k::gpu
