#include "read/fetcher.h"

#include <numeric>
#include <utility>

namespace j2k {
namespace {

// Longer ranges are cut, for several threads or connections to share.
constexpr u64 kLongestRead = 8 << 20;
// The size of a range may rest on an index that the first read will refute.
constexpr u64 kLongestRange = 128 * kLongestRead;

// Extends `a` over `b`, which starts no earlier, if they are close enough.
bool join(Want& a, const Want& b) {
  if (b.extent.offset > a.extent.end() + min(a.gap, b.gap)) return false;
  a.extent.size = max(a.extent.end(), b.extent.end()) - a.extent.offset;
  a.gap = max(a.gap, b.gap);
  return true;
}

void merge(std::vector<Want>& ranges) {
  std::ranges::sort(ranges, {}, [](auto& r) { return r.extent.offset; });
  size_t count = 0;
  for (const Want& range : ranges) {
    if (!count || !join(ranges[count - 1], range)) ranges[count++] = range;
  }
  ranges.resize(count);
}

// On a network mount, each read is a round trip. So an image's narrowest gaps
// are read through until it has few ranges, or that would waste too much.
void thin_out(std::vector<Want>& ranges, size_t few, u64 most_waste) {
  if (ranges.size() <= few) return;
  std::vector<u64> gaps;
  for (size_t i = 1; i < ranges.size(); ++i) {
    gaps.push_back(ranges[i].extent.offset - ranges[i - 1].extent.end());
  }
  std::ranges::sort(gaps);
  u64 waste = 0, widest = 0;
  for (u64 gap : std::span(gaps).first(ranges.size() - few)) {
    if ((waste += gap) > most_waste) break;
    widest = gap;
  }
  std::vector<Want> thinned{ranges[0]};
  for (const Want& range : std::span(ranges).subspan(1)) {
    Extent& last = thinned.back().extent;
    if (range.gap && range.extent.offset - last.end() < widest) {
      last.size = range.extent.end() - last.offset;
    } else {
      thinned.push_back(range);
    }
  }
  ranges = std::move(thinned);
}

// Adds the fetches for those parts of `wanted` that have not been read.
void add_fetches(
    const Blob& blob, const Held& held, Extent wanted,
    std::vector<Fetch>& fetches) {
  u64 at = wanted.offset, left = kLongestRange;
  u64 end = min(wanted.end(), held.stamp ? held.stamp->size : kLargestFile);
  for (auto got = held.after(at); at < end && left;) {
    u64 next = got == held.fetched.end() ? end : min(end, got->extent.offset);
    if (next <= at) {
      at = got++->extent.end();
      continue;
    }
    u64 size = min(next - at, min(left, kLongestRead));
    fetches.push_back({&blob, {{at, size}}});
    at += size, left -= size;
  }
}

} // namespace

std::vector<ByteRange>::const_iterator Held::after(u64 offset) const {
  return std::ranges::upper_bound(
      fetched, offset, {},
      [](const ByteRange& got) { return got.extent.end(); });
}

const Held* Attempt::held(const Blob& blob) const {
  auto found = reads_->files.find(blob.name);
  return found == reads_->files.end() ? nullptr : &found->second;
}

void Attempt::lack(
    const std::shared_ptr<const Blob>& blob, Want range, u64 whole) {
  if (lacks_.empty() || lacks_.back().blob != blob) {
    lacks_.push_back({blob});
  }
  Lacks& lacks = lacks_.back();
  lacks.whole = max(lacks.whole, whole);
  if (lacks.ranges.empty() ||
      range.extent.offset < lacks.ranges.back().extent.offset ||
      !join(lacks.ranges.back(), range)) {
    lacks.ranges.push_back(range);
  }
}

void Fetcher::run(
    size_t count, const std::function<void(size_t, Attempt&)>& task) {
  std::vector<Attempt> attempts(count, Attempt(reads));
  std::vector<size_t> waiting(count);
  std::iota(waiting.begin(), waiting.end(), 0);
  std::vector<File*> files;
  for (;;) {
    // Neighbouring tasks write to the same cache lines, so they share a thread.
    size_t chunk =
        std::clamp<size_t>(waiting.size() / (4 * pool_.size()), 1, 8);
    pool_.run_in_chunks(waiting.size(), chunk, [&](size_t n) {
      Attempt& attempt = attempts[waiting[n]];
      attempt.lacks_.clear();
      // A Lack with nothing noted asks for a fresh start.
      for (bool again = true; again;) {
        try {
          task(waiting[n], attempt);
          again = false;
        } catch (const Lack&) {
          again = !attempt.is_lacking();
        }
      }
      for (auto& lacks : attempt.lacks_) {
        merge(lacks.ranges);
        if (lacks.blob->medium != Medium::Disk) continue;
        thin_out(lacks.ranges, 15, 8 << 20);
        thin_out(lacks.ranges, 5, 2 << 20);
      }
    });
    std::erase_if(waiting, [&](size_t i) { return !attempts[i].is_lacking(); });
    if (waiting.empty()) return;

    files.clear();
    reads.files.reserve(waiting.size());
    for (size_t i : waiting) {
      for (auto& lacks : attempts[i].lacks_) {
        File& file = reads.files[lacks.blob->name];
        if (!file.blob) file.blob = lacks.blob; // which keeps the key
        if (file.ranges.empty()) files.push_back(&file);
        file.whole = max(file.whole, lacks.whole);
        file.ranges.insert(
            file.ranges.end(), lacks.ranges.begin(), lacks.ranges.end());
      }
    }
    fetch(files);
  }
}

void Fetcher::fetch(std::span<File* const> files) {
  std::vector<Fetch> local, remote;
  std::vector<File*> local_files, remote_files; // by fetch
  local.reserve(files.size());
  for (File* file : files) {
    const Blob& blob = *file->blob;
    bool is_local = blob.medium == Medium::Disk;
    auto& fetches = is_local ? local : remote;
    size_t first = fetches.size();
    merge(file->ranges);
    if (blob.medium == Medium::Compressed) {
      fetches.push_back({&blob, {{0, kLargestFile}}});
    } else {
      for (const Want& range : file->ranges) {
        add_fetches(blob, *file, range.extent, fetches);
      }
    }
    file->ranges.clear();
    file->unfinished = fetches.size() - first;
    if (file->unfinished > 1 || !file->fetched.empty()) file->whole = 0;
    (is_local ? local_files : remote_files).resize(fetches.size(), file);
  }

  // Tasks start in order, so about as many files are open as there are threads.
  pool_.run(local.size(), [&](size_t i) {
    fetch_from_disk(*local_files[i], local[i]);
  });
  if (!remote.empty()) remote_(remote);

  ++reads.counts.rounds;
  for (size_t i = 0; i < local.size(); ++i) keep(*local_files[i], local[i]);
  for (size_t i = 0; i < remote.size(); ++i) keep(*remote_files[i], remote[i]);
  auto offset = [](const ByteRange& got) { return got.extent.offset; };
  for (File* file : files) {
    auto& fetched = file->fetched;
    auto added =
        fetched.begin() + i64(std::exchange(file->sorted, fetched.size()));
    if (added == fetched.end()) continue;
    auto first = std::ranges::upper_bound(
        fetched.begin(), added, offset(*added), {}, offset);
    std::ranges::sort(first, fetched.end(), {}, offset);
  }
}

void Fetcher::fetch_from_disk(File& file, Fetch& fetch) {
  bool has_all = false;
  try {
    Stamp stamp = file.disk.open(file.blob->name);
    Extent extent = fetch.got.extent;
    extent.size = min(extent.size, stamp.size - min(extent.offset, stamp.size));
    if (stamp.size <= file.whole) extent = {0, stamp.size};
    std::shared_ptr<u8[]> bytes(new u8[extent.size]);
    file.disk.read(extent, bytes.get());
    fetch.got = {extent, std::move(bytes)}, fetch.stamp = stamp;
    has_all = extent.size == stamp.size;
  } catch (Error& error) {
    fetch.got.failure = std::move(error.cause);
  }
  if (--file.unfinished == 0) has_all ? file.disk.close() : file.disk.rest();
}

void Fetcher::keep(File& file, Fetch& fetch) {
  ++reads.counts.reads;
  if (fetch.stamp) {
    reads.counts.bytes += fetch.got.extent.size;
    if (!file.stamp) file.stamp = fetch.stamp;
    if (!file.stamp->tag) file.stamp->tag = fetch.stamp->tag;
    if (!file.stamp->matches(*fetch.stamp)) {
      // All that is held is then in doubt, and no more is worth reading.
      file.failure = kChanged;
    }
  }
  if (fetch.got.extent.size) file.fetched.push_back(std::move(fetch.got));
}

} // namespace j2k
