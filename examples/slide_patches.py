"""Trains a ResNet on patches of a slide, and compares three ways to feed it.

    python examples/slide_patches.py
    python examples/slide_patches.py --width 64 --batch-size 256 --patch 256

The second is ResNet-18, for a GPU.
Without --slide, it makes one from scikit-image's immunohistochemistry picture.
The task only gives the model work: is a patch browner than the median patch?
"""

import argparse
import itertools
import mmap
import os
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import imagecodecs
import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import mlx_j2k as j2k
import numpy as np
import skimage.data
import tifffile

TILE = 256
SCALE, OFFSET = 1 / 127.5, -1.0

Batches = Iterator[tuple[mx.array, mx.array]]


def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = conv(inputs, outputs, 3, stride)
        self.second = conv(outputs, outputs, 3)
        self.shortcut = (
            conv(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        )

    def __call__(self, x: mx.array) -> mx.array:
        return nn.relu(self.second(nn.relu(self.first(x))) + self.shortcut(x))


class ResNet(nn.Module):
    """ResNet-18 when `width` is 64."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [width * n for n in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
        self.body = nn.Sequential(
            conv(3, width, 7, 2),
            nn.ReLU(),
            nn.MaxPool2d(2, 2),
            *itertools.starmap(Block, itertools.pairwise(widths)),
        )
        self.head = nn.Linear(widths[-1], 2)

    def __call__(self, x: mx.array) -> mx.array:
        return self.head(self.body(x).mean(axis=(1, 2)))


def make_slide(path: Path, tiles: int) -> None:
    """Writes `tiles` by `tiles` lossy tiles, each from its own place in the picture."""
    picture = skimage.data.immunohistochemistry()
    picture = np.pad(picture, ((0, TILE), (0, TILE), (0, 0)), "symmetric")

    def encode(corner: np.ndarray) -> bytes:
        tile = picture[corner[0] :, corner[1] :][:TILE, :TILE].copy()
        return imagecodecs.jpeg2k_encode(
            tile, 40, codecformat="j2k", reversible=False, resolutions=6, numthreads=1
        )

    corners = np.random.default_rng(0).integers(512, size=(tiles * tiles, 2))
    with ThreadPoolExecutor() as pool:
        tifffile.imwrite(
            path,
            pool.map(encode, corners),
            shape=(tiles * TILE, tiles * TILE, 3),
            dtype=np.uint8,
            tile=(TILE, TILE),
            compression="aperio_jp2000_rgb",
        )


class Patches:
    """The same patches in the same order, read in each of the three ways."""

    def __init__(self, path: Path, args: argparse.Namespace) -> None:
        self.path, self.side, self.dtype = path, args.patch, args.dtype
        self.slide = j2k.tiff.Tiles(path).image
        rng = np.random.default_rng(0)
        room = np.array(self.slide.shape[:2]) - self.side
        corners = rng.integers(room + 1, size=(4 * args.batch_size, 2))
        if not args.anywhere:
            corners -= corners % self.side
        self.regions = [(y, x, self.side, self.side) for y, x in corners.tolist()]
        # Four batches in turn, so that all fit on the device once decoded. Spare
        # ones keep each feed working ahead up to the last timed step.
        self.distinct = rng.permutation(len(corners)).reshape(4, -1)
        self.order = self.distinct[np.arange(args.warmup + args.steps + 3) % 4]

        self.pixels = j2k.decode([self.slide] * len(corners), region=self.regions)
        red, _, blue = np.array(self.pixels[:, ::8, ::8]).mean(axis=(1, 2)).T
        self.labels = (red - blue > np.median(red - blue)).astype(np.int32)

    def from_loader(self) -> Batches:
        order = np.tile(self.distinct.ravel(), len(self.order))  # It works far ahead.
        loader = j2k.Loader(
            [{"image": self.slide, "label": label} for label in self.labels[order]],
            self.order.shape[1],
            region=np.array(self.regions)[order],
            scale=SCALE,
            offset=OFFSET,
            dtype=getattr(mx, self.dtype),
        )
        for batch in itertools.islice(loader, len(self.order)):
            yield batch["image"], batch["label"]

    def from_arrays(self) -> Batches:
        """The upper bound: every batch is on the device before the first step."""
        batches = [self.normalised(self.pixels[mx.array(i)], i) for i in self.distinct]
        return itertools.islice(itertools.cycle(batches), len(self.order))

    def from_imagecodecs(self) -> Batches:
        """OpenJPEG on a thread for each core, two batches ahead of the model."""
        with tifffile.TiffFile(self.path) as tiff:
            page = tiff.pages.first
            data = mmap.mmap(tiff.filehandle.fileno(), 0, access=mmap.ACCESS_READ)
        height, width, side = page.tilelength, page.tilewidth, self.side

        def read(index: int, out: np.ndarray) -> None:
            y, x, _, _ = self.regions[index]
            tops = range(y - y % height, y + side, height)
            lefts = range(x - x % width, x + side, width)
            for top, left in itertools.product(tops, lefts):
                cell = top // height * page.chunked[1] + left // width
                at, length = page.dataoffsets[cell], page.databytecounts[cell]
                if length:
                    coded = data[at : at + length]
                    tile = imagecodecs.jpeg2k_decode(coded, numthreads=1)
                    # Both start where the tile and the patch begin to overlap.
                    part = tile[max(y - top, 0) :, max(x - left, 0) :]
                    room = out[max(top - y, 0) :, max(left - x, 0) :]
                    rows, columns, _ = np.minimum(part.shape, room.shape)
                    room[:rows, :columns] = part[:rows, :columns]

        with ThreadPoolExecutor(os.cpu_count()) as pool:

            def start(indices: np.ndarray) -> tuple[np.ndarray, Iterator[None]]:
                pixels = np.zeros((len(indices), side, side, 3), np.uint8)
                return pixels, pool.map(read, indices, pixels)

            ahead = deque(map(start, self.order[:2]))
            for step, indices in enumerate(self.order):
                pixels, reads = ahead.popleft()
                list(reads)
                ahead.extend(map(start, self.order[step + 2 : step + 3]))
                yield self.normalised(mx.array(pixels), indices)

    def normalised(
        self, pixels: mx.array, indices: np.ndarray
    ) -> tuple[mx.array, mx.array]:
        """Evaluated, as the Loader's are, so that every feed times the same step."""
        image = (pixels * SCALE + OFFSET).astype(getattr(mx, self.dtype))
        mx.eval(image)
        return image, mx.array(self.labels[indices])


def make_step(width: int, dtype: mx.Dtype) -> tuple[Callable, list]:
    """Returns the training step of a new model, and the state that it changes."""
    mx.random.seed(0)
    model = ResNet(width)
    model.set_dtype(dtype)
    optimizer = optim.SGD(0.01, momentum=0.9)
    state = [model.state, optimizer.state]

    def loss_fn(x: mx.array, y: mx.array) -> mx.array:
        return nn.losses.cross_entropy(model(x).astype(mx.float32), y, reduction="mean")

    @partial(mx.compile, inputs=state, outputs=state)
    def step(x: mx.array, y: mx.array) -> mx.array:
        loss, grads = nn.value_and_grad(model, loss_fn)(x, y)
        optimizer.update(model, grads)
        return loss

    return step, state


def train(batches: Batches, args: argparse.Namespace) -> tuple[float, float]:
    """Returns images a second and the mean loss, both after the warm-up."""
    step, state = make_step(args.width, getattr(mx, args.dtype))
    losses, times = [], [time.perf_counter()]
    for x, y in itertools.islice(batches, args.warmup + args.steps):
        losses.append(step(x, y))
        mx.eval(losses[-1], state)
        times.append(time.perf_counter())
    rate = args.steps * args.batch_size / (times[-1] - times[args.warmup])
    return rate, mx.stack(losses[args.warmup :]).mean().item()


def main(args: argparse.Namespace) -> None:
    if not args.compile:
        mx.disable_compile()
    with tempfile.TemporaryDirectory() as folder:
        path = args.slide or Path(folder, "slide.tif")
        if not args.slide:
            make_slide(path, args.tiles)
        patches = Patches(path, args)
        print(f"Slide {patches.slide.shape} on {j2k.device_info().device_name}")
        feeds = {
            "pre-decoded": patches.from_arrays,
            "mlx_j2k.Loader": patches.from_loader,
            "imagecodecs pool": patches.from_imagecodecs,
        }
        rates = []
        for name, feed in feeds.items():
            rate, loss = train(feed(), args)
            rates.append(rate)
            share = f"{rate / rates[0]:.0%} of pre-decoded"
            print(f"{name:<17}{rate:9.1f} images/s, {share}, loss {loss:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--slide", type=Path, help="an RGB SVS or TIFF with JPEG 2000 tiles")
    add("--tiles", type=int, default=8, help="along each side of the made slide")
    add("--patch", type=int, default=128, help="side of a patch")
    add("--anywhere", action="store_true", help="let patches lie across tiles")
    add("--width", type=int, default=8, help="channels of the first layer")
    add("--dtype", choices=["float32", "float16", "bfloat16"], default="float32")
    add("--compile", action="store_true", help="faster steps, after a slow first one")
    add("--batch-size", type=int, default=16)
    add("--steps", type=int, default=20, help="that are timed")
    add("--warmup", type=int, default=4, help="steps before those")
    main(parser.parse_args())
