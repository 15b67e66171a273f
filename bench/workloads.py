"""The benchmark's images, made from scikit-image's photographs. No two are alike."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.resources import files

import imagecodecs
import numpy as np
from PIL import Image

from . import encoder

CORES = os.cpu_count() or 1
PHOTOS = ["ihc", "astronaut", "coffee", "chelsea", "motorcycle_left"]
SEED = 7

# A file, and its pixels if it is lossless.
Sample = tuple[bytes, np.ndarray | None]


class WrongPixels(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Workload:
    """A batch, with the (H, W, C) pixels that each file must decode to."""

    name: str
    files: list[bytes]
    expected: list[np.ndarray]
    tolerance: int

    @property
    def samples(self) -> int:
        return sum(image.size for image in self.expected)

    def check(self, images: Sequence[np.ndarray]) -> None:
        """Raises WrongPixels unless every sample is within the tolerance."""
        if len(images) != len(self.expected):
            raise WrongPixels(f"{self.name} came as {len(images)} images")
        for i, (got, expected) in enumerate(zip(images, self.expected, strict=True)):
            where = f"image {i} of {self.name}"
            if (got.shape, got.dtype) != (expected.shape, expected.dtype):
                raise WrongPixels(f"{where} came as {got.dtype} {got.shape}")
            error = (np.maximum(got, expected) - np.minimum(got, expected)).max()
            if error > self.tolerance:
                raise WrongPixels(f"{where} is off by {error}")

    def resized(self, count: int) -> "Workload":
        """The first `count` images, starting over with copies if there are fewer."""
        order = [i % len(self.files) for i in range(count)]
        return replace(
            self,
            files=[bytes(memoryview(self.files[i])) for i in order],
            expected=[self.expected[i] for i in order],
        )


@cache
def _photo(name: str) -> np.ndarray:
    with (files("skimage") / "data" / f"{name}.png").open("rb") as file:
        return np.asarray(Image.open(file).convert("RGB"))


def _crop(rng: np.random.Generator, photo: int, h: int, w: int) -> np.ndarray:
    pixels = _photo(PHOTOS[photo % len(PHOTOS)])
    y, x = rng.integers(pixels.shape[0]), rng.integers(pixels.shape[1])
    mirrored = np.pad(pixels, ((0, h), (0, w), (0, 0)), "symmetric")
    return np.ascontiguousarray(mirrored[y : y + h, x : x + w])


def _rng(i: int) -> np.random.Generator:
    return np.random.default_rng([SEED, i])


def grey(i: int, side: int, gain: int, precision: int) -> np.ndarray:
    """A deep image with a sensor's noise."""
    rng = _rng(i)
    signal = _crop(rng, i, side, side).sum(-1) * gain
    noisy = signal + rng.normal(0, 4, signal.shape)
    return np.clip(noisy, 0, 2**precision - 1).astype(np.uint16)


def classic(
    pixels: np.ndarray, psnr: int = 0, precision: int | None = None, threads: int = 1
) -> bytes:
    return imagecodecs.jpeg2k_encode(
        pixels,
        psnr,
        codecformat="j2k",
        reversible=not psnr,
        resolutions=6,
        bitspersample=precision,
        numthreads=threads,
    )


def tile(i: int, ht: bool, shape: tuple[int, int] = (256, 256)) -> Sample:
    pixels = _crop(_rng(i), 0, *shape)
    if ht:
        return imagecodecs.htj2k_encode(pixels, 0.025, reversible=False, rgb=True), None
    return classic(pixels, psnr=40), None


def scan(i: int, ht: bool) -> Sample:
    pixels = grey(i, 512, gain=5, precision=12)
    if ht:
        return imagecodecs.htj2k_encode(pixels, reversible=True), pixels
    return classic(pixels, precision=12), pixels


def frame(i: int, ht: bool, shape: tuple[int, int] = (1080, 1920)) -> Sample:
    pixels = _crop(_rng(i), i, *shape)
    if ht:
        return imagecodecs.htj2k_encode(pixels, reversible=True, rgb=True), pixels
    return classic(pixels), pixels


def styled_tile(i: int, **settings: object) -> Sample:
    planes = _crop(_rng(i), 0, 256, 256).transpose(2, 0, 1)
    return encoder.encode(planes, **settings), None


def styled_scan(i: int, style: int) -> Sample:
    pixels = grey(i, 512, gain=5, precision=12)
    file = encoder.encode([pixels], space=encoder.GREY, precision=12, style=style)
    return file, pixels


