"""Sentinel-2 products, as ESA's SAFE format holds them."""

import copy
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple
from xml.etree import ElementTree

from ._errors import CorruptError, ReadError, UnsupportedError
from ._fork import unlocked_cached_property
from ._image import Image, placed
from ._placements import StoredLevel
from ._read.blobs import RemoteObject
from ._read.file import File, Location, required_place
from ._read.opener import Opener
from ._read.place import Place
from ._stack import Resample, is_linear, sheets_of
from .archive import Members

__all__ = ["Product"]

# Metres a pixel. They are in order of wavelength, which is that of `band_id` too.
_SPECTRAL = {
    **{"B01": 60, "B02": 10, "B03": 10, "B04": 10, "B05": 20, "B06": 20, "B07": 20},
    **{"B08": 10, "B8A": 20, "B09": 60, "B10": 60, "B11": 20, "B12": 20},
}
_CLASSES = "SCL"
_METADATA = ("MTD_MSIL2A.xml", "MTD_MSIL1C.xml")
_BAND_FILE = re.compile(r"(GRANULE/[^/]+)/IMG_DATA/.*_(B\d[\dA]|SCL)(?:_([126]0)m)?")
_LARGEST_XML = 1 << 26


class _Geometry(NamedTuple):
    crs: str
    transform: tuple[float, ...]
    shapes: dict[int, tuple[int, int]]  # by metres a pixel


