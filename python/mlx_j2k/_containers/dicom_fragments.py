"""Finds the frames in DICOM's encapsulated pixel data (PS3.5, annex A.4).

pydicom's own functions return the frames' bytes; we need where they lie.
"""

from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.encaps import parse_basic_offsets, parse_fragments

from .base import J2K_SIGNATURES

ITEM_HEADER = 8  # a tag and a length

Indices = NDArray[np.int64]


def find_frames(
    file: BinaryIO, dataset: Dataset, count: int
) -> tuple[Indices, Indices]:
    """Returns `extents` and `starts`: frame i is extents[starts[i]:starts[i + 1]].

    `file` stands at the Basic Offset Table. There may be more or fewer frames
    than the `count` that the data set states.
    """

    def read(offset: int, length: int) -> bytes:
        file.seek(offset)
        return file.read(length)

    table = np.array(parse_basic_offsets(file), np.int64)
    origin = file.tell() + ITEM_HEADER

    if dataset.get("ExtendedOffsetTable") and dataset.get("ExtendedOffsetTableLengths"):
        offsets = np.frombuffer(dataset.ExtendedOffsetTable, "<i8") + origin
        lengths = np.frombuffer(dataset.ExtendedOffsetTableLengths, "<i8")
        if (offsets < 0).any() or (lengths < 0).any():
            raise ValueError("the Extended Offset Table is out of range")
        return np.stack([offsets, lengths], 1), np.arange(len(offsets) + 1)

    offsets = np.array(parse_fragments(file)[1], np.int64) + ITEM_HEADER
    if not len(offsets):
        return np.empty((0, 2), np.int64), np.zeros(1, np.int64)
    last = int.from_bytes(read(offsets[-1] - 4, 4), "little")
    lengths = np.append(np.diff(offsets) - ITEM_HEADER, last)

    # Writers leave the table empty, or stale after an edit.
    firsts = np.flatnonzero(np.isin(offsets, table + origin))
    if len(firsts) != count or len(table) != count or firsts[0] != 0:
        firsts = np.arange(len(offsets))
        if len(offsets) != count:
            opens = [read(at, 8).startswith(J2K_SIGNATURES) for at in offsets[1:]]
            firsts = firsts[[True, *opens]]
    return np.stack([offsets, lengths], 1), np.append(firsts, len(offsets))
