"""The tiles of TIFF files and Aperio slides, through tifffile."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, cast

import numpy as np

from ._containers.base import Container, OtherCompressionError
from ._containers.tiff_codecs import codec_of
from ._containers.tiff_color import PHOTOMETRIC_YCBCR, check_color, tile_color
from ._containers.tiff_pages import named_pages, parsed_tiff
from ._containers.tiff_table import extents_of
from ._errors import DecodeError, UnsupportedError, warn
from ._extras import require
from ._fork import unlocked_cached_property
from ._image import Image, placed
from ._placements import Hints, StoredLevel
from ._read.file import Location, place_of
from ._read.opener import Opener
from ._read.place import Place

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
        require("tifffile")
        place = place_of(path)
        if place is None:
            raise TypeError(f"[Tiles] Expected a path, got {type(path).__name__}.")
        check_color("Tiles", color)
        level = operator.index(level)
        with (
            self._opened(place, "Not valid TIFF") as stream,
            parsed_tiff(stream) as file,
        ):
            levels = file.series[0].levels
            self._pyramid = [each.keyframe.shaped[2:4] for each in levels]
            if -len(levels) <= level < len(levels):
                self._name += f", level {level}" if level else ""
                self._describe(levels[level].keyframe, color, self)
                _warn_of_other_pages(file, level, self._name)
                return
        raise ValueError(
            self._about(f"Expected a level below {len(levels)}, got {level}.")
        )

    @classmethod
    def _of_every_page(cls, place: Place) -> Iterator[Tiles | DecodeError]:
        """Each page of each level and series, or what is wrong with it."""
        require("tifffile")
        whole = cls.__new__(cls)
        with (
            whole._opened(place, "Not valid TIFF") as stream,
            parsed_tiff(stream) as file,
        ):
            for page, words in named_pages(file):
                try:  # the colour does not matter to a check, so it is not guessed
                    yield cls._of_page(whole, page, "rgb", words)
                except DecodeError as error:
                    yield error

    @classmethod
    def _of_page(
        cls, opener: Opener, page: TiffPage, color: str | None, words: str = ""
    ) -> Tiles:
        """The tiles of any page of the file that `opener` has open."""
        tiles = cls.__new__(cls)
        tiles._place, tiles._name = opener._place, opener._name + words
        with tiles._reading("Not valid TIFF"):
            tiles._describe(page, color, opener)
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
            self._sheet(self._shape, self._tile, plane, self._hints, model=self._model)
            for plane in np.split(self._extents, self._planes)
        )
        return StoredLevel(self._shape, tuple(sheets))

    def _item(self, index: int) -> Image:
        extents, name = self._extents[index : index + 1], f"{self._name}, tile {index}"
        height, width = self._tile
        if not extents[0, 1] and not self._codec:
            sheet = self._sheet(
                self._tile, self._tile, extents, self._hints, model=self._model
            )
            return placed([StoredLevel(self._tile, (sheet,))], name)
        if self._in_strips:
            top = index % -(-self._shape[0] // height) * height
            height = min(height, self._shape[0] - top)
        return self._image(extents, name, self._hints, (height, width))

    @unlocked_cached_property
    def _model(self) -> Image | None:
        # The last tile is tried first. If it is stored short, it has the fewest levels.
        return self._find_model(np.flatnonzero(self._extents[:, 1] != 0)[::-1])

    def _describe(
        self, frame: TiffPage | TiffFrame, color: str | None, opener: Opener
    ) -> None:
        """Reads a page's tags. Any warning is in the name of `opener`."""
        page = cast("TiffPage", frame.keyframe)
        is_j2k = page.compression in _COMPRESSIONS
        dtype = np.dtype(np.uint8) if page.dtype == bool else page.dtype
        if dtype is None or dtype.kind not in "iu" or dtype.itemsize > 4:
            cause = f"Expected integers of up to 32 bits, got {dtype}"
            raise (UnsupportedError if is_j2k else OtherCompressionError)(cause)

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

        if not is_j2k:
            try:
                self._codec = codec_of(page, self._tile, dtype, color)
            except KeyError as error:
                name = getattr(page.compression, "name", "unknown")
                cause = f"Cannot decode {name} ({page.compression:d}): {error.args[0]}"
                raise OtherCompressionError(cause) from None

        self._extents = extents_of(frame)
        if len(self) != np.prod(page.chunked) or len(self) % self._planes:
            raise ValueError(f"{len(self)} tiles do not fill a grid of {page.chunked}")
        if is_j2k:
            color = tile_color(page, color, opener)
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
        warn(
            f"[Tiles] {name}: Taking the first of {count} pages. If they are "
            "channels, mlx_j2k.Slide opens them all as one image."
        )
