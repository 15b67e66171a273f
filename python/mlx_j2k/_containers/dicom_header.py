"""A DICOM file's header, and the positions of a sparse slide's frames.

Such a slide has a nest of sequences for each frame, and pydicom takes seconds over
them. So they are left as bytes, in which the few elements that we need are found by
their tags. Whatever is unusual still goes through pydicom.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset, read_partial
from pydicom.tag import Tag

from .._read.folder import is_hidden
from .._read.formats import HEAD_BYTES, format_of
from .._read.place import Place
from .._read.stream import opened

_PER_FRAME_GROUPS = Tag(0x5200, 0x9230)
_MATRIX_ROWS = Tag(0x0048, 0x0007)
_FIRST_PIXEL_TAG = Tag(0x7FE0, 0x0008)  # float and double float come first
_UNDEFINED_LENGTH = 0xFFFFFFFF

# Each is a tag, a VR and a length, in explicit little endian (PS3.5 7.1.2).
_ROW = re.compile(rb"\x48\x00\x1f\x02SL\x04\x00(....)", re.DOTALL)
_COLUMN = re.compile(rb"\x48\x00\x1e\x02SL\x04\x00(....)", re.DOTALL)
_DEPTH = re.compile(rb"\x40\x00\x4a\x07DS(.\x00)", re.DOTALL)
_OPTICAL_PATH = re.compile(rb"\x48\x00\x06\x01SH(.\x00)", re.DOTALL)
# An Extended Offset Table, or encapsulated Pixel Data.
_AFTER_GROUPS = re.compile(
    rb"\xe0\x7f(?:\x01\x00OV\x00\x00|\x10\x00(?:[A-Z]{2}\x00\x00)?\xff{4})"
)


class Positions(NamedTuple):
    """Each frame's corner, counted from 0, its focal depth and its optical path."""

    y: NDArray[np.int64]
    x: NDArray[np.int64]
    depths: list[Any]
    paths: list[Any]


def read_header(file: BinaryIO) -> Dataset:
    """Reads up to Pixel Data, and leaves `file` at its tag."""
    is_slide = at_groups = False

    def at_pixels(tag: int, *_: object) -> bool:
        return _FIRST_PIXEL_TAG <= tag <= _FIRST_PIXEL_TAG + 8

    def stop(tag: int, vr: str | None, length: int) -> bool:
        nonlocal is_slide, at_groups
        is_slide |= tag == _MATRIX_ROWS
        # pydicom leaves a sequence unparsed by itself, if it is told the length.
        at_groups = is_slide and (tag, vr, length) == (
            _PER_FRAME_GROUPS,
            "SQ",
            _UNDEFINED_LENGTH,
        )
        return at_groups or at_pixels(tag)

    # `force` admits files saved without the preamble.
    dataset = read_partial(file, stop, force=True)
    if at_groups:
        start, data, found = file.tell() + 12, b"", None
        file.seek(start)
        while not found and (more := file.read(max(3 * len(data), 1 << 18))):
            searched, data = max(len(data) - 12, 0), data + more
            found = _AFTER_GROUPS.search(data, searched)
        data = data[: found.start()] if found else data
        dataset[_PER_FRAME_GROUPS] = RawDataElement(
            _PER_FRAME_GROUPS, "SQ", len(data), data, start, False, True
        )
        file.seek(start + len(data))
        dataset.update(read_dataset(file, False, True, stop_when=at_pixels))
    return dataset


def header_if_dicom(
    place: Place, read: Callable[[BinaryIO], Dataset] = read_header
) -> Dataset | None:
    """The header of a file that was found in a folder, or None if it is not DICOM.

    The data set is empty if the header is damaged.
    """
    with opened(place) as (file, _):
        head, name = file.read(HEAD_BYTES), "" if is_hidden(place) else place.name
        # A file with no preamble starts with a tag of group 2 or of group 8.
        is_bare = head.startswith((b"\2\0", b"\x08\0"))
        if format_of(head, name or "") != "dicom" and not is_bare:
            return None
        file.seek(0)
        with suppress(Exception):  # pydicom raises anything on a bad file
            return read(file)
    return Dataset()


