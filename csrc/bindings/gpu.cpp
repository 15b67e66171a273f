#include <nanobind/ndarray.h>

#include "bindings/bindings.h"
#include "gpu/part.h"

namespace j2k {
namespace {

struct PyPart {
  std::unique_ptr<gpu::Part> part;
  nb::object plan;
};

std::vector<PyPart> split(
    nb::object plan, ThreadPool& pool, u64 part_bytes, u64 part_coded_bytes,
    u64 part_classic_bytes, u32 schedulers, u32 columns, bool narrow) {
  const Plan& native = nb::cast<PyPlan&>(plan).plan;
  std::vector<std::unique_ptr<gpu::Part>> parts;
  {
    WithoutGil release;
    gpu::Device device{part_bytes, part_coded_bytes, part_classic_bytes,
                       schedulers, columns,          narrow};
    parts = gpu::Part::split(native, device, pool);
  }
  std::vector<PyPart> out;
  for (auto& part : parts) out.push_back({std::move(part), plan});
  return out;
}

// Fills `buffer`, and then calls `launch`; if `overlap`, meanwhile. If
// `discard`, it frees the plan's tables, so that no one can run it again.
nb::object fill(
    PyPart& self, nb::handle buffer, ThreadPool& pool, bool discard,
    std::optional<nb::callable> launch, bool overlap) {
  PyPlan& plan = nb::cast<PyPlan&>(self.plan);
  plan.discarded |= discard;
  std::function<void(size_t)> done_with;
  if (discard) done_with = [&](size_t i) { plan.plan.pieces[i] = {}; };
  gpu::Part& part = *self.part;
  PyBuffer memory(buffer);
  void* data = memory.data(part.status_offset() + part.status_bytes());
  // However this ends, no thread is left writing.
  struct Finisher {
    gpu::Part& part;
    ThreadPool& pool;
    ~Finisher() {
      WithoutGil release;
      part.finish(pool);
    }
  } finisher{part, pool};
  {
    WithoutGil release;
    part.start(static_cast<Quad*>(data), pool, done_with);
    if (!overlap) part.complete(pool);
  }
  return launch ? (*launch)() : nb::none();
}

// Spins for a while. A longer wait does not notice the time that waking takes.
void await_signal(PyPart& self, nb::handle buffer) {
  PyBuffer memory(buffer);
  u64 offset = self.part->done_offset();
  auto* done = static_cast<volatile u8*>(memory.data(offset + 1)) + offset;
  WithoutGil release;
  spin_until([&] { return *done != 0; }, std::chrono::milliseconds(20));
}

// A DLPack capsule for a dense array on a CUDA device. It keeps `owner` alive.
nb::ndarray<> cuda_capsule(
    uintptr_t address, const std::vector<size_t>& shape, u8 code, u8 bits,
    int device, nb::handle owner) {
  return {
      reinterpret_cast<void*>(address),
      shape.size(),
      shape.data(),
      owner,
      nullptr,
      {code, bits, 1},
      nb::device::cuda::value,
      device};
}

} // namespace

void bind_gpu(nb::module_& m) {
  nb::class_<PyPart>(m, "Part")
      .def_prop_ro(
          "done_offset", [](PyPart& p) { return p.part->done_offset(); })
      .def_prop_ro("quads", [](PyPart& p) { return p.part->quads(); })
      .def_prop_ro(
          "status_offset", [](PyPart& p) { return p.part->status_offset(); })
      .def_prop_ro(
          "status_bytes", [](PyPart& p) { return p.part->status_bytes(); })
      .def(
          "runs",
          [](PyPart& p) {
            std::vector<std::array<u32, 3>> runs;
            for (auto& r : p.part->runs())
              runs.push_back({r.group, r.images, r.rows});
            return runs;
          })
      .def_prop_ro("narrow", [](PyPart& p) { return p.part->narrow(); })
      .def_prop_ro(
          "device_bytes", [](PyPart& p) { return p.part->device_bytes(); })
      .def(
          "steps",
          [](PyPart& p) {
            std::vector<std::tuple<gpu::Kernel, u32, u32, u64, u64>> steps;
            for (auto& s : p.part->steps())
              steps.emplace_back(
                  s.kernel, s.kinds, s.header, s.threads, s.words);
            return steps;
          })
      .def(
          "fill", fill, "buffer"_a, "pool"_a, "discard"_a,
          "launch"_a = nb::none(), "overlap"_a = false)
      .def("await_signal", await_signal)
      .def("corrupt_images", [](PyPart& p, nb::handle status) {
        PyBuffer bytes(status);
        return p.part->corrupt_images(
            static_cast<const u8*>(bytes.data(p.part->status_bytes())));
      });
  m.def("split", split);
  m.def("cuda_capsule", cuda_capsule, nb::rv_policy::reference);
}

} // namespace j2k
