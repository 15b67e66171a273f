from contextlib import ExitStack

import mlx_j2k as j2k
import pytest

from .host import host_gpu
from .toolchain import find_clang


@pytest.fixture(autouse=True, scope="package")
def _clang():
    if not find_clang():
        pytest.skip("Running Metal source on the host needs Linux and clang.")


@pytest.fixture(params=["forward", pytest.param("reverse", marks=pytest.mark.slow)])
def host(request):
    with host_gpu("asan", reverse=request.param == "reverse") as host:
        yield host


@pytest.fixture
def make_decoder(host):
    """In this folder, `decoder` runs the Metal source in each lane order."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(j2k.Decoder("metal", **settings))
