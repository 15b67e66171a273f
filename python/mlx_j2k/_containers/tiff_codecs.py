"""The TIFF compressions other than JPEG 2000, through tifffile and imagecodecs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._codecs import Codec
from .._errors import TruncatedError
from .._extras import require
from .jpeg import Jpeg
from .tiff_color import PHOTOMETRIC_YCBCR

if TYPE_CHECKING:
    from tifffile import TiffPage

_JPEG = (7, 33007, 34892)
# The fax codes, old-style JPEG and EER need more than a tile's own bytes.
_NOT_BY_TILE = (2, 3, 4, 6, 65000, 65001, 65002)


@dataclass(frozen=True)
class TiffCodec(Codec):
    """A page's own decoder does not pickle, so this chains the same functions."""

    compression: int
    predictor: int
    byteorder: str
    reversed_bits: bool

    name = "TIFF"

    def decode(self, data: bytes) -> NDArray[Any]:
        from tifffile import TIFF

        decompress = TIFF.DECOMPRESSORS[self.compression]
        if self.compression in TIFF.IMAGE_COMPRESSIONS:
            return np.asarray(decompress(data))
        height, width = self.cell
        run, size = width * self.channels, self.dtype.itemsize
        stored = self.dtype.newbyteorder(self.byteorder)  # type: ignore[arg-type]
        if self.reversed_bits or self.bits != 8 * size:
            import imagecodecs
        if self.reversed_bits:
            data = bytes(imagecodecs.bitorder_decode(data))
        if self.compression != 1:
            data = decompress(data, out=height * run * size)
        if self.bits == 8 * size:
            samples = np.frombuffer(data, stored, len(data) // size)
        else:
            samples = imagecodecs.packints_decode(data, stored, self.bits, runlen=run)
        rows = min(len(samples) // run, height)  # the last strip has fewer
        if not rows:
            raise TruncatedError("its pixels end early")
        pixels = samples[: rows * run].reshape(rows, width, self.channels)
        pixels = pixels.astype(self.dtype, copy=False)
        return np.asarray(TIFF.UNPREDICTORS[self.predictor](pixels, axis=-2))


def codec_of(
    page: TiffPage, cell: tuple[int, int], dtype: np.dtype[Any], color: str | None
) -> Codec:
    """Raises KeyError, with the cause, if no library can decode the page by tiles."""
    from tifffile import TIFF

    bits, compression = page.bitspersample, int(page.compression)
    if compression in _NOT_BY_TILE or page.is_ndpi or page.tiledepth > 1:
        raise KeyError("its tiles cannot be decoded one by one")
    if not isinstance(bits, int):
        raise KeyError(f"its channels have {bits} bits")
    pixels = (cell, page.shaped[-1], dtype, bits)
    if compression in _JPEG:
        ycbcr = color == "ycbcr" if color else page.photometric == PHOTOMETRIC_YCBCR
        return Jpeg(*pixels, ycbcr, bool(color), page.jpegtables)
    if page.is_subsampled:
        raise KeyError("its colour is sub-sampled, which only JPEG may be")
    layout = (compression, int(page.predictor), page.fillorder == 2)
    is_whole = bits == 8 * dtype.itemsize
    is_in_order = bits == 8 or dtype.newbyteorder(page.parent.byteorder).isnative
    if layout == (1, 1, False) and is_whole and is_in_order:
        return Codec(*pixels)
    require("imagecodecs")  # tifffile would only say that it lacks a codec
    # Looking them up now raises the KeyError if either is missing.
    _ = TIFF.DECOMPRESSORS[compression], TIFF.UNPREDICTORS[page.predictor]
    return TiffCodec(*pixels, *layout[:2], page.parent.byteorder, layout[2])
