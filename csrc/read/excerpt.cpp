#include "read/excerpt.h"

#include "read/fields.h"

namespace j2k {

std::span<const u8> Excerpt::from(u64 offset) const {
  auto next = runs_.upper_bound(offset);
  if (next == runs_.begin()) return {};
  auto& [start, bytes] = *--next;
  return std::span(bytes).subspan(min<u64>(offset - start, bytes.size()));
}

void Excerpt::add(u64 offset, std::span<const u8> bytes) {
  if (bytes.empty()) return;
  auto next = runs_.upper_bound(offset), run = next;
  if (run == runs_.begin() || (--run)->first + run->second.size() < offset) {
    run = runs_.try_emplace(next, offset);
  }
  // False if they start after the run's end.
  auto extend = [&](u64 start, std::span<const u8> more) {
    u64 end = run->first + run->second.size();
    if (start > end) return false;
    more = more.subspan(min<u64>(end - start, more.size()));
    run->second.insert(run->second.end(), more.begin(), more.end());
    return true;
  };
  extend(offset, bytes);
  while (next != runs_.end() && extend(next->first, next->second)) {
    next = runs_.erase(next);
  }
}

// The body of an index, in version 1 of its format: see docs/architecture.md.
std::vector<u8> Index::save() const {
  std::vector<u8> out;
  auto put = [&](std::initializer_list<u64> numbers) {
    for (u64 number : numbers) {
      for (int shift = 56; shift >= 0; shift -= 8) {
        out.push_back(u8(number >> shift));
      }
    }
  };
  put({stamp.size, stamp.inode, stamp.modified, stamp.status_changed});
  put({stamp.tag, place.offset, place.size});
  for (auto& [offset, bytes] : excerpt.runs()) {
    put({offset, bytes.size()});
    out.insert(out.end(), bytes.begin(), bytes.end());
  }
  return out;
}

Index Index::load(std::span<const u8> bytes) {
  Fields in(bytes, "the index");
  auto get = [&] {
    u64 high = in.take(4);
    return high << 32 | in.take(4);
  };
  Index index{{get(), get(), get(), get(), get()}, {get(), get()}, {}};
  u64 size = index.stamp.size, end = 0;
  if (size > kLargestFile) fail(Fault::Corrupt, "the index is damaged");
  while (in.left()) {
    Extent run{get(), get()};
    if (run.offset < end || run.offset > size || run.size > size - run.offset) {
      fail(Fault::Corrupt, "the index is damaged");
    }
    index.excerpt.add(run.offset, in.take_bytes(run.size));
    end = run.end();
  }
  return index;
}

} // namespace j2k
