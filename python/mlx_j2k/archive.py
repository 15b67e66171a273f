"""The members of zip and tar archives, read where they lie."""

import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import BinaryIO, NamedTuple

from . import _core
from ._errors import (
    CorruptError,
    DecodeError,
    LimitError,
    ReadError,
    TruncatedError,
    UnsupportedError,
)
from ._read.blobs import Answer, Blob
from ._read.file import File, Location, required_place
from ._read.opener import Opener
from ._read.place import Place, one_extent
from ._read.stream import opened

__all__ = ["Members"]

_MOST_INFLATED = 2**30
_COMPRESSORS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
}


class _Entry(NamedTuple):
    offset: int  # in a zip, of its local header
    size: int  # as it is stored
    refusal: DecodeError | None  # why it cannot be read
    crc: int | None = None  # which only a zip has
    inflated_size: int | None = None  # if it is deflated


class Members(Opener, Mapping[str, File]):
    """The files in a zip or a plain tar, as a mapping from their names to sources.

    Only the list of members is read. A stored member is then read by ranges, like a
    file of its own. A deflated one is inflated whole by each batch that needs it.

    Args:
        path_or_file: A path, a `File`, or a seekable binary file that stays open.
    """

    def __init__(self, path_or_file: Location) -> None:
        place = required_place(path_or_file, "Members")
        with self._opened(place, "Not a valid zip or tar") as file:
            head = file.read(tarfile.BLOCKSIZE)
            file.seek(0)
            self._entries = _list_tar(file) if _is_tar(head) else _list_zip(file, head)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> File:
        offset, size, refusal, crc, inflated_size = self._entries[name]
        place = self._place.part(one_extent(offset, size), f"{self._name}/{name}")
        if refusal:
            place = place.failing(refusal)
        elif crc is not None:
            place = place._replace(wrapping=_core.Wrapping.zip_entry)
            if inflated_size is None:
                place = place._replace(crc=crc)
            else:
                place = Place(_Deflated(place, inflated_size, crc), place.name)
        return File._at(place, member=(self._place, name))

    def __repr__(self) -> str:
        return f"<Members: {len(self)} in {self._name!r}>"


class _Deflated(Blob):
    medium = _core.Medium.compressed

    def __init__(self, place: Place, size: int, crc: int) -> None:
        self._place, self._size, self._crc = place, size, crc

    @property
    def key(self) -> bytes:
        blob, _, stamp, extents, *_ = self._place
        return os.fsencode(f"member {getattr(blob, 'key', blob)!r} {stamp} {extents}")

    def read(self, offset: int, size: int) -> Answer:
        inflater, data = zlib.decompressobj(-zlib.MAX_WBITS), bytearray()
        with opened(self._place) as (file, _):
            # Whatever the stream holds, it gets no further than the stated size.
            while (
                len(data) <= self._size
                and not inflater.eof
                and (more := file.read(1 << 24))
            ):
                data += inflater.decompress(more, self._size + 1 - len(data))
        if len(data) != self._size or zlib.crc32(data) != self._crc:
            raise ReadError(
                "it does not inflate to the size and CRC that the zip states"
            )
        return Answer(memoryview(data)[offset : offset + size], self._size, self._crc)


def _is_tar(head: bytes) -> bool:
    """A tar that holds a zip would pass for a zip, so this is asked first."""
    try:
        tarfile.TarInfo.frombuf(head, "latin-1", "strict")
    except tarfile.HeaderError:
        return head == bytes(tarfile.BLOCKSIZE)  # an empty one
    return True


def _list_zip(file: BinaryIO, head: bytes) -> dict[str, _Entry]:
    for signature, name in _COMPRESSORS.items():
        if head.startswith(signature):
            cause = f"It is compressed with {name}, so it cannot be read by ranges"
            raise UnsupportedError(f"{cause}. Decompress it first")
    with zipfile.ZipFile(file) as archive:
        return {i.filename: _zip_entry(i) for i in archive.infolist() if not i.is_dir()}


def _zip_entry(info: zipfile.ZipInfo) -> _Entry:
    if info.header_offset < 0:
        raise CorruptError(f"Its member {info.filename!r} lies before its start")
    inflated_size = (
        info.file_size if info.compress_type == zipfile.ZIP_DEFLATED else None
    )
    return _Entry(
        info.header_offset, info.compress_size, _refusal(info), info.CRC, inflated_size
    )


def _refusal(info: zipfile.ZipInfo) -> DecodeError | None:
    method, size = info.compress_type, info.file_size
    if info.flag_bits & 1:
        return UnsupportedError("it is encrypted")
    if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return UnsupportedError(f"it has zip method {method}, not stored or deflated")
    if method == zipfile.ZIP_DEFLATED and size > _MOST_INFLATED:
        return LimitError(f"it inflates to {size} bytes, and 1 GiB is the most")
    if method == zipfile.ZIP_STORED and size != info.compress_size:
        return CorruptError("the zip gives it two sizes")
    return None


def _list_tar(file: BinaryIO) -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for info in archive:
            if info.islnk() and info.linkname in entries:  # a file added twice
                entries[info.name] = entries[info.linkname]
            elif info.isfile():
                refusal = (
                    UnsupportedError("it is a sparse file") if info.issparse() else None
                )
                entries[info.name] = _Entry(info.offset_data, info.size, refusal)
        # tarfile takes a damaged or missing header for the end of the archive.
        file.seek(archive.offset)
        end = file.read(tarfile.BLOCKSIZE)
    if any(end):
        kind = CorruptError if len(end) == tarfile.BLOCKSIZE else TruncatedError
        raise kind(f"The header at byte {archive.offset} is damaged or cut short")
    return entries