class Product(Opener):
    """A Sentinel-2 product of level 1C or 2A. Opening it reads only its metadata.

    Args:
        path_or_file: Its SAFE folder, its zip, or its `MTD_MSIL*.xml`, as a path or
            a `File`. A zip may also be a seekable binary file that stays open.
    """

    def __init__(self, path_or_file: Location) -> None:
        place = required_place(path_or_file, "Product")
        self._origin, self._name = place, place.name or ""
        self._members: Members | None = None
        with self._reading("Not a valid product"):
            self._folder, metadata = posixpath.split(self._find_metadata())
        self._images: dict[str, Image] = {}
        with self._xml(metadata) as root:
            self._find_bands(root)
            self._find_reflectance(root)

    @property
    def bands(self) -> tuple[str, ...]:
        """The names of its spectral bands, in order of wavelength."""
        return tuple(band for band in _SPECTRAL if band in self._files)

    @property
    def crs(self) -> str:
        """Its coordinate reference system, such as `"EPSG:32633"`."""
        return self._geometry.crs

    @property
    def transform(self) -> tuple[float, ...]:
        """The six numbers of the 10 m grid, in the order of rasterio's `Affine`."""
        return self._geometry.transform

    def image(
        self, bands: Iterable[str] | None = None, resample: Resample = "nearest"
    ) -> Image:
        """These bands as one `Image` on the 10 m grid, each from its finest file.

        Where there is no data it decodes to `fill`. No band is read until then.

        Args:
            bands: By default, all the spectral ones. `"SCL"` is an L2A product's map
                of classes, which is always enlarged by `"nearest"`.
            resample: How the 20 m and 60 m bands are enlarged; see `stack`.
        """
        linear, shapes = is_linear("Product", resample), self._geometry.shapes
        sheets = []
        for band in self._chosen(bands):
            path, metres = self._files[band]
            if band not in self._images:  # so that its stacks share its headers
                self._images[band] = Image._of(self._file(path))
            sheets += sheets_of(
                self._images[band],
                shapes[metres],
                metres // 10,
                linear and band != _CLASSES,
                self._nodata,
                posixpath.basename(path),
            )
        return placed([StoredLevel(shapes[10], tuple(sheets))], self._name)

    def reflectance(self, bands: Iterable[str] | None = None) -> dict[str, list[float]]:
        """The `scale` and `offset` that make reflectance of these bands, for `decode`.

        They leave `"SCL"` as it is.
        """
        rules = [self._rules.get(band, (1.0, 0.0)) for band in self._chosen(bands)]
        return {"scale": [s for s, _ in rules], "offset": [o for _, o in rules]}

    def __repr__(self) -> str:
        return f"<Product: {len(self.bands)} bands in {self._name!r}>"

    def _chosen(self, bands: Iterable[str] | None) -> list[str]:
        if bands is None:
            return list(self.bands)
        chosen = [bands] if isinstance(bands, str) else list(bands)
        if not chosen or any(band not in self._files for band in chosen):
            known = [band for band in (*_SPECTRAL, _CLASSES) if band in self._files]
            raise ValueError(self._about(f"Expected bands from {known}, got {chosen}."))
        return chosen

    def _find_metadata(self) -> str:
        """The path of the product's XML: on the disk, in the store or in the zip."""
        blob, path = self._origin.blob, None
        if self._origin.extents is None:  # or else it is a part of another file
            path = blob.path if isinstance(blob, RemoteObject) else blob
        if self._name.lower().endswith(".xml"):
            if isinstance(path, str):
                return path
            cause = "Its bands cannot be found from there. Give the whole archive"
            raise UnsupportedError(cause)
        if isinstance(blob, str) and path and os.path.isdir(blob):
            # Unpacking a zip often puts the SAFE folder inside another.
            inner = [name for name in os.listdir(blob) if name.endswith(".SAFE")]
            paths = (os.path.join(blob, f, n) for f in ("", *inner) for n in _METADATA)
            found = list(filter(os.path.isfile, paths))
        elif isinstance(path, str) and self._name.endswith((".SAFE", "/")):
            # A store has no folders to ask, but a product's name has its level.
            found = [posixpath.join(path, _METADATA["MSIL1C" in self._name])]
        else:
            self._members = Members(File._at(self._origin))
            found = [n for n in self._members if posixpath.basename(n) in _METADATA]
        if len(found) != 1:
            raise UnsupportedError(
                "Expected one Sentinel-2 product, with its MTD_MSIL*.xml, "
                f"found {found or 'none'}"
            )
        return found[0]

    def _file(self, path: str) -> File:
        """`path` counts from the product's folder."""
        whole, blob = posixpath.join(self._folder, path), self._origin.blob
        if self._members is None:
            return File(whole, store=getattr(blob, "store", None))
        if whole in self._members:
            return self._members[whole]
        missing = Place(b"", f"{self._name}/{whole}")
        return File._at(missing.failing(ReadError("the archive has no such member")))

    @contextmanager
    def _xml(self, path: str) -> Iterator[ElementTree.Element]:
        """Parses one of its files. An error within is reported as that file's."""
        place = self._file(path)._place
        with copy.copy(self)._opened(place, "Not valid Sentinel-2 metadata") as file:
            yield ElementTree.fromstring(file.read(_LARGEST_XML))

    def _find_bands(self, root: ElementTree.Element) -> None:
        self._files: dict[str, tuple[str, int]] = {}  # each band's finest, and metres
        granules = set()
        for element in _named(root, "IMAGE_FILE|IMAGE_FILE_2A"):
            path = (element.text or "").strip()
            if ".." in path.split("/"):
                raise CorruptError(f"Its file {path!r} lies outside it")
            if found := _BAND_FILE.fullmatch(path):
                granule, band, size = found.groups()
                metres = int(size) if size else _SPECTRAL[band]
                granules.add(granule)
                if band not in self._files or metres < self._files[band][1]:
                    self._files[band] = (f"{path}.jp2", metres)
        if len(granules) != 1:
            raise UnsupportedError(
                "Expected the bands of one granule, as products have had since "
                f"December 2016, found those of {len(granules)}"
            )
        (self._granule,) = granules
        special = {
            each.findtext("SPECIAL_VALUE_TEXT"): each.findtext("SPECIAL_VALUE_INDEX")
            for each in _named(root, "Special_Values")
        }
        self._nodata = int(special.get("NODATA") or 0)

    def _find_reflectance(self, root: ElementTree.Element) -> None:
        """Reflectance is (stored + offset) / unit. Offsets came with baseline 04.00."""
        unit = float(
            _text(root, "(L2A_)?BOA_QUANTIFICATION_VALUE|QUANTIFICATION_VALUE")
        )
        offsets = {
            int(each.attrib["band_id"]): float(each.text or "")
            for each in _named(root, "(BOA|RADIO)_ADD_OFFSET")
        }
        self._rules: dict[str, tuple[float, float]] = {}
        for index, band in enumerate(_SPECTRAL):
            if offsets and index not in offsets and band in self._files:
                raise ValueError(f"it has no offset for {band}")
            self._rules[band] = (1 / unit, offsets.get(index, 0.0) / unit)

    @unlocked_cached_property
    def _geometry(self) -> _Geometry:
        with self._xml(f"{self._granule}/MTD_TL.xml") as root:
            shapes = {}
            for metres in {10, *(metres for _, metres in self._files.values())}:
                size = _at_resolution(root, "Size", metres)
                shapes[metres] = (int(_text(size, "NROWS")), int(_text(size, "NCOLS")))
                if not all(0 < side < 2**31 for side in shapes[metres]):
                    raise ValueError(f"it claims {shapes[metres]} pixels")
            corner = _at_resolution(root, "Geoposition", 10)
            x, y, dx, dy = (
                float(_text(corner, n)) for n in ("ULX", "ULY", "XDIM", "YDIM")
            )
            crs = _text(root, "HORIZONTAL_CS_CODE")
        return _Geometry(crs, (dx, 0.0, x, 0.0, dy, y), shapes)


def _named(root: ElementTree.Element, pattern: str) -> list[ElementTree.Element]:
    """The elements, at any depth, whose tags match the pattern."""
    matches = re.compile(pattern).fullmatch
    return [each for each in root.iter() if matches(each.tag)]


def _text(root: ElementTree.Element, pattern: str) -> str:
    for element in _named(root, pattern):
        return (element.text or "").strip()
    raise ValueError(f"it has no {pattern.rpartition('|')[2]}")


def _at_resolution(
    root: ElementTree.Element, tag: str, metres: int
) -> ElementTree.Element:
    element = root.find(f".//{tag}[@resolution='{metres}']")
    if element is None:
        raise ValueError(f"it has no {tag} for {metres} m")
    return element
