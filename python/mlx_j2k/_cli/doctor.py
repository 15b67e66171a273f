"""`mlx-j2k doctor`: tests and times each back end against OpenJPEG.

The report names no user, host or path.
"""

import argparse
import dataclasses
import os
import platform
import time
from importlib import metadata
from typing import Any

import mlx.core as mx
import numpy as np

from .. import _core
from .._decoder import Decoder
from .._devices import device_info, gpu_device, index_of
from .._extras import require
from .._gpu import self_check

PACKAGES = ["mlx-j2k", "mlx", "mlx-metal", "mlx-cpu", "mlx-cuda-12", "mlx-cuda-13"]
PACKAGES += ["numpy", "pydicom", "tifffile", "imagecodecs"]
BATCH, SIDE, ROUNDS = 256, 256, 3
DISTINCT = 8  # images, which a larger batch repeats


def doctor(args: argparse.Namespace) -> int:
    """Test and time each back end, for a bug report."""
    cases = make_cases()
    versions = {
        d.name.replace("_", "-"): d.version for d in metadata.distributions() if d.name
    }
    settings = [f"{k}={v!r}" for k, v in os.environ.items() if k == "MLX_J2K_SIMD"]
    facts = {
        "platform": platform.platform(),
        "python": platform.python_version(),
        "packages": ", ".join(f"{p} {versions[p]}" for p in PACKAGES if p in versions),
        "cores": os.cpu_count(),
        "simd": ", ".join([*_core.simd_levels(), *settings]),
        **dataclasses.asdict(device_info()),
    }
    for key, value in facts.items():
        print(f"{key:<22}{value}")

    sizes = [size for size in (1, 8, 64) if size < BATCH] + [BATCH]
    print(
        f"\nRGB images of {SIDE}x{SIDE}. Milliseconds for the first call, and then "
        f"for each size of batch at the best of {ROUNDS} calls."
    )
    print(" " * 29 + "".join(f"{title:>9}" for title in ["first", *sizes]))
    well = True
    for backend in ("cpu", "metal", "cuda"):
        if backend != "cpu" and not getattr(mx, backend).is_available():
            print(f"{backend:<7}not on this machine")
            continue
        for name, case in cases.items():
            try:
                outcome = f"ok  {run(backend, sizes, *case)}"
            except Exception as error:  # whatever it is, the report needs it
                outcome, well = f"FAILED  {type(error).__name__}: {error}", False
            print(f"{backend:<7}{name:<18}{outcome}", flush=True)
        if backend != "cpu":
            print(f"{backend:<7}{verdict(backend)}")
    return not well


def make_cases() -> dict[str, tuple[list[bytes], Any, int]]:
    """By name: the files, their pixels, and the largest right difference."""
    require("imagecodecs")
    import imagecodecs

    rng = np.random.default_rng(0)
    walks = rng.normal(0, 2, (DISTINCT, SIDE, SIDE, 3)).cumsum(1)
    images = np.clip(128 + walks + walks.swapaxes(1, 2), 0, 255).astype(np.uint8)
    encoders: dict[str, Any] = {
        "classic lossless": lambda a: imagecodecs.jpeg2k_encode(a, reversible=True),
        "classic lossy": lambda a: imagecodecs.jpeg2k_encode(a, 40, reversible=False),
        "HT lossless": lambda a: imagecodecs.htj2k_encode(a, reversible=True, rgb=True),
        "HT lossy": lambda a: imagecodecs.htj2k_encode(
            a, 0.02, reversible=False, rgb=True
        ),
    }
    cases = {}
    for name, encode in encoders.items():
        files = [bytes(encode(np.ascontiguousarray(image))) for image in images]
        lossy = name.endswith("lossy")
        pixels = (
            [imagecodecs.jpeg2k_decode(f) for f in files] if lossy else list(images)
        )
        cases[name] = (files, np.stack(pixels), int(lossy))
    return cases


def run(
    backend: str, sizes: list[int], files: list[bytes], expected: Any, allowed: int
) -> str:
    start = time.perf_counter()
    with Decoder(backend=backend) as decoder:
        decoder.decode(files[:1])
        times = [time.perf_counter() - start]
        for size in sizes:
            order = np.arange(size) % len(files)
            batch, rounds = [files[i] for i in order], []
            for _ in range(1 + ROUNDS):
                start = time.perf_counter()
                pixels = decoder.decode(batch)
                rounds.append(time.perf_counter() - start)
            times.append(min(rounds))
            error = np.abs(np.asarray(pixels).astype(np.int16) - expected[order]).max()
            if error > allowed:
                raise ValueError(f"Pixels differ by up to {error}.")
    rate = sizes[-1] * SIDE * SIDE / times[-1] / 1e6
    return "".join(f"{1e3 * t:9.1f}" for t in times) + f"{rate:9.0f} megapixels/s"


def verdict(backend: str) -> str:
    """What the checks of the kernels that have just run mean for "auto"."""
    checks = self_check.checks_of(backend, index_of(gpu_device()))
    if checks.agrees:
        return 'gives the same bits as the CPU, so "auto" takes whichever is faster'
    cause = "failed its check" if checks.fault else "rounds differently from the CPU"
    return f'{cause}, so "auto" stays on the CPU'
