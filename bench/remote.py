"""Times crops of a remote scene beside rasterio, and the opening of DICOM slides.

The scene's 12 bands are coded as Sentinel-2's are. A server in another process gives
each request a latency. Each batch is fresh random crops of 2,560 m in every band.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import mlx_j2k as j2k
import numpy as np

from tests.support import bands, containers, encoders, range_server

from .report import print_part, processor
from .session import Row

Regions = list[tuple[int, int, int, int]]
NAMES = [f"band{i}.jp2" for i in range(len(bands.METRES))]


def write_scene(folder: Path, side: int, tlm: bool) -> None:
    """Bands of one size are one file under several names."""
    if (folder / NAMES[-1]).exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    for metres in bands.CODING:
        bands.write_band(folder / f"{metres}.jp2", metres, side, tlm)
    for name, metres in zip(NAMES, bands.METRES, strict=True):
        os.link(folder / f"{metres}.jp2", folder / name)


@contextmanager
def serving(folder: Path, latency: float) -> Iterator[str]:
    command = [sys.executable, range_server.__file__, folder, f"--latency={latency}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def with_rasterio(url: str, threads: int) -> Callable[[Regions], list[np.ndarray]]:
    """Each thread keeps its bands open. GDAL's cache of tiles is as it comes."""
    import rasterio
    from rasterio.windows import Window

    os.environ["GDAL_DISABLE_READDIR_ON_OPEN"] = "EMPTY_DIR"
    pool, own = ThreadPoolExecutor(threads), threading.local()

    def read(index: int, region: tuple[int, ...]) -> np.ndarray:
        name, (y, x, height, width) = NAMES[index % len(NAMES)], region
        if name not in vars(own):
            vars(own)[name] = rasterio.open(f"/vsicurl/{url}{name}")
        return vars(own)[name].read(1, window=Window(x, y, width, height))[..., None]

    return lambda regions: list(pool.map(read, range(len(regions)), regions))


def with_ours(decoder: j2k.Decoder, sources: list[Any], regions: Regions) -> list[Any]:
    batch = sources * (len(regions) // len(sources))
    return decoder.submit(batch, region=regions).wait().images


def crops(arguments: argparse.Namespace, folder: Path) -> list[Row]:
    """The median time of a batch of crops from the server, for each reader."""
    from obstore.store import HTTPStore

    scene = folder / f"scene-{arguments.side}-{'tlm' if arguments.tlm else 'no-tlm'}"
    write_scene(scene, arguments.side, arguments.tlm)
    with serving(scene, arguments.latency) as url, j2k.Decoder() as decoder:
        store = HTTPStore.from_url(url, client_options={"allow_http": True})
        files = [j2k.File(name, store=store) for name in NAMES]
        images = [j2k.open(file) for file in files]
        indexed = [
            j2k.File(f, index=i.index()) for f, i in zip(files, images, strict=True)
        ]
        readers = {
            "mlx_j2k, cold": partial(with_ours, decoder, files),
            "mlx_j2k, from indexes": partial(with_ours, decoder, indexed),
            "mlx_j2k, warm": partial(with_ours, decoder, images),
        }
        for threads in arguments.threads:
            readers[f"rasterio, {threads} threads"] = with_rasterio(url, threads)
        measured: dict[str, list[list[float]]] = {name: [] for name in readers}
        for seed in range(arguments.batches + 1):  # the first is a warm-up
            regions = sum(bands.regions(arguments.side, arguments.crops, seed), [])
            expected = with_ours(decoder, [scene / name for name in NAMES], regions)
            for name, read in readers.items():
                before, began = decoder.stats(), time.perf_counter()
                got = read(regions)
                seconds, after = time.perf_counter() - began, decoder.stats()
                if not all(map(np.array_equal, got, expected)):
                    raise RuntimeError(f"{name} gave other pixels.")
                counts = [
                    after[k] - before[k] for k in ("rounds", "reads", "bytes_read")
                ]
                measured[name].append([seconds, *counts])
    medians = {name: np.median(runs[1:], axis=0) for name, runs in measured.items()}
    peer = min((m[0] for n, m in medians.items() if "rasterio" in n), default=None)
    return [
        {"reader": name, "seconds": seconds}
        | ({"rasterio's best over this": peer / seconds} if peer else {})
        | (
            {"rounds": int(rounds), "requests": int(reads), "MB": size / 1e6}
            if reads
            else {}
        )
        for name, (seconds, rounds, reads, size) in medians.items()
    ]


def slides(arguments: argparse.Namespace, folder: Path) -> list[Row]:
    """The time of `Frames(path).image`, beside that of pydicom's own way."""
    import pydicom

    def through_pydicom(path: Path) -> None:
        with path.open("rb") as file:
            dataset = pydicom.dcmread(file, stop_before_pixels=True)
            for group in dataset.get("PerFrameFunctionalGroupsSequence", []):
                group.PlanePositionSlideSequence[0].RowPositionInTotalImagePixelMatrix  # noqa: B018
            file.seek(12, os.SEEK_CUR)
            pydicom.encaps.parse_basic_offsets(file)
            pydicom.encaps.parse_fragments(file)

    tile, rows = containers.picture((16, 16, 3)), []
    for kind, side in ("full", arguments.grid), ("sparse", arguments.grid // 2):
        dataset = containers.dicom([encoders.ht(tile)] * side**2, tile, 201)
        dataset.TotalPixelMatrixRows = dataset.TotalPixelMatrixColumns = 16 * side
        if kind == "sparse":
            containers.place_frames(dataset, np.argwhere(np.ones((side, side))) * 16)
        path = containers.save(dataset, folder / f"{kind}.dcm")
        ours = milliseconds(lambda path=path: j2k.dicom.Frames(path).image, 5)
        theirs = milliseconds(partial(through_pydicom, path), 1)
        rows.append(
            {"slide": kind, "frames": side**2, "ms": ours, "pydicom, ms": theirs}
        )
    return rows


def milliseconds(action: Callable[[], object], times: int) -> float:
    return 1e3 * statistics.median(timeit.repeat(action, number=1, repeat=times))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="crops, slides; by default both")
    parser.add_argument("--side", type=int, default=10980, help="of the scene")
    parser.add_argument("--no-tlm", dest="tlm", action="store_false")
    parser.add_argument("--crops", type=int, default=64)
    parser.add_argument("--batches", type=int, default=3)
    parser.add_argument("--latency", type=float, default=0.03, help="in seconds")
    parser.add_argument(
        "--threads", type=int, nargs="*", default=[16, 64], help="rasterio's"
    )
    parser.add_argument(
        "--grid", type=int, default=320, help="a slide's side, in tiles"
    )
    parser.add_argument("--folder", type=Path, help="to keep the scene in")
    arguments = parser.parse_args(argv)
    print(f"- CPU: {processor()}")
    with tempfile.TemporaryDirectory() as scratch:
        for part in arguments.parts or ["crops", "slides"]:
            measure = {"crops": crops, "slides": slides}[part]
            print_part(measure, part, arguments, arguments.folder or Path(scratch))


if __name__ == "__main__":
    main()
