"""Times 12-band crops of Sentinel-2 products beside rasterio, and what a stack costs.

Every batch is fresh random crops of 256 x 256 pixels of 10 m, from any of the scenes.
"""

import argparse
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np

from tests.support import scenes

from .report import print_part, processor
from .session import Row

Crops = list[tuple[int, int, int]]  # a scene, and a corner


def write_scenes(folder: Path, side: int, count: int) -> list[Path]:
    """They are one product under several names, which no reader can tell."""
    first = folder / f"{side}-0"
    if not first.exists():
        safe, archive = scenes.write_product(folder / "new", side=side)
        archive.unlink()
        safe.rename(first)
    paths = [folder / f"{side}-{i}" for i in range(count)]
    for path in paths:
        if not path.exists():
            shutil.copytree(first, path, copy_function=os.link)
    return paths


def band_files(product: j2k.sentinel2.Product) -> list[tuple[str, int]]:
    """Each band's path, and its factor."""
    files = [product._files[band] for band in product.bands]
    return [(f"{product._folder}/{path}", metres // 10) for path, metres in files]


def window(start: int, side: int, factor: int) -> tuple[int, int]:
    """The start and length of a band's own pixels under a crop."""
    return start // factor, -(-(start + side) // factor) - start // factor


def with_rasterio(
    files: list[list[tuple[str, int]]], side: int, threads: int
) -> Callable[[Crops], np.ndarray]:
    """Each thread keeps its files open."""
    import rasterio
    from rasterio.windows import Window

    own, pool = threading.local(), ThreadPoolExecutor(threads)

    def crop(scene: int, y: int, x: int) -> np.ndarray:
        planes = []
        for path, factor in files[scene]:
            if path not in vars(own):
                vars(own)[path] = rasterio.open(path)
            (top, height), (left, width) = (window(at, side, factor) for at in (y, x))
            band = vars(own)[path].read(1, window=Window(left, top, width, height))
            band = band.repeat(factor, 0).repeat(factor, 1)
            planes.append(band[y % factor :, x % factor :][:side, :side])
        return np.stack(planes, 2)

    return lambda crops: np.stack(list(pool.map(crop, *zip(*crops, strict=True))))


def timed(work: Callable[[Crops], Any], batches: list[Crops]) -> tuple[float, Any]:
    """The mean milliseconds of a batch after the first, and the last result."""
    result = work(batches[0])
    start = time.perf_counter()
    for crops in batches[1:]:
        result = work(crops)
    return 1e3 * (time.perf_counter() - start) / (len(batches) - 1), result


class Bench:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments, self.side = arguments, min(256, arguments.side // 2)
        paths = write_scenes(folder, arguments.side, arguments.scenes)
        self.products = [j2k.sentinel2.Product(path) for path in paths]
        self.files = [band_files(product) for product in self.products]
        self.decoder = j2k.Decoder(arguments.backend, threads=arguments.threads)
        room = arguments.side - self.side
        shape = (arguments.batches + 1, arguments.crops, 3)
        draws = np.random.default_rng(0).integers((len(paths), room, room), size=shape)
        self.batches: list[Crops] = draws.tolist()

    def stacked(
        self, resample: Any = "nearest", decoder: j2k.Decoder | None = None
    ) -> Callable[[Crops], mx.array]:
        images = [product.image(resample=resample) for product in self.products]
        return lambda crops: (decoder or self.decoder).decode(
            [images[scene] for scene, _, _ in crops],
            region=[(y, x, self.side, self.side) for _, y, x in crops],
        )

    def crops(self) -> list[Row]:
        """Crops a second, beside rasterio with as many threads."""
        arguments = self.arguments
        os.environ["GDAL_CACHEMAX"] = str(arguments.cache)
        os.environ["GDAL_NUM_THREADS"] = "1"  # for each of its callers
        decoded = sum(2 * (arguments.side // f) ** 2 for _, f in self.files[0])
        print(
            f"- {arguments.scenes} scenes decode to {decoded * arguments.scenes >> 20} "
            f"MiB, and GDAL's cache holds {arguments.cache}."
        )
        ours, got = timed(self.stacked(), self.batches)
        rate = 1e3 * arguments.crops
        row = {
            "work": f"{arguments.crops} crops, {arguments.threads} threads",
            "crops/s": f"{rate / ours:.1f}",
        }
        if find_spec("rasterio"):
            peer = with_rasterio(self.files, self.side, arguments.threads)
            theirs, expected = timed(peer, self.batches)
            row |= {"rasterio": f"{rate / theirs:.1f}", "ratio": f"{theirs / ours:.1f}"}
        else:
            expected = self.stacked(decoder=j2k.Decoder("cpu"))(self.batches[-1])
        if not np.array_equal(got, expected):
            raise SystemExit("The crops are not as expected.")
        return [row]

    def stack(self) -> list[Row]:
        """The time of a stack, beside that of its bands as separate images."""
        bands = [[(j2k.open(path), f) for path, f in files] for files in self.files]

        def apart(crops: Crops) -> j2k.Result:
            images, regions = [], []
            for scene, y, x in crops:
                for image, factor in bands[scene]:
                    rows, columns = (window(at, self.side, factor) for at in (y, x))
                    images.append(image)
                    regions.append((rows[0], columns[0], rows[1], columns[1]))
            return self.decoder.submit(images, region=regions).wait()

        rows: list[Row] = []

        def compare(name: str, ours: Any, others: Any, batches: list[Crops]) -> None:
            # The first turn parses the packets, for both.
            times = [timed(work, batches)[0] for work in (ours, others) * 3]
            together, separately = min(times[2::2]), min(times[3::2])
            rows.append(
                {
                    "work": name,
                    "stack, ms": f"{together:.1f}",
                    "bands apart, ms": f"{separately:.1f}",
                    "ratio of times": f"{together / separately:.2f}",
                }
            )

        for resample in "nearest", "linear":
            compare(f"crops, {resample}", self.stacked(resample), apart, self.batches)
        side = min(self.arguments.side, 2400) // 6 * 6
        scene, own = self.products[0].image(), [image for image, _ in bands[0]]
        regions = [(0, 0, side // f, side // f) for _, f in bands[0]]
        compare(
            f"one window of {side} x {side}",
            lambda _: self.decoder.decode(scene, region=(0, 0, side, side)),
            lambda _: self.decoder.submit(own, region=regions).wait(),
            self.batches[:2],
        )
        return rows


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="crops, stack; by default both")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--side", type=int, default=5490, help="of a scene")
    parser.add_argument("--scenes", type=int, default=16)
    parser.add_argument("--cache", type=int, default=512, help="GDAL's, in MiB")
    parser.add_argument("--crops", type=int, default=64)
    parser.add_argument("--batches", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="to keep the scenes in")
    arguments = parser.parse_args(argv)
    mx.set_cache_limit(4 << 30)
    print(f"- CPU: {processor()}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments, arguments.folder or Path(scratch))
        for part in arguments.parts or ["crops", "stack"]:
            print_part({"crops": bench.crops, "stack": bench.stack}[part], part)


if __name__ == "__main__":
    main()
