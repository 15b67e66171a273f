"""JPEG 2000 tiles in TIFF files and Aperio slides, through tifffile."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from ._containers.base import Container, OtherCompressionError
from ._containers.tiff_color import GIVEN_COLORS, tile_color
from ._errors import DecodeError, UnsupportedError
from ._extras import needs
from ._fork import unlocked_cached_property
from ._image import Grid, Image
from ._read.file import Location, place_of
from ._read.place import local

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

__all__ = ["Tiles"]

_COMPRESSIONS = (33003, 33004, 33005, 34712)


class Tiles(Container):
    """The tiles of one pyramid level, in row-major order, as a sequence of `Image`s.

    They are as stored: TIFF pads those at the edges, so all decode as one batch.
    A missing one decodes to `fill`. Strips count as tiles, but the last may be
    shorter. Where a level has several pages, this is the first. No pixels are read.

    `color` says what the decoded tiles hold, "rgb" or "ycbcr"; the result is RGB
    either way. By default the file decides, with a warning if it is ambiguous.
    """

    def __init__(
        self,
        path: Location,
        level: int = 0,
        *,
        color: Literal["rgb", "ycbcr"] | None = None,
    ) -> None:
        with needs("tiff"):
            import tifffile

        place = place_of(path)
        if place is None:
            raise TypeError(f"[Tiles] Expected a path, got {type(path).__name__}.")
        if color not in (None, *GIVEN_COLORS):
            raise ValueError(
                f'[Tiles] Expected color to be "rgb" or "ycbcr", got {color!r}.'
            )
        level = operator.index(level)
        with self._opened(place, "TIFF") as stream, tifffile.TiffFile(stream) as file:
            _refuse_loop(file)
            levels = file.series[0].levels
            self._pyramid = [each.keyframe.shaped[2:4] for each in levels]
            if -len(levels) <= level < len(levels):
                self._name += f", level {level}" if level else ""
                self._describe(levels[level].keyframe, color)
                return
        raise ValueError(
            self._about(f"Expected a level below {len(levels)}, got {level}.")
        )

    @classmethod
    def _of_every_page(cls, path: str) -> Iterator[Tiles | DecodeError]:
        """Each page of each level and series, or what is wrong with it."""
        with needs("tiff"):
            import tifffile

        whole = cls.__new__(cls)
        with (
            whole._opened(local(path), "TIFF") as stream,
            tifffile.TiffFile(stream) as file,
        ):
            _refuse_loop(file)
            for place, page in _pages(file):
                tiles = copy.copy(whole)
                tiles._name += place
                try:
                    with tiles._reading("TIFF"):
                        tiles._describe(page, "rgb")  # a check needs no guess
                except DecodeError as error:
                    yield error
                else:
                    yield tiles

    def __len__(self) -> int:
        return len(self._extents)

    @unlocked_cached_property
    def image(self) -> Image:
        """The whole level as one `Image`: a `region` of it may cross tile borders."""
        if self._planes > 1:
            cause = (
                f"Its tiles lie in {self._planes} separate planes, not in one image."
            )
            raise UnsupportedError(self._about(cause))
        return self._mosaic(self._extents, self._shape, self._name)

    def _item(self, index: int) -> Image:
        extents, name = self._extents[index : index + 1], f"{self._name}, tile {index}"
        if not extents[0, 1]:
            return self._mosaic(extents, self._tile, name)
        return self._image(extents, name)

    def _mosaic(
        self, cells: NDArray[np.int64], shape: tuple[int, int], name: str
    ) -> Image:
        starts = np.arange(len(cells) + 1)
        grid = Grid(starts, starts[:-1], shape, self._tile, self._like)
        return self._image(cells, name, grid)

    @unlocked_cached_property
    def _like(self) -> Image | None:
        # From the last: if it is stored short, it may have the fewest levels.
        return self._model(np.flatnonzero(self._extents[:, 1])[::-1])

    def _describe(self, page: TiffPage, color: str | None) -> None:
        if page.compression not in _COMPRESSIONS:
            name = getattr(page.compression, "name", "unknown")
            cause = (
                f"Expected JPEG 2000 compression, got {name} ({page.compression:d})."
            )
            raise OtherCompressionError(self._about(cause))
        dtype = np.dtype(np.uint8) if page.dtype == bool else page.dtype
        if dtype is None or dtype.kind not in "iu" or dtype.itemsize > 4:
            cause = f"Expected integers of up to 32 bits, got {dtype}."
            raise UnsupportedError(self._about(cause))
        self._signed, self._bytes = dtype.kind == "i", dtype.itemsize

        separate, depth, height, width, _ = page.shaped
        self._planes = separate * depth
        self._shape = (height, width)
        if page.is_tiled:
            self._tile = (page.tilelength, page.tilewidth)
        else:
            self._tile = (page.rowsperstrip, width)

        self._extents = np.array(
            [page.dataoffsets, page.databytecounts], np.int64
        ).T.copy()
        self._extents[self._extents[:, 0] == 0] = 0  # either zero marks a missing tile
        if len(self) != np.prod(page.chunked):
            raise ValueError(f"{len(self)} tiles do not fill a grid of {page.chunked}")
        self._color = tile_color(page, color, f"[Tiles] {self._name}")


def _refuse_loop(file: TiffFile) -> None:
    """tifffile would follow a damaged link between directories for ever."""
    seen = set()
    for page in file.pages:
        if page.offset in seen:
            raise ValueError("its directories form a loop")
        seen.add(page.offset)


def _pages(file: TiffFile) -> Iterator[tuple[str, TiffPage]]:
    """Every directory, with the words that place it in a message.

    tifffile stops silently at a link that leads nowhere, as in a file cut short.
    """
    levels = [level.keyframe.offset for level in file.series[0].levels]
    for index, each in enumerate(file.pages):
        page = each.aspage()
        # A page's smaller levels may hang from it, as SubIFDs.
        family = [page, *(smaller.aspage() for smaller in page.pages or ())]
        for level, member in enumerate(family):
            if member.offset in levels:
                place, level = "", levels.index(member.offset)
            else:
                place = f", page {index}"
            yield place + (f", level {level}" if level else ""), member
        if len(family) <= np.count_nonzero(page.subifds or ()):
            raise ValueError(f"a level of page {index} is missing")
    file.filehandle.seek(file.pages.next_page_offset or 0)
    if any(file.filehandle.read(file.tiff.offsetsize)):
        raise ValueError(f"page {len(file.pages)} is missing")
