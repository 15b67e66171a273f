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
from .._devices import device_info
from .._extras import needs

PACKAGES = ["mlx-j2k", "mlx", "mlx-metal", "mlx-cpu", "mlx-cuda-12", "mlx-cuda-13"]
PACKAGES += ["numpy", "pydicom", "tifffile", "imagecodecs"]
BATCH, SIDE, ROUNDS = 32, 256, 3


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

    print(f"\n{BATCH} RGB images of {SIDE}x{SIDE}: first batch, best of {ROUNDS} more")
    well = True
    for backend in ("cpu", "metal", "cuda"):
        if backend != "cpu" and not getattr(mx, backend).is_available():
            print(f"{backend:<7}not on this machine")
            continue
        for name, case in cases.items():
            try:
                outcome = f"ok  {run(backend, *case)}"
            except Exception as error:  # whatever it is, the report needs it
                outcome, well = f"FAILED  {type(error).__name__}: {error}", False
            print(f"{backend:<7}{name:<18}{outcome}", flush=True)
    return not well


def make_cases() -> dict[str, tuple[list[bytes], Any, int]]:
    """By name: the files, their pixels, and the largest right difference."""
    with needs("cli"):
        import imagecodecs

    rng = np.random.default_rng(0)
    walks = rng.normal(0, 2, (BATCH // 4, SIDE, SIDE, 3)).cumsum(1)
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
        cases[name] = (files * 4, np.stack(pixels * 4), int(lossy))
    return cases


def run(backend: Any, files: list[bytes], expected: Any, allowed: int) -> str:
    times = []
    with Decoder(backend=backend) as decoder:
        for _ in range(1 + ROUNDS):
            start = time.perf_counter()
            pixels = decoder.decode(files)
            mx.eval(pixels)
            times.append(time.perf_counter() - start)
            error = np.abs(np.asarray(pixels).astype(np.int16) - expected).max()
            if error > allowed:
                raise ValueError(f"Pixels differ by up to {error}.")
    best = min(times[1:])
    rate = BATCH * SIDE * SIDE / best / 1e6
    return f"{times[0] * 1e3:8.1f} ms {best * 1e3:8.1f} ms {rate:8.0f} megapixels/s"
