# Sourced by the scripts beside this file.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
CXX=${CXX:-$(command -v clang++-19 || command -v clang++)}

# build TARGET FLAGS: builds it in $out, and writes the seeds to $out/seeds.
build() {
  out=$here/../../build/$1
  cmake -S "$here" -B "$out" -DCMAKE_CXX_COMPILER="$CXX" -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_CXX_FLAGS="-O1 -gline-tables-only $2" >/dev/null
  cmake --build "$out" --target "$1" --parallel "$(getconf _NPROCESSORS_ONLN)"
  PYTHONPATH=$here/.. python "$here/seeds.py" "$out/seeds"
}
