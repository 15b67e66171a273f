#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>

#include <utility>

#include "bindings/bindings.h"
#include "codestream/parse_cache.h"

namespace j2k {
namespace {

// One row for all images, or one for each. The Python side has checked them.
template <class T>
using OptionRows =
    std::optional<nb::ndarray<const T, nb::ndim<2>, nb::c_contig>>;

struct PyOptions {
  Options options;
  OptionRows<float> scale, offset; // which the requests point into
};

template <class T, class F>
void set_rows(Options& options, const OptionRows<T>& rows, F set) {
  if (!rows || !rows->size()) return;
  size_t count = rows->shape(0), width = rows->shape(1);
  if (count > options.requests.size()) {
    options.requests.resize(count, Request(options.requests[0]));
  }
  for (size_t i = 0; i < options.requests.size(); ++i) {
    set(options.requests[i],
        std::span(rows->data() + i % count * width, width));
  }
}

void make_options(
    PyOptions* self, OptionRows<i64> region, OptionRows<i64> reduce,
    OptionRows<i64> layers, OptionRows<i64> color, OptionRows<i64> is_signed,
    OptionRows<i64> flip, OptionRows<float> scale, OptionRows<float> offset,
    OptionRows<float> clip, std::vector<u32> channels,
    std::optional<std::array<u32, 2>> size, bool nearest,
    std::optional<Type> type, std::vector<double> fill, bool planar,
    bool components) {
  Options& o = (new (self) PyOptions{{}, scale, offset})->options;
  o.requests.resize(1);
  set_rows(o, region, [](Request& r, auto v) {
    if (v[2]) r.region = Region{v[0], v[1], v[2], v[3]};
  });
  set_rows(o, reduce, [](Request& r, auto v) {
    r.reduce = v[0] < 0 ? std::nullopt : std::optional(u32(v[0]));
  });
  set_rows(o, layers, [](Request& r, auto v) { r.layers = u32(v[0]); });
  set_rows(o, color, [](Request& r, auto v) { r.color = Color(v[0]); });
  set_rows(o, is_signed, [](Request& r, auto v) {
    r.is_signed = v[0] < 0 ? std::nullopt : std::optional(v[0] > 0);
  });
  set_rows(
      o, flip, [](Request& r, auto v) { r.flip_y = v[0], r.flip_x = v[1]; });
  set_rows(o, scale, [](Request& r, auto v) { r.scale = v; });
  set_rows(o, offset, [](Request& r, auto v) { r.offset = v; });
  set_rows(o, clip, [](Request& r, auto v) { r.low = v[0], r.high = v[1]; });
  o.scaled = scale || offset, o.clipped = bool(clip);
  o.channels = std::move(channels), o.size = size;
  o.nearest = nearest && size;
  o.all_have_their_size =
      std::ranges::all_of(o.requests, [&](const Request& r) {
        return r.region && o.has_its_size(*r.region) && !r.reduce.value_or(0);
      });
  if (!fill.empty()) o.fill = std::move(fill);
  o.type = type, o.planar = planar, o.components = components;
}

PyPlan plan_batch(
    nb::object batch, const PyOptions& given, ThreadPool& pool, bool strict,
    u64 max_samples, u64 piece_samples, bool keep_parses,
    const std::map<u32, std::string>& corrupt, nb::handle fetch,
    nb::handle decode, bool keep_cells) {
  PyBatch& images = nb::cast<PyBatch&>(batch);
  size_t count = images.plain.size();
  auto image = [&](size_t i) { return images.image(i, keep_parses); };
  Options options = given.options;
  options.strict = strict, options.keep_parses = keep_parses;
  options.keep_cells = keep_cells;
  options.max_samples = max_samples, options.piece_samples = piece_samples;
  for (auto& [index, cause] : corrupt) {
    options.requests.resize(count, Request(options.requests[0]));
    options.requests.at(index).known_error = Error{Fault::Corrupt, cause};
  }
  PlannedBatch plan;
  nb::list pixels;
  BatchReads reads = std::exchange(images.reads, {});
  {
    WithoutGil release;
    Fetcher fetcher(pool, remote_reads(fetch), std::move(reads));
    plan = make_plan(
        count, image, options, pool, fetcher, foreign_decodes(decode, pixels));
  }
  return {std::move(plan), std::move(batch), std::move(pixels)};
}

auto by_index(const std::vector<std::optional<Error>>& errors) {
  std::map<u32, std::tuple<Fault, std::string>> out;
  for (u32 i = 0; i < errors.size(); ++i) {
    if (errors[i]) out[i] = {errors[i]->fault, errors[i]->cause};
  }
  return out;
}

} // namespace

void bind_plans(nb::module_& m) {
  nb::class_<PyOptions>(m, "Options")
      .def(
          "__init__", make_options, "region"_a = nb::none(),
          "reduce"_a = nb::none(), "layers"_a = nb::none(),
          "color"_a = nb::none(), "signed"_a = nb::none(),
          "flip"_a = nb::none(), "scale"_a = nb::none(),
          "offset"_a = nb::none(), "clip"_a = nb::none(),
          "channels"_a = std::vector<u32>(), "size"_a = nb::none(),
          "resample"_a = false, "dtype"_a = nb::none(),
          "fill"_a = std::vector<double>(), "layout"_a = false,
          "components"_a = false);

  nb::class_<PyPlan>(m, "Plan")
      .def_prop_ro("type", [](PyPlan& p) { return p.plan.type; })
      .def_prop_ro(
          "written_type", [](PyPlan& p) { return Type(p.plan.format.type); })
      .def_prop_ro("is_mapped", [](PyPlan& p) { return p.plan.is_mapped; })
      .def_ro("discarded", &PyPlan::discarded)
      .def_prop_ro("needs_cores", [](PyPlan& p) { return p.plan.needs_cores; })
      .def_prop_ro("planar", [](PyPlan& p) { return p.plan.planar; })
      .def_prop_ro(
          "workload",
          [](PyPlan& p) {
            auto [samples, classic_bytes, ht_bytes] = p.plan.workload;
            return std::tuple(samples, classic_bytes, ht_bytes);
          })
      .def(
          "unchanged_without",
          [](PyPlan& p, const std::vector<u32>& failed) {
            return p.plan.unchanged_without(failed);
          })
      .def_prop_ro("parses", [](PyPlan& p) { return p.plan.parses; })
      .def_prop_ro("bytes_read", [](PyPlan& p) { return p.plan.read.bytes; })
      .def_prop_ro("reads", [](PyPlan& p) { return p.plan.read.reads; })
      .def_prop_ro("rounds", [](PyPlan& p) { return p.plan.read.rounds; })
      .def("errors", [](PyPlan& p) { return by_index(p.plan.errors); })
      .def("warnings", [](PyPlan& p) { return by_index(p.plan.warnings); })
      .def(
          "shapes",
          [](PyPlan& p) {
            std::vector<std::tuple<size_t, u32, u32, u32>> shapes;
            for (const Group& g : p.plan.groups) {
              size_t n = g.images.size();
              shapes.push_back(
                  p.plan.planar ? std::tuple(n, g.channels, g.height, g.width)
                                : std::tuple(n, g.height, g.width, g.channels));
            }
            return shapes;
          })
      .def("indices", [](PyPlan& p, size_t group) {
        return p.plan.groups.at(group).images;
      });
  m.def(
      "plan", plan_batch, "batch"_a, "options"_a, "pool"_a, "strict"_a,
      "max_samples"_a, "piece_samples"_a, "keep_parses"_a, "corrupt"_a,
      "fetch"_a = nb::none(), "decode"_a = nb::none(), "keep_cells"_a = true);

  using Release = nb::call_guard<WithoutGil>;
  nb::class_<ParseCache>(m, "ParseCache")
      .def(nb::init<>())
      .def(
          "touch",
          [](ParseCache& self, const PyBatch& batch, size_t limit) {
            return self.touch(batch.images, limit);
          },
          Release())
      .def("trim", &ParseCache::trim, Release());
}

} // namespace j2k
