"""Times `Patches`: beside OpenSlide, and on a cohort of 1,000 slides. Prints Markdown.

Tiles are 240 pixels wide, as Aperio's are, so a patch of 256 touches four of them.
"""

import argparse
import itertools
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import imagecodecs
import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import tifffile

from . import workloads
from .loader import peak_bytes
from .report import print_part, processor
from .session import Row

TILE, PATCH, DISTINCT = 240, 256, 61
COMPRESSIONS = {"JPEG 2000": 33005, "JPEG": 7}


@dataclass(frozen=True)
class Settings:
    backend: str = "auto"
    threads: int = workloads.CORES
    seconds: float = 20  # that each cohort is read for
    batch: int = 256
    batches: int = 16  # in a round; OpenSlide gets a quarter of them
    rounds: int = 3
    side: int = 317  # of a slide, in tiles
    slides: int = 1000
    patches: int = 10**7  # in a cohort

    def loader(self, patches: j2k.Patches, **settings: Any) -> j2k.Loader:
        decoder = j2k.Decoder(self.backend, threads=self.threads)
        # With one thread to use, the Loader must not add its own.
        prefetch = 0 if self.threads == 1 else None
        return j2k.Loader(
            patches, self.batch, decoder=decoder, prefetch=prefetch, **settings
        )


TINY = Settings(seconds=0, batch=2, batches=4, rounds=1, side=8, slides=3, patches=30)


@cache
def tiles(codec: str, psnr: int = 40) -> list[bytes]:
    crops = (workloads._crop(workloads._rng(i), 0, TILE, TILE) for i in range(DISTINCT))
    if codec == "JPEG":
        rgb = {"colorspace": "rgb", "outcolorspace": "rgb"}
        return [imagecodecs.jpeg8_encode(crop, 70, **rgb) for crop in crops]
    return [workloads.classic(crop, psnr) for crop in crops]


def write_svs(path: Path, codec: str, side: int, copies: bool = True) -> Path:
    """A few tiles over and over. Without `copies`, only its table repeats them."""
    distinct = tiles(codec)
    rest = itertools.cycle(distinct) if copies else itertools.repeat(b"-")
    tifffile.imwrite(
        path,
        itertools.islice(itertools.chain(distinct, rest), side**2),
        shape=(side * TILE, side * TILE, 3),
        dtype=np.uint8,
        tile=(TILE, TILE),
        photometric="rgb",
        compression=COMPRESSIONS[codec],
        compressionargs={"outcolorspace": "rgb"} if codec == "JPEG" else None,
        description="Aperio Image Library\r\n|MPP = 0.5",
        metadata=None,
    )
    with tifffile.TiffFile(path, mode="r+b") as file:
        for name in () if copies else ("TileOffsets", "TileByteCounts"):
            tag = file.pages.first.tags[name]
            tag.overwrite(np.resize(tag.value[:DISTINCT], side**2).tolist())
    return path


def write_dicom(path: Path, side: int) -> Path:
    """DICOM cannot share frames, so these are coarse, to keep the file small."""
    from tests.support.slides import instance

    frames = list(itertools.islice(itertools.cycle(tiles("JPEG 2000", 25)), side**2))
    image = np.broadcast_to(np.uint8(0), (side * TILE, side * TILE, 3))
    return instance(path, image, frames, tile=TILE)


