#include "cpu/simd/kernels.h"

#include "cpu/reference/reference.h"
#include "cpu/simd/classic_paths.h"

namespace j2k::cpu::J2K_SIMD {
namespace {

void decode_classic(const ClassicGroup& group, Runner& runner) {
  if constexpr (classic::kGroupLanes.count > 1) {
    if (group.jobs.size() > 1) return classic::decode_in_lanes(group, runner);
  }
  const BlockJob& job = group.jobs[0];
  if (!is_ordinary(*job.block)) return reference::decode_classic(job);
  classic::decode_alone(job, runner);
}

} // namespace

constinit const Kernels kKernels{
    classic::kGroupLanes, kHtLanes,  decode_classic, decode_ht, run_store,
    run_render,           run_resize};

} // namespace j2k::cpu::J2K_SIMD
