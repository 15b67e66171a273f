#include <nanobind/ndarray.h>

#include <utility>

#include "bindings/bindings.h"
#include "plan/description.h"
#include "plan/placements.h"
#include "plan/types.h"

namespace j2k {
namespace {

// Runs one task to its end, on this thread.
void in_rounds(nb::handle fetch, const std::function<void(Attempt&)>& task) {
  WithoutGil release;
  ThreadPool pool(1);
  Fetcher(pool, remote_reads(fetch)).run(1, [&](size_t, Attempt& attempt) {
    task(attempt);
  });
}

// The fields of Values, as `Values` in _placements.py has them.
using Entries = nb::ndarray<const i32, nb::ndim<1>, nb::c_contig>;
using PyValues = std::tuple<double, double, double, double, Entries, i32>;

void make_hints(
    Hints* self, Color color, std::optional<bool> is_signed, u32 bytes,
    const std::optional<PyValues>& values) {
  new (self) Hints{color, is_signed, bytes};
  if (!values) return;
  const auto& [scale, offset, low, high, table, first] = *values;
  self->values = std::make_shared<Values>(Values{
      scale,
      offset,
      low,
      high,
      {table.data(), table.data() + table.size()},
      first});
}

void make_image(
    PyImage* self, const PySource& from, const Hints& hints,
    std::optional<nb::bytes> index) {
  auto codestream =
      index ? std::make_shared<Codestream>(
                  from.source,
                  Index::load(
                      {static_cast<const u8*>(index->data()), index->size()}))
            : std::make_shared<Codestream>(from.source, true);
  new (self) PyImage{
      std::make_shared<Image>(std::move(codestream), hints), from.owner};
}

std::optional<nb::bytes> index_of(const PyImage& self, bool wait) {
  if (!self.image->codestream) return {};
  std::vector<u8> bytes;
  {
    WithoutGil release;
    if (auto index = self.image->codestream->index(wait)) bytes = index->save();
  }
  if (bytes.empty()) return {};
  return nb::bytes(bytes.data(), bytes.size());
}

nb::dict description_of(const PyImage& self, nb::handle fetch) {
  Description d;
  in_rounds(fetch, [&](Attempt& attempt) {
    if (auto found = describe(*self.image, attempt)) d = std::move(*found);
  });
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
auto components_of(const PyImage& self, u32 reduce, nb::handle fetch) {
  const Image& image = *self.image;
  std::vector<OpenSheet> sheets;
  in_rounds(fetch, [&](Attempt& attempt) {
    sheets = open_sheets(image, image.finest(), attempt, Color::Raw);
  });
  std::vector<std::tuple<u32, u32, Type, u32, u32>> out;
  for (const auto& [sheet, headers, hints, rendering] : sheets) {
    u32 factor = sheet ? sheet->fit.factor : 1;
    if (sheet &&
        (sheet->fit.linear || sheet->fit.nodata || (factor > 1 && reduce))) {
      fail(
          Fault::Unsupported,
          "a stack has changed its components; give one of its sources");
    }
    for (const Component& c : headers.main.components) {
      Rect r = headers.main.image.sampled(c.dx, c.dy).reduced(reduce);
      IntegerType type;
      type.add(c.precision);
      out.push_back(
          {r.height(), r.width(), type.type(), c.dy / rendering.dy * factor,
           c.dx / rendering.dx * factor});
    }
  }
  return out;
}

// `convert` makes an mlx_j2k.Image or File of whatever else a source may be.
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
      nb::object native = item.attr("_native");
      bool is_file = nb::isinstance<PySource>(native);
      batch.plain.push_back(
          is_file ? nb::cast<PySource&>(native).source : Source{});
      batch.images.push_back(
          is_file ? nullptr : nb::cast<PyImage&>(native).image);
    }
    batch.sources.append(item);
  }
  new (self) PyBatch(std::move(batch));
}

// Each image's height and width, or zeros if it cannot be opened.
auto shapes_of(PyBatch& self, ThreadPool& pool, nb::handle fetch) {
  size_t count = self.images.size();
  std::vector<i64> shapes(2 * count);
  Fetcher fetcher(pool, remote_reads(fetch), std::exchange(self.reads, {}));
  {
    WithoutGil release;
    fetcher.run(count, [&](size_t i, Attempt& attempt) {
      try {
        if (auto shape = shape_of(*self.image(i, false), attempt)) {
          std::ranges::copy(*shape, &shapes[2 * i]);
        }
      } catch (const Error&) { // which its decode will report
      }
    });
  }
  self.reads = std::move(fetcher.reads);
  return nb::ndarray<nb::numpy, i64>(shapes.data(), {count, 2}).cast();
}

} // namespace

void bind_images(nb::module_& m) {
  nb::class_<Hints>(m, "Hints")
      .def(
          "__init__", make_hints, "color"_a, "signed"_a.none(), "bytes"_a,
          "values"_a.none());

  nb::class_<PyImage>(m, "Image")
      .def("__init__", make_image, "source"_a, "hints"_a, "index"_a.none())
      .def_static("placed", make_placed)
      .def("index_so_far", index_of, "wait"_a)
      .def(
          "whole_index",
          [](PyImage& self, nb::handle fetch) {
            in_rounds(fetch, [&](Attempt& attempt) {
              read_all_headers(*self.image->codestream, attempt);
            });
            return index_of(self, true);
          })
      .def_prop_ro(
          "is_placed", [](PyImage& self) { return !self.image->codestream; })
      .def("describe", description_of)
      .def("components", components_of);

  nb::class_<PyBatch>(m, "Batch")
      .def("__init__", make_batch)
      .def_ro("sources", &PyBatch::sources)
      .def_ro("has_images", &PyBatch::has_images)
      .def("shapes", shapes_of)
      .def(
          "path",
          [](PyBatch& self, size_t i) {
            const std::string& path = self.plain.at(i).blob->name;
            return nb::bytes(path.data(), path.size());
          })
      .def("image", [](PyBatch& self, size_t i) {
        return PyImage{self.image(i, true), self.sources[i]};
      });
}

} // namespace j2k
