"""JPEG, JPEG Lossless and JPEG-LS cells, through imagecodecs.

Left to itself, libjpeg guesses the colour space, and is wrong for most slides. It
also makes grey of whatever is cut off. So we look at the markers first.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._codecs import Codec
from .._errors import CorruptError, TruncatedError
from .._extras import require

# T.81 table B.1, and T.87 table C.1.
_APP0, _APP14, _SOS, _JPEG_LS = 0xE0, 0xEE, 0xDA, 0xF7
_LOSSLESS = (0xC3, 0xC7, 0xCB, 0xCF, _JPEG_LS)
_FRAMES = (0xC0, 0xC1, 0xC2, 0xC5, 0xC6, 0xC9, 0xCA, 0xCD, 0xCE, *_LOSSLESS)


@dataclass(frozen=True)
class Jpeg(Codec):
    """Decodes any of the three. Colour comes out as RGB."""

    ycbcr: bool = False  # what the container says that the cells hold
    overrides: bool = False  # whether `ycbcr` holds whatever a cell's markers say
    tables: bytes | None = None

    name = "JPEG"

    def __post_init__(self) -> None:
        require("imagecodecs")

    @property
    def converts_color(self) -> bool:
        return self.ycbcr

    def decode(self, data: bytes) -> NDArray[Any]:
        import imagecodecs

        found, scan = _segments(data)
        if self.tables:
            found = _segments(self.tables)[0] | found
        kind = next((marker for marker in found if marker in _FRAMES), None)
        if not data.startswith(b"\xff\xd8"):
            raise CorruptError("it is not the JPEG that the container says")
        if kind is None or data.rfind(b"\xff\xd9") < scan:
            raise TruncatedError("its JPEG data ends early")
        frame = found[kind]
        height, width = int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])
        if height > self.cell[0] + 16 or width > self.cell[1] + 16:  # 16 for padding
            raise CorruptError(
                f"its JPEG data claims {height} x {width} pixels, not {self.cell}"
            )
        is_color = frame[5] == 3
        is_lossless = kind in _LOSSLESS
        ycbcr = is_color and (
            self.ycbcr if is_lossless else self._is_ycbcr(found, frame)
        )
        if kind == _JPEG_LS:
            pixels = imagecodecs.jpegls_decode(data)
        else:
            kept = {3: "RGB", 4: "CMYK"}.get(frame[5])  # with no conversion
            pixels = imagecodecs.jpeg_decode(
                data,
                tables=self.tables,
                colorspace="YCbCr" if ycbcr and not is_lossless else kept,
                outcolorspace=kept,
            )
        if ycbcr and is_lossless:
            from pydicom.pixels.processing import convert_color_space

            pixels = convert_color_space(pixels, "YBR_FULL", "RGB")
        return self._stored(pixels, frame[0])

    def _is_ycbcr(self, found: dict[int, bytes], frame: bytes) -> bool:
        if self.overrides:
            return self.ycbcr
        adobe = found.get(_APP14, b"")
        if adobe.startswith(b"Adobe") and len(adobe) >= 12:
            return adobe[11] != 0
        if frame[6::3] == b"RGB":  # the components' names
            return False
        is_subsampled = len(set(frame[7::3])) > 1
        return self.ycbcr or is_subsampled or found.get(_APP0, b"")[:4] == b"JFIF"

    def _stored(self, pixels: NDArray[Any], precision: int) -> NDArray[Any]:
        """JPEG has no sign, and may hold other bits above the container's."""
        if self.dtype.kind == "u" and precision <= self.bits:
            return pixels
        if pixels.itemsize > self.dtype.itemsize:
            return pixels  # the caller refuses a type that is too wide
        spare = 8 * self.dtype.itemsize - self.bits
        return np.asarray(pixels.astype(self.dtype) << spare >> spare)


def _segments(data: bytes) -> tuple[dict[int, bytes], int]:
    """The contents of the markers before the first scan, and where that starts."""
    found, at = {}, 2
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] != _SOS:
        if data[at + 1] == 0xFF:  # padding
            at += 1
            continue
        end = at + 2 + (data[at + 2] << 8 | data[at + 3])
        found[data[at + 1]], at = data[at + 4 : end], end
    return found, at
