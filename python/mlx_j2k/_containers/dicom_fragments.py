"""Finds the frames in DICOM's encapsulated pixel data (PS3.5, annex A.4).

pydicom's own functions return the frames' bytes; we need where they lie.
"""

import os
import re
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.encaps import parse_fragments

from .. import _core
from .._read.formats import J2K_SIGNATURES
from .base import OtherCompressionError

ITEM_TAG = b"\xfe\xff\x00\xe0"
ITEM_HEADER = 8  # a tag and a length

_SIGNATURES = (*J2K_SIGNATURES, b"\xff\xd8\xff")  # and JPEG's

# An end of codestream, which coded data cannot hold, any padding, and a new start.
_BETWEEN_FRAMES = re.compile(
    b"\xff\xd9\0?(?=%b)" % b"|".join(map(re.escape, _SIGNATURES))
)

_FEW_FRAMES = 6  # to visit so few costs no more than to spot-check their table

_Integers = NDArray[np.int64]


class FrameTable(NamedTuple):
    """Frame i is extents[starts[i]:starts[i + 1]]."""

    extents: _Integers
    starts: _Integers
    wrapping: _core.Wrapping = _core.Wrapping.none


def find_frames(
    file: BinaryIO, dataset: Dataset, count: int, spot_check: bool
) -> FrameTable:
    """Finds each frame's bytes.

    `file` stands at the value of Pixel Data. There may be more or fewer frames
    than the `count` that the data set states.

    Writers leave an offset table empty, or out of date after an edit, so every frame
    is visited. With `spot_check`, a table is believed if a few of its entries hold.
    The others are then checked only as their frames are read, in read/wrapping.cpp.
    """
    start = file.tell()
    if _opens_frame(file, start):
        return _one_each(_without_items(file, start, count))

    lacks_table = _opens_frame(file, start + ITEM_HEADER)
    file.seek(start)
    table = np.empty(0, np.int64) if lacks_table else _basic_table(file)
    origin = file.tell()  # of the first item, from which both kinds of table count

    items = _from_extended_table(file, dataset, origin, count, spot_check)
    if items is not None and items[-1].sum() > file.seek(0, os.SEEK_END):
        # The file is cut short, for which its table is not to be blamed.
        return _one_each(items + (ITEM_HEADER, -ITEM_HEADER))
    if items is None and spot_check:
        items = _from_basic_table(file, table + origin, count)
    if items is not None:
        return _one_each(items, _core.Wrapping.dicom_items)

    file.seek(origin)
    offsets = np.array(parse_fragments(file)[1], np.int64) + ITEM_HEADER
    if not len(offsets):
        return _one_each(np.empty((0, 2), np.int64))
    last = int.from_bytes(_read(file, offsets[-1] - 4, 4), "little")
    lengths = np.append(np.diff(offsets) - ITEM_HEADER, last)

    firsts = np.arange(len(offsets))  # each frame's first fragment
    if len(offsets) != count:
        firsts = firsts[[True, *(_opens_frame(file, at) for at in offsets[1:])]]
        listed = np.flatnonzero(np.isin(offsets - ITEM_HEADER, table + origin))
        # Only the table knows where a frame starts if its signature is damaged.
        if len(firsts) != count == len(listed) == len(table) and listed[0] == 0:
            firsts = listed
    return FrameTable(np.stack([offsets, lengths], 1), np.append(firsts, len(offsets)))


