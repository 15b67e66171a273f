#include "plan/passing_cells.h"

namespace j2k {
namespace {

// A kept parse of a larger cell spares reading the parts that a crop leaves
// out.
constexpr u64 kSmallCell = 256 << 10;

// Images share a passing cell only because they all hold it while they wait a
// round for its bytes. None waits for a cell in memory, so that is kept
// instead.
bool can_pass(const Source& source) {
  u64 size = 0;
  for (const Extent& part : *source.extents) size += min(part.size, kSmallCell);
  return source.blob && size < kSmallCell;
}

} // namespace

PassingCells::Found PassingCells::find(
    Sheet& sheet, u32 cell, Attempt& attempt,
    std::vector<std::shared_ptr<Codestream>>& holders) {
  if (sheet.cells.files.empty()) return {sheet.codestream(cell, attempt), true};
  const std::pair<const Sheet*, u32> key{&sheet, cell};
  Shard& shard = shards_[(uintptr_t(&sheet) + cell) % shards_.size()];
  {
    std::lock_guard lock(shard.lock);
    auto found = shard.cells.find(key);
    auto alive = found == shard.cells.end() ? nullptr : found->second.lock();
    if (alive) return {holders.emplace_back(std::move(alive)), false};
  }
  std::optional<Source> source = sheet.source(cell, attempt);
  if (!source) return {};
  if (!can_pass(*source)) return {sheet.codestream(cell, attempt), true};
  auto made = std::make_shared<Codestream>(std::move(*source));
  std::lock_guard lock(shard.lock);
  std::weak_ptr<Codestream>& entry = shard.cells[key];
  if (auto other = entry.lock()) return {holders.emplace_back(other), false};
  entry = made;
  return {holders.emplace_back(std::move(made)), false};
}

} // namespace j2k
