"""Things other than local files that are read by ranges. See csrc/read/source.h."""

import hashlib
import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

from .. import _core
from .._errors import ReadError
from .._threads import Threads


class Answer(NamedTuple):
    data: Any  # a buffer, which is shorter than was asked only at the blob's end
    size: int  # of the whole blob
    tag: int = 0  # a hash of its version, or 0 if that is unknown


class Blob(ABC):
    medium = _core.Medium.store

    @property
    @abstractmethod
    def key(self) -> bytes:
        """Names it within a batch. It differs from any path, and any other blob's."""

    @abstractmethod
    def read(self, offset: int, size: int) -> Answer: ...

    def explain(self, error: Exception) -> str:
        """The cause of a failed read, for a message."""
        if isinstance(error, ReadError):
            return str(error)
        return f"reading it raised {error!r}"


def without_secrets(text: str) -> str:
    """Drops each URL's user and query, and the body of a server's refusal.

    A signed URL's query is its credential, and S3 quotes the key that it refuses.
    """
    text = re.sub(r"(status code: \d+[\w ]*):.*", r"\1", text.partition("\n")[0])
    return re.sub(r"\?\S*|(?<=//)[^/\s]*@", "", text)


class RemoteObject(Blob):
    """An object in an obstore store."""

    def __init__(self, store: Any, path: str) -> None:
        self.store, self.path = store, path

    @property
    def key(self) -> bytes:
        return os.fsencode(f"store {id(self.store)} {self.path}")

    def read(self, offset: int, size: int) -> Answer:
        # Each answer's version is compared later. If-Match would not do: servers
        # may ignore it, and a weak ETag always fails it.
        result = self.store.get(self.path, options={"range": (offset, offset + size)})
        meta = result.meta
        modified = meta["last_modified"].timestamp()  # 0 if the server gave none
        version = (meta["e_tag"] or "").removeprefix("W/") or str(modified or "")
        digest = hashlib.blake2b(version.encode(), digest_size=8).digest()
        return Answer(
            result.bytes(), meta["size"], int.from_bytes(digest) * bool(version)
        )

    def explain(self, error: Exception) -> str:
        return without_secrets(f"the store raised {type(error).__name__}: {error}")


class FileObject(Blob):
    """A seekable file. Each read leaves it at its end, as reading all of it would."""

    _locks = [threading.Lock() for _ in range(61)]  # two blobs may share a file

    def __init__(self, file: BinaryIO) -> None:
        self.file = file

    @property
    def key(self) -> bytes:
        return f"file object {id(self.file)}".encode()

    def read(self, offset: int, size: int) -> Answer:
        data = bytearray()
        with self._locks[id(self.file) % len(self._locks)]:
            self.file.seek(offset)
            while len(data) < size and (more := self.file.read(size - len(data))):
                data += more
            self.file.seek(0, os.SEEK_END)
            return Answer(data, self.file.tell())


class Connections(Threads):
    """Makes a round's requests, with at most `limit` in flight over all callers."""

    def __init__(self, limit: int = 64) -> None:
        super().__init__(limit, "mlx-j2k-read")

    def __call__(self, requests: Sequence[tuple[Blob, int, int]]) -> list[Answer | str]:
        """For each blob, offset and size, the answer or the cause of its failure."""
        return self.map(_answer, requests, "the read was abandoned")


def _answer(request: tuple[Blob, int, int]) -> Answer | str:
    blob, offset, size = request
    try:
        return blob.read(offset, size)
    except Exception as error:
        return blob.explain(error)
