"""What to write. Pairs are (x, y), as in the markers."""

from dataclasses import dataclass, field

BYPASS, RESET, TERMINATE, CAUSAL, PREDICTABLE, SEGMENTATION = 1, 2, 4, 8, 16, 32
HT, MIXED = 0x40, 0xC0
ORDERS = ("LRCP", "RLCP", "RPCL", "PCRL", "CPRL")


def ceil_div(a, b):
    return -(-a // b)


@dataclass(frozen=True)
class Rect:
    x0: int
    y0: int
    x1: int
    y1: int

    @property
    def shape(self):
        return max(self.y1 - self.y0, 0), max(self.x1 - self.x0, 0)

    def __and__(self, b):
        return Rect(
            max(self.x0, b.x0),
            max(self.y0, b.y0),
            min(self.x1, b.x1),
            min(self.y1, b.y1),
        )

    def sampled(self, dx, dy, ox=0, oy=0):
        xs = [ceil_div(x - ox, dx) for x in (self.x0, self.x1)]
        ys = [ceil_div(y - oy, dy) for y in (self.y0, self.y1)]
        return Rect(xs[0], ys[0], xs[1], ys[1])

    def within(self, outer):
        """Its slices in an array of `outer`."""
        y, x = self.y0 - outer.y0, self.x0 - outer.x0
        return slice(y, y + self.shape[0]), slice(x, x + self.shape[1])

    def cells(self, w, h, x0=0, y0=0):
        """The rows of a w by h grid, anchored at (x0, y0), that it touches."""
        if 0 in self.shape:
            return []
        xs = range(self.x0 - (self.x0 - x0) % w, self.x1, w)
        ys = range(self.y0 - (self.y0 - y0) % h, self.y1, h)
        return [[Rect(x, y, x + w, y + h) for x in xs] for y in ys]


@dataclass(frozen=True)
class Component:
    depth: int = 8
    signed: bool = False
    sampling: tuple = (1, 1)

    @property
    def range(self):
        low = -(1 << self.depth - 1) if self.signed else 0
        return low, low + (1 << self.depth) - 1


@dataclass(frozen=True)
class Coding:
    """Of a tile-component: the contents of COC, QCC and RGN."""

    levels: int = 2
    block: tuple = (16, 16)
    style: int = 0
    reversible: bool = True
    precincts: tuple = ()  # exponent pairs, from the smallest resolution
    derived: bool = False
    guard: int = 2
    roi: int = 0


@dataclass(frozen=True)
class Tile:
    """Of a tile: the rest of COD, and POC."""

    codings: tuple = (Coding(),)  # the last serves all further components
    order: str = "LRCP"
    layers: int = 1
    mct: bool = False
    sop: bool = False
    eph: bool = False
    poc: tuple = ()  # (r0, c0, layers, r1, c1, order)

    def coding(self, c):
        return self.codings[min(c, len(self.codings) - 1)]


@dataclass(frozen=True)
class Spec:
    size: tuple = (21, 19)
    origin: tuple = (0, 0)
    components: tuple = (Component(),)
    tile_size: tuple = ()
    tile_origin: tuple = (0, 0)
    main: Tile = Tile()
    overrides: dict = field(default_factory=dict)  # by tile index
    truncate: bool = False  # leave out some of each block's last passes
    sets: bool = False  # several HT sets in a block
    parts: int = 1  # tile-parts of each tile
    interleave: bool = False
    shuffle: bool = False  # a tile's own parts too, which the standard forbids
    markers: tuple = ()  # of "TLM", "PLM", "PLT", "PPM", "PPT" and "Psot=0"

    @property
    def area(self):
        (x, y), (w, h) = self.origin, self.size
        return Rect(x, y, x + w, y + h)

    @property
    def tiling(self):
        return *(self.tile_size or (self.area.x1, self.area.y1)), *self.tile_origin

    @property
    def tiles(self):
        """Each tile's area and parameters."""
        cells = [cell for row in self.area.cells(*self.tiling) for cell in row]
        return [
            (cell & self.area, self.overrides.get(i, self.main))
            for i, cell in enumerate(cells)
        ]
