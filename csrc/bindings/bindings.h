// The C++ core never touches a Python object. These wrappers hold the
// references that keep its memory alive, and release the GIL around its work.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "plan/planner.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace j2k {

// Calls `f`, which may wait for the GIL. Before 3.14, Python ends a daemon
// thread that wants it during exit by unwinding its stack, which aborts the
// process from a destructor. Such a thread is parked instead, as later versions
// do.
template <class F>
[[gnu::noinline]] void park_at_exit(F f) {
  struct Park {
    bool unwinding = true;
    ~Park() {
      while (unwinding) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } park;
  f();
  park.unwinding = false;
}

// Releases the GIL for a scope.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    park_at_exit([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

// Takes it back for a scope within that.
class WithGil {
 public:
  WithGil() {
    park_at_exit([this] { state_ = PyGILState_Ensure(); });
  }
  WithGil(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

// Calls a Python function, with any list of requests, for its list of answers.
inline nb::list ask(nb::handle function, nb::handle requests = {}) {
  PyObject* result;
  park_at_exit([&] {
    result =
        PyObject_CallFunctionObjArgs(function.ptr(), requests.ptr(), nullptr);
  });
  if (!result) throw nb::python_error();
  return nb::cast<nb::list>(nb::steal(result));
}

struct PySource {
  Source source;
  nb::object owner;
};

// Of bytes, a path or a mlx_j2k._read.blobs.Blob. `directory` is looked up once
// for a whole batch.
Source source_of(nb::handle object, std::string& directory);
std::vector<Extent> extents_of(nb::handle rows);

struct PyImage {
  std::shared_ptr<Image> image;
  nb::object owner;
};

struct PyBatch {
  PyBatch() = default;
  PyBatch(PyBatch&&) = default;

  std::vector<Source> plain; // where the user gave no Image
  std::vector<std::shared_ptr<Image>> images;
  nb::list sources;
  bool has_images = false; // which the user holds
  BatchReads reads;        // made for its shapes, and left for its next plan

  // An Image that is not kept is made, parsed and freed by one thread, so it
  // stays in that thread's cache.
  std::shared_ptr<Image> image(size_t i, bool keep) {
    if (images.at(i)) return images[i];
    auto made = std::make_shared<Image>(
        std::make_shared<Codestream>(plain[i], keep), Hints{});
    if (keep) images[i] = made;
    return made;
  }
};

struct PyPlan {
  PyPlan(PlannedBatch plan, nb::object batch, nb::list pixels)
      : plan(std::move(plan)),
        batch(std::move(batch)),
        pixels(std::move(pixels)) {}
  PyPlan(PyPlan&&) = default;

  PlannedBatch plan;
  nb::object batch;
  nb::list pixels; // that other codecs have decoded for it
  bool discarded = false;
};

// The memory of a dense array. DLPack would give a Metal handle instead.
class PyBuffer {
 public:
  explicit PyBuffer(nb::handle object, int flags = PyBUF_RECORDS) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags)) {
      throw nb::python_error();
    }
  }
  PyBuffer(const PyBuffer&) = delete;
  ~PyBuffer() { PyBuffer_Release(&view_); }

  void* data(u64 bytes) const {
    if (!PyBuffer_IsContiguous(&view_, 'C') || u64(view_.len) < bytes) {
      throw nb::value_error("the buffer is strided or too small");
    }
    return view_.buf;
  }

 private:
  Py_buffer view_;
};

// Has Python's `fetch` make the reads. It must outlive the result.
RemoteReads remote_reads(nb::handle fetch);

// Has Python's `decode` decode the cells, and adds their arrays to `pixels`.
// Both must outlive the result.
DecodeForeign foreign_decodes(nb::handle decode, nb::handle pixels);

// Of mlx_j2k._placements.Pyramid.
PyImage make_placed(nb::list levels, double tolerance);

void bind_sheets(nb::module_& m);
void bind_enums(nb::module_& m);
void bind_sources(nb::module_& m);
void bind_images(nb::module_& m);
void bind_plans(nb::module_& m);
void bind_gpu(nb::module_& m);

} // namespace j2k
