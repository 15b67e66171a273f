#include "plan/foreign.h"

namespace j2k {

const ForeignCell* ForeignCells::find(
    const Foreign& format, const Source& source, Attempt& attempt) {
  std::optional<Source> inner = unwrap(source, attempt, {0});
  if (!inner) return nullptr;
  Reader reader(*inner, attempt);
  u64 size = 0;
  for (const Extent& part : *inner->extents)
    size = min(size + part.size, kLargestFile);
  if (!size || reader.size() < size)
    fail(Fault::Truncated, "the file ends within its data");
  if (!reader.want({0, size})) return nullptr;

  Key key{
      format.codec,
      format.type,
      format.channels,
      source.memory.data(),
      source.blob ? source.blob->name : "",
      source.extents->front().offset,
      size};
  std::lock_guard lock(mutex_);
  auto found = cells_.find(key);
  if (found != cells_.end())
    return found->second.is_decoded ? &found->second : nullptr;
  ForeignCell cell{format};
  cell.bytes = {reader.hold({0, size}, cell.owners), size_t(size)};
  waiting_.push_back(
      &cells_.emplace(std::move(key), std::move(cell)).first->second);
  return nullptr;
}

void ForeignCells::decode(const DecodeForeign& decode) {
  if (!waiting_.empty()) decode(waiting_);
  for (ForeignCell* cell : waiting_) cell->is_decoded = true;
  waiting_.clear();
}

} // namespace j2k
