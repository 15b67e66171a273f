"""Aperio's SVS, Philips' TIFF, and any other pyramid with a page for each level."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING
from xml.etree import ElementTree

import numpy as np

from .._containers.tiff_pages import families
from .._containers.tiff_table import table_of
from .._errors import TruncatedError, UnsupportedError
from .._placements import StoredLevel
from .._read.opener import Opener
from ..tiff import Tiles
from .contents import (
    Contents,
    Pair,
    microns,
    several_planes,
    side_by_side,
    unpadded,
    with_downsamples,
)

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

    LevelOf = Callable[[TiffPage], StoredLevel]

# Their tiles overlap, or their pages are not a pyramid of the whole slide.
_UNSUPPORTED = {"is_ndpi": "Hamamatsu", "is_scn": "Leica SCN", "is_bif": "Ventana"}
# Aperio starts a line with the word, Philips the description, and Akoya tags it.
_PICTURE = re.compile(r"(?im)(^|<ImageType>)(label|macro|overview|thumbnail)\b")
_MASK_OR_MACRO = 4 | 8  # bits of NewSubfileType
_MICRONS_IN_UNIT = {2: 25400, 3: 10000, 4: 1000, 5: 1}  # by ResolutionUnit
# Writers that know no resolution state a screen's or a printer's: 42 µm or more.
_COARSEST_MPP = 25


def read_tiff(file: TiffFile, level_of: LevelOf) -> Contents:
    for test, maker in _UNSUPPORTED.items():
        if getattr(file, test):
            raise UnsupportedError(f"{maker} slides are not supported")
    pages = [page for each in families(file) for page in each if not _is_picture(page)]
    if not pages:
        raise UnsupportedError("It has only a label or an overview")
    full = next((page for page in pages if not page.is_reduced), pages[0])
    if file.is_philips:
        levels, mpp = _philips(file, [level_of(p) for p in pages if p.is_tiled])
    else:
        groups = _pyramid(file, full, pages)
        levels = with_downsamples(side_by_side([*map(level_of, g)]) for g in groups)
        mpp = _aperio_mpp(full) or _resolution(full)
    return Contents(levels, mpp, icc_of(full), is_rgb(full))


def level_of_page(opener: Opener, page: TiffPage, color: str | None) -> StoredLevel:
    """A page as a level. If its file is local, a large table of tiles stays there."""
    tiles, place = Tiles._of_page(opener, page, color), opener._place
    level, table = tiles._level, table_of(page)
    if table:  # tifffile's copy takes 7 MB, in a cycle that is collected only late
        page.dataoffsets = page.databytecounts = ()
        del page.tags["TileOffsets"], page.tags["TileByteCounts"]
    is_local = isinstance(place.blob, str) and place.extents is None
    if not (table and is_local and (tiles._codec or tiles._model)):
        return level
    nothing = np.empty((0, 2), np.int64)
    planes = zip(level.sheets, table.split(len(level.sheets)), strict=True)
    sheets = (sheet._replace(extents=nothing, table=part) for sheet, part in planes)
    return level._replace(sheets=tuple(sheets))


def icc_of(page: TiffPage) -> bytes | None:
    return page.tags.valueof("InterColorProfile") or None


def is_rgb(page: TiffPage) -> bool:
    return page.photometric in (2, 6) and page.samplesperpixel >= 3  # RGB or YCbCr


def _is_picture(page: TiffPage) -> bool:
    """Whether it shows the label or the whole glass, and so is no level."""
    words = f"{page.description}\n{page.tags.valueof('PageName', '')}"
    return bool(page.subfiletype & _MASK_OR_MACRO or _PICTURE.search(words))


def _pyramid(
    file: TiffFile, full: TiffPage, pages: list[TiffPage]
) -> list[list[TiffPage]]:
    """The pages of each level: one, or else one for each channel."""
    by_size = defaultdict(list)
    for page in pages:
        same_size = page.shaped == full.shaped and not page.is_reduced
        is_thumbnail = full.is_tiled and not (page.is_tiled or page.is_subifd)
        if page is full or (
            page.dtype == full.dtype
            and not is_thumbnail
            and (same_size or _is_smaller_level(page, full, file))
        ):
            by_size[page.shaped].append(page)
    count = len(by_size[full.shaped])
    if full.imagedepth > 1:
        raise several_planes(full.imagedepth, "focal planes", "tiff.Tiles")
    if count > 1 and _channels(file) != count:
        kind = "focal planes" if file.is_svs else "focal planes or time points"
        raise several_planes(count, kind, "tiff.Tiles")
    return [group for group in by_size.values() if len(group) == count]


def _channels(file: TiffFile) -> int | None:
    """The number of channels. tifffile's `sizes` has other keys in other versions."""
    series = file.series[0]
    return dict(zip(series.axes, series.shape, strict=True)).get("C")


def _is_smaller_level(page: TiffPage, full: TiffPage, file: TiffFile) -> bool:
    if page.samplesperpixel != full.samplesperpixel or page.size >= full.size:
        return False
    height, width = page.shaped[2:4]
    full_height, full_width = full.shaped[2:4]
    # A level has the slide's proportions, but for the rounding of each side.
    skew = abs(height * full_width - width * full_height) / (full_height + full_width)
    if skew >= 2:
        return False
    if file.is_svs or page.is_reduced or page.is_subifd:
        return True
    # It is not marked as a level, but tifffile knows one by its even steps.
    return any(each.keyframe.offset == page.offset for each in file.series[0].levels)


def _aperio_mpp(page: TiffPage) -> Pair | None:
    found = re.search(r"\|\s*MPP\s*=([^|;]*)", page.description)
    return microns(found[1], found[1]) if found else None


def _resolution(page: TiffPage) -> Pair | None:
    unit = _MICRONS_IN_UNIT.get(page.tags.valueof("ResolutionUnit", 2), 0)
    # Each is a fraction: so many pixels in so many units.
    fractions = (page.tags.valueof(f"{axis}Resolution", (0, 0)) for axis in "YX")
    y, x = (units / pixels if pixels else math.nan for pixels, units in fractions)
    mpp = microns(y, x, unit)
    return mpp if mpp and max(mpp) <= _COARSEST_MPP else None


def _philips(
    file: TiffFile, levels: list[StoredLevel]
) -> tuple[list[StoredLevel], Pair | None]:
    """Each level is padded to whole tiles, but the XML has its pixels' spacing."""

    def spacings(path: str) -> list[Pair]:
        found = scan.iterfind(f"{path}Attribute[@Name='DICOM_PIXEL_SPACING']")
        texts = ((each.text or "").replace('"', " ").split() for each in found)
        return [mpp for y, x in texts if (mpp := microns(y, x, 1000))]

    root = ElementTree.fromstring(file.pages.first.description)
    scan = next(iter(root.iterfind(".//DataObject[Attribute='WSI']")), root)
    stated = spacings(".//DataObject[@ObjectType='PixelDataRepresentation']/")
    if len(stated) != len(levels):
        kind = TruncatedError if len(stated) > len(levels) else UnsupportedError
        raise kind(f"It has {len(levels)} levels, but spacings for {len(stated)}")
    steps = [round(sum(spacing) / sum(stated[0])) for spacing in stated]
    # The spacing of the scan is measured, while those of its levels are nominal.
    return (
        [unpadded(level, levels[0], n) for level, n in zip(levels, steps, strict=True)],
        (spacings("") or stated)[0],
    )
