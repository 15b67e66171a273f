"""JPEG 2000 tiles in TIFF files and Aperio slides, through tifffile."""

from __future__ import annotations

import copy
import operator
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ._containers.base import Container, OtherCompressionError
from ._errors import DecodeError, UnsupportedError
from ._extras import needs
from ._fork import unlocked_cached_property
from ._image import Grid, Image

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

__all__ = ["Tiles"]

_APERIO_YCBCR = 33003
_COMPRESSIONS = (_APERIO_YCBCR, 33004, 33005, 34712)
_PHOTOMETRIC_YCBCR = 6


class Tiles(Container):
    """The tiles of one pyramid level, in row-major order, as a sequence of `Image`s.

    They are as stored: TIFF pads those at the edges, so all decode as one batch.
    A missing one decodes to `fill`. Strips count as tiles. Where a level has
    several pages, this is the first. Only the file's directory is read.
    """

    def __init__(self, path: str | os.PathLike[str], level: int = 0) -> None:
        with needs("tiff"):
            import tifffile

        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"[Tiles] Expected a path, got {type(path).__name__}.")
        level = operator.index(level)
        path = self._locate(path)
        with self._reading("TIFF"), tifffile.TiffFile(path) as file:
            _refuse_loop(file)
            levels = file.series[0].levels
            self._pyramid = [each.keyframe.shaped[2:4] for each in levels]
            if -len(levels) <= level < len(levels):
                self._name += f", level {level}" if level else ""
                self._describe(levels[level].keyframe)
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
        path = whole._locate(path)
        with whole._reading("TIFF"), tifffile.TiffFile(path) as file:
            _refuse_loop(file)
            for place, page in _pages(file):
                tiles = copy.copy(whole)
                tiles._name += place
                try:
                    with tiles._reading("TIFF"):
                        tiles._describe(page)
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
        return self._model(np.flatnonzero(self._extents[:, 1]))

    def _describe(self, page: TiffPage) -> None:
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

        separate, depth, height, width, samples = page.shaped
        self._planes = separate * depth
        self._shape = (height, width)
        if page.is_tiled:
            self._tile = (page.tilelength, page.tilewidth)
        else:
            self._tile = (page.rowsperstrip, width)

        # Aperio labels its YCbCr tiles as RGB.
        ycbcr = (
            page.compression == _APERIO_YCBCR or page.photometric == _PHOTOMETRIC_YCBCR
        )
        self._color = "raw" if samples == 1 else "ycbcr" if ycbcr else "auto"

        self._extents = np.array(
            [page.dataoffsets, page.databytecounts], np.int64
        ).T.copy()
        self._extents[self._extents[:, 0] == 0] = 0  # either zero marks a missing tile
        if len(self) != np.prod(page.chunked):
            raise ValueError(f"{len(self)} tiles do not fill a grid of {page.chunked}")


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
