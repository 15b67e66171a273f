"""Times the Loader: alone, feeding MLX and PyTorch, and starting. Prints Markdown.

Every batch is 256 of the tiles-classic workload's 256 x 256 tiles, in bfloat16.
"""

import argparse
import itertools
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import tifffile

from examples.slide_patches import make_step

from . import workloads
from .__main__ import CACHE_LIMIT
from .report import print_part, processor
from .session import Row

TILE, CROP, SCALE = 256, 224, 1 / 255


@dataclass(frozen=True)
class Sizes:
    batch: int = 256
    side: int = 200  # of the slide, in tiles
    files: int = 4096
    rounds: int = 3
    margin: int = 16  # untimed batches, before and after the timed ones
    steps: int = 12  # of a model, for each feed in each round
    width: int = 64  # of the model's first layer
    regions: int = 10**7
    dtype: str = "bfloat16"


TINY = Sizes(2, 4, 4, 1, 1, 1, 2, 1000, "float32")


@dataclass
class Data:
    """The workload's tiles over and over, as files and as a slide."""

    folder: Path
    sizes: Sizes
    prefetch: int | None

    @cached_property
    def tiles(self) -> workloads.Workload:
        return workloads.load("tiles-classic", self.sizes.batch)

    @cached_property
    def paths(self) -> list[str]:
        """As many as the slide has tiles, of which `files` differ."""
        paths = [self.folder / f"{i}.j2k" for i in range(self.sizes.files)]
        for path, file in zip(paths, itertools.cycle(self.tiles.files)):
            path.write_bytes(file)
        return [str(paths[i % len(paths)]) for i in range(self.sizes.side**2)]

    @cached_property
    def slide(self) -> Path:
        side, path = self.sizes.side, self.folder / "slide.tif"
        tifffile.imwrite(
            path,
            itertools.islice(itertools.cycle(self.tiles.files), side**2),
            shape=(side * TILE, side * TILE, 3),
            dtype=np.uint8,
            tile=(TILE, TILE),
            compression="aperio_jp2000_rgb",
        )
        return path

    @cached_property
    def regions(self) -> np.ndarray:
        return regions_of(self.sizes.side**2, self.sizes.side)

    @property
    def options(self) -> dict[str, Any]:
        return {"scale": SCALE, "dtype": getattr(mx, self.sizes.dtype)}

    def loader(
        self, source: str, labelled: bool = False, **settings: Any
    ) -> j2k.Loader:
        samples: list[Any] = self.paths if source == "files" else []
        if source == "slide":  # opened anew, so that no tile has been parsed
            samples = [j2k.tiff.Tiles(self.slide).image] * len(self.regions)
            settings["region"] = self.regions
        if labelled:
            samples = [{"image": s, "label": i % 2} for i, s in enumerate(samples)]
        settings |= {"shuffle": True, "drop_last": True, "prefetch": self.prefetch}
        return j2k.Loader(samples, self.sizes.batch, **settings, **self.options)

    def endless(self) -> Iterator[dict[str, mx.array]]:
        decoder = j2k.Decoder()
        # Otherwise the cores would decode the first batches, while kernels compile.
        decoder.warmup(self.tiles.files, **self.options)
        loader = self.loader("slide", labelled=True, decoder=decoder)
        return itertools.chain.from_iterable(itertools.repeat(loader))

    def check(
        self, image: mx.array, indices: list[int], chosen: dict[int, Any]
    ) -> None:
        """Raises WrongPixels unless the batch is these tiles, as they were chosen."""
        got = np.asarray(image.astype(mx.float32)) / SCALE
        for pixels, index in zip(got, indices, strict=True):
            expected = self.tiles.expected[index % self.sizes.batch]
            y, x, side, flip = chosen.get(index, (0, 0, TILE, ()))
            expected = np.flip(expected[y:, x:][:side, :side], np.flatnonzero(flip))
            # One for the decoders, and a half for bfloat16's eight bits.
            if np.abs(pixels - expected).max() > 1.51:
                raise workloads.WrongPixels(f"sample {index} is not its tile")
        mx.clear_cache()  # On CUDA, a buffer that the host has read stays slow.


