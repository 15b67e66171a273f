"""OME-TIFF: XML that gives each channel a page, whose SubIFDs are its levels."""

from __future__ import annotations

from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, fromstring

from .._containers.tiff_pages import families
from .._errors import TruncatedError, UnsupportedError, warn
from .contents import (
    Contents,
    Pair,
    microns,
    several_planes,
    side_by_side,
    with_downsamples,
)
from .tiff import icc_of, is_rgb, read_tiff

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

    from .tiff import LevelOf

_PICTURES = ("label", "macro", "overview", "thumbnail")
_MICRONS_IN_UNIT = {"m": 1e6, "cm": 1e4, "mm": 1e3, "nm": 1e-3, "Å": 1e-4, "pm": 1e-6}
_MICRONS_IN_UNIT |= dict.fromkeys(
    ["\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "um"], 1
)


def read_ome(file: TiffFile, level_of: LevelOf, name: str) -> Contents:
    root = fromstring(file.pages.first.description)
    pixels = _main_image(root, name)
    if pixels is None:  # its XML is in another file
        return read_tiff(file, level_of)
    for axis, kind in (("Z", "focal planes (Z)"), ("T", "time points (T)")):
        if (count := int(pixels.get(f"Size{axis}", 1))) > 1:
            raise several_planes(count, kind, "tiff.Tiles")

    every = list(families(file))
    pages = _pages(pixels, root.get("UUID"), len(every))
    channels = pixels.findall("{*}Channel")
    planes: list[list[TiffPage]] = []
    names: list[str | None] = []
    while len(names) < int(pixels.attrib["SizeC"]):  # which counts an RGB page as 3
        plane = len(planes)
        if plane not in pages:
            raise TruncatedError(f"The page of its channel {plane} is missing")
        planes.append(every[pages[plane]])
        given = channels[plane].get("Name") if plane < len(channels) else None
        samples = planes[-1][0].samplesperpixel
        names += [given] if samples == 1 else [None] * samples
    # Levels that only some channels have are of no use.
    groups = list(zip(*planes, strict=False))
    if any(
        page.shaped[1:4] != group[0].shaped[1:4] for group in groups for page in group
    ):
        raise UnsupportedError("Its channels differ in size")
    levels = with_downsamples(side_by_side([*map(level_of, g)]) for g in groups)
    full = planes[0][0]
    return Contents(
        levels, _mpp(pixels), icc_of(full), is_rgb(full) and len(planes) == 1, names
    )


def _main_image(root: Element, name: str) -> Element | None:
    """The `Pixels` of the largest image that is not named as a label or the like."""

    def area(pixels: Element) -> int:
        return int(pixels.attrib["SizeY"]) * int(pixels.attrib["SizeX"])

    def is_picture(image: Element) -> bool:
        return image.get("Name", "").lower().removesuffix(" image") in _PICTURES

    images = root.findall("{*}Image")
    scans = [image for image in images if not is_picture(image)] or images
    found = [pixels for image in scans for pixels in image.findall("{*}Pixels")]
    main = max(found, key=area, default=None)
    # Some writers list each level as an image, with a quarter of the area or less.
    if main is not None and (n := sum(3 * area(p) > area(main) for p in found)) > 1:
        warn(f"[Slide] {name}: It holds {n} scans. Taking the largest.")
    return main


def _pages(pixels: Element, uuid: str | None, count: int) -> dict[int, int]:
    """The page of each plane, among the file's `count`."""
    pages: dict[int, int] = {}
    for data in pixels.findall("{*}TiffData") or [Element("TiffData")]:
        owner = data.find("{*}UUID")
        if owner is not None and uuid and owner.text != uuid:
            raise UnsupportedError(
                f"Some of its channels are in another file, {owner.get('FileName')}. "
                "Join the files' tiff.Tiles(...).image with stack"
            )
        first, plane = int(data.get("IFD", 0)), int(data.get("FirstC", 0))
        planes = int(data.get("PlaneCount", 1 if "IFD" in data.attrib else count))
        pages |= {plane + i: first + i for i in range(min(planes, count - first))}
    return pages


def _mpp(pixels: Element) -> Pair | None:
    sizes = microns(pixels.get("PhysicalSizeY"), pixels.get("PhysicalSizeX"))
    y, x = (
        _MICRONS_IN_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "um"), 0)
        for axis in "YX"
    )
    return sizes and microns(sizes[0] * y, sizes[1] * x)