def slide_tile(i: int) -> Sample:
    """4:2:2 YCbCr, as Aperio's scanners write; in JP2, for the peers to convert it."""
    image = Image.fromarray(_crop(_rng(i), 0, 240, 240)).convert("YCbCr")
    y, cb, cr = image.split()
    planes = [np.asarray(p) for p in (y, cb.reduce((2, 1)), cr.reduce((2, 1)))]
    return encoder.encode(planes, space=encoder.SYCC, ratios=[13]), None


def scene(i: int, side: int = 2048, threads: int = 0) -> Sample:
    """Lossless and 15-bit, in 1024 x 1024 tiles, like a band of Sentinel-2."""
    pixels = grey(i, min(side, 2048), gain=12, precision=15)
    pixels = np.pad(pixels, (0, side - len(pixels)), "symmetric")
    file = encoder.encode(
        [pixels], space=encoder.GREY, precision=15, tile=1024, threads=threads
    )
    return file, pixels


def coarse_band(i: int) -> Sample:
    """Coded as Sentinel-2's 60 m bands are: 4 x 4 blocks, in 192 x 192 tiles."""
    pixels = grey(i, 1830, gain=3, precision=15)
    settings = dict(precision=15, block=4, tile=192, levels=4)
    return encoder.encode([pixels], space=encoder.GREY, **settings), pixels


def class_map(i: int) -> Sample:
    """A few labels in large areas, coded as Sentinel-2's 20 m maps: 8 x 8 blocks."""
    photo = Image.fromarray(_crop(_rng(i), i, 300, 300)).convert("L")
    pixels = np.asarray(photo.resize((5490, 5490), Image.Resampling.BILINEAR)) // 48
    settings = dict(block=8, tile=640, levels=4)
    return encoder.encode([pixels], space=encoder.GREY, **settings), pixels


def scanner_tile(i: int) -> Sample:
    """A third are bare glass, a third tissue, and the rest have some of each."""
    rng = _rng(i)
    pixels = rng.normal(242, 2.2, (256, 256, 1)).repeat(3, -1).astype(np.uint8)
    columns = max(rng.integers(-256, 512), 0)
    pixels[:, :columns] = _crop(rng, 0, 256, 256)[:, :columns]
    return classic(pixels, psnr=42), None


def ragged(i: int) -> Sample:
    height, width = np.random.default_rng(i).integers(96, 512, 2)
    return tile(i, ht=i % 2 == 1, shape=(height, width))


# By name: the usual batch size, and what makes image i.
Recipes = dict[str, tuple[int, Callable[[int], Sample]]]
MAIN: Recipes = {
    "tiles-classic": (256, partial(tile, ht=False)),
    "scans-classic": (64, partial(scan, ht=False)),
    "frames-classic": (16, partial(frame, ht=False)),
    "tiles-ht": (256, partial(tile, ht=True)),
    "scans-ht": (64, partial(scan, ht=True)),
    "frames-ht": (16, partial(frame, ht=True)),
}
OTHER: Recipes = {
    "tiles-32x32-blocks": (256, partial(styled_tile, ratios=[13], block=32)),
    "tiles-5-layers": (256, partial(styled_tile, ratios=[208, 104, 52, 26, 13])),
    "scans-bypass": (32, partial(styled_scan, style=encoder.BYPASS)),
    "scans-terminated": (32, partial(styled_scan, style=encoder.TERMINATE)),
    "few-classic": (4, partial(tile, ht=False)),
    "small-32x32": (1024, partial(tile, ht=False, shape=(32, 32))),
    "scanner-glass": (256, scanner_tile),
    "slide-422": (256, slide_tile),
    "scene-tiled": (16, scene),
    "bands-4x4-blocks": (8, coarse_band),
    "maps-8x8-blocks": (8, class_map),
    "ragged-mixed": (128, ragged),
}


@cache
def load(name: str, limit: int | None = None) -> Workload:
    count, make = (MAIN | OTHER)[name]
    return encoded(name, min(count, limit or count), make)


def encoded(name: str, count: int, make: Callable[[int], Sample]) -> Workload:
    """OpenJPEG says what the lossy files should decode to."""

    def complete(i: int) -> tuple[bytes, np.ndarray, bool]:
        file, pixels = make(i)
        lossy = pixels is None
        if lossy:
            pixels = imagecodecs.jpeg2k_decode(file, numthreads=1)
        return bytes(file), np.atleast_3d(pixels), lossy

    with ThreadPoolExecutor(CORES) as pool:
        # The first is made alone: when several threads are the first to use the HT
        # codecs, one of them now and then fails.
        made = [complete(0), *pool.map(complete, range(1, count))]
        batch, expected, lossy = zip(*made, strict=True)
    # Conversion to RGB turns a difference of 1 in Y and in Cb into 1 + 1.772.
    tolerance = 3 if make is slide_tile else int(any(lossy))
    return Workload(name, list(batch), list(expected), tolerance)
