"""Where a TIFF page's tiles lie."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .._placements import TileTable

if TYPE_CHECKING:
    from tifffile import TiffFrame, TiffPage

_BYTES = {3: 2, 4: 4, 16: 8}  # of TIFF's SHORT, LONG and LONG8
_FEW_TILES = 1024


def table_of(page: TiffPage | TiffFrame) -> TileTable | None:
    """Where the table itself lies, if it is large and has the usual form."""
    count, tags = len(page.dataoffsets), getattr(page, "tags", {})
    columns = [
        (tag.valueoffset, _BYTES[tag.dtype])
        for tag in map(tags.get, ("TileOffsets", "TileByteCounts"))
        if tag and tag.count == count and tag.dtype in _BYTES
    ]
    if count <= _FEW_TILES or len(columns) < 2:
        return None
    return TileTable(count, columns[0], columns[1], page.parent.byteorder == ">")


def extents_of(page: TiffPage | TiffFrame) -> NDArray[np.int64]:
    """Each tile's offset and size. The page's file must be open."""
    extents = np.empty((len(page.dataoffsets), 2), np.int64)
    if table := table_of(page):  # far quicker than converting tifffile's tuples
        file, order = page.parent.filehandle, page.parent.byteorder
        for index, (start, size) in enumerate((table.offsets, table.sizes)):
            file.seek(start)
            data = file.read(size * table.tiles)
            extents[:, index] = np.frombuffer(data, f"{order}u{size}")
        if extents.min() < 0:
            raise ValueError("a tile lies beyond the end of any file")
    else:
        extents[:] = np.array([page.dataoffsets, page.databytecounts], np.int64).T
    extents[np.flatnonzero(extents[:, 0] == 0)] = 0  # either zero marks a missing tile
    return extents
