#include <deque>

#include "bindings/bindings.h"
#include "cpu/decode.h"

namespace j2k {
namespace {

// Only the main thread handles signals, so no other need take the GIL.
void make_pool(ThreadPool* self, unsigned threads, unsigned long main_thread) {
  new (self) ThreadPool(threads, [main_thread] {
    if (PyThread_get_thread_ident() != main_thread) return;
    nb::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals()) throw nb::python_error();
  });
}

using Flag = std::atomic<bool>;

// `arrays` is a list, or a function that makes one while the blocks are
// decoded. The result is nothing if it has been stopped. If `discard`, it then
// frees the tables of the plan, which for many small images is too slow for one
// thread.
std::optional<std::vector<u32>> decode_cpu(
    PyPlan& py, nb::object arrays, ThreadPool& pool,
    const std::string& simd_level, cpu::MemoryCache& cache, const Flag& stop,
    bool discard) {
  Plan& plan = py.plan;
  std::deque<PyBuffer> buffers;
  std::vector<void*> data(plan.groups.size());
  auto hold = [&](nb::list list) {
    for (size_t i = 0; i < data.size(); ++i) {
      data[i] =
          buffers.emplace_back(list[i]).data(plan.bytes_of(plan.groups[i]));
    }
  };
  const bool is_late = PyCallable_Check(arrays.ptr());
  if (!is_late) hold(nb::cast<nb::list>(arrays));
  WithoutGil release;
  auto corrupt = cpu::decode(plan, data, pool, simd_level, &cache, stop, [&] {
    if (!is_late) return;
    WithGil acquire;
    hold(ask(arrays));
  });
  if (stop) return {};
  if (discard) {
    py.discarded = true;
    pool.run_in_chunks(
        plan.pieces.size(), 16, [&](size_t i) { plan.pieces[i] = {}; });
  }
  return corrupt;
}

} // namespace
} // namespace j2k

NB_MODULE(_core, m) {
  using namespace j2k;
  // Python's daemon threads may rightly hold our objects until the very end.
  nb::set_leak_warnings(false);

  // Its arguments are the fault and the cause.
  PyObject* failure =
      PyErr_NewException("mlx_j2k._core.Failure", nullptr, nullptr);
  m.attr("Failure") = nb::handle(failure);
  nb::register_exception_translator(
      [](const std::exception_ptr& pointer, void* type) {
        try {
          std::rethrow_exception(pointer);
        } catch (const Error& error) {
          nb::tuple arguments = nb::make_tuple(error.fault, error.cause);
          PyErr_SetObject(static_cast<PyObject*>(type), arguments.ptr());
        }
      },
      failure);

  nb::class_<ThreadPool>(m, "ThreadPool").def("__init__", make_pool);
  nb::class_<cpu::MemoryCache>(m, "MemoryCache")
      .def(nb::init<>())
      .def("trim", &cpu::MemoryCache::trim);
  nb::class_<Flag>(m, "Flag").def(nb::init<>()).def("set", [](Flag& flag) {
    flag = true;
  });
  bind_enums(m);
  bind_sources(m);
  bind_sheets(m);
  bind_images(m);
  bind_plans(m);
  bind_gpu(m);
  m.def("limit_idle_tables", limit_idle_tables);
  m.def("simd_levels", cpu::simd_levels);
  m.def("decode_cpu", decode_cpu);
}
