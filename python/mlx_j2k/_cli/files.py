"""What a file on the command line holds."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from .._errors import DecodeError, UnsupportedError
from .._image import Image
from .._read.file import File
from .._read.formats import HEAD_BYTES, Format, format_of
from .._read.stream import opened
from .._slides.contents import NoSlideError
from .._slides.slide import Slide
from ..archive import Members
from ..dicom import Frames, Series
from ..sentinel2 import Product
from ..tiff import Tiles


def format_at(file: File) -> Format | None:
    """A file that cannot be read goes by its name."""
    head = b""
    with suppress(DecodeError), opened(file._place) as (stream, _):
        head = stream.read(HEAD_BYTES)
    return format_of(head, file._place.name or "")


def is_folder(path: str) -> bool:
    """An archive counts as one."""
    return os.path.isdir(path) or format_at(File(path)) == "archive"


def product_in(path: str) -> Product | None:
    """The Sentinel-2 product that a folder, an archive or an XML file is, if any."""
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
    elif format_at(File(path)) == "tiff":
        with suppress(UnsupportedError):  # then Tiles reads its first plane
            return Slide(path)
    return None


def contents(path: str, level: int = 0) -> Sequence[Image]:
    found = format_at(File(path))
    if found == "tiff":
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
    return Frames(path) if found == "dicom" else [Image._of(path)]


def whole(images: Sequence[Image]) -> Image | Sequence[Image]:
    """The one image that a file holds, or else its frames."""
    if isinstance(images, Tiles) or (isinstance(images, Frames) and images._is_slide):
        return images.image
    return images[0] if len(images) == 1 else images
