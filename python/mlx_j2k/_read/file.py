"""`File`, and how the containers take their arguments."""

import io
import os
from contextlib import suppress
from typing import Any, BinaryIO

from .. import _core
from .._errors import DecodeError, ReadError
from .._fork import unlocked_cached_property
from .blobs import FileObject, RemoteObject, without_secrets
from .place import LARGEST_FILE, Place, local, one_extent
from .stream import opened

_LARGEST_COPIED = 1 << 20  # bytes of a file object that is simply read whole
# These modules' files are read whole too. They seek by decompressing, or check a CRC.
_DECOMPRESSORS = {"bz2", "compression", "gzip", "lzma", "tarfile", "zipfile"}

# An archive and a name in it, by which one file of a DICOM slide leads to the others.
Member = tuple[Place, str]


class File:
    """A file, a part of one, or an object in a store. It is taken wherever a path is.

    Nothing is read until it is used, and then only what is needed. It pickles.

    Args:
        path: A local path, the object's path in `store`, or another `File`, such as
            a member of an archive.
        offset: The position of its first byte.
        size: How many bytes it has; by default, all the rest.
        store: An obstore store, which brings its own credentials and retries.
        index: What `Image.index()` gave for the same file, so that no header need
            be read again.
    """

    def __init__(
        self,
        path: "str | os.PathLike[str] | File",
        offset: int = 0,
        size: int | None = None,
        *,
        store: Any = None,
        index: bytes | None = None,
    ) -> None:
        place = _whole(path, store)
        offset = _count("offset", offset)
        if offset or size is not None:
            size = LARGEST_FILE if size is None else _count("size", size)
            place = _part(place, offset, size)
        if not isinstance(index, bytes | bytearray | memoryview | None):
            raise TypeError(
                f"[File] Expected index to be bytes, got {type(index).__name__}."
            )
        self._place = place
        self._index = None if index is None else bytes(index)
        self._member: Member | None = None

    @classmethod
    def _at(
        cls, place: Place, index: bytes | None = None, member: Member | None = None
    ) -> "File":
        file = cls.__new__(cls)
        file._place, file._index, file._member = place, index, member
        return file

    @unlocked_cached_property
    def _native(self) -> _core.Source:
        return self._place.build()

    def __reduce__(self) -> tuple[Any, ...]:
        return File._at, (self._place, self._index, self._member)

    def __repr__(self) -> str:
        return f"File({self._place.name!r})"


def _count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"[File] Expected {name} to be an integer, got {value!r}.")
    if value < 0:
        raise ValueError(f"[File] Expected {name} to be 0 or more, got {value}.")
    return int(value)


def _whole(path: Any, store: Any) -> Place:
    if isinstance(path, File) and store is None:
        return path._place
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"[File] Expected a path, got {type(path).__name__}.")
    if store is None:
        return local(path)
    if not hasattr(store, "get_range"):
        raise TypeError(
            f"[File] Expected an obstore store, got {type(store).__name__}."
        )
    path = os.fsdecode(path)
    # A store that is made from one object's URL takes an empty path.
    return Place(
        RemoteObject(store, path), without_secrets(path or getattr(store, "url", ""))
    )


def _part(place: Place, offset: int, size: int) -> Place:
    """Only for a member of a zip is anything read: the header before its data."""
    if place.failure or place.wrapping != _core.Wrapping.none:
        try:
            with opened(place) as (_, place):
                pass
        except DecodeError as error:
            return place.failing(error)
    name = f"{place.name}, from byte {offset}" if offset else place.name
    return place.part(one_extent(offset, size), name)


Location = str | os.PathLike[str] | File | BinaryIO


def place_of(location: object) -> Place | None:
    """Where a container is, or None if this is no `Location`."""
    if isinstance(location, File):
        return location._place
    if isinstance(location, str | os.PathLike):
        return local(location)
    file: Any = location
    if not all(hasattr(file, name) for name in ("read", "seek", "tell")):
        return None
    place = Place(FileObject(file), name_of_file(file) or "a file object")
    try:
        if not isinstance(file.read(0), bytes):
            return None
        return place._replace(extents=one_extent(file.tell(), LARGEST_FILE))
    except Exception as error:
        return place.failing(ReadError(f"reading it raised {error!r}"))


def required_place(location: object, caller: str) -> Place:
    """Where a container is. `caller` is the class to name if this is no `Location`."""
    place = place_of(location)
    if place is None:
        raise TypeError(
            f"[{caller}] Expected a path, a File or a binary file, "
            f"got {type(location).__name__}."
        )
    return place


def borrowed(file: object) -> File | None:
    """A `File` that reads a large file object by ranges, or None to read it whole."""
    library = type(file).__module__.partition(".")[0]
    if not isinstance(file, io.IOBase) or library in _DECOMPRESSORS:
        return None
    with suppress(Exception):  # reading it whole will then report the error
        start = file.tell()
        size = file.seek(0, os.SEEK_END) - start
        file.seek(start)
        if size > _LARGEST_COPIED and (place := place_of(file)):
            return File._at(place)
    return None


def name_of_file(file: object) -> str | None:
    name = getattr(file, "name", None)
    return name if isinstance(name, str) else None
