"""A whole-slide image, whatever its format."""

import math
import numbers
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from typing import Any, BinaryIO, Literal

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._containers.tiff_color import check_color
from .._containers.tiff_pages import parsed_tiff
from .._decoder import Decoder
from .._default import default_decoder
from .._errors import ReadError, UnsupportedError, called_as, warn
from .._extras import require
from .._fork import unlocked_cached_property
from .._image import Image, placed
from .._read.file import Location, place_of
from .._read.folder import (
    files_beside,
    files_in_archive,
    files_in_folder,
    name_of_files,
)
from .._read.formats import HEAD_BYTES, format_of
from .._read.opener import Opener
from .._read.place import Place
from .contents import RGB, Contents, Pair
from .ome import read_ome
from .spill import within_budget
from .tiff import level_of_page, read_tiff

SlideSource = Location | Iterable[Location] | Mapping[str, Location]

_THUMBNAIL_BAND = 2**26  # pixels that are shrunk at once


class Slide(Opener):
    """A whole-slide image: a pyramid of levels, of which level 0 is the finest.

    Only headers are read until pixels are decoded. It holds no open file, and pickles.

    Args:
        path: A TIFF, SVS or OME-TIFF file. Or a DICOM slide: its folder, one of its
            files, a list of them, or an archive that holds them.
        mpp: Microns per pixel of level 0, as one number or `(y, x)`, to use instead
            of the file's.
        color: What the decoded tiles hold, "rgb" or "ycbcr", where the file is wrong
            or does not say. The result is RGB either way.
        tolerance: The fraction by which a level may fall short of `size`, and still
            be chosen by `reduce="auto"`.

    Attributes:
        mpp: Microns per pixel of level 0 as `(y, x)`, or None if that is unknown.
        downsamples: For each level, how many pixels of level 0 its pixel is wide.
    """

    mpp: Pair | None
    downsamples: tuple[float, ...]
    _contents: Contents
    _tolerance: float

    def __init__(
        self,
        path: SlideSource,
        *,
        mpp: float | Pair | None = None,
        color: Literal["rgb", "ycbcr"] | None = None,
        tolerance: float = 0.05,
    ) -> None:
        given = None if mpp is None else pair("Slide", "mpp", mpp)
        check_color("Slide", color)
        if not (isinstance(tolerance, numbers.Real) and 0 <= tolerance < 1):
            raise ValueError(
                f"[Slide] Expected a tolerance from 0 to below 1, got {tolerance!r}."
            )
        contents = self._read(path, color)
        levels = [within_budget(level) for level in contents.levels]
        self._contents = contents._replace(levels=levels, icc=_shared(contents.icc))
        self._tolerance = float(tolerance)
        self.mpp = given or contents.mpp
        self.downsamples = tuple(sum(level.downsample) / 2 for level in contents.levels)

    @unlocked_cached_property
    def image(self) -> Image:
        """Level 0. With `size` and `reduce="auto"`, it reads the level that suits."""
        levels, icc = self._contents.levels, self._contents.icc
        return placed(levels, self._name, self._tolerance, icc)

    @unlocked_cached_property
    def pyramid(self) -> tuple[Image, ...]:
        """An `Image` for each level, whose `region` counts that level's pixels."""
        return tuple(
            placed(
                [level._replace(downsample=(1, 1))],
                self._name + (f", level {i}" if i else ""),
                icc=self._contents.icc,
            )
            for i, level in enumerate(self._contents.levels)
        )

    @property
    def channel_names(self) -> tuple[str, ...]:
        """The file's name for each channel, or else its colour or its number."""
        given = self._contents.channel_names
        names = [*(RGB if self._contents.is_rgb else given)]
        names += [None] * (count := self.image.shape[2])
        return tuple(str(names[i] or f"channel {i}") for i in range(count))

    def thumbnail(self, side: int) -> mx.array:
        """The whole slide, shrunk to fit in a square. Gaps are white if it is RGB."""
        with called_as("thumbnail"):
            return self._thumbnail(side, default_decoder())

    def corners(
        self, size: int, *, mpp: float | None = None, mask: ArrayLike | None = None
    ) -> NDArray[np.int64]:
        """The level-0 `(y, x)` of each whole patch of a grid, in row order.

        Args:
            size: A patch's side, in pixels of `mpp`.
            mpp: The patches' microns per pixel; by default, that of level 0.
            mask: A 2-D boolean array of any size that spans the slide. A patch stays
                if at least half of it is true.
        """
        shape = self._contents.levels[0].shape
        sides = self._sides(*patch_scale("corners", size, mpp))
        y, x = (np.arange(0, n + 1, side) for n, side in zip(shape, sides, strict=True))
        kept = np.ones((len(y) - 1, len(x) - 1), bool)
        if mask is not None:
            mask = _checked_mask(mask)
            areas = _sums(_sums(mask, y, shape[0]).T, x, shape[1]).T
            kept = 2 * areas >= math.prod(sides) * mask.size
        return np.multiply(np.argwhere(kept), sides, dtype=np.int64)

    def __repr__(self) -> str:
        shape, levels = self._contents.levels[0].shape, len(self.downsamples)
        return f"<Slide: {shape} in {levels} levels, mpp={self.mpp}, {self._name!r}>"

    def _sides(self, size: Pair, mpp: Pair | None) -> tuple[int, int]:
        """A patch's height and width in level 0."""
        if mpp is None:
            return int(size[0]), int(size[1])
        if self.mpp is None:
            raise UnsupportedError(
                self._about(
                    "It does not say how large its pixels are. Open it with "
                    "Slide(path, mpp=...), such as 0.25 for a scan at 40x."
                )
            )
        y, x = (round(size[i] * mpp[i] / self.mpp[i]) for i in (0, 1))
        if not (0 < y < 2**31 and 0 < x < 2**31):
            cause = f"At its mpp of {self.mpp}, a patch would be {y} x {x} pixels."
            raise UnsupportedError(self._about(cause))
        return y, x

    def _thumbnail(self, side: int, decoder: Decoder) -> mx.array:
        side = int(min(pair("thumbnail", "side", side, whole=True)))
        image = self.image
        full_height, full_width, _ = image.shape
        height, width = fitted(image, side)
        is_white = self._contents.is_rgb and mx.issubdtype(
            image.dtype, mx.unsignedinteger
        )
        # A slide with no small level may be more than one decode can take.
        count = -(-math.prod(self._contents.levels[-1].shape) // _THUMBNAIL_BAND)
        bands = []
        for rows in np.array_split(np.arange(height), min(count, height)):
            top, bottom = (
                int(n) * full_height // height for n in (rows[0], rows[-1] + 1)
            )
            band = decoder.decode(
                image,
                region=(top, 0, bottom - top, full_width),
                size=(len(rows), width),
                reduce="auto",
                fill=2**image.precision - 1 if is_white else 0,
            )
            bands.append(band)
        thumbnail = mx.concatenate(bands)
        mx.eval(thumbnail)  # else it belongs to this thread
        return thumbnail

    def _read(self, given: Any, color: str | None) -> Contents:
        place = place_of(given)
        files = [] if place else _places(given)
        self._name = (place.name or "") if place else name_of_files(given)
        with self._reading("Not a valid DICOM slide"):
            if place is None:
                return _read_dicom(files, None, color)
            try:
                with self._opened(place, "Not valid TIFF") as stream:
                    found = format_of(stream.read(HEAD_BYTES))
                    if found == "tiff":
                        stream.seek(0)
                        return self._read_tiff(stream, color)
            except ReadError as error:
                return _read_dicom(files_in_folder(place, error), None, color)
            if found == "archive":
                return _read_dicom(files_in_archive(place), None, color)
            if found != "dicom":
                raise UnsupportedError(
                    "Expected TIFF, SVS, OME-TIFF or DICOM. For a JPEG 2000 file, use "
                    "mlx_j2k.open"
                )
            try:
                files = files_beside(place, given) or []
            except ReadError as error:
                warn(self._about(f"Taking this file for the whole slide. {error}."))
            return _read_dicom(files or [place], place, color)

    def _read_tiff(self, stream: BinaryIO, color: str | None) -> Contents:
        require("tifffile")
        level_of = partial(level_of_page, self, color=color)
        with parsed_tiff(stream, keep_pages=True) as file:
            if file.is_ome:
                return read_ome(file, level_of, self._name)
            return read_tiff(file, level_of)


def _read_dicom(files: list[Place], named: Place | None, color: str | None) -> Contents:
    require("pydicom")
    from .dicom import read_dicom

    return read_dicom(files, named, color)


def fitted(image: Image, side: int) -> tuple[int, int]:
    """Its height and width, shrunk until they fit in a square."""
    height, width, _ = image.shape
    shrink = min(side / max(height, width), 1)
    return max(round(height * shrink), 1), max(round(width * shrink), 1)


def _places(files: Any) -> list[Place]:
    listed = files.values() if isinstance(files, Mapping) else files
    if isinstance(listed, Iterable) and not isinstance(listed, bytes | bytearray):
        places = [place_of(file) for file in listed]
        if all(places):
            return [place for place in places if place]
    raise TypeError(
        "[Slide] Expected a path, a File, or a list of a DICOM slide's files, "
        f"got {type(files).__name__}."
    )


@lru_cache(8)
def _shared(icc: bytes | None) -> bytes | None:
    """A scanner puts the same profile, of up to 13 MB, in each of its slides."""
    return icc


def pair(who: str, name: str, value: Any, whole: bool = False) -> Pair:
    """One positive number or two, as `(y, x)`."""
    sides = np.asarray(value)
    kind = "integer" if whole else "number"
    message = f"[{who}] Expected {name} to be a positive {kind}, got {value!r}."
    kinds = "iu" if whole else "iuf"
    if sides.shape not in ((), (2,)) or sides.dtype.kind not in kinds:
        raise TypeError(message)
    if not (np.isfinite(sides) & (sides > 0)).all():
        raise ValueError(message)
    y, x = np.broadcast_to(sides, 2).astype(int if whole else float).tolist()
    return y, x


def patch_scale(who: str, size: Any, mpp: Any) -> tuple[Pair, Pair | None]:
    return pair(who, "size", size, True), None if mpp is None else pair(who, "mpp", mpp)


def _checked_mask(given: ArrayLike) -> NDArray[np.bool_]:
    mask = np.asarray(given)
    if mask.ndim != 2 or not mask.size or mask.dtype.kind not in "biu":
        raise ValueError(
            "[corners] Expected mask to be a 2-D boolean array, got shape "
            f"{mask.shape} of {mask.dtype}."
        )
    return mask.astype(bool, copy=False)


def _sums(
    values: NDArray[Any], edges: NDArray[np.int64], length: int
) -> NDArray[np.int64]:
    """The sums between each two `edges`, where the rows of `values` span `length`.

    A row counts by its share. All are multiplied by `length`, and so stay whole.
    """
    rows, rests = np.divmod(edges * len(values), length)
    bounds = zip(rows[:-1], rows[1:], strict=True)
    whole = [values[top:end].sum(axis=0, dtype=np.int64) for top, end in bounds]
    parts = values[np.minimum(rows, len(values) - 1)] * rests[:, None]
    sums: NDArray[np.int64] = np.diff(parts, axis=0)
    return sums + np.array(whole, np.int64).reshape(sums.shape) * length
