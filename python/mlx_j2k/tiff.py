"""The tiles of TIFF files and Aperio slides, through tifffile."""

from __future__ import annotations

import copy
import operator
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, cast

import numpy as np

from ._containers.base import Container, OtherCompressionError
from ._containers.tiff_codecs import codec_of
from ._containers.tiff_color import GIVEN_COLORS, PHOTOMETRIC_YCBCR, tile_color
from ._containers.tiff_table import extents_of
from ._errors import DecodeError, UnsupportedError
from ._extras import needs
from ._fork import unlocked_cached_property
from ._image import Image, placed
from ._placements import Hints, StoredLevel
from ._read.file import Location, place_of
from ._read.place import Place, local

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffFrame, TiffPage

__all__ = ["Tiles"]

_COMPRESSIONS = (33003, 33004, 33005, 34712)


class Tiles(Container):
    """The tiles of one pyramid level, in row-major order, as a sequence of `Image`s.

    They are as stored: TIFF pads those at the edges, so all decode as one batch.
    A missing one decodes to `fill`. Strips count as tiles, but the last may be
    shorter. Where a level has several pages, this is the first, with a warning. No
    pixels are read. Compressions other than JPEG 2000 need imagecodecs.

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
                _warn_of_other_pages(file, level, self._name)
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

    @classmethod
    def _of_page(
        cls, place: Place, name: str, page: TiffPage | TiffFrame, color: str | None
    ) -> Tiles:
        """Those of any page of a file that is open."""
        tiles = cls.__new__(cls)
        tiles._place, tiles._name = place, name
        with tiles._reading("TIFF"):
            tiles._describe(page, color)
        return tiles

    def __len__(self) -> int:
        return len(self._extents)

    @unlocked_cached_property
    def image(self) -> Image:
        """The whole level as one `Image`: a `region` of it may cross tile borders."""
        return placed([self._level], self._name)

    @property
    def _level(self) -> StoredLevel:
        if self._no_image:
            raise UnsupportedError(self._about(self._no_image))
        sheets = (
            self._sheet(self._shape, self._tile, plane, self._hints, like=self._like)
            for plane in np.split(self._extents, self._planes)
        )
        return StoredLevel(self._shape, tuple(sheets))

    def _item(self, index: int) -> Image:
        extents, name = self._extents[index : index + 1], f"{self._name}, tile {index}"
        height, width = self._tile
        if not extents[0, 1] and not self._codec:
            sheet = self._sheet(
                self._tile, self._tile, extents, self._hints, like=self._like
            )
            return placed([StoredLevel(self._tile, (sheet,))], name)
        if self._in_strips:
            top = index % -(-self._shape[0] // height) * height
            height = min(height, self._shape[0] - top)
        return self._image(extents, name, self._hints, (height, width))

    @unlocked_cached_property
    def _like(self) -> Image | None:
        # From the last: if it is stored short, it may have the fewest levels.
        return self._model(np.flatnonzero(self._extents[:, 1] != 0)[::-1])

    def _describe(self, frame: TiffPage | TiffFrame, color: str | None) -> None:
        page = cast("TiffPage", frame.keyframe)
        is_ours = page.compression in _COMPRESSIONS
        dtype = np.dtype(np.uint8) if page.dtype == bool else page.dtype
        if dtype is None or dtype.kind not in "iu" or dtype.itemsize > 4:
            cause = f"Expected integers of up to 32 bits, got {dtype}."
            raise (UnsupportedError if is_ours else OtherCompressionError)(
                self._about(cause)
            )

        self._planes, depth, height, width, _ = page.shaped
        self._shape, self._in_strips = (height, width), not page.is_tiled
        if page.is_tiled:
            self._tile = (page.tilelength, page.tilewidth)
        else:
            self._tile = (page.rowsperstrip, width)
        is_ycbcr = color == "ycbcr" if color else page.photometric == PHOTOMETRIC_YCBCR
        self._no_image = ""
        if depth > 1 or (self._planes > 1 and is_ycbcr):
            kind = f"{depth} slices of a volume" if depth > 1 else "planes of YCbCr"
            self._no_image = f"Its tiles lie in separate {kind}, not in one image."

        if not is_ours:
            try:
                self._codec = codec_of(page, self._tile, dtype, color)
            except KeyError as error:
                name = getattr(page.compression, "name", "unknown")
                cause = f"Cannot decode {name} ({page.compression:d}): {error.args[0]}."
                raise OtherCompressionError(self._about(cause)) from None

        self._extents = extents_of(frame)
        if len(self) != np.prod(page.chunked) or len(self) % self._planes:
            raise ValueError(f"{len(self)} tiles do not fill a grid of {page.chunked}")
        if is_ours:
            color = tile_color(page, color, f"[Tiles] {self._name}")
        else:
            color = "ycbcr" if is_ycbcr else "raw"
        self._hints = Hints(color, dtype.kind == "i", dtype.itemsize)


def _warn_of_other_pages(file: TiffFile, level: int, name: str) -> None:
    """Labels and overviews aside, pages like the first are likely its channels."""
    first = file.series[0].keyframe
    alike = [each for each in file.series if each.keyframe.shape == first.shape]
    own = file.series[0].levels[level]
    count = own.size // max(own.keyframe.size, 1)
    count += sum(each.size for each in alike[1:]) // max(first.size, 1)
    if count > 1:
        warnings.warn(
            f"[Tiles] {name}: Taking the first of {count} pages. If they are "
            "channels, mlx_j2k.Slide opens them all as one image.",
            stacklevel=3,
        )


def _refuse_loop(file: TiffFile) -> None:
    """tifffile would follow a damaged link between directories for ever."""
    seen = set()
    for page in file.pages:
        if page.offset in seen:
            raise ValueError("its directories form a loop")
        seen.add(page.offset)


def _pages(file: TiffFile) -> Iterator[tuple[str, TiffPage]]:
    """Every directory, with the words that place it in a message."""
    levels = [level.keyframe.offset for level in file.series[0].levels]
    for index, family in enumerate(_families(file)):
        for level, member in enumerate(family):
            if member.offset in levels:
                place, level = "", levels.index(member.offset)
            else:
                place = f", page {index}"
            yield place + (f", level {level}" if level else ""), member


def _families(file: TiffFile) -> Iterator[list[TiffPage]]:
    """Each page, with the smaller levels that may hang from it as SubIFDs.

    tifffile stops silently at a link that leads nowhere, as in a file cut short.
    """
    for index, each in enumerate(file.pages):
        page = each.aspage()
        family = [page, *(smaller.aspage() for smaller in page.pages or ())]
        yield family
        if len(family) <= np.count_nonzero(page.subifds or ()):
            raise ValueError(f"a level of page {index} is missing")
    file.filehandle.seek(file.pages.next_page_offset or 0)
    if any(file.filehandle.read(file.tiff.offsetsize)):
        raise ValueError(f"page {len(file.pages)} is missing")
