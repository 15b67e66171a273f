// Runs compiled kernels, one fiber per GPU thread and one threadgroup at a
// time. A SIMD group runs on until it meets a threadgroup barrier, and a lane
// until it meets a lane operation, so that threads drift as far apart as Metal
// allows.
//
// This file is linked with a sanitizer but never instrumented by it. It reads
// launches from stdin and writes their outputs to stdout: see worker.py.
#include "include/fibers.h"

#include <dlfcn.h>
#include <sanitizer/asan_interface.h>
#include <sanitizer/tsan_interface.h>
#include <sys/mman.h>
#include <sys/time.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

// Saves the callee-saved registers on this stack, and continues on another.
extern "C" void switch_stack(void** save, void* resume);
#if defined(__x86_64__)
constexpr int kSavedWords = 8, kReturnWord = 6;
asm(R"(.text
switch_stack:
  .irp r, rbp, rbx, r12, r13, r14, r15; push %\r; .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp r, r15, r14, r13, r12, rbx, rbp; pop %\r; .endr
  ret)");
#elif defined(__aarch64__)
constexpr int kSavedWords = 20, kReturnWord = 19;
asm(R"(.text
switch_stack:
  .irp r, "x29, x30", "x27, x28", "x25, x26", "x23, x24", "x21, x22", "x19, x20", "d14, d15", "d12, d13", "d10, d11", "d8, d9"
  stp \r, [sp, -16]!
  .endr
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  .irp r, "d8, d9", "d10, d11", "d12, d13", "d14, d15", "x19, x20", "x21, x22", "x23, x24", "x25, x26", "x27, x28", "x29, x30"
  ldp \r, [sp], 16
  .endr
  ret)");
#endif

extern "C" void AnnotateBenignRaceSized(
    const char* file, int line, const void* at, size_t bytes, const char* why);

namespace fibers {
namespace {

constexpr unsigned kLanes = 32, kMaxThreads = 256;
constexpr size_t kMaxThreadgroupBytes = 32768, kMaxVariables = 16;
constexpr size_t kStackBytes = 256 << 10, kGuardBytes = 64 << 10;

// WATCHED is the kind of Memory in which TSan looks for races. Metal's barriers
// order each kind separately, so each has a build of its own.
constexpr bool kAsan = ASAN;
constexpr unsigned kWatched = WATCHED;

struct Launch {
  uint32_t threads, group_size, reverse, seconds, inputs, outputs, path_bytes;
};

struct Fiber {
  void* stack;
  void* tsan;
  Fiber* next; // in its SIMD group's order; null for the last
  unsigned index;
};

// Where a thread stopped. A null `site` is the end of the kernel.
struct Stop {
  const void* site;
  int argument;
  bool operator==(const Stop&) const = default;
};

Launch launch;
void (*kernel)(void** buffers, unsigned group, unsigned size, unsigned index);
std::vector<void*> buffers;
unsigned group;

Fiber scheduler, threads[kMaxThreads], *current = &scheduler, *first_lane;
Stop last_stop;

// Early lanes reach the next meeting before late ones have left this one, so
// what a meeting shares comes in pairs, chosen by the parity of a count.
unsigned lane_meetings, lane_values[2][kLanes];
struct Barrier {
  unsigned passed[kMaxThreads];
  char tsan_tokens[kMaxThreads / kLanes][2];
} simd_barriers, group_barriers;
char start_token, end_token;

// Each variable is at the start of a slot whose remainder ASan guards.
alignas(64) char variables[kMaxVariables][4 * kMaxThreadgroupBytes];
size_t variable_bytes[kMaxVariables];

void release(void* token) {
  if constexpr (kWatched) __tsan_release(token);
}

void acquire(void* token) {
  if constexpr (kWatched) __tsan_acquire(token);
}

[[gnu::always_inline]] inline void switch_to(Fiber* to) {
  Fiber* from = current;
  current = to;
  if constexpr (kWatched) {
    __tsan_switch_to_fiber(to->tsan, __tsan_switch_to_fiber_no_sync);
  }
  switch_stack(&from->stack, to->stack);
}

// Runs the SIMD group's other lanes up to `stop`, and then `afterwards`.
[[gnu::always_inline]] inline void meet(Stop stop, Fiber* afterwards) {
  if (current == first_lane) last_stop = stop;
  if (stop != last_stop) fail("the lanes of a SIMD group diverge");
  if (!current->next) ++lane_meetings;
  switch_to(current->next ? current->next : afterwards);
}

[[gnu::always_inline]] inline const unsigned* exchange(Stop stop, unsigned x) {
  unsigned* values = lane_values[lane_meetings & 1];
  values[current->index % kLanes] = x;
  meet(stop, first_lane);
  return values;
}

void pass(
    Barrier& barrier, unsigned party, unsigned memories, const void* site,
    Fiber* afterwards) {
  if (!(memories & kWatched)) return meet({site, 0}, afterwards);
  void* token =
      &barrier.tsan_tokens[party][barrier.passed[current->index]++ & 1];
  release(token);
  meet({site, 0}, afterwards);
  acquire(token);
}

[[noreturn]] void thread_main() {
  for (;;) {
    acquire(&start_token);
    kernel(buffers.data(), group, launch.group_size, current->index);
    release(&end_token);
    meet({}, &scheduler);
  }
}

void create(Fiber& fiber, unsigned index) {
  auto* stack = static_cast<char*>(mmap(
      nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
      -1, 0));
  if (stack == MAP_FAILED) fail("no memory for a stack");
  mprotect(stack, kGuardBytes, PROT_NONE);
  // Staggered, or the tops of all stacks would compete for one cache set.
  char* top = stack + kStackBytes - 384 * (index % kLanes);
  void** saved = reinterpret_cast<void**>(top) - kSavedWords;
  saved[kReturnWord] = reinterpret_cast<void*>(thread_main);
  fiber = {saved, nullptr, nullptr, index};
  if constexpr (kWatched) fiber.tsan = __tsan_create_fiber(0);
}

// The i-th of n, in the launch's order.
unsigned ordered(unsigned i, unsigned n) {
  return launch.reverse ? n - 1 - i : i;
}

void run_group() {
  for (unsigned i = 0; i < kMaxVariables; ++i) {
    std::memset(variables[i], 0xA5, variable_bytes[i]);
  }
  simd_barriers = group_barriers = {};
  release(&start_token);
  Stop stop{};
  do {
    for (unsigned i = 0; i < launch.group_size; i += kLanes) {
      first_lane = &threads[ordered(i, launch.group_size)];
      switch_to(first_lane);
      if (i == 0) stop = last_stop;
      if (last_stop != stop) fail("SIMD groups diverge at a barrier");
    }
  } while (stop.site);
  acquire(&end_token);
}

void run_launch() {
  for (unsigned i = 0; i < launch.group_size; ++i) {
    unsigned index = ordered(i, launch.group_size);
    if (!threads[index].stack) create(threads[index], index);
    bool last = i % kLanes == kLanes - 1;
    threads[index].next =
        last ? nullptr : &threads[ordered(i + 1, launch.group_size)];
  }
  itimerval limit{{}, {launch.seconds, 0}};
  setitimer(ITIMER_VIRTUAL, &limit, nullptr);
  unsigned groups = launch.threads / launch.group_size;
  for (unsigned i = 0; i < groups; ++i) {
    group = ordered(i, groups);
    run_group();
  }
  for (unsigned i = 0; i < kMaxVariables; ++i) {
    if constexpr (kAsan) {
      __asan_poison_memory_region(variables[i], variable_bytes[i]);
    }
    variable_bytes[i] = 0;
  }
}

void start_sanitizer() {
  if constexpr (kAsan) __asan_poison_memory_region(variables, sizeof variables);
  if constexpr (kWatched) {
    scheduler.tsan = __tsan_get_current_fiber();
    auto ignore = [](uintptr_t from, uintptr_t to) {
      AnnotateBenignRaceSized("", 0, (void*)from, to - from, "");
    };
    uintptr_t begin = uintptr_t(variables), end = begin + sizeof variables;
    if (kWatched == DEVICE_MEMORY) return ignore(begin, end);
    ignore(1, begin);
    ignore(end, UINTPTR_MAX / 2);
  }
}

void receive(void* to, size_t bytes) {
  if (std::fread(to, 1, bytes, stdin) != bytes) std::_Exit(0);
}

void serve() {
  receive(&launch, sizeof launch);
  std::string path(launch.path_bytes, 0);
  receive(path.data(), path.size());
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (!library) fail(dlerror());
  kernel = reinterpret_cast<decltype(kernel)>(dlsym(library, "run_thread"));

  std::vector<uint64_t> sizes(launch.inputs + launch.outputs);
  receive(sizes.data(), sizes.size() * sizeof(uint64_t));
  for (uint64_t size : sizes) {
    buffers.push_back(std::malloc(size));
    receive(buffers.back(), size);
  }
  run_launch();
  std::fputc('.', stdout);
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (i >= launch.inputs) std::fwrite(buffers[i], 1, sizes[i], stdout);
    std::free(buffers[i]);
  }
  buffers.clear();
  std::fflush(stdout);
}

} // namespace

