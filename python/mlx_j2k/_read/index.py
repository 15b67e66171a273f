"""The envelope of a stored index. csrc/read/excerpt.cpp makes and reads its body."""

import zlib

from .._errors import CorruptError, UnsupportedError

_MAGIC = b"J2KINDEX"
_VERSION = 1


def seal(body: bytes) -> bytes:
    content = _MAGIC + _VERSION.to_bytes(4) + body
    return content + zlib.crc32(content).to_bytes(4)


def unseal(index: bytes) -> bytes:
    content, checksum = index[:-4], index[-4:]
    if not content.startswith(_MAGIC) or zlib.crc32(content).to_bytes(4) != checksum:
        raise CorruptError("its index is damaged, or is not from Image.index()")
    version = int.from_bytes(content[8:12])
    if version != _VERSION:
        raise UnsupportedError(f"its index has format {version}, from a later release")
    return content[12:]