def find_native_frames(
    file: BinaryIO, dataset: Dataset, count: int, length: int
) -> FrameTable:
    """The same for uncompressed frames, which follow one another (PS3.5 8.1.1)."""
    if length == 0xFFFFFFFF:
        raise ValueError("its pixels are compressed, but its transfer syntax is not")
    is_halved = dataset.PhotometricInterpretation == "YBR_FULL_422"
    samples = 2 if is_halved else dataset.SamplesPerPixel
    bits = dataset.Rows * dataset.Columns * samples * dataset.BitsAllocated
    if bits % 8 and count > 1:
        raise OtherCompressionError("Its frames of 1 bit do not start on whole bytes")
    start, size = file.tell(), -(-bits // 8)
    length = min(length, file.seek(0, os.SEEK_END) - start)
    offsets = start + size * np.arange(min(count, length // size))
    return _one_each(np.stack([offsets, np.full_like(offsets, size)], 1))


def _basic_table(file: BinaryIO) -> _Integers:
    """pydicom's `parse_basic_offsets` makes a list, which is slow for a slide."""
    header = file.read(ITEM_HEADER)
    length = int.from_bytes(header[4:], "little")
    if len(header) < ITEM_HEADER or header[:4] != ITEM_TAG or length % 4:
        raise ValueError("the Basic Offset Table is malformed")
    return np.frombuffer(file.read(length), "<u4", length // 4).astype(np.int64)


def _from_basic_table(
    file: BinaryIO, offsets: _Integers, count: int
) -> _Integers | None:
    """The extent of each frame's items, or None if the table is absent or stale.

    An edit moves all the frames after it, so we try the middle one and the last.
    """
    if count <= _FEW_FRAMES or len(offsets) != count:
        return None
    if (np.diff(offsets) <= ITEM_HEADER).any():
        return None
    for at in offsets[[0, count // 2, -1]].tolist():
        if _read(file, at, 4) != ITEM_TAG or not _opens_frame(file, at + ITEM_HEADER):
            return None
    end = last = int(offsets[-1])
    while (header := _read(file, end, ITEM_HEADER)).startswith(ITEM_TAG):
        if end > last and _opens_frame(file, end + ITEM_HEADER):
            return None  # a frame that the table does not have
        end += ITEM_HEADER + int.from_bytes(header[4:], "little")
    if end > file.seek(0, os.SEEK_END):
        return None  # the file is cut short
    return np.stack([offsets, np.diff(offsets, append=end)], 1)


def _from_extended_table(
    file: BinaryIO, dataset: Dataset, origin: int, count: int, spot_check: bool
) -> _Integers | None:
    """The extent of each frame's item, or None if the table is absent or stale."""
    tables = [dataset.get(f"ExtendedOffsetTable{name}") for name in ("", "Lengths")]
    if not all(table and len(table) == 8 * count for table in tables):
        return None
    offsets, lengths = (np.frombuffer(table, "<i8") for table in tables)
    if ((lengths < 0) | (lengths >= 2**32 - 1)).any():
        return None
    padded = lengths + lengths % 2
    if offsets[0] or (np.diff(offsets) != padded[:-1] + ITEM_HEADER).any():
        return None

    # Where the file is cut short, the frames before the cut are still good.
    offsets = offsets + origin
    for i in np.linspace(0, count - 1, 4, dtype=int) if spot_check else range(count):
        expected = ITEM_TAG + int(padded[i]).to_bytes(4, "little")
        if not expected.startswith(_read(file, offsets[i], ITEM_HEADER)):
            return None
    return np.stack([offsets, padded + ITEM_HEADER], 1)


def _without_items(file: BinaryIO, start: int, count: int) -> _Integers:
    """Each frame's extent, where a writer has simply put one after the other."""
    bounds = [start]
    if count > 1:
        file.seek(start)
        bounds += [start + gap.end() for gap in _BETWEEN_FRAMES.finditer(file.read())]
    bounds.append(file.seek(0, os.SEEK_END))
    return np.stack([bounds[:-1], np.diff(bounds)], 1)


def _one_each(
    extents: _Integers, wrapping: _core.Wrapping = _core.Wrapping.none
) -> FrameTable:
    return FrameTable(extents, np.arange(len(extents) + 1), wrapping)


def _opens_frame(file: BinaryIO, offset: int) -> bool:
    return _read(file, offset, 8).startswith(_SIGNATURES)


def _read(file: BinaryIO, offset: int, length: int) -> bytes:
    file.seek(offset)
    return file.read(length)
