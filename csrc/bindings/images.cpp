#include <nanobind/ndarray.h>

#include <filesystem>

#include "bindings/bindings.h"
#include "plan/description.h"
#include "plan/rendering.h"
#include "plan/types.h"

namespace j2k {
namespace {

using Extents = nb::ndarray<const i64, nb::shape<-1, 2>, nb::c_contig>;
using Status = std::optional<std::array<u64, 4>>; // a Stamp
using Indices = nb::ndarray<const i64, nb::ndim<1>, nb::c_contig>;

// `directory` is looked up once for a whole batch.
Source source_of(nb::handle object, std::string& directory) {
  if (nb::isinstance<nb::bytes>(object)) {
    auto bytes = nb::borrow<nb::bytes>(object);
    return {{static_cast<const u8*>(bytes.data()), bytes.size()}};
  }
  nb::object name = nb::steal(PyOS_FSPath(object.ptr()));
  if (name.is_valid() && nb::isinstance<nb::str>(name)) {
    name = nb::steal(PyUnicode_EncodeFSDefault(name.ptr()));
  }
  if (!name.is_valid()) throw nb::python_error();
  auto encoded = nb::borrow<nb::bytes>(name);
  std::string path(encoded.c_str(), encoded.size());
  if (path.starts_with('/')) return {{}, std::move(path)};
  if (directory.empty()) directory = std::filesystem::current_path().string();
  return {{}, directory + '/' + path};
}

Source stamped_source(nb::handle object, const Status& stamp) {
  std::string directory;
  Source source = source_of(object, directory);
  if (stamp) source.stamp = std::bit_cast<Stamp>(*stamp);
  return source;
}

std::vector<Extent> extents_of(const Extents& table) {
  std::vector<Extent> extents;
  for (size_t i = 0; i < table.shape(0); ++i) {
    if (table(i, 0) < 0 || table(i, 1) < 0) {
      throw nb::value_error(
          "[open] The container has a negative offset or size.");
    }
    extents.push_back({u64(table(i, 0)), u64(table(i, 1))});
  }
  return extents;
}

PyImage make_mosaic(
    nb::object source, const Status& stamp, const Extents& extents,
    const Indices& starts, const Indices& places, std::array<u32, 2> shape,
    std::array<u32, 2> cell, const Hints& hints, const PyImage* like) {
  Mosaic mosaic{
      shape[0],
      shape[1],
      cell[0],
      cell[1],
      stamped_source(source, stamp),
      extents_of(extents),
      {starts.data(), starts.data() + starts.size()},
      {places.data(), places.data() + places.size()}};
  auto valid = [](u32 side) { return side > 0 && side < 1u << 31; };
  if (!std::ranges::all_of(shape, valid) || !std::ranges::all_of(cell, valid) ||
      starts.size() != places.size() + 1 ||
      std::ranges::adjacent_find(mosaic.places, std::greater_equal()) !=
          mosaic.places.end() ||
      !std::ranges::is_sorted(mosaic.starts) ||
      mosaic.starts.back() > mosaic.extents.size()) {
    throw nb::value_error("[open] The container's tiles do not fit its size.");
  }
  return {
      std::make_shared<Image>(
          std::move(mosaic), hints, like ? like->image.get() : nullptr),
      nb::make_tuple(source, like ? like->owner : nb::none())};
}

nb::dict description_of(const PyImage& self) {
  Description d;
  {
    WithoutGil release;
    d = describe(*self.image);
  }
  nb::dict out;
  out["shape"] = std::tuple(d.height, d.width, d.channels);
  out["tile_shape"] = std::tuple(d.tile_height, d.tile_width);
  out["type"] = Type(d.type);
  out["precision"] = d.precision;
  out["levels"] = d.levels;
  out["layers"] = d.layers;
  out["is_ht"] = d.is_ht;
  out["mct"] = d.mct;
  out["icc"] = nb::none();
  if (!d.icc.empty()) out["icc"] = nb::bytes(d.icc.data(), d.icc.size());
  return out;
}

// Height, width, type, and the sub-sampling of rows and columns against the
// finest component.
auto components_of(const PyImage& self, u32 reduce) {
  WithoutGil release;
  Codestream::Access access(self.image->first());
  Rendering rendering(access.headers(), {}, Color::Raw);
  std::vector<std::tuple<u32, u32, Type, u32, u32>> out;
  for (const Component& c : access.headers().main.components) {
    Rect r = access.headers().main.image.sampled(c.dx, c.dy).reduced(reduce);
    IntegerType type;
    type.add(c.precision);
    out.push_back(
        {r.height(), r.width(), type.type(), c.dy / rendering.dy,
         c.dx / rendering.dx});
  }
  return out;
}

// `convert` makes an mlx_j2k.Image of whatever else a source may be.
void make_batch(
    PyBatch* self, nb::list items, nb::handle image_type,
    nb::callable convert) {
  PyBatch batch;
  std::string directory;
  batch.plain.reserve(items.size());
  batch.images.reserve(items.size());
  for (nb::handle handle : items) {
    nb::object item = nb::borrow(handle);
    if (nb::isinstance<nb::bytes>(item) || nb::isinstance<nb::str>(item) ||
        nb::hasattr(item.type(), "__fspath__")) {
      batch.plain.push_back(source_of(item, directory));
      batch.images.emplace_back();
    } else {
      if (nb::isinstance(item, image_type)) {
        batch.has_images = true;
      } else {
        item = convert(item, batch.images.size());
      }
      batch.plain.emplace_back();
      batch.images.push_back(nb::cast<PyImage&>(item.attr("_native")).image);
    }
    batch.sources.append(item);
  }
  new (self) PyBatch(std::move(batch));
}

} // namespace

void bind_images(nb::module_& m) {
  nb::class_<Hints>(m, "Hints")
      .def(
          "__init__",
          [](Hints* self, Color color, std::optional<bool> is_signed,
             u32 bytes) { new (self) Hints{color, is_signed, bytes}; },
          "color"_a, "signed"_a.none(), "bytes"_a);

  nb::class_<PyImage>(m, "Image")
      .def(
          "__init__",
          [](PyImage* self, nb::object source, const Status& stamp,
             std::optional<Extents> extents, const Hints& hints) {
            Source from = stamped_source(source, stamp);
            if (extents) from.extents = extents_of(*extents);
            new (self) PyImage{
                std::make_shared<Image>(std::move(from), hints), source};
          },
          "source"_a, "stamp"_a.none(), "extents"_a.none(), "hints"_a)
      .def_static(
          "mosaic", make_mosaic, "source"_a, "stamp"_a.none(), "extents"_a,
          "starts"_a, "places"_a, "shape"_a, "cell"_a, "hints"_a,
          "like"_a.none())
      .def_static(
          "unreadable",
          [](std::string cause) {
            Source source{.failure = std::move(cause)};
            return PyImage{
                std::make_shared<Image>(std::move(source), Hints{}),
                nb::none()};
          })
      .def_prop_ro(
          "is_mosaic", [](PyImage& self) { return bool(self.image->mosaic); })
      .def("describe", description_of)
      .def("components", components_of);

  nb::class_<PyBatch>(m, "Batch")
      .def("__init__", make_batch)
      .def_ro("sources", &PyBatch::sources)
      .def_ro("has_images", &PyBatch::has_images)
      .def("image", [](PyBatch& self, size_t i) {
        return PyImage{self.image(i, true), self.sources[i]};
      });
}

} // namespace j2k
