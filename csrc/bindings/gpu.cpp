#include <nanobind/ndarray.h>

#include "bindings/bindings.h"
#include "gpu/sub_batch.h"

namespace j2k {
namespace {

using gpu::SubBatch;

struct PySubBatch {
  std::unique_ptr<SubBatch> sub_batch;
  nb::object plan;
};

template <class T>
auto getter(T (SubBatch::*get)() const) {
  return [get](PySubBatch& self) { return (*self.sub_batch.*get)(); };
}

std::vector<PySubBatch> split(
    nb::object plan, ThreadPool& pool, u64 most_bytes, u64 most_coded_bytes,
    u64 most_classic_bytes, u32 schedulers, u32 columns, bool narrow) {
  const Plan& native = nb::cast<PyPlan&>(plan).plan;
  std::vector<std::unique_ptr<SubBatch>> sub_batches;
  {
    WithoutGil release;
    gpu::Device device{most_bytes, most_coded_bytes, most_classic_bytes,
                       schedulers, columns,          narrow};
    sub_batches = SubBatch::split(native, device, pool);
  }
  std::vector<PySubBatch> out;
  for (auto& sub_batch : sub_batches)
    out.push_back({std::move(sub_batch), plan});
  return out;
}

// Fills `buffer`, and then calls `launch`; if `overlap`, meanwhile. If
// `discard`, it frees the plan's tables, so that no one can run it again.
nb::object fill(
    PySubBatch& self, nb::handle buffer, ThreadPool& pool, bool discard,
    std::optional<nb::callable> launch, bool overlap) {
  PyPlan& plan = nb::cast<PyPlan&>(self.plan);
  plan.discarded |= discard;
  std::function<void(size_t)> done_with;
  if (discard) done_with = [&](size_t i) { plan.plan.pieces[i] = {}; };
  SubBatch& sub_batch = *self.sub_batch;
  PyBuffer memory(buffer);
  void* data = memory.data(sub_batch.staging_bytes());
  // However this ends, no thread is left writing.
  struct Finisher {
    SubBatch& sub_batch;
    ThreadPool& pool;
    ~Finisher() {
      WithoutGil release;
      sub_batch.finish(pool);
    }
  } finisher{sub_batch, pool};
  // Freeing slows the launches down. So it comes after them if the GPU is
  // waiting, but in a stream of batches it is the caller's time that counts.
  bool frees_last = launch && sub_batch.is_alone();
  {
    WithoutGil release;
    sub_batch.start(static_cast<Vec4*>(data), pool);
    if (!frees_last) sub_batch.start_freeing(pool, done_with);
    if (!overlap) sub_batch.complete(pool);
  }
  nb::object launched = launch ? (*launch)() : nb::none();
  if (frees_last) sub_batch.start_freeing(pool, done_with);
  return launched;
}

// Spins for a while, and gives false if that was not enough. A longer wait does
// not notice the time that waking takes.
bool await_signal(PySubBatch& self, nb::handle buffer) {
  PyBuffer memory(buffer);
  u64 offset = self.sub_batch->done_offset();
  auto* done = static_cast<u8*>(memory.data(offset + 1)) + offset;
  WithoutGil release;
  auto is_done = [&] { return __atomic_load_n(done, __ATOMIC_ACQUIRE) != 0; };
  return spin_until(is_done, std::chrono::milliseconds(20));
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
  nb::class_<PySubBatch>(m, "SubBatch")
      .def_prop_ro("narrow", getter(&SubBatch::narrow))
      .def_prop_ro("vec4s", getter(&SubBatch::vec4s))
      .def_prop_ro("done_offset", getter(&SubBatch::done_offset))
      .def_prop_ro("status_offset", getter(&SubBatch::status_offset))
      .def_prop_ro("status_bytes", getter(&SubBatch::status_bytes))
      .def_prop_ro("staging_bytes", getter(&SubBatch::staging_bytes))
      .def_prop_ro("device_bytes", getter(&SubBatch::device_bytes))
      .def(
          "outputs",
          [](PySubBatch& p) {
            std::vector<std::array<u32, 3>> outputs;
            for (auto& r : p.sub_batch->outputs())
              outputs.push_back({r.group, r.images, r.rows});
            return outputs;
          })
      .def(
          "launches",
          [](PySubBatch& p) {
            std::vector<std::tuple<gpu::Kernel, u32, u32, u64, u64>> launches;
            for (auto& s : p.sub_batch->launches())
              launches.emplace_back(
                  s.kernel, s.kinds, s.header, s.threads, s.words);
            return launches;
          })
      .def(
          "fill", fill, "buffer"_a, "pool"_a, "discard"_a,
          "launch"_a = nb::none(), "overlap"_a = false)
      .def("await_signal", await_signal)
      .def("corrupt_images", [](PySubBatch& p, nb::handle status) {
        PyBuffer bytes(status);
        return p.sub_batch->corrupt_images(
            static_cast<const u8*>(bytes.data(p.sub_batch->status_bytes())));
      });
  m.def("split", split);
  m.def("cuda_capsule", cuda_capsule, nb::rv_policy::reference);
}

} // namespace j2k
