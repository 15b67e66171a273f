cmake_minimum_required(VERSION 3.25)
project(mlx_j2k LANGUAGES CXX)

option(J2K_WERROR "Treat warnings as errors" OFF)
option(J2K_PYTHON "Build the Python extension" ON)
option(J2K_TESTS "Build the programs of tests/native" OFF)
option(J2K_PRECOMPILE "Build faster, though a missing #include may go unseen" OFF)
set(J2K_ONLY_LEVEL "" CACHE STRING "The one SIMD level to build, for a quick check")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

# Every fused multiply-add is spelt out, so that the back ends round alike.
add_library(j2k_settings INTERFACE)
target_include_directories(j2k_settings INTERFACE csrc)
target_compile_options(
  j2k_settings INTERFACE -Wall -Wextra -Wno-psabi -ffp-contract=off
                         $<$<BOOL:${J2K_WERROR}>:-Werror>)

file(GLOB sources CONFIGURE_DEPENDS csrc/*/*.cpp csrc/cpu/reference/*.cpp)
list(FILTER sources EXCLUDE REGEX "csrc/bindings/")
add_library(j2k STATIC ${sources})
target_link_libraries(j2k PUBLIC j2k_settings Threads::Threads)
if(J2K_PRECOMPILE)
  target_precompile_headers(
    j2k PRIVATE <algorithm> <array> <atomic> <chrono> <cmath> <condition_variable>
    <functional> <map> <memory> <mutex> <optional> <span> <sstream> <thread>
    <unordered_map> <vector>)
endif()
if(J2K_ONLY_LEVEL)
  set_property(
    SOURCE csrc/cpu/decode.cpp
    PROPERTY COMPILE_DEFINITIONS J2K_ONLY_LEVEL=${J2K_ONLY_LEVEL}
             J2K_ONLY_LEVEL_NAME="${J2K_ONLY_LEVEL}")
endif()

# The linker keeps the first copy of an inline function that several levels
# share, so they are added from the most portable up.
file(GLOB simd_sources CONFIGURE_DEPENDS csrc/cpu/simd/*.cpp)
function(add_simd_level name)
  if(J2K_ONLY_LEVEL AND NOT name STREQUAL J2K_ONLY_LEVEL)
    return()
  endif()
  string(TOUPPER ${name} upper)
  add_library(j2k_${name} OBJECT ${simd_sources})
  target_link_libraries(j2k_${name} PRIVATE j2k_settings)
  target_compile_definitions(j2k_${name} PRIVATE J2K_SIMD=${name} J2K_${upper})
  target_compile_options(j2k_${name} PRIVATE ${ARGN})
  target_sources(j2k PRIVATE $<TARGET_OBJECTS:j2k_${name}>)
endfunction()
add_simd_level(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_simd_level(avx2 -march=x86-64-v3)
  add_simd_level(avx512 -march=x86-64-v4 -mprefer-vector-width=512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "arm64|aarch64")
  add_simd_level(neon)
endif()

if(J2K_PYTHON)
  find_package(
    Python 3.11 REQUIRED
    COMPONENTS Interpreter Development.Module)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT
    OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_package(nanobind CONFIG REQUIRED)
  file(GLOB bindings CONFIGURE_DEPENDS csrc/bindings/*.cpp)
  nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${bindings})
  target_link_libraries(_core PRIVATE j2k)
  install(TARGETS _core LIBRARY DESTINATION mlx_j2k)
  install(DIRECTORY csrc/portable csrc/gpu/kernels DESTINATION mlx_j2k/_source)
endif()

if(J2K_TESTS)
  add_subdirectory(tests/native)
endif()
