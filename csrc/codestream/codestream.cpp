#include "codestream/codestream.h"

namespace j2k {

Codestream::Access::Access(Codestream& codestream)
    : owner_(codestream), lock_(owner_.mutex_), reader_(owner_.source_) {
  if (owner_.headers_) return;
  Boxes boxes = read_boxes(reader_);
  MainHeader main = read_main_header(reader_, boxes.codestream);
  owner_.headers_ = Headers{std::move(boxes), std::move(main)};
}

// A read that failed has left a parse half done, and the next read may work.
Codestream::Access::~Access() {
  if (lock_ && reader_.has_failed()) owner_.forget_locked();
}

TileParts& Codestream::Access::parts() {
  if (!owner_.parts_) owner_.parts_.emplace(reader_, headers().main);
  return *owner_.parts_;
}

TileData Codestream::Access::tile_data(u32 index) {
  return parts().read(reader_, headers().main, index);
}

Tile* Codestream::Access::tile(u32 index, Limits& limits) {
  auto found = owner_.tiles_.find(index);
  if (found != owner_.tiles_.end()) {
    limits.allow_for(found->second.data_bytes());
    return &found->second;
  }
  TileData data = tile_data(index);
  if (data.parts.empty()) return nullptr;
  limits.allow_for(data.bytes());
  auto made = owner_.tiles_.try_emplace(
      index, headers().main, index, std::move(data), shortage(), limits);
  return &made.first->second;
}

size_t Codestream::kept_bytes() {
  std::lock_guard lock(mutex_);
  size_t bytes = parts_ ? parts_->bytes() : 0;
  for (auto& entry : tiles_) bytes += entry.second.bytes();
  return bytes;
}

void Codestream::forget() {
  std::lock_guard lock(mutex_);
  forget_locked();
}

void Codestream::forget_locked() {
  tiles_.clear();
  parts_.reset();
}

} // namespace j2k
