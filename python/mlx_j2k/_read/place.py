"""Where an image's or a container's bytes are."""

import os
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import DecodeError
from .blobs import Blob

LARGEST_FILE = 2**60


class Place(NamedTuple):
    """Some or all of a file, a blob or `bytes`: see Source in csrc/read/source.h."""

    blob: bytes | str | Blob  # a string is an absolute path
    name: str | None = None  # for messages
    stamp: tuple[int, ...] | None = None  # the file's version, once it has been read
    extents: NDArray[np.int64] | None = None  # rows of offset and size
    wrapping: _core.Wrapping = _core.Wrapping.none
    crc: int | None = None  # of a zip's member that is not compressed
    failure: tuple[type[DecodeError], str] | None = None  # why it has no bytes

    def build(self) -> _core.Source:
        if self.failure:
            kind, cause = self.failure
            return _core.Source.unreadable(_core.Fault[kind.__name__], cause)
        return _core.Source(
            self.blob, self.stamp, self.extents, self.wrapping, self.crc
        )

    def part(self, extents: NDArray[np.int64], name: str | None) -> "Place":
        """These extents within it. It must have no wrapping, and at most one extent."""
        if self.extents is not None:
            ((start, size),) = self.extents.tolist()
            offsets, sizes = extents.T
            inside = offsets < size  # the others are empty, as past a file's end
            sizes = np.where(inside, np.minimum(sizes, size - offsets), sizes)
            offsets = np.where(inside, offsets + start, LARGEST_FILE)
            extents = np.stack([offsets, sizes], 1)
        return Place(self.blob, name, self.stamp, extents)

    def failing(self, error: DecodeError) -> "Place":
        """A place of the same name that raises this error when it is read."""
        return Place(b"", self.name, failure=(type(error), str(error)))


def one_extent(offset: int, size: int) -> NDArray[np.int64]:
    return np.array([(min(offset, LARGEST_FILE), min(size, LARGEST_FILE))], np.int64)


def local(path: str | os.PathLike[str]) -> Place:
    """Pins a path against a change of directory. `abspath` would misread `link/..`."""
    name = os.fsdecode(path)
    return Place(name if os.path.isabs(name) else os.path.join(os.getcwd(), name), name)
