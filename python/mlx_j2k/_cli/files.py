"""What a file on the command line holds."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from .._errors import UnsupportedError
from .._image import Image
from .._read.formats import HEAD_BYTES, Format, format_of
from .._slides.contents import NoSlideError
from .._slides.slide import Slide
from ..archive import Members
from ..dicom import Frames, Series
from ..sentinel2 import Product
from ..tiff import Tiles


def kind(path: str) -> Format | None:
    head = b""
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            head = file.read(HEAD_BYTES)
    return format_of(head, path)


def is_folder(path: str) -> bool:
    """An archive counts as one."""
    return os.path.isdir(path) or kind(path) == "archive"


def product_in(path: str) -> Product | None:
    """The Sentinel-2 product that a folder, a zip or an XML file is, if any."""
    if os.path.isdir(path):
        names = [*os.listdir(path)]
    else:
        names = [*Members(path)] if is_folder(path) else [path]
    ours = re.compile(r"(^|/)MTD_MSIL\w+\.xml$|\.SAFE$")
    return Product(path) if any(map(ours.search, names)) else None


def slide_in(path: str) -> Slide | None:
    """The slide of a TIFF file or a DICOM folder. None if it is something else."""
    if is_folder(path) and not product_in(path):
        with suppress(NoSlideError):
            return Slide(path)
    elif kind(path) == "tiff":
        with suppress(UnsupportedError):  # then Tiles reads its first plane
            return Slide(path)
    return None


def contents(path: str, level: int = 0) -> Sequence[Image]:
    name = kind(path)
    if name == "tiff":
        return Tiles(path, level)
    if level:
        raise ValueError(
            "Only a TIFF or a DICOM slide's folder has levels; for "
            f"{path}, give --reduce."
        )
    if product := product_in(path):
        return [product.image()]
    if is_folder(path):
        return Series(path)
    return Frames(path) if name == "dicom" else [Image._of(path)]


def whole(images: Sequence[Image]) -> Image | Sequence[Image]:
    """The one image that a file holds, or else its frames."""
    if isinstance(images, Tiles) or (isinstance(images, Frames) and images._is_slide):
        return images.image
    return images[0] if len(images) == 1 else images
