"""What DICOM and TIFF files have in common."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from errno import EIO
from typing import Any, BinaryIO, overload

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._codecs import Codec
from .._errors import CorruptError, DecodeError, ReadError, UnsupportedError
from .._image import Image, Recipe, placed
from .._image import open as open_image
from .._placements import Hints, Sheet, StoredLevel
from .._read.place import Place
from .._read.stream import opened

J2K_SIGNATURES = (b"\xff\x4f\xff\x51", b"\x00\x00\x00\x0cjP  ")  # codestream, JP2
HEADER_READERS = 16  # threads, to hide the delays of a store or a network disk


def is_hidden(place: Place) -> bool:
    """macOS leaves files of its own beside others, under their names with a dot."""
    return os.path.basename(place.name or "").startswith(".")


def is_named_dicom(place: Place) -> bool:
    return (place.name or "").lower().endswith(".dcm") and not is_hidden(place)


class OtherCompressionError(UnsupportedError):
    """A sound container whose pixels neither we nor a library can decode."""


class Opener:
    """Opens a container's file, and names it in errors."""

    _name: str
    _place: Place

    def _about(self, cause: str) -> str:
        return f"[{type(self).__name__}] {self._name}: {cause}"

    @contextmanager
    def _opened(self, place: Place, kind: str) -> Iterator[BinaryIO]:
        """Makes this the source. Its offsets hold only while it is unchanged."""
        self._name = place.name or ""
        with self._naming(), opened(place) as (file, self._place), self._reading(kind):
            yield file

    @contextmanager
    def _naming(self) -> Iterator[None]:
        """Makes a whole message of an error that holds only its cause."""
        try:
            yield
        except DecodeError as error:
            if str(error).startswith("["):  # it is a whole message already
                raise
            raise type(error)(self._about(f"{error}.")) from None

    @contextmanager
    def _reading(self, kind: str) -> Iterator[None]:
        """Types the errors of the libraries, which raise anything on a bad file."""
        try:
            yield
        except (DecodeError, ModuleNotFoundError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and (error.filename or error.errno == EIO):
                raise ReadError(self._about(f"{error.strerror}.")) from error
            raise CorruptError(self._about(f"Not valid {kind}: {error}")) from error


class Container(Opener, Sequence[Image]):
    """A sequence that makes each `Image` on demand: a slide has very many."""

    _wrapping = _core.Wrapping.none  # of each image
    _codec: Codec | None = None  # unless it holds JPEG 2000
    _hints: Hints

    @abstractmethod
    def _item(self, index: int) -> Image: ...

    @overload
    def __getitem__(self, index: int) -> Image: ...

    @overload
    def __getitem__(self, index: slice) -> list[Image]: ...

    def __getitem__(self, index: int | slice) -> Image | list[Image]:
        try:
            chosen = range(len(self))[index]
        except IndexError:
            raise IndexError(
                f"[{type(self).__name__}] Expected an index below {len(self)}, "
                f"got {index}."
            ) from None
        if isinstance(chosen, range):
            return [self._item(i) for i in chosen]
        return self._item(chosen)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self)} in {self._name!r}>"

    def _image(
        self,
        extents: NDArray[np.int64],
        name: str,
        hints: Hints,
        shape: tuple[int, int],
    ) -> Image:
        """One tile or frame, from these (offset, length) rows of the source."""
        extents = extents.copy()  # a view would keep the whole table alive
        if self._codec:
            starts = np.array([0, len(extents)], np.uint32)
            sheet = self._sheet(shape, shape, extents, hints, starts=starts)
            return placed([StoredLevel(shape, (sheet,))], name)
        place = self._place.part(extents, name)._replace(wrapping=self._wrapping)
        return Image(Recipe(place, hints=hints))

    def _sheet(
        self,
        shape: tuple[int, int],
        cell: tuple[int, int],
        extents: NDArray[np.int64],
        hints: Hints,
        **columns: Any,
    ) -> Sheet:
        """The cells in these (offset, length) rows of the source."""
        if not all(0 < side < 2**31 for side in shape + cell):
            cause = f"It claims {shape} pixels in tiles of {cell}."
            raise CorruptError(self._about(cause))
        place = self._place.part(extents, None)
        file = place._replace(extents=None, wrapping=self._wrapping)
        extents = extents if place.extents is None else place.extents
        return Sheet(
            shape, cell, (file,), extents, hints=hints, codec=self._codec, **columns
        )

    def _model(self, present: NDArray[np.int64]) -> Image | None:
        """A tile to describe a sheet by, so that a bad first one spoils no other."""
        for index in () if self._codec else present[:16].tolist():
            with suppress(DecodeError):
                return open_image(self._item(index))
        return None
