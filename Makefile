# Each target sets up .venv and rebuilds the package in it as needed.
#
#   make demo      decode photographs into contact-sheet.png
#   make test      the tests; ARGS goes to pytest, as in ARGS='-k wavelet'
#   make test-all  every check, the slow ones too (see docs/testing.md)
#   make bench     time the workloads beside other decoders; takes ARGS
#   make model     model the cycles of NEON and AVX2, with qemu and LLVM; takes ARGS
#   make lint      check formatting, lint and types

BIN := .venv/bin
JOBS := $(shell getconf _NPROCESSORS_ONLN)

PYTHON ?= $(shell for python in python3 python3.15 python3.14 python3.13 python3.12 python3.11; do \
  $$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
  && echo $$python && break; done)

# MLX brings Metal on a Mac. Its CUDA builds need compute capability 7.5, and
# driver 580 for CUDA 13 or 550 for CUDA 12.
ifeq ($(shell uname),Darwin)
MLX ?= mlx
else
MLX_BACKEND ?= $(or $(shell \
  nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
  | awk -F, 'NR == 1 && $$2 + 0 >= 7.5 && $$1 + 0 >= 550 \
    { print ($$1 + 0 >= 580 ? "cuda13" : "cuda12") }'),cpu)
MLX ?= mlx[$(MLX_BACKEND)]
endif

# Folders are listed too, so that removing a file rebuilds.
SOURCES := CMakeLists.txt $(shell find csrc python tests/native -name __pycache__ -prune -o -print)
CXX_FILES = $(shell find csrc tests bench -name '*.cpp' -o -name '*.h' -o -name metal_stdlib)

# QUICK=1, as in CI, shortens the checks of the other builds.
ifdef QUICK
MACOS_OPTIMIZE = -O0 -fno-sanitize=undefined
FUZZ_LEVEL = $(if $(filter x86_64,$(shell uname -m)),avx2,neon)
RACE_LEVEL = baseline
NEON_TESTS = --exclude-regex read_errors
else
MACOS_OPTIMIZE = -O1
endif

PYTEST = $(BIN)/python -m pytest -n $(JOBS) --dist worksteal

.PHONY: demo test test-all bench model lint clean
.PHONY: macos-check neon-check sanitizer-check fuzz-check race-check

demo: .venv/.package
	$(BIN)/python examples/contact_sheet.py

test: .venv/.package build/samples
	$(BIN)/ctest --test-dir build/package/tests/native --output-on-failure --no-tests=error -j $(JOBS)
	$(PYTEST) $(ARGS)

test-all: FUZZ_SECONDS = 600
test-all: lint test macos-check neon-check sanitizer-check
	$(PYTEST) -m slow

bench: .venv/.package
	$(BIN)/python -m bench $(ARGS)

model: .venv/.package
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m bench.model $(ARGS)

lint: .venv/.package .venv/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)

# Compiles for Apple silicon against libc++. Linking would first build libc++.
macos-check: .venv/.build .venv/.macos
	find csrc -type d -exec mkdir -p build/macos/{} \;
	nanobind=$$($(BIN)/python -c 'import nanobind; print(nanobind.include_dir())') && \
	python=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))') && \
	find csrc -name '*.cpp' | xargs -P $(JOBS) -I {} $(BIN)/python -m ziglang c++ \
	  -target aarch64-macos.14.0 -mcpu=apple_m1 -std=c++20 $(MACOS_OPTIMIZE) -g0 \
	  -Wall -Wextra -Werror -DJ2K_SIMD=neon -DJ2K_NEON \
	  -Icsrc -isystem "$$nanobind" -isystem "$$python" -c {} -o build/macos/{}.o

neon-check: .venv/.build build/samples
	$(BIN)/cmake -S . -B build/neon -G Ninja -DCMAKE_MAKE_PROGRAM="$(CURDIR)/$(BIN)/ninja" \
	  --toolchain tests/native/aarch64.cmake -DJ2K_PYTHON=OFF -DJ2K_TESTS=ON -DJ2K_WERROR=ON \
	  -DJ2K_PRECOMPILE=ON
	$(BIN)/cmake --build build/neon -j $(JOBS)
	$(BIN)/ctest --test-dir build/neon/tests/native --output-on-failure --no-tests=error \
	  -j $(JOBS) $(NEON_TESTS)

sanitizer-check: fuzz-check race-check

FUZZ_SECONDS = 30
fuzz-check: .venv/.package
	PATH="$(CURDIR)/$(BIN):$$PATH" CMAKE_ARGS=-DJ2K_ONLY_LEVEL=$(FUZZ_LEVEL) \
	  tests/fuzz/run $(FUZZ_SECONDS)

race-check: .venv/.package
	PATH="$(CURDIR)/$(BIN):$$PATH" CMAKE_ARGS=-DJ2K_ONLY_LEVEL=$(RACE_LEVEL) \
	  tests/fuzz/run-tsan

clean:
	rm -rf .venv build

.venv/.created:
	$(or $(PYTHON),$(error Python 3.11 or later is needed: set PYTHON to its path)) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1' '$(MLX)$(if $(MLX_VERSION),==$(MLX_VERSION))'
	touch $@

.venv/.build .venv/.lint .venv/.macos: .venv/.%: pyproject.toml .venv/.created
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

.venv/.package: .venv/.build $(SOURCES)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m pip install --quiet --no-build-isolation \
	  -C build-dir=build/package -C cmake.define.J2K_TESTS=ON '.[test]'
	touch $@

build/samples: .venv/.package $(shell find tests/support -name '*.py')
	rm -rf $@
	PYTHONPATH=tests $(BIN)/python tests/native/write_samples.py $@