def check(batch: dict[str, Any], distinct: list[bytes], side: int) -> None:
    """Raises WrongPixels unless the first patches are those of imagecodecs' tiles."""
    images, corners = np.asarray(batch["image"][:8]), batch["corner"].tolist()
    for pixels, (y, x) in zip(images, corners, strict=False):
        cells = (y // TILE + np.arange(3))[:, None] * side + x // TILE + np.arange(3)
        rows = [[decoded(distinct[i % DISTINCT]) for i in row] for row in cells]
        expected = np.vstack([np.hstack(row) for row in rows])[y % TILE :, x % TILE :]
        if np.abs(pixels.astype(int) - expected[:PATCH, :PATCH]).max() > 1:
            raise workloads.WrongPixels(f"the patch at {y, x} is not its tiles")


@cache
def decoded(tile: bytes) -> np.ndarray:
    is_jpeg = tile.startswith(b"\xff\xd8")
    return (imagecodecs.jpeg8_decode if is_jpeg else imagecodecs.jpeg2k_decode)(tile)


def timed(work: Callable[[], int]) -> tuple[float, float]:
    """Patches a second, and milliseconds of processor time for each."""
    wall, used = time.perf_counter(), time.process_time()
    count = work()
    wall, used = time.perf_counter() - wall, time.process_time() - used
    return count / wall, 1e3 * used / count


def drain(batches: Iterator[dict[str, Any]]) -> int:
    count = 0
    for batch in batches:
        mx.eval(batch["image"])
        count += len(batch["image"])
    return count


def with_openslide(path: Path, corners: np.ndarray, threads: int) -> int:
    """Its threads share one handle, and so its cache of tiles."""
    import openslide

    with openslide.OpenSlide(path) as slide, ThreadPoolExecutor(threads) as pool:

        def read(run: np.ndarray) -> None:
            for y, x in run.tolist():
                np.asarray(slide.read_region((x, y), 0, (PATCH, PATCH)))[..., :3]

        list(pool.map(read, np.array_split(corners, threads)))
    return len(corners)


def patches(settings: Settings, folder: Path) -> Iterator[Row]:
    """Patches a second from level 0 of one slide. Each round opens it anew."""
    count, side = settings.batch * settings.batches, min(settings.side, 100)
    for codec in COMPRESSIONS if imagecodecs.JPEG8.available else ["JPEG 2000"]:
        path = write_svs(folder / "one.svs", codec, side)
        slide, rng = j2k.Slide(path), np.random.default_rng(0)
        grid = slide.corners(PATCH)
        anywhere = rng.integers(side * TILE - PATCH, size=grid.shape)
        for order, every in ("grid", grid), ("random", anywhere):
            ours, theirs = [], []
            for turn in range(settings.rounds + 1):  # the first is a warm-up
                corners = every.take(np.arange(count) + turn * count, 0, mode="wrap")
                loader = settings.loader(j2k.Patches([path], [corners], PATCH))
                check(next(iter(loader)), tiles(codec), side)
                ours.append(timed(partial(drain, iter(loader))))
                if turn and find_spec("openslide"):
                    some = corners[: count // 4]
                    theirs.append(
                        timed(partial(with_openslide, path, some, settings.threads))
                    )
            rate, used = map(statistics.median, zip(*ours[1:], strict=True))
            row = {"tiles": codec, "order": order, "patches/s": rate, "CPU ms": used}
            if theirs:
                peer, spent = map(statistics.median, zip(*theirs, strict=True))
                row |= {"OpenSlide": peer, "its CPU ms": spent, "ratio": rate / peer}
            yield row


def own_peak_bytes() -> int:
    """On Linux, `ru_maxrss` starts from the size of the parent process."""
    if sys.platform != "linux":
        return peak_bytes()
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def read_cohort(paths: list[Path], distinct: list[bytes], settings: Settings) -> Row:
    """Runs in a process of its own, which has opened nothing."""
    rng, room = np.random.default_rng(0), settings.side * TILE - PATCH
    corners = [
        rng.integers(room, size=(settings.patches // len(paths), 2)) for _ in paths
    ]
    began = time.perf_counter()
    loader = settings.loader(j2k.Patches(paths, corners, PATCH), shuffle=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    first = next(batches)
    mx.eval(first["image"])
    row = {"first batch, s": time.perf_counter() - began}
    check(first, distinct, settings.side)
    # By then nearly every slide is open.
    drain(itertools.islice(batches, 6 * settings.slides // settings.batch))
    rates, end = [], time.perf_counter() + settings.seconds
    while not rates or time.perf_counter() < end:
        rates.append(timed(partial(drain, itertools.islice(batches, 8))))
    rate, used = map(statistics.median, zip(*rates, strict=True))
    return row | {"patches/s": rate, "CPU ms": used, "peak MB": own_peak_bytes() / 1e6}


def cohorts(
    settings: Settings, model: Path, distinct: list[bytes], counts: list[int]
) -> Iterator[Row]:
    """Each slide is a link to the model, in a folder of its own."""
    paths = [model.parent / str(i) / model.name for i in range(max(counts))]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)
        os.link(model, path)
    for count in counts:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            row = pool.submit(read_cohort, paths[:count], distinct, settings).result()
        yield {"format": model.suffix[1:], "slides": count} | row


def cohort(settings: Settings, folder: Path) -> Iterator[Row]:
    """Shuffled patches of slides of 100,000 tiles each, in a new process.

    All are links to one file, which the system has cached.
    """
    model = write_svs(folder / "model.svs", "JPEG 2000", settings.side, copies=False)
    yield from cohorts(settings, model, tiles("JPEG 2000"), [settings.slides])


def shuffle(settings: Settings, folder: Path) -> Iterator[Row]:
    """The rate from a few slides, and from many more than memory has tables for."""
    counts = [max(settings.slides // 100, 1), settings.slides]
    model = write_svs(folder / "model.svs", "JPEG 2000", settings.side, copies=False)
    yield from cohorts(settings, model, tiles("JPEG 2000"), counts)
    if find_spec("pydicom"):
        model = write_dicom(folder / "dicom" / "model.dcm", settings.side)
        yield from cohorts(settings, model, tiles("JPEG 2000", 25), counts)


PARTS = {"patches": patches, "cohort": cohort, "shuffle": shuffle}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.slides", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"of: {', '.join(PARTS)} (default: all)")
    add("--backend", choices=["auto", "cpu", "metal", "cuda"])
    add("--threads", type=int, help="for each reader (default: one for each core)")
    add("--seconds", type=float, help="for which a cohort is read")
    add("--batches", type=int, help="in each round of patches")
    add("--tiny", action="store_true", help="only to see that it runs")
    args = vars(parser.parse_args(argv))
    parts, settings = args.pop("parts"), TINY if args.pop("tiny") else Settings()
    for name in set(parts) - set(PARTS):
        parser.error(f"expected parts of {', '.join(PARTS)}, got {name}")
    settings = replace(settings, **{k: v for k, v in args.items() if v is not None})
    print(f"- CPU: {processor()}, {settings.threads} threads")
    print(f"- Back end: {settings.backend}, with {j2k.device_info().device_name}")
    with tempfile.TemporaryDirectory() as folder:
        for name in parts or PARTS:
            print_part(PARTS[name], name, settings, Path(folder))


if __name__ == "__main__":
    main()
