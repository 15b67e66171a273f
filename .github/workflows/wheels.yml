# Builds a wheel from the sdist for each platform and Python, and tests it there.
# Apple's GPU has jobs of its own, so that a fault there fails no wheel.
name: Wheels

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v7
        with:
          name: sdist
          path: dist/*.tar.gz

  wheel:
    needs: sdist
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
        python: ["3.11", "3.12", "3.13", "3.14", "3.15"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      PYTHON_VERSION: ${{ matrix.python }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v8
        with:
          name: sdist
          path: dist
      - name: Build
        run: CIBW_BUILD="cp${PYTHON_VERSION/./}-*" pipx run cibuildwheel dist/*.tar.gz
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.os }}-${{ matrix.python }}
          path: wheelhouse/*.whl
      - name: Install the tests' tools
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y clang-19 libclang-rt-19-dev libopenjp2-tools
          python -m pip install 'mlx[cpu]'
      - name: Install the wheel
        run: python -m pip install --only-binary scikit-image "$(ls wheelhouse/*.whl)[test]"
      - name: Keep every Python process off Apple's GPU
        if: runner.os == 'macOS'
        run: |
          packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
          echo 'import mlx.core as mx; mx.set_default_device(mx.cpu)' >"$packages/cpu.pth"
          echo 'PYTEST_ADDOPTS=-k "not metal and not doctor"' >>"$GITHUB_ENV"
      - name: Test
        run: python -m pytest -n auto --dist worksteal

  metal-compiler:
    runs-on: macos-26
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - id: install
        run: python -m pip install ".[test]"
      - name: Compile each kernel as each macOS would
        run: |
          xcrun metal --version || xcodebuild -downloadComponent MetalToolchain
          PYTHONPATH=tests python -m metal.sources build/kernels
          # The languages of macOS 14, 15 and 26. That of macOS 27 needs Xcode 27.
          versions=(3.1 3.2 4.0)
          if xcrun metal -std=metal4.1 -x metal -fsyntax-only /dev/null; then
            versions+=(4.1)
          else
            echo "::warning::This Xcode cannot compile for macOS 27."
          fi
          failed=0
          for version in "${versions[@]}"; do
            for source in build/kernels/*.metal; do
              echo "Metal $version: $source"
              xcrun metal "-std=metal$version" -fno-fast-math -c "$source" -o build/kernel.air || failed=1
            done
          done
          exit "$failed"
      - if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: mlx-j2k doctor

  metal-tests:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install ".[test]"
      - name: Test, with the GPU as the default device
        run: MLX_J2K_REQUIRE_GPU=1 python -m pytest -k "not reference and not baseline and not neon"
