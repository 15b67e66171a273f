"""Images of many sources, as levels of sheets. See csrc/codestream/sheet.h.

A format lists its cells as NumPy columns, which the extension borrows. So they
must never change afterwards.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._codecs import Codec
from ._read.place import Place

if TYPE_CHECKING:
    from ._image import Image


class Values(NamedTuple):
    """What the stored values stand for: see Values in csrc/codestream/hints.h."""

    scale: float = 1
    offset: float = 0
    low: float = -np.inf
    high: float = np.inf
    table: NDArray[np.int32] = np.empty(0, np.int32)
    first: int = 0


class Hints(NamedTuple):
    """What a container says of its images: see Hints in csrc/codestream/hints.h."""

    color: str = "auto"
    signed: bool | None = None
    least_bytes: int = 1
    values: Values | None = None

    def build(self) -> _core.Hints:
        return _core.Hints(_core.Color[self.color], *self[1:])


class TileTable(NamedTuple):
    """Extents that stay in the file: see csrc/codestream/tile_table.h."""

    tiles: int
    offsets: tuple[int, int]  # the column's position, and the bytes of each entry
    sizes: tuple[int, int]
    big_endian: bool

    def split(self, count: int) -> list[TileTable]:
        """Cuts it into equal parts, one for each plane of a planar TIFF."""
        tiles, columns = self.tiles // count, (self.offsets, self.sizes)
        moved = (
            [(start + part * tiles * size, size) for start, size in columns]
            for part in range(count)
        )
        return [TileTable(tiles, a, b, self.big_endian) for a, b in moved]


class Sheet(NamedTuple):
    """The cells that share some channels, a size and a coding.

    Cell i is extents[starts[i]:starts[i + 1]] of files[file_of[i]], with its corner
    at corners[i]. Without `starts` each cell has one extent, without `file_of` there
    is one file, and without `corners` the cells fill a grid in row order. A cell that
    has no bytes, and whatever no cell covers, decodes to the fill.
    """

    shape: tuple[int, int]
    cell: tuple[int, int]
    files: tuple[Place, ...] = ()  # if there are none, `model` is the one cell
    extents: NDArray[np.int64] = np.empty((0, 2), np.int64)  # offset and size
    starts: NDArray[np.integer[Any]] | None = None
    file_of: NDArray[np.integer[Any]] | None = None
    corners: NDArray[np.integer[Any]] | None = None  # y and x
    table: TileTable | None = None  # in place of `extents`; it needs `model` or `codec`
    hints: Hints = Hints()
    codec: Codec | None = None  # unless it is JPEG 2000
    model: Image | None = None  # gives the channels; by default the first cell does
    # How its samples come onto the level's grid: see `stack`.
    factor: int = 1
    linear: bool = False
    nodata: int | None = None
    name: str = ""  # for messages, in place of the image's name

    def build(self) -> _core.Sheet:
        def column(values: Any, dtype: type) -> NDArray[Any] | None:
            return None if values is None else np.ascontiguousarray(values, dtype)

        return _core.Sheet(
            (*self.shape, *self.cell),
            [file.build() for file in self.files],
            self.table or np.ascontiguousarray(self.extents, np.int64),
            column(self.starts, np.uint32),
            column(self.file_of, np.uint32),
            column(self.corners, np.int32),
            self.hints.build(),
            (self.factor, self.linear, self.nodata),
            self.codec.build() if self.codec else None,
            self.model._native if self.model else None,
            self.name.encode(errors="backslashreplace").decode(),
        )

    @property
    def listed_cells(self) -> int:
        """How many cells its `extents` have."""
        return len(self.extents) if self.starts is None else len(self.starts) - 1

    def listed_corners(self) -> NDArray[np.integer[Any]]:
        """Each cell's corner, even if they only fill a grid."""
        if self.corners is not None:
            return self.corners
        columns = -(-self.shape[1] // self.cell[1])
        cells = np.stack(np.divmod(np.arange(self.listed_cells), columns), 1)
        return np.asarray(cells * self.cell)


class StoredLevel(NamedTuple):
    """An image at one resolution. The sheets' channels follow one another.

    Its pixel i covers [i * d, (i + 1) * d) of the finest level, d being `downsample`.
    """

    shape: tuple[int, int]
    sheets: tuple[Sheet, ...]
    downsample: tuple[float, float] = (1, 1)


class Pyramid(NamedTuple):
    levels: tuple[StoredLevel, ...]  # the finest first
    tolerance: float = 0  # by which reduce="auto" may fall short of `size`
    icc: bytes | None = None

    def build(self) -> _core.Image:
        levels = [
            (*level.shape, *level.downsample, [sheet.build() for sheet in level.sheets])
            for level in self.levels
        ]
        return _core.Image.placed(levels, self.tolerance)


def joined(parts: Sequence[StoredLevel]) -> StoredLevel:
    """One level from several that each have some of its cells, and are coded alike."""
    if len(parts) == 1:
        return parts[0]
    sheets = zip(*(part.sheets for part in parts), strict=True)
    return parts[0]._replace(sheets=tuple(map(_joined, sheets)))


def _joined(sheets: Sequence[Sheet]) -> Sheet:
    if len({(s.cell, s.codec, s.hints[:3]) for s in sheets}) > 1:
        raise ValueError("the files of one level differ in their tiles' size or coding")
    starts = [
        np.arange(s.listed_cells + 1) if s.starts is None else s.starts for s in sheets
    ]
    lengths = np.concatenate([np.diff(each) for each in starts])
    return sheets[0]._replace(
        files=tuple(file for sheet in sheets for file in sheet.files),
        extents=np.concatenate([sheet.extents for sheet in sheets]),
        starts=np.append(0, np.cumsum(lengths)).astype(np.uint32),
        file_of=np.repeat(
            np.arange(len(sheets), dtype=np.uint32), [s.listed_cells for s in sheets]
        ),
        corners=np.concatenate([s.listed_corners() for s in sheets], dtype=np.int32),
        model=next((sheet.model for sheet in sheets if sheet.model), None),
    )