def regions_of(count: int, side: int) -> np.ndarray:
    regions = np.full((count, 4), TILE)
    regions[:, 0], regions[:, 1] = np.divmod(np.arange(count) % side**2, side)
    regions[:, :2] *= TILE
    return regions


class Augment:
    """Random flips, and crops too if `side` is less than a tile's."""

    def __init__(self, side: int, origins: np.ndarray | None) -> None:
        self.side, self.origins = side, origins
        self.history: list[tuple[np.ndarray, ...]] = []

    def __call__(
        self, indices: np.ndarray, shapes: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        flips = rng.random((len(indices), 2)) < 0.5
        corners = rng.integers(TILE - self.side + 1, size=(len(indices), 2))
        self.history.append((indices, corners, flips))
        if self.side == TILE:
            return {"flip": flips}
        if self.origins is not None:
            corners = corners + self.origins[indices, :2]
        regions = np.hstack([corners, np.full_like(corners, self.side)])
        return {"region": regions, "flip": flips}

    def chosen(self) -> dict[int, Any]:
        return {
            index: (*corner, self.side, flip)
            for batch in self.history
            for index, corner, flip in zip(*batch, strict=True)
        }


def steady(batches: Iterator[Any], sizes: Sizes) -> tuple[float, Any]:
    """Tiles a second while the pipeline is full, and the last batch."""
    times, batch = [], None
    for batch in batches:  # noqa: B007
        times.append(time.perf_counter())
    times = times[sizes.margin : -sizes.margin]
    return (len(times) - 1) * sizes.batch / (times[-1] - times[0]), batch


def submitted(data: Data) -> Iterator[mx.array]:
    flying: deque[j2k.Pending] = deque()
    for _ in range(data.sizes.side**2 // data.sizes.batch):
        flying.append(j2k.submit(data.tiles.files, **data.options))
        if len(flying) == 6:
            yield flying.popleft().wait().array
    while flying:
        yield flying.popleft().wait().array


def alone(data: Data) -> Iterator[Row]:
    """Shuffled and with no model, beside `submit` from bytes with six in flight."""
    sizes, rates = data.sizes, []
    for _ in range(sizes.rounds):
        rate, array = steady(submitted(data), sizes)
        rates.append(rate)
    data.check(array, list(range(sizes.batch)), {})
    top = statistics.median(rates)
    yield {"from": "submit", "options": "none", "tiles/s": top, "% of submit": 100.0}

    kinds = {"none": None, "flips": TILE, "crops and flips": CROP}
    for source, (kind, side) in itertools.product(("files", "slide"), kinds.items()):
        rates = []
        for _ in range(sizes.rounds):
            augment = side and Augment(
                side, data.regions if source == "slide" else None
            )
            rate, batch = steady(
                iter(data.loader(source, batch_transform=augment)), sizes
            )
            rates.append(rate)
        chosen = augment.chosen() if augment else {}
        data.check(batch["image"], batch["index"].tolist(), chosen)
        rate = statistics.median(rates)
        row = {"from": source, "options": kind, "tiles/s": rate}
        yield row | {"% of submit": 100 * rate / top}


def compare(
    loops: dict[str, Callable[[], object]],
    wait: Callable[[], object],
    steps: int,
    sizes: Sizes,
) -> Iterator[Row]:
    """The mean step of each loop. They take turns, so that drift falls on all alike."""
    totals = dict.fromkeys(loops, 0.0)
    for turn in range(sizes.rounds + 1):
        for name, loop in loops.items():
            for _ in range(2):  # while the last loop's workers finish
                loop()
            wait()
            start = time.perf_counter()
            for _ in range(steps if turn else 1):
                loop()
            wait()
            totals[name] += (time.perf_counter() - start) * (turn > 0)
    for name, total in totals.items():
        ms = 1e3 * total / (steps * sizes.rounds)
        share = f"{totals['constant batch'] / total:.1%}"
        yield {"input": name, "ms a step": f"{ms:.2f}", "of constant": share}


def mlx_loops(data: Data) -> dict[str, Callable[[], object]]:
    step, state = make_step(data.sizes.width, getattr(mx, data.sizes.dtype))
    batches = data.endless()
    constant, held = next(batches), [next(batches)]

    def plain(batch: dict[str, mx.array]) -> None:
        mx.eval(step(batch["image"], batch["label"]), state)

    def overlapped() -> None:
        loss = step(held[0]["image"], held[0]["label"])
        mx.async_eval(loss, state)
        held[0] = next(batches)
        mx.eval(loss, state)

    return {
        "constant batch": partial(plain, constant),
        "Loader": lambda: plain(next(batches)),
        "Loader, after async_eval": overlapped,
    }


def mlx(data: Data) -> Iterator[Row]:
    """ResNet-18 training in MLX from a slide, against a constant, evaluated batch."""
    for compiled in False, True:
        (mx.enable_compile if compiled else mx.disable_compile)()
        for row in compare(
            mlx_loops(data), mx.synchronize, data.sizes.steps, data.sizes
        ):
            yield {"compiled": compiled} | row


def torch(data: Data) -> Iterator[Row]:
    """torchvision's ResNet-18 in PyTorch, fed from a slide through `to_dlpack`."""
    import torch
    import torchvision

    batches = data.endless()

    def fetch() -> list[Any]:
        batch = next(batches)
        x, y = (torch.from_dlpack(j2k.to_dlpack(batch[k])) for k in ("image", "label"))
        return [x.permute(0, 3, 1, 2), y]

    constant = [tensor.clone() for tensor in fetch()]
    device = constant[0].device
    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet18(num_classes=2)
    model = model.to(device, constant[0].dtype, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def step(x: Any, y: Any) -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x).float(), y).backward()
        optimizer.step()

    loops = {
        "constant batch": partial(step, *constant),
        "Loader": lambda: step(*fetch()),
    }
    wait = torch.cuda.synchronize if device.type == "cuda" else torch.cpu.synchronize
    for row in compare(loops, wait, 4 * data.sizes.steps, data.sizes):
        yield {"device": str(device)} | row


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def start_fresh(path: Path, sizes: Sizes) -> Row:
    slide = j2k.tiff.Tiles(path).image
    j2k.decode([slide] * sizes.batch, region=regions_of(sizes.batch, sizes.side))
    before = peak_bytes()
    regions = np.resize(regions_of(sizes.side**2, sizes.side), (sizes.regions, 4))
    start = time.perf_counter()
    loader = j2k.Loader(
        [slide] * len(regions), sizes.batch, region=regions, shuffle=True
    )
    next(iter(loader))
    seconds = time.perf_counter() - start
    return {
        "regions": f"{len(regions):,}",
        "s": seconds,
        "GB more": (peak_bytes() - before) / 1e9,
        "GB in all": peak_bytes() / 1e9,
    }


def start(data: Data) -> Iterator[Row]:
    """To the first shuffled batch of an array of regions, in a fresh, warmed process.

    The sizes are the rise in its peak of host memory, which includes the array of
    regions, and that peak itself.
    """
    # A spawned process would inherit this one's peak.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([])  # No GPU driver survives a fork.
    with ProcessPoolExecutor(1, context) as pool:
        yield pool.submit(start_fresh, data.slide, data.sizes).result()


PARTS = {part.__name__: part for part in (alone, mlx, torch, start)}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.loader", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"of: {', '.join(PARTS)} (default: all)")
    add("--prefetch", type=int, help="instead of the Loader's default")
    add("--tiny", action="store_true", help="only to see that it runs")
    args = parser.parse_args(argv)
    for name in set(args.parts) - set(PARTS):
        parser.error(f"expected parts of {', '.join(PARTS)}, got {name}")
    mx.set_cache_limit(max(CACHE_LIMIT, mx.set_cache_limit(0)))
    print(f"- CPU: {processor()}, {workloads.CORES} cores")
    print(f"- Device: {j2k.device_info().device_name}")
    with tempfile.TemporaryDirectory() as folder:
        data = Data(Path(folder), TINY if args.tiny else Sizes(), args.prefetch)
        for name in args.parts or PARTS:
            print_part(PARTS[name], name, data)


if __name__ == "__main__":
    main()
