"""The decoders that we are compared with. Each yields its settings worth trying.

On CUDA they need nvcc and `pip install nvidia-nvimgcodec-cu13 nvidia-nvjpeg2k-cu13`.
"""

import ctypes
import math
import subprocess
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import imagecodecs
import numpy as np

from .timer import Timer
from .workloads import Workload, WrongPixels

NVJPEG2000_LANES = (32, 16, 8, 4)
NVIMAGECODEC_STREAMS = (16, 8, 4)


class CannotDecode(Exception):
    pass


@dataclass(frozen=True)
class Contender:
    """A decoder at one setting, ready for one batch."""

    setting: str
    decode: Callable[[], Any]  # timed: returns when the pixels are there
    pixels: Callable[[Any], Sequence[np.ndarray]]  # brings that result to the host


def is_ht(file: bytes) -> bool:
    capabilities = file.index(b"\xff\x4f\xff\x51") + 6
    return bool(file[capabilities] & 0x40)


def host_decode(
    file: bytes, ht: bool, threads: int = 1, out: np.ndarray | None = None
) -> np.ndarray:
    if ht:
        return imagecodecs.htj2k_decode(file, planar=False, out=out)
    return imagecodecs.jpeg2k_decode(file, numthreads=threads, out=out)


def _unwrapped(image: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """OpenJPH's lossy samples wrap around where they should be clamped."""
    top = np.iinfo(image.dtype).max
    over = (expected >= top - 1) & (image < top // 4)
    under = (expected <= 1) & (image > top - top // 4)
    return np.where(over | under, expected, image)


def host_codecs(workload: Workload, threads: int) -> Iterator[Contender]:
    """OpenJPEG for classic and OpenJPH for HT, into arrays allocated beforehand."""
    count = len(workload.files)
    ht = [is_ht(file) for file in workload.files]
    outputs = [np.zeros_like(image) for image in workload.expected]
    # Threads that images cannot occupy work within them, which OpenJPH cannot do.
    within = max(threads // count, 1)

    def decode_one(i: int) -> None:
        host_decode(workload.files[i], ht[i], within, outputs[i])

    def pixels(_: object) -> list[np.ndarray]:
        return [
            _unwrapped(image, workload.expected[i])
            if ht[i] and workload.tolerance
            else image
            for i, image in enumerate(outputs)
        ]

    with ThreadPoolExecutor(threads) as pool:
        each = pool.map if min(threads, count) > 1 else map
        names = sorted({"OpenJPH" if flag else "OpenJPEG" for flag in ht})
        yield Contender(
            " and ".join(names), lambda: list(each(decode_one, range(count))), pixels
        )


@cache
def _nvjpeg2000_driver() -> ctypes.CDLL:
    root = Path(str(files("nvidia.nvjpeg2k") / "lib")).parent
    ctypes.CDLL(root / "lib/libnvjpeg2k.so.0", ctypes.RTLD_GLOBAL)
    with TemporaryDirectory() as folder:
        library = Path(folder, "driver.so")
        subprocess.run(
            ["nvcc", "-std=c++20", "-O1", "-shared", "-Xcompiler=-fPIC"]
            + ["--no-device-link", "-I", root / "include", "-o", library]
            + [Path(__file__).with_name("nvjpeg2000.cpp")],
            check=True,
        )
        return ctypes.CDLL(library)


def nvjpeg2000(workload: Workload, threads: int) -> Iterator[Contender]:
    """The C API. Lanes mostly wait, so it may have more of them than `threads`."""
    driver = _nvjpeg2000_driver()

    def call(function: Callable[..., int], *arguments: object) -> None:
        if status := function(*arguments):
            raise CannotDecode(f"status {status}")

    def pixels(_: object) -> list[np.ndarray]:
        images = [np.empty_like(image) for image in workload.expected]
        for i, image in enumerate(images):
            call(driver.download, i, image.ctypes)
        return images

    count = len(workload.files)
    for lanes in dict.fromkeys(min(lanes, count) for lanes in NVJPEG2000_LANES):
        try:
            for file, image in zip(workload.files, workload.expected, strict=True):
                call(driver.add_image, file, len(file), *image.shape, image.itemsize)
            call(driver.start, lanes)
            yield Contender(f"{lanes} lanes", lambda: call(driver.decode), pixels)
        finally:
            driver.stop()


@cache
def _nvimagecodec_decoder(threads: int, streams: int) -> Any:
    from nvidia import nvimgcodec

    return nvimgcodec.Decoder(
        max_num_cpu_threads=threads, options=f":num_cuda_streams={streams}"
    )


def nvimagecodec(workload: Workload, threads: int) -> Iterator[Contender]:
    """NVIDIA's batch interface to nvJPEG2000, reusing its output images."""
    from nvidia import nvimgcodec

    if len(workload.files) == 1:
        raise CannotDecode("version 0.9 can hang on a batch of one")
    cuda = ctypes.CDLL("libcuda.so.1")
    grey = workload.expected[0].shape[-1] == 1
    params = nvimgcodec.DecodeParams(
        allow_any_depth=True,
        color_spec=nvimgcodec.ColorSpec.GRAY if grey else nvimgcodec.ColorSpec.SRGB,
    )
    images = None

    def decode() -> Sequence[Any]:
        nonlocal images
        images = decoder.decode(workload.files, images=images, params=params)
        if cuda.cuCtxSynchronize() or any(image is None for image in images):
            raise CannotDecode("no image")
        return images

    def pixels(images: Sequence[Any]) -> list[np.ndarray]:
        return [np.array(image.cpu()) for image in images]

    count = len(workload.files)
    for streams in dict.fromkeys(min(n, count) for n in NVIMAGECODEC_STREAMS):
        decoder = _nvimagecodec_decoder(threads, streams)
        yield Contender(f"{streams} streams", decode, pixels)


HOST = {"imagecodecs": host_codecs}
CUDA = {"nvJPEG2000": nvjpeg2000, "nvImageCodec": nvimagecodec}


@cache
def best(
    name: str, workload: Workload, threads: int, timer: Timer
) -> tuple[float | None, str]:
    """A peer's milliseconds at its best setting, and that setting.

    Wrong pixels are reported, but their time counts, so that no ratio gains by them.
    """
    fastest, note = math.inf, ""
    try:
        with closing((HOST | CUDA)[name](workload, threads)) as contenders:
            for contender in contenders:
                ms, result = timer(contender.decode)
                if ms > 1.3 * fastest:
                    break  # past the optimum
                if ms < fastest:
                    fastest, note = ms, contender.setting
                    try:
                        workload.check(contender.pixels(result))
                    except WrongPixels as error:
                        note += f" (wrong: {error})"
    except CannotDecode as error:
        return None, f"{name} cannot decode it ({error})"
    except (ImportError, FileNotFoundError) as error:
        return None, f"{name} is not installed ({error})"
    return fastest, note
