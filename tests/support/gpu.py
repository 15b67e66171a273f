"""A GPU back end for a test: the real one, or else Metal's source run on the host."""

import contextlib

import pytest
from metal.host import host_gpu
from metal.toolchain import find_clang

from . import backends

GPU = next((name for name in backends.names() if name in backends.GPUS), None)


@contextlib.contextmanager
def working_gpu():
    """Gives its name."""
    if not GPU and not find_clang():
        pytest.skip("There is no GPU, and no clang to run Metal's source here.")
    with contextlib.nullcontext() if GPU else host_gpu("plain", check=False):
        yield GPU or "metal"
