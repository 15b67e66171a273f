"""The CUDA source compiles, with NVIDIA's compiler from PyPI and no GPU."""

import ctypes
import sys
from importlib.metadata import files
from unittest import mock

import pytest
from metal.sources import variants
from mlx_j2k._gpu import kernels, nvrtc
from mlx_j2k._gpu.kernels import ALL_KINDS, LEND, PULL, SIGNAL, Variant

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CUDA needs Linux.")


@pytest.fixture(autouse=True)
def compiler(tmp_path, monkeypatch):
    found = [f.locate() for f in files("nvidia-cuda-nvrtc") if ".alt." not in f.name]
    library = {
        stem: ctypes.CDLL(path)
        for stem in ("libnvrtc-builtins.so", "libnvrtc.so")
        for path in found
        if path.name.startswith(stem)
    }
    monkeypatch.setattr(nvrtc, "_library", lambda: library["libnvrtc.so"])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def cases():
    """Those for every kind of job have all the source, so the others can wait."""
    for variant in [*variants(), *(Variant.of(spec) for spec in (PULL, SIGNAL, LEND))]:
        kinds = dict(variant.arguments).get("KINDS", ALL_KINDS)
        marks = () if kinds == ALL_KINDS else pytest.mark.slow
        yield pytest.param(variant, id=f"{variant.spec.name}-{kinds:x}", marks=marks)


@pytest.mark.parametrize("variant", list(cases()))
def test_it_compiles_for_the_oldest_gpu(variant):
    cubin = nvrtc.cubin(kernels.cuda_source(variant), "sm_75")
    assert cubin.startswith(b"\x7fELF") and f"j2k_{variant.spec.name}".encode() in cubin


def test_a_fault_in_the_source_is_reported():
    source = kernels.cuda_source(Variant.of(SIGNAL)).replace("call.id", "call.no_such")
    with pytest.raises(RuntimeError, match="no_such"):
        nvrtc.cubin(source, "sm_75")


def test_a_cubin_is_kept_on_disk_unless_it_is_damaged(tmp_path):
    source = kernels.cuda_source(Variant.of(SIGNAL))
    cubin = nvrtc.cubin(source, "sm_75")
    (path,) = (tmp_path / "mlx-j2k").iterdir()
    with mock.patch.object(nvrtc, "_compile", side_effect=AssertionError):
        assert nvrtc.cubin(source, "sm_75") == cubin
    path.write_bytes(path.read_bytes()[:-1])
    assert nvrtc.cubin(source, "sm_75") == cubin
