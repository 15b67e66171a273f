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

// Releases the GIL for a scope. Before 3.14, Python ends a daemon thread that
// wants it back during exit by unwinding its stack, which aborts the process
// from a destructor. Such a thread is parked instead, as later versions do.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() { restore(); }

 private:
  [[gnu::noinline]] void restore() {
    struct Park {
      bool unwinding = true;
      ~Park() {
        while (unwinding) std::this_thread::sleep_for(std::chrono::hours(1));
      }
    } park;
    PyEval_RestoreThread(state_);
    park.unwinding = false;
  }

  PyThreadState* state_;
};

struct PyImage {
  std::shared_ptr<Image> image;
  nb::object owner;
};

struct PyBatch {
  std::vector<Source> plain; // where the user gave no Image
  std::vector<std::shared_ptr<Image>> images;
  nb::list sources;
  bool has_images = false; // which the user holds

  // One that is not kept is made, parsed and freed by one thread, in its cache.
  std::shared_ptr<Image> image(size_t i, bool keep) {
    if (images.at(i)) return images[i];
    auto made = std::make_shared<Image>(plain[i], Hints{});
    if (keep) images[i] = made;
    return made;
  }
};

struct PyPlan {
  PyPlan(PlannedBatch plan, nb::object batch)
      : plan(std::move(plan)), batch(std::move(batch)) {}
  PyPlan(PyPlan&&) = default;

  PlannedBatch plan;
  nb::object batch;
  bool discarded = false;
};

// The memory of a dense array. DLPack would give a Metal handle instead.
class PyBuffer {
 public:
  explicit PyBuffer(nb::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_RECORDS)) {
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

void bind_enums(nb::module_& m);
void bind_images(nb::module_& m);
void bind_plans(nb::module_& m);
void bind_gpu(nb::module_& m);

} // namespace j2k
