// What a kernel on the host asks of fibers.cpp.
#pragma once

namespace fibers {

enum Memory : unsigned { DEVICE_MEMORY = 1, THREADGROUP_MEMORY = 2 };

// The threads that take part must all make the same call. The attributes stop
// the compiler from copying or merging calls, so that a return address tells.
#define FIBERS_COLLECTIVE __attribute__((convergent, nomerge, noinline))

FIBERS_COLLECTIVE unsigned shuffle(unsigned value, unsigned lane);
FIBERS_COLLECTIVE unsigned shift(unsigned value, int distance);
FIBERS_COLLECTIVE bool any(bool value);
FIBERS_COLLECTIVE void simd_barrier(unsigned memories);
FIBERS_COLLECTIVE void group_barrier(unsigned memories);

// The kernel's threadgroup variable number `index`, full of junk.
void* threadgroup_variable(unsigned index, unsigned long bytes);

#ifdef __OPENCL_CPP_VERSION__
[[noreturn]] void fail(__constant const char* reason);
#else
[[noreturn]] void fail(const char* reason);
#endif

} // namespace fibers
