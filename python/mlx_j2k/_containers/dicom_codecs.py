"""The transfer syntaxes other than JPEG 2000, through imagecodecs and pydicom."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels.decoders.base import get_decoder

from .._codecs import Codec
from .._errors import TruncatedError
from .._extras import require
from .jpeg import Jpeg

NATIVE = tuple(uid.UncompressedTransferSyntaxes)  # as the standard calls them
_JPEG = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes)
SYNTAXES = (*NATIVE, *_JPEG, uid.RLELossless)


@dataclass(frozen=True)
class Unpacker(Codec):
    """For uncompressed frames whose samples must be masked, swapped or reordered."""

    syntax: str
    allocated: int
    photometric: str
    planar: int

    def decode(self, data: bytes) -> NDArray[Any]:
        decoder: Any = get_decoder(self.syntax)  # whose options are wrongly typed
        pixels, _ = decoder.as_array(
            data,
            raw=True,
            rows=self.cell[0],
            columns=self.cell[1],
            number_of_frames=1,
            samples_per_pixel=self.channels,
            planar_configuration=self.planar,
            photometric_interpretation=self.photometric,
            bits_allocated=self.allocated,
            bits_stored=self.bits,
            pixel_representation=int(self.dtype.kind == "i"),
            pixel_keyword="PixelData",
            pixel_vr="OB",
        )
        return np.asarray(pixels)


@dataclass(frozen=True)
class Rle(Codec):
    name = "RLE"

    def decode(self, data: bytes) -> NDArray[Any]:
        import imagecodecs

        size = self.cell[0] * self.cell[1] * self.channels * self.dtype.itemsize
        planes = imagecodecs.dicomrle_decode(data, self.dtype)
        if len(planes) < size:
            raise TruncatedError("its RLE data ends early")
        samples = np.frombuffer(planes, self.dtype).reshape(self.channels, -1)
        pixels = samples[:, : self.cell[0] * self.cell[1]].T.reshape(*self.cell, -1)
        spare = 8 * self.dtype.itemsize - self.bits
        return np.asarray(pixels << spare >> spare) if spare else pixels


def codec_of(
    dataset: Dataset, dtype: np.dtype[Any], photometric: str, color: str | None
) -> Codec:
    """For a file in one of SYNTAXES. A `color` from the user overrides its label."""
    syntax = dataset.file_meta.TransferSyntaxUID
    allocated = dataset.BitsAllocated
    channels, bits = dataset.SamplesPerPixel, dataset.get("BitsStored") or allocated
    if not 0 < bits <= allocated:
        raise ValueError(f"{bits} bits are stored in {allocated}")
    pixels = ((dataset.Rows, dataset.Columns), channels, dtype, bits)
    if syntax in _JPEG:
        ycbcr = color == "ycbcr" if color else photometric.startswith("YBR")
        return Jpeg(*pixels, ycbcr, bool(color))
    if syntax == uid.RLELossless:
        require("imagecodecs")
        return Rle(*pixels)
    planar = dataset.get("PlanarConfiguration") or 0 if channels > 1 else 0
    is_dense = bits == 8 * dtype.itemsize and photometric != "YBR_FULL_422"
    if is_dense and not planar and syntax.is_little_endian:
        return Codec(*pixels)
    return Unpacker(*pixels, str(syntax), allocated, photometric, planar)
