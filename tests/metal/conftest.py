import os

import pytest

from .toolchain import find_clang


@pytest.fixture(autouse=True, scope="package")
def _clang():
    if not find_clang():
        lacking = (
            pytest.fail if os.environ.get("MLX_J2K_REQUIRE_TOOLS") else pytest.skip
        )
        lacking("Running Metal source on the host needs Linux and clang.")
