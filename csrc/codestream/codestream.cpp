#include "codestream/codestream.h"

namespace j2k {
namespace {

Extent place_of(const Source& source) {
  if (!source.extents) return {0, kLargestFile};
  return source.extents->empty() ? Extent{} : source.extents->front();
}

} // namespace

Codestream::Codestream(Source source, bool remembers)
    : source_(std::move(source)),
      place_(place_of(source_)),
      remembers_(remembers && source_.blob) {}

Codestream::Codestream(Source source, Index index)
    : Codestream(std::move(source), true) {
  if (index.place != place_ || !source_.blob) {
    fail(Fault::Read, "the index was made for another offset or size");
  }
  if (source_.stamp && !source_.stamp->matches(index.stamp)) {
    fail(Fault::Read, kChanged);
  }
  source_.stamp = index.stamp;
  excerpt_ = std::move(index.excerpt);
}

const Headers* Codestream::open(Attempt& attempt, Outlook outlook) {
  if (is_open_) return &*headers_;
  std::lock_guard lock(mutex_);
  if (is_open_) return &*headers_;
  // What an earlier try has left may be of another version of the file.
  if (!source_.stamp) excerpt_ = {};
  bool is_cold = excerpt_.empty();
  std::optional<Source> inner;
  if (source_.wrapping != Wrapping::None) {
    inner = unwrap(source_, attempt, outlook, excerpt());
    if (!inner) return nullptr;
  }
  Reader reader(inner ? *inner : source_, attempt, excerpt());
  if (is_cold && !reader.want_start(outlook)) return nullptr;
  Reader::Noting noting(reader);
  Boxes boxes = read_boxes(reader);
  MainHeader main = read_main_header(reader, boxes.codestream);
  std::optional<Stamp> stamp = reader.stamp();
  if (inner) source_ = std::move(*inner);
  if (!source_.stamp) source_.stamp = stamp;
  headers_.reset(new Headers{std::move(boxes), std::move(main)});
  is_open_ = true;
  return &*headers_;
}

Codestream::Access::Access(Codestream& codestream, Attempt& attempt)
    : owner_(codestream),
      lock_(owner_.mutex_),
      reader_(owner_.source_, attempt, owner_.excerpt()) {}

TileParts& Codestream::Access::parts() {
  if (!owner_.parts_) {
    owner_.parts_.emplace(reader_, headers().main, owner_.shortcuts_);
  }
  return *owner_.parts_;
}

bool Codestream::Access::locate(std::optional<u32> tile) {
  return parts().locate(reader_, headers().main, tile);
}

std::optional<TileData> Codestream::Access::tile_data(u32 index) {
  return parts().read(reader_, headers().main, index);
}

std::optional<Tile*> Codestream::Access::tile(u32 index, Limits& limits) {
  auto found = owner_.tiles_.find(index);
  if (found != owner_.tiles_.end()) {
    limits.allow_for(found->second->data_bytes());
    return found->second.get();
  }
  std::optional<TileData> data = tile_data(index);
  if (!data) return {};
  if (data->parts.empty()) return nullptr;
  limits.allow_for(data->bytes());
  auto made = std::make_shared<Tile>(
      headers().main, index, std::move(*data), shortage(), limits);
  return (owner_.tiles_[index] = std::move(made)).get();
}

std::shared_ptr<Tile> Codestream::Access::borrow(u32 index) {
  std::shared_ptr<Tile> tile = owner_.tiles_.at(index);
  if (!tile->is_all_parsed()) owner_.tiles_.erase(index);
  return tile;
}

void Codestream::give_back(const std::shared_ptr<Tile>& tile) {
  std::lock_guard lock(mutex_);
  tiles_.try_emplace(tile->index(), tile);
}

std::optional<Error> Codestream::Access::parse(
    u32 index, WantedPackets wanted, Limits& limits) {
  Tile& tile = *owner_.tiles_.at(index);
  wanted.bytes_a_block = owner_.bytes_a_block_;
  try {
    auto damage = tile.parse(reader_, wanted, limits);
    if (!damage || !tile.is_tentative()) return damage;
  } catch (const Lack&) {
    owner_.bytes_a_block_ = min<u64>(4 * wanted.bytes_a_block, 1 << 12);
    owner_.tiles_.erase(index);
    throw;
  } catch (const Error& error) {
    if (error.fault == Fault::Read) owner_.tiles_.erase(index);
    throw;
  }
  // Only a whole walk tells damage from a shortcut that has missed a part.
  std::erase_if(
      owner_.tiles_, [](auto& t) { return t.second->is_tentative(); });
  owner_.parts_.reset();
  owner_.shortcuts_ = false;
  throw Lack{};
}

std::optional<Index> Codestream::index(bool wait) {
  std::unique_lock lock(mutex_, std::defer_lock);
  wait ? lock.lock() : void(lock.try_lock());
  if (!lock || !source_.stamp || !source_.blob) return {};
  return Index{*source_.stamp, place_, excerpt_};
}

size_t Codestream::kept_bytes() {
  std::lock_guard lock(mutex_);
  size_t bytes = parts_ ? parts_->bytes() : 0;
  for (auto& entry : tiles_) bytes += entry.second->bytes();
  return bytes;
}

void Codestream::forget() {
  std::lock_guard lock(mutex_);
  tiles_.clear();
  parts_.reset();
}

} // namespace j2k
