"""A Place as a file object, for the libraries that read containers."""

import io
import os
import stat
import struct
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

from .. import _core
from .._errors import CorruptError, ReadError
from .blobs import Blob, Connections
from .place import Place, one_extent

_CHANGED = "the file has changed since it was opened; open it again"
_LEAST_REQUEST, _MOST_AHEAD = 1 << 16, 1 << 23
_ZIP_HEADER = struct.Struct("<4s22xHH")  # the signature, and two fields' lengths


@contextmanager
def opened(place: Place) -> Iterator[tuple[BinaryIO, Place]]:
    """Gives the bytes, and the place unwrapped and stamped with their version.

    Its errors hold only a cause, for the caller to put in a message.
    """
    if place.failure:
        kind, cause = place.failure
        raise kind(cause)
    with ExitStack() as stack:
        file: BinaryIO
        start, size = (0, None) if place.extents is None else place.extents[0].tolist()
        if isinstance(place.blob, bytes):
            file, stamp = io.BytesIO(place.blob), None
        elif isinstance(place.blob, str):
            file = stack.enter_context(_open_local(place.blob))
            stamp = _stamp_of(os.fstat(file.fileno()))
        else:
            requests = _Requests(place.blob, start, place.stamp)
            stack.callback(requests.check)  # a library may swallow the error
            stamp = requests.stamp
            file = io.BufferedReader(_RangeFile(requests.read, 0, stamp[0]))
        if stamp and place.stamp and not _core.same_version(stamp, place.stamp):
            raise ReadError(_CHANGED)
        if size is None:
            yield file, place._replace(stamp=stamp)
            return

        def read(offset: int, count: int) -> bytes:
            file.seek(offset)
            data = file.read(count)
            is_all = (offset, len(data)) == (start, size)
            if is_all and place.crc is not None and zlib.crc32(data) != place.crc:
                raise CorruptError("it does not have the CRC that the zip states")
            return data

        end = file.seek(0, os.SEEK_END)
        if place.wrapping == _core.Wrapping.zip_entry:
            start += _zip_header_size(read(min(start, end), _ZIP_HEADER.size))
        size = max(min(size, end - start), 0)
        part = io.BufferedReader(_RangeFile(read, start, size))
        yield part, Place(place.blob, place.name, stamp, one_extent(start, size))


def _open_local(path: str) -> BinaryIO:
    try:
        mode = os.stat(path).st_mode
        if stat.S_ISREG(mode):  # a pipe or a device may never end
            return open(path, "rb")
    except (OSError, ValueError) as error:
        advice = (
            "; for a URL, use mlx_j2k.File(path, store=...)" if "://" in path else ""
        )
        raise ReadError(f"{getattr(error, 'strerror', error)}{advice}") from error
    raise ReadError(
        f"It is {'a directory' if stat.S_ISDIR(mode) else 'no regular file'}"
    )


def _stamp_of(status: os.stat_result) -> tuple[int, ...]:
    fields = status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns, 0
    return tuple(field % 2**64 for field in fields)


def _zip_header_size(header: bytes) -> int:
    signature, name, extra = _ZIP_HEADER.unpack(header.ljust(_ZIP_HEADER.size))
    if signature != b"PK\3\4":
        raise CorruptError("its header in the zip is damaged")
    return int(_ZIP_HEADER.size + name + extra)


class _Requests:
    """Serves many small reads of a blob from a few large ones."""

    def __init__(self, blob: Blob, start: int, stamp: tuple[int, ...] | None) -> None:
        self._blob = blob
        self._runs: deque[tuple[int, memoryview]] = deque(maxlen=8)
        self._ahead = _LEAST_REQUEST
        self._failure: str | None = None
        self.stamp = stamp or ()
        if not stamp:
            self._fetch(start, _LEAST_REQUEST)

    def read(self, offset: int, count: int) -> memoryview:
        """From 1 to `count` bytes. The offset must lie within the blob."""
        for start, data in self._runs:
            if 0 <= offset - start < len(data):
                return data[offset - start :][:count]
        # A reader that keeps moving forward, as through a tar, gets ever longer runs.
        onward = any(0 <= offset - at - len(run) < len(run) for at, run in self._runs)
        self._ahead = min(2 * self._ahead, _MOST_AHEAD) if onward else _LEAST_REQUEST
        size = max(count, self._ahead)
        self._fetch(max(min(offset, self.stamp[0] - size), 0), size)
        return self.read(offset, count)

    def check(self) -> None:
        if self._failure:
            raise ReadError(self._failure)

    def _fetch(self, offset: int, size: int) -> None:
        if self._blob.medium == _core.Medium.compressed:
            offset, size = 0, 2**60
        (answer,) = Connections(1)([(self._blob, offset, size)])
        if isinstance(answer, str):
            self._failure = answer
            raise ReadError(answer)
        stamp = (answer.size, 0, 0, 0, answer.tag)
        self.stamp = self.stamp or stamp
        complete = len(answer.data) == max(min(size, answer.size - offset), 0)
        if not (complete and _core.same_version(stamp, self.stamp)):
            self._failure = _CHANGED
            raise ReadError(_CHANGED)
        self._runs.append((offset, memoryview(answer.data)))


class _RangeFile(io.RawIOBase):
    """A file of the `size` bytes from `start` of what `read(offset, count)` reads."""

    name = ""  # pydicom expects one

    def __init__(self, read: Callable[[int, int], Any], start: int, size: int) -> None:
        self._read, self._start, self._size, self._position = read, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("a position before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._position)
        data = self._read(self._start + self._position, count) if count > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
