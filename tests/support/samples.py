"""Seeded images, and small files of every kind that know what they decode to."""

from dataclasses import dataclass
from functools import cache
from zlib import crc32

import numpy as np

from .writer.boxes import ESYCC, SYCC, Boxes, wrap
from .writer.codestream import Codestream
from .writer.spec import ceil_div
from .writer.transforms import to_rgb


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def picture(rng, shape, low=0, high=255):
    """A wave with noise in some places, clipped so as to reach both limits."""
    y, x = np.indices(shape)
    fy, fx, phase = rng.uniform(0, 0.4), rng.uniform(0, 0.4), rng.uniform(0, 6)
    noise = rng.normal(0, rng.choice([0.003, 0.05, 0.4]), shape)
    unit = (
        0.5
        + 0.6 * np.sin(fy * y + fx * x + phase)
        + noise * ((x // 7 + y // 9) % 3 < 2)
    )
    return np.rint(low + unit.clip(0, 1) * (high - low)).astype(np.int64)


def narrowest(ranges):
    """The narrowest NumPy integer type that holds these (low, high) pairs."""
    low, high = min(r[0] for r in ranges), max(r[1] for r in ranges)
    return np.min_scalar_type(min(low, -high - 1) if low < 0 else high)


def assert_close(got, expected, tolerance, name=""):
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape, f"{name}: {got.shape}, not {expected.shape}"
    error = np.abs(got.astype(float) - expected)
    wrong = np.argwhere(~(error <= tolerance))
    assert not len(wrong), (
        f"{name}: {len(wrong)} of {error.size} samples are off by up to "
        f"{error.max()}, the first at {wrong[0].tolist()}"
    )


@dataclass(frozen=True)
class Sample:
    """A file, and the (H, W, C) image that it holds."""

    name: str
    data: bytes
    image: np.ndarray
    tolerance: int

    @property
    def dtype(self):
        return self.image.dtype

    @property
    def reversible(self):
        return not self.tolerance

    def check(self, got):
        assert_close(got, self.image, self.tolerance, self.name)


class Written:
    """A Sample from our own writer, which also knows every partial decode."""

    def __init__(self, name, spec, boxes=None, picture=picture):
        rng = np.random.default_rng(crc32(name.encode()))
        self.name, self.spec, self.boxes = name, spec, boxes or Boxes()
        self.original = [
            picture(rng, spec.area.sampled(*c.sampling).shape, *c.range)
            for c in spec.components
        ]
        stream = Codestream(spec, self.original, rng)
        self.data = wrap(stream.data, spec, boxes) if boxes else stream.data
        self.components = cache(stream.components)

        tiles = [tile for _, tile in spec.tiles]
        codings = [t.coding(c) for t in tiles for c in range(len(spec.components))]
        self.levels = min(coding.levels for coding in codings)
        self.layers = max(tile.layers for tile in tiles)
        self.reversible = all(coding.reversible for coding in codings)
        self.mct = tiles[0].mct
        self.levels *= self.boxes.palette is None  # indices cannot be reduced
        steps = [c.sampling for c in spec.components]
        chroma = len(steps) == 3 and steps[0] == (1, 1) and (1, 1) not in steps[1:]
        self.ycbcr = not self.mct and (
            boxes.colour in (SYCC, ESYCC) if boxes else chroma
        )
        # The matrix rounds once more, and spreads any error in its inputs.
        self.tolerance = self.ycbcr + (0 if self.reversible else 1 + self.ycbcr)

    @property
    def channels(self):
        """The precision and sign of each output channel, as Components."""
        sources = self._sources()
        return [
            self.spec.components[c] if column is None else self.boxes.columns[column]
            for c, column in sources
        ]

    @property
    def dtype(self):
        return narrowest([channel.range for channel in self.channels])

    @property
    def image(self):
        return self.render()

    def _sources(self):
        direct = [(c, None) for c in range(len(self.spec.components))]
        sources = self.boxes.mapping or direct
        roles = self.boxes.roles or range(1, len(sources) + 1)
        order = sorted(range(len(sources)), key=lambda i: roles[i] or 1 << 16)
        return [sources[i] for i in order]

    def raw(self, reduce=0, layers=None):
        """The components, each replicated to the finest grid."""
        steps = np.array([c.sampling for c in self.spec.components]) << reduce
        fx, fy = steps.min(axis=0)
        grid, planes = self.spec.area.sampled(fx, fy), []
        for plane, (dx, dy) in zip(self.components(reduce, layers), steps, strict=True):
            ys = np.arange(grid.y0, grid.y1) * fy // dy - ceil_div(
                self.spec.area.y0, dy
            )
            xs = np.arange(grid.x0, grid.x1) * fx // dx - ceil_div(
                self.spec.area.x0, dx
            )
            planes.append(plane.take(ys, 0, mode="clip").take(xs, 1, mode="clip"))
        return np.dstack(planes)

    def render(self, reduce=0, layers=None):
        raw = self.raw(reduce, layers)
        image = np.dstack(
            [
                raw[..., c]
                if column is None
                else self.boxes.palette[:, column].take(raw[..., c], mode="clip")
                for c, column in self._sources()
            ]
        )
        return from_ycbcr(image, self.channels[0].depth) if self.ycbcr else image

    def check(self, got, reduce=0, layers=None):
        name = f"{self.name} at reduce={reduce}, layers={layers}"
        assert_close(got, self.render(reduce, layers), self.tolerance, name)


def from_ycbcr(image, depth):
    """Of unsigned samples. Channels past the third are left alone."""
    middle = 1 << depth - 1
    rgb = to_rgb(*np.moveaxis(image[..., :3].astype(float) - middle, 2, 0), False)
    rgb = (np.rint(np.dstack(rgb)) + middle).clip(0, 2 * middle - 1)
    return np.dstack([rgb.astype(np.int64), image[..., 3:]])
