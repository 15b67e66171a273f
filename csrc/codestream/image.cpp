#include "codestream/image.h"

namespace j2k {

std::optional<Source> Mosaic::cell(u32 index) const {
  std::vector<Extent> parts(
      extents.begin() + starts[index], extents.begin() + starts[index + 1]);
  if (std::ranges::none_of(parts, &Extent::size)) return {};
  return Source{
      source.memory, source.blob, std::move(parts), source.stamp,
      source.wrapping};
}

u32 Mosaic::levels() const {
  u32 sizes = (width > cell_width ? cell_width : 0) |
              (height > cell_height ? cell_height : 0);
  return u32(std::countr_zero(sizes));
}

Image::Image(std::shared_ptr<Codestream> codestream, Hints hints)
    : hints(hints), first_(std::move(codestream)) {}

Image::Image(Mosaic cells, Hints hints, const Image* like)
    : hints(hints), mosaic(std::move(cells)) {
  if (like) first_ = like->first_;
  for (u32 i = 0; !first_ && i < mosaic->places.size(); ++i) {
    first_ = cell(i);
  }
}

Codestream& Image::first() const {
  if (!first_) fail(Fault::Corrupt, "all of its tiles are missing");
  return *first_;
}

std::shared_ptr<Codestream> Image::cell(u32 index) {
  std::lock_guard lock(mutex_);
  if (auto found = cells_.find(index); found != cells_.end()) {
    return found->second;
  }
  auto source = mosaic->cell(index);
  if (!source) return nullptr;
  return cells_[index] = std::make_shared<Codestream>(std::move(*source));
}

void Image::count_cell_bytes(size_t bytes) {
  std::lock_guard lock(mutex_);
  cell_bytes_ += bytes;
}

size_t Image::kept_bytes() {
  if (!mosaic) return first_->kept_bytes();
  std::lock_guard lock(mutex_);
  return cell_bytes_ + cells_.size() * sizeof(Codestream);
}

void Image::forget() {
  if (first_) first_->forget();
  std::lock_guard lock(mutex_);
  cells_.clear();
  cell_bytes_ = 0;
}

} // namespace j2k
