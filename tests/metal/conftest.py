import pytest

from .toolchain import find_clang


@pytest.fixture(autouse=True, scope="package")
def _clang():
    if not find_clang():
        pytest.skip("Running Metal source on the host needs Linux and clang.")
