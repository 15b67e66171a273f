"""A tile-component's bands and code-blocks, and their reconstruction."""

import numpy as np

from . import classic, ht
from .packets import Precinct
from .spec import HT, MIXED, Rect
from .transforms import analyse, synthesise


def quantisation(coding, depth):
    """The exponent and mantissa of each band, in the order of QCD."""
    result = []
    for b in range(3 * coding.levels + 1):
        r, gain = (b + 2) // 3, (2, 1, 1)[b % 3] if b else 0
        if coding.reversible:
            result.append((max(depth, 4) + gain + 1, 0))
        elif coding.derived:
            result.append((depth + coding.levels - max(r - 1, 0), 777))
        else:
            result.append((depth + gain + (coding.levels - r) // 2, b * 397 % 2048))
    return [(min(exponent, 31), mantissa) for exponent, mantissa in result]


class Band:
    def __init__(self, samples, area, orientation, coding, depth, exponent, mantissa):
        self.area, self.orientation, self.coding = area, orientation, coding
        gain = depth + orientation.bit_count() - exponent
        self.step = 1 if coding.reversible else 2.0**gain * (1 + mantissa / 2048)
        self.planes = coding.guard + exponent - 1
        limit = (1 << self.planes) - 1
        self.values = np.clip(samples / self.step, -limit, limit).astype(np.int64)
        self.blocks = []

    def encode(self, area, layers, spec, rng):
        values, style, roi = (
            self.values[area.within(self.area)],
            self.coding.style,
            self.coding.roi,
        )
        if roi:
            favoured = (np.abs(values) >> roi > 0) | (rng.random(values.shape) < 0.4)
            values = np.where(favoured, values << roi, values)
        is_ht = rng.integers(2) if style & MIXED == MIXED else style & HT
        block = (ht if is_ht else classic).encode(
            values, self.planes + roi, self.orientation, style, layers, spec, rng
        )
        self.blocks.append((area, block))
        return block

    def decoded(self, layers):
        result, roi = np.zeros(self.area.shape), self.coding.roi
        for area, block in self.blocks:
            q, t = block.states[:layers][-1]
            favoured = q << t >> roi > 0
            low = np.where(favoured, q << t >> roi, q << t)
            middle = low + 2.0 ** np.where(favoured, np.maximum(t - roi, 0), t) / 2
            result[area.within(self.area)] = np.where(q, middle, 0)
        result = np.floor(result) if self.coding.reversible else result * self.step
        return result * np.sign(self.values)


class TileComponent:
    def __init__(self, samples, area, coding, depth):
        self.coding = coding
        self.areas = [area.sampled(1 << n, 1 << n) for n in range(coding.levels + 1)][
            ::-1
        ]
        found = []
        for level in self.areas[:0:-1]:
            samples, *high = analyse(samples, level, coding.reversible)
            found[:0] = [
                (high[o - 1], level.sampled(2, 2, o % 2, o // 2), o) for o in (1, 2, 3)
            ]
        found.insert(0, (samples, self.areas[0], 0))
        steps = zip(found, quantisation(coding, depth), strict=True)
        bands = [Band(*band, coding, depth, *step) for band, step in steps]
        self.bands = [
            bands[max(3 * r - 2, 0) : 3 * r + 1] for r in range(len(self.areas))
        ]

    def precincts(self, c, tile_area, layers, spec, rng):
        """Codes the blocks."""
        dx, dy = spec.components[c].sampling
        for r, (area, bands) in enumerate(zip(self.areas, self.bands, strict=True)):
            px, py = self.coding.precincts[r] if self.coding.precincts else (15, 15)
            cells = [cell for row in area.cells(1 << px, 1 << py) for cell in row]
            for cell in cells:
                shift = self.coding.levels - r
                x = max(tile_area.x0, dx * cell.x0 << shift)
                y = max(tile_area.y0, dy * cell.y0 << shift)
                share = cell.sampled(2, 2) if r else cell
                grids = [
                    [
                        [band.encode(b & inside, layers, spec, rng) for b in row]
                        for row in inside.cells(*self.coding.block)
                    ]
                    for band, inside in ((band, band.area & share) for band in bands)
                ]
                yield Precinct(c, r, (y, x), grids)

    def decoded(self, reduce, layers) -> tuple[np.ndarray, Rect]:
        last = self.coding.levels - reduce
        samples = self.bands[0][0].decoded(layers)
        for r in range(1, last + 1):
            bands = [samples, *(band.decoded(layers) for band in self.bands[r])]
            samples = synthesise(bands, self.areas[r], self.coding.reversible)
        return samples, self.areas[last]