unsigned shuffle(unsigned value, unsigned lane) {
  if (lane >= kLanes) fail("a shuffle from a lane that does not exist");
  return exchange({__builtin_return_address(0), 0}, value)[lane];
}

unsigned shift(unsigned value, int distance) {
  unsigned lane = current->index % kLanes + distance;
  auto* values = exchange({__builtin_return_address(0), distance}, value);
  return lane < kLanes ? values[lane] : value;
}

bool any(bool value) {
  auto* values = exchange({__builtin_return_address(0), 0}, value);
  unsigned result = 0;
  for (unsigned lane = 0; lane < kLanes; ++lane) result |= values[lane];
  return result;
}

void simd_barrier(unsigned memories) {
  pass(
      simd_barriers, current->index / kLanes, memories,
      __builtin_return_address(0), first_lane);
}

void group_barrier(unsigned memories) {
  pass(group_barriers, 0, memories, __builtin_return_address(0), &scheduler);
}

void* threadgroup_variable(unsigned index, unsigned long bytes) {
  if (index >= kMaxVariables) fail("too many threadgroup variables");
  if (!variable_bytes[index]) {
    variable_bytes[index] = bytes;
    size_t total = 0;
    for (size_t size : variable_bytes) total += (size + 15) / 16 * 16;
    if (total > kMaxThreadgroupBytes) fail("over 32 KB of threadgroup memory");
    if constexpr (kAsan) __asan_unpoison_memory_region(variables[index], bytes);
    // Not memset, which TSan would count as this thread's write.
    volatile char* variable = variables[index];
    for (size_t i = 0; i < bytes; ++i) variable[i] = char(0xA5);
  }
  return variables[index];
}

void fail(const char* reason) {
  std::fprintf(
      stderr, "%s (threadgroup %u, thread %u)\n", reason, group,
      current->index);
  std::_Exit(1);
}

} // namespace fibers

int main() {
  fibers::start_sanitizer();
  for (;;) fibers::serve();
}
