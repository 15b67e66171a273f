// CUDA only: tells the host that the launches before it are done. A thread that
// spins on this knows a millisecond sooner than one that sleeps on an event.
#pragma once

#include "gpu/kernels/common.h"

namespace j2k {

FN void signal(Call call) {
  if (call.id == 0) *(volatile u8*)call.status = 1;
}

} // namespace j2k