def tiles_of(
    dataset: Dataset, count: int, path: int
) -> tuple[NDArray[np.int64], NDArray[np.int32] | None]:
    """The frames of one optical path's first focal plane, and their corners.

    There are no corners if the frames fill the grid in row order.
    """
    tile = (dataset.Rows, dataset.Columns)
    rows = -(-dataset.TotalPixelMatrixRows // tile[0])
    columns = -(-dataset.TotalPixelMatrixColumns // tile[1])
    is_full = dataset.get("DimensionOrganizationType") == "TILED_FULL"
    positions = None if is_full else positions_of(dataset, count)
    if positions is None:  # PS3.3 C.7.6.17.3: by column, row, plane, and then path
        first = dataset.get("ConcatenationFrameOffsetNumber")
        planes = int(dataset.get("TotalPixelMatrixFocalPlanes") or 1)
        skipped = path * planes * rows * columns
        if first is None and count < skipped + rows * columns:
            raise ValueError(f"{count} frames do not fill a grid of {rows, columns}")
        cells = np.arange(count) + int(first or 0) - skipped
        frames = np.flatnonzero((cells >= 0) & (cells < rows * columns))
        if not len(frames) or cells[frames[0]] == 0:
            return frames, None
        corners = np.stack(np.divmod(cells[frames], columns), 1) * tile
        return frames, corners.astype(np.int32)

    y, x, depths, paths = positions
    named = [
        str(each.get("OpticalPathIdentifier"))
        for each in dataset.get("OpticalPathSequence") or ()
    ]
    if len(named) < 2 or paths[0] is None:
        named = list(dict.fromkeys(paths))
    frames = np.flatnonzero([each == named[path] for each in paths])
    corners = np.stack([y, x], 1).astype(np.int32)
    # Z may vary within one focal plane, so only repeated corners show a second one.
    if len(np.unique(corners[frames].view(np.int64))) < len(frames):
        frames = frames[[depths[frame] == depths[frames[0]] for frame in frames]]
    return frames, corners[frames]


def positions_of(dataset: Dataset, count: int) -> Positions | None:
    """Where each of `count` frames lies, or None if the data set does not say."""
    element = dataset.get_item(_PER_FRAME_GROUPS)
    if isinstance(element, RawDataElement) and (data := element.value):
        y, x = (_integers(pattern, data) - 1 for pattern in (_ROW, _COLUMN))
        depths = [float(text or 0) for text in _texts(_DEPTH, data)]
        paths = [text.decode("latin-1") for text in _texts(_OPTICAL_PATH, data)]
        if len(y) == len(x) == count and {len(depths), len(paths)} <= {0, count}:
            return Positions(y, x, depths or [None] * count, paths or [None] * count)

    groups = dataset.get("PerFrameFunctionalGroupsSequence")
    if not groups:
        return None
    if len(groups) != count:
        raise ValueError(f"{count} frames have {len(groups)} positions")
    items = [group.PlanePositionSlideSequence[0] for group in groups]
    return Positions(
        np.array([p.RowPositionInTotalImagePixelMatrix - 1 for p in items]),
        np.array([p.ColumnPositionInTotalImagePixelMatrix - 1 for p in items]),
        [p.get("ZOffsetInSlideCoordinateSystem") for p in items],
        [_path_of(group) for group in groups],
    )


def _path_of(group: Dataset) -> str | None:
    named = group.get("OpticalPathIdentificationSequence")
    return str(named[0].get("OpticalPathIdentifier")) if named else None


def _integers(pattern: re.Pattern[bytes], data: bytes) -> NDArray[np.int64]:
    return np.frombuffer(b"".join(pattern.findall(data)), "<i4").astype(np.int64)


def _texts(pattern: re.Pattern[bytes], data: bytes) -> list[bytes]:
    found = pattern.finditer(data)
    return [data[m.end() : m.end() + m[1][0]].strip(b" \0") for m in found]
