import os
import tempfile
from contextlib import closing

import pytest
from support import corpus as corpora


def pytest_configure(config):
    # MLX writes its cache of CUDA kernels in place, so workers must not share one.
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        folder = os.path.join(tempfile.gettempdir(), f"mlx-kernels-{worker}")
        os.environ.setdefault("MLX_PTX_CACHE_DIR", folder)
    config.addinivalue_line("markers", "fastest: only the best SIMD level and the GPU")
    config.addinivalue_line("markers", "slow_on_gpu: as `slow`, for the GPU's turn")
    if os.environ.get("MLX_J2K_REQUIRE_GPU") == "1":
        from support import backends

        if backends.names()[-1] not in backends.GPUS:
            raise pytest.UsageError("MLX_J2K_REQUIRE_GPU=1, but MLX has no GPU.")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        from support import backends

        marked = metafunc.definition.get_closest_marker
        slow = backends.GPUS if marked("slow_on_gpu") else ()
        turns = [
            pytest.param(name, marks=[pytest.mark.slow] if name in slow else [])
            for name in (backends.fastest() if marked("fastest") else backends.names())
        ]
        metafunc.parametrize("backend", turns)


@pytest.fixture
def make_decoder(backend):
    """Makes Decoders of each back end in turn, from further settings."""
    from support import backends

    made = []

    def make(**settings):
        made.append(backends.make_decoder(backend, **settings))
        return made[-1]

    yield make
    for decoder in made:
        decoder.close()


@pytest.fixture
def decoder(make_decoder):
    """A fresh Decoder of each back end in turn. Select one with `-k cuda`."""
    return make_decoder()


@pytest.fixture
def reference():
    """The scalar Decoder that the others are held to."""
    from support import backends

    with closing(backends.make_decoder("reference")) as decoder:
        yield decoder


@pytest.fixture(scope="session")
def corpus():
    """Lists a manifest's cases, as in `corpus("field/cases.json")`."""

    def cases(manifest):
        found = corpora.cases(manifest)
        if not found:
            required = os.environ.get("MLX_J2K_REQUIRE_CORPUS") == "1"
            (pytest.fail if required else pytest.skip)(
                f"No {manifest} in {corpora.ROOT}: set MLX_J2K_CORPUS."
            )
        return found

    return cases
