"""Whether a TIFF's JPEG 2000 tiles decode to RGB or to YCbCr.

Aperio, Bio-Formats and libvips all label their tiles RGB, and give the same
compression codes different meanings. So the answer depends on the writer.
"""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from .._errors import DecodeError, check_choice, warn
from .._image import Image
from .._image import open as open_image
from .._read.blobs import Connections
from .._read.opener import Opener

if TYPE_CHECKING:
    from tifffile import TiffPage

# The public `color` of a TIFF, as the hint that its `Image`s carry.
GIVEN_COLORS = {"rgb": "decodes_to_rgb", "ycbcr": "decodes_to_ycbcr"}

PHOTOMETRIC_YCBCR = 6


def check_color(caller: str, color: str | None) -> None:
    if color is not None:
        check_choice(caller, "color", color, list(GIVEN_COLORS))


def tile_color(page: TiffPage, color: str | None, opener: Opener) -> str:
    """The colour hint for the tiles of a page, whose file must still be open.

    A `color` from the user settles it. Without one, a guess comes with a warning.
    """
    samples = page.shaped[-1]
    if samples == 1:
        return "raw"
    if color:
        return GIVEN_COLORS[color]
    if page.photometric == PHOTOMETRIC_YCBCR:
        return "ycbcr"

    first = page.parent.pages.first  # often the only page that names the writer
    software = page.software or first.software
    if page.compression == 33003 and samples >= 3:
        # To Bio-Formats, this code only means lossless.
        if "Bio-Formats" in software or "raw2ometiff" in software:
            return "auto"
        if not first.description.startswith("Aperio"):
            header, tile = _first_tile(page)
            if b"JJ2000" in header:  # the comment of Bio-Formats' encoder
                return "auto"
            if tile and not tile._description["mct"] and not _is_subsampled(tile):
                _warn(opener, "Aperio's are YCbCr, but Bio-Formats' are RGB")
        return "ycbcr"

    # libvips names no software. It converts three bands to YCbCr, unless told
    # `rgbjpeg`, of which it leaves no trace, and then applies the MCT too.
    if page.compression == 33004 and samples == 3 and not software:
        _, tile = _first_tile(page)
        if tile and tile._description["mct"]:
            _warn(opener, "libvips' are YCbCr, unless it was given `rgbjpeg`")
            return GIVEN_COLORS["ycbcr"]
    return "auto"


def _first_tile(page: TiffPage) -> tuple[bytes, Image | None]:
    """The start of the first tile that opens, as bytes and as an `Image`."""
    file = page.parent.filehandle
    for index in np.flatnonzero(page.databytecounts)[:16]:
        file.seek(page.dataoffsets[index])
        header = file.read(min(page.databytecounts[index], 1 << 16))
        with suppress(DecodeError):
            return header, open_image(header)
    return b"", None


def _is_subsampled(tile: Image) -> bool:
    components = tile._native.components(0, Connections())
    return any(rows * columns > 1 for *_, rows, columns in components)


def _warn(opener: Opener, reason: str) -> None:
    cause = "Taking its tiles for YCbCr, since the file does not say."
    advice = 'Pass color="ycbcr" or color="rgb" to settle it.'
    warn(opener._about(f"{cause} Of such tiles, {reason}. {advice}"))
