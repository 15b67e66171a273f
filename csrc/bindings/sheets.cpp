// Sheets, and the cells that Python decodes for us.

#include <nanobind/ndarray.h>

#include "bindings/bindings.h"

namespace j2k {
namespace {

template <class T>
using Column = nb::ndarray<const T, nb::ndim<1>, nb::c_contig>;
template <class T>
using Pairs = nb::ndarray<const T, nb::shape<-1, 2>, nb::c_contig>;

struct PyForeign {
  Foreign foreign;
  nb::object codec;
};

struct PySheet {
  std::shared_ptr<Sheet> sheet;
  nb::object owner;
};

void require(bool holds) {
  if (!holds)
    throw nb::value_error("[open] The container's tiles do not fit its size.");
}

void make_foreign(
    PyForeign* self, u32 bytes, bool is_signed, u32 bits, u32 channels,
    bool converts, nb::object codec) {
  require(
      std::has_single_bit(bytes) && bytes <= 4 && bits && bits <= 8 * bytes &&
      channels && channels <= 16384);
  u32 type = (bytes == 1 ? U8 : bytes == 2 ? U16 : U32) + is_signed;
  void* handle = codec.is_none() ? nullptr : codec.ptr();
  new (self) PyForeign{
      {type, channels, {u8(bits), is_signed}, converts, handle},
      std::move(codec)};
}

// Empty for None. No conversion is made, since the array is to be borrowed.
template <class T, class Array>
std::span<const T> rows_of(nb::handle object) {
  if (object.is_none()) return {};
  auto array = nb::cast<Array>(object, false);
  return {reinterpret_cast<const T*>(array.data()), array.shape(0)};
}

TileTable table_of(nb::handle object) {
  using Pair = std::tuple<u64, u32>;
  auto [count, offsets, sizes, big_endian] =
      nb::cast<std::tuple<u32, Pair, Pair, bool>>(object);
  auto column = [](Pair pair) {
    return TileTable::Column{std::get<0>(pair), std::get<1>(pair)};
  };
  return {count, column(offsets), column(sizes), big_endian};
}

void make_sheet(
    PySheet* self, std::array<u32, 4> sides, nb::list files, nb::object extents,
    nb::object starts, nb::object file_of, nb::object corners,
    const Hints& hints, std::tuple<u32, bool, std::optional<i64>> fitting,
    nb::object foreign, nb::object model_image, std::string name) {
  Cells cells{sides[0], sides[1], sides[2], sides[3]};
  for (nb::handle file : files)
    cells.files.push_back(nb::cast<PySource&>(file).source);
  if (nb::isinstance<nb::tuple>(extents)) {
    cells.table = table_of(extents);
  } else {
    cells.extents = rows_of<Extent, Pairs<i64>>(extents);
  }
  cells.starts = rows_of<u32, Column<u32>>(starts);
  cells.file_of = rows_of<u32, Column<u32>>(file_of);
  cells.corners = rows_of<std::array<i32, 2>, Pairs<i32>>(corners);
  auto [factor, linear, nodata] = fitting;
  std::optional<Foreign> format;
  if (!foreign.is_none()) format = nb::cast<PyForeign&>(foreign).foreign;
  auto model = model_image.is_none()
                   ? nullptr
                   : nb::cast<PyImage&>(model_image).image->codestream;
  require(
      cells.is_valid() && factor && factor <= 255 &&
      (!cells.files.empty() || (model && !format)));
  new (self) PySheet{
      std::make_shared<Sheet>(
          std::move(cells), hints, Fit{factor, linear && factor > 1, nodata},
          format, std::move(model), std::move(name)),
      nb::make_tuple(
          files, extents, starts, file_of, corners, foreign, model_image)};
}

// An answer is a fault and its cause, or an array of the cell's format.
void take_answer(ForeignCell& cell, nb::handle answer) {
  if (nb::isinstance<nb::tuple>(answer)) {
    auto [fault, cause] = nb::cast<std::tuple<Fault, std::string>>(answer);
    cell.error = Error{fault, std::move(cause)};
    return;
  }
  auto array =
      nb::cast<nb::ndarray<nb::ro, nb::ndim<3>, nb::c_contig>>(answer, false);
  require(
      array.shape(2) == cell.format.channels &&
      array.itemsize() == size_of(cell.format.type));
  cell.pixels = static_cast<const u8*>(array.data());
  cell.height = u32(array.shape(0)), cell.width = u32(array.shape(1));
}

} // namespace

DecodeForeign foreign_decodes(nb::handle decode, nb::handle pixels) {
  return [decode, pixels](std::span<ForeignCell* const> cells) {
    WithGil acquire;
    nb::list requests;
    for (const ForeignCell* cell : cells) {
      requests.append(
          nb::make_tuple(
              nb::handle(static_cast<PyObject*>(cell->format.codec)),
              nb::bytes(cell->bytes.data(), cell->bytes.size())));
    }
    nb::list answers = ask(decode, requests);
    nb::borrow<nb::list>(pixels).append(answers);
    for (size_t i = 0; i < cells.size(); ++i)
      take_answer(*cells[i], answers[i]);
  };
}

PyImage make_placed(nb::list given, double tolerance) {
  std::vector<StoredLevel> levels;
  for (nb::handle row : given) {
    auto [height, width, dy, dx, sheets] =
        nb::cast<std::tuple<u32, u32, double, double, nb::list>>(row);
    require(height && width && !((height | width) >> 31) && sheets.size());
    for (double d : {dy, dx})
      require(levels.empty() ? d == 1 : d >= 0.5 && d < 0x1p32);
    levels.push_back({height, width, dy, dx});
    for (nb::handle sheet : sheets) {
      levels.back().sheets.push_back(nb::cast<PySheet&>(sheet).sheet);
    }
  }
  require(!levels.empty() && tolerance >= 0 && tolerance < 1);
  return {std::make_shared<Image>(std::move(levels), tolerance), given};
}

void bind_sheets(nb::module_& m) {
  nb::class_<PyForeign>(m, "Foreign")
      .def(
          "__init__", make_foreign, "bytes"_a, "signed"_a, "bits"_a,
          "channels"_a, "converts"_a, "codec"_a.none());
  nb::class_<PySheet>(m, "Sheet")
      .def(
          "__init__", make_sheet, "sides"_a, "files"_a, "extents"_a,
          "starts"_a.none(), "file_of"_a.none(), "corners"_a.none(), "hints"_a,
          "fit"_a, "foreign"_a.none(), "model"_a.none(), "name"_a);
}

} // namespace j2k
