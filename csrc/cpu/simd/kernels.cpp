#include "cpu/simd/kernels.h"

#include "cpu/simd/vector.h"

namespace j2k::cpu::J2K_SIMD {

constinit const Kernels kKernels{kVectorBytes, decode_classic, decode_ht,
                                 run_store,    run_render,     run_resize};

} // namespace j2k::cpu::J2K_SIMD
