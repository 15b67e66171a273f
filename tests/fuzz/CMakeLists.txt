# Built by the scripts beside this file, which choose the sanitizers.
cmake_minimum_required(VERSION 3.25)
project(mlx_j2k_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_subdirectory(../.. j2k EXCLUDE_FROM_ALL)
set_property(
  SOURCE ../../csrc/cpu/memory.cpp ../../csrc/common/table.cpp TARGET_DIRECTORY j2k
  PROPERTY COMPILE_DEFINITIONS J2K_EXACT_MEMORY)

add_executable(fuzz fuzz.cpp)
target_link_libraries(fuzz PRIVATE j2k)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)

add_executable(races races.cpp)
target_link_libraries(races PRIVATE j2k)
if(J2K_PYTHON)
  add_dependencies(races _core)
  # Little time is spent in the bindings, and much in optimising them.
  target_compile_options(_core PRIVATE -O0)
  target_compile_options(nanobind-static PRIVATE -O0)
endif()

# Code that this processor cannot run need only link, which is much quicker.
if(TARGET j2k_avx512)
  include(CheckCXXSourceRuns)
  check_cxx_source_runs(
    "int main() { return !__builtin_cpu_supports(\"avx512bw\"); }" HAS_AVX512)
  if(NOT HAS_AVX512)
    target_compile_options(j2k_avx512 PRIVATE -fno-sanitize=all -O0 -g0)
  endif()
endif()
