// Sources, and the reads that Python makes for us.

#include <nanobind/ndarray.h>

#include <filesystem>

#include "bindings/bindings.h"

namespace j2k {
namespace {

void make_source(
    PySource* self, nb::object blob, std::optional<std::array<u64, 5>> stamp,
    nb::handle extents, Wrapping wrapping, std::optional<u32> crc) {
  std::string directory;
  Source source = source_of(blob, directory);
  if (stamp) source.stamp = std::bit_cast<Stamp>(*stamp);
  if (!extents.is_none()) source.extents = extents_of(extents);
  source.wrapping = wrapping, source.crc = crc;
  new (self) PySource{std::move(source), std::move(blob)};
}

PySource make_unreadable(Fault fault, std::string cause) {
  Blob blob{Medium::Disk, "", nullptr, Error{fault, std::move(cause)}};
  return {{{}, std::make_shared<Blob>(std::move(blob))}, nb::none()};
}

// An answer is a cause of failure, or the bytes, the blob's size and its tag.
void take_answer(Fetch& fetch, nb::handle answer) {
  if (nb::try_cast(answer, fetch.got.failure)) return;
  auto [data, size, tag] = nb::cast<std::tuple<nb::object, u64, u64>>(answer);
  Extent& extent = fetch.got.extent;
  u64 length = min(extent.size, size - min(extent.offset, size));
  if (size > kLargestFile || nb::len(data) != length) {
    fetch.got.failure = "a read gave other bytes than were asked for";
    return;
  }
  PyBuffer buffer(data, PyBUF_RECORDS_RO);
  auto* from = static_cast<const u8*>(buffer.data(length));
  std::shared_ptr<u8[]> bytes(new u8[length]);
  std::copy_n(from, length, bytes.get());
  extent.size = length;
  fetch.got.bytes = std::move(bytes), fetch.stamp = Stamp{size, 0, 0, 0, tag};
}

} // namespace

Source source_of(nb::handle object, std::string& directory) {
  if (nb::isinstance<nb::bytes>(object)) {
    auto bytes = nb::borrow<nb::bytes>(object);
    return {{static_cast<const u8*>(bytes.data()), bytes.size()}};
  }
  if (!nb::isinstance<nb::str>(object) &&
      !nb::hasattr(object.type(), "__fspath__")) {
    auto key = nb::cast<nb::bytes>(object.attr("key"));
    return {
        {},
        std::make_shared<Blob>(Blob{
            nb::cast<Medium>(object.attr("medium")),
            {key.c_str(), key.size()},
            object.ptr()})};
  }
  nb::object name = nb::steal(PyOS_FSPath(object.ptr()));
  if (name.is_valid() && nb::isinstance<nb::str>(name)) {
    name = nb::steal(PyUnicode_EncodeFSDefault(name.ptr()));
  }
  if (!name.is_valid()) throw nb::python_error();
  auto encoded = nb::borrow<nb::bytes>(name);
  std::string path(encoded.c_str(), encoded.size());
  if (path.starts_with('/')) return Source::file(std::move(path));
  if (directory.empty()) directory = std::filesystem::current_path().string();
  return Source::file(directory + '/' + path);
}

std::vector<Extent> extents_of(nb::handle rows) {
  auto table =
      nb::cast<nb::ndarray<const i64, nb::shape<-1, 2>, nb::c_contig>>(rows);
  std::vector<Extent> extents(table.shape(0));
  for (size_t i = 0; i < extents.size(); ++i) {
    if (table(i, 0) < 0 || table(i, 1) < 0) {
      throw nb::value_error(
          "[open] The container has a negative offset or size.");
    }
    extents[i] = {
        min(u64(table(i, 0)), kLargestFile),
        min(u64(table(i, 1)), kLargestFile)};
  }
  return extents;
}

RemoteReads remote_reads(nb::handle fetch) {
  return [fetch](std::span<Fetch> fetches) {
    WithGil acquire;
    nb::list requests;
    for (const Fetch& each : fetches) {
      requests.append(
          nb::make_tuple(
              nb::handle(static_cast<PyObject*>(each.blob->handle)),
              each.got.extent.offset, each.got.extent.size));
    }
    nb::list answers = ask(fetch, requests);
    for (size_t i = 0; i < fetches.size(); ++i) {
      take_answer(fetches[i], answers[i]);
      answers[i] = nb::none(); // so that no more than one is in memory twice
    }
  };
}

void bind_sources(nb::module_& m) {
  nb::class_<PySource>(m, "Source")
      .def(
          "__init__", make_source, "blob"_a, "stamp"_a.none(),
          "extents"_a.none(), "wrapping"_a, "crc"_a.none())
      .def_static("unreadable", make_unreadable);
  m.def("same_version", [](std::array<u64, 5> a, std::array<u64, 5> b) {
    return std::bit_cast<Stamp>(a).matches(std::bit_cast<Stamp>(b));
  });
}

} // namespace j2k
