"""Measurements that need a process of their own, which imports only what it uses."""

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from .timer import Timer

T = TypeVar("T")
Box = tuple[int, int, int, int]


def run(function: Callable[..., T], *arguments: Any) -> T:
    # A process started from this one would inherit its peak memory.
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def _peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def first_batch(files: list[bytes], backend: str) -> tuple[float, float, np.ndarray]:
    """Seconds to import, seconds from there to the first batch, and its pixels."""
    start = time.perf_counter()
    import mlx.core as mx
    import mlx_j2k

    imported = time.perf_counter()
    stream = mx.cpu if backend == "cpu" else mx.gpu
    batch = mlx_j2k.Decoder(backend, stream).decode(files)
    mx.eval(batch)
    return imported - start, time.perf_counter() - imported, np.asarray(batch)


def cpu_memory(files: list[bytes], copies: int, threads: int) -> tuple[int, np.ndarray]:
    """The peak beyond input and output for a repeated batch, and the last copy."""
    import mlx.core as mx
    import mlx_j2k

    repeated = [bytes(memoryview(file)) for file in files * copies]
    before = _peak_bytes()
    batch = mlx_j2k.Decoder("cpu", mx.cpu, threads).decode(repeated)
    mx.eval(batch)
    return _peak_bytes() - before - batch.nbytes, np.asarray(batch)[-len(files) :]


def _crops(read: Callable[[], Any], timer: Timer) -> tuple[float, int, np.ndarray]:
    before = _peak_bytes()
    ms, crops = timer(read)
    return ms, _peak_bytes() - before, np.asarray(crops)


def our_crops(
    path: Path, boxes: list[Box], threads: int, timer: Timer
) -> tuple[float, int, np.ndarray]:
    """Milliseconds to open a file and crop it, the rise in peak memory, the crops."""
    import mlx.core as mx
    import mlx_j2k

    decoder = mlx_j2k.Decoder("cpu", mx.cpu, threads)

    def read() -> mx.array:
        crops = decoder.decode([mlx_j2k.open(path)] * len(boxes), region=boxes)
        mx.eval(crops)
        return crops

    return _crops(read, timer)


def glymur_crops(
    path: Path,
    boxes: list[Box],
    threads: int,
    timer: Timer,
    library: str,
) -> tuple[float, int, np.ndarray]:
    """The same with glymur, on imagecodecs' OpenJPEG and a thread for each crop."""
    os.chdir(path.parent)
    Path("glymurrc").write_text(f"[library]\nopenjp2: {library}\n")
    import glymur

    def crop(box: Box) -> np.ndarray:
        y, x, h, w = box
        return glymur.Jp2k(path)[y : y + h, x : x + w][..., None]

    with ThreadPoolExecutor(threads) as pool:
        return _crops(lambda: list(pool.map(crop, boxes)), timer)
