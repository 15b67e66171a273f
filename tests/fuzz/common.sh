# Sourced by the scripts beside this file.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
CXX=${CXX:-$(command -v clang++-19 || command -v clang++)}

# build TARGET ON|OFF FLAGS: builds it in $out, with or without the extension,
# and writes the seeds to $out/seeds. $CMAKE_ARGS may add settings.
build() {
  out=$here/../../build/$1
  cmake -S "$here" -B "$out" -DCMAKE_CXX_COMPILER="$CXX" -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_CXX_FLAGS="-O1 -gline-tables-only $3" -DJ2K_PYTHON="$2" \
    -DPython_EXECUTABLE="$(command -v python)" -DJ2K_PRECOMPILE=ON ${CMAKE_ARGS:-} >/dev/null
  cmake --build "$out" --target "$1" --parallel "$(getconf _NPROCESSORS_ONLN)"
  PYTHONPATH=$here/.. python "$here/seeds.py" "$out/seeds"
}
