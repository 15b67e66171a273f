"""What DICOM and TIFF files have in common."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from errno import EIO
from typing import BinaryIO, overload

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import CorruptError, DecodeError, ReadError, UnsupportedError
from .._image import Grid, Image, Recipe, Values
from .._image import open as open_image
from .._read.place import Place
from .._read.stream import opened

J2K_SIGNATURES = (b"\xff\x4f\xff\x51", b"\x00\x00\x00\x0cjP  ")  # codestream, JP2


class OtherCompressionError(UnsupportedError):
    """A sound container that holds no JPEG 2000."""


class Container(Sequence[Image]):
    """A sequence that makes each `Image` on demand: a slide has very many."""

    _name: str
    _place: Place
    _wrapping = _core.Wrapping.none  # of each image
    _color: str
    _signed: bool
    _bytes: int  # of a sample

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
        grid: Grid | None = None,
        values: Values | None = None,
    ) -> Image:
        """These (offset, length) rows of the source, still unread."""
        if grid and not all(0 < side < 2**31 for side in grid.shape + grid.tile_shape):
            cause = f"It claims {grid.shape} pixels in tiles of {grid.tile_shape}."
            raise CorruptError(self._about(cause))
        return Image(
            Recipe(
                self._place.part(extents, name)._replace(wrapping=self._wrapping),
                color=self._color,
                signed=self._signed,
                least_bytes=self._bytes,
                grid=grid,
                values=values,
            )
        )

    def _model(self, present: NDArray[np.int64]) -> Image | None:
        """A tile to describe a mosaic by, so that a bad first one spoils no other."""
        for index in present[:16].tolist():
            with suppress(DecodeError):
                return open_image(self._item(index))
        return None

    def _about(self, cause: str) -> str:
        return f"[{type(self).__name__}] {self._name}: {cause}"

    @contextmanager
    def _opened(self, place: Place, kind: str) -> Iterator[BinaryIO]:
        """Makes this the source. Its offsets hold only while it is unchanged."""
        self._name = place.name or ""
        try:
            with opened(place) as (file, self._place), self._reading(kind):
                yield file
        except DecodeError as error:
            if str(error).startswith("["):  # it is a whole message already
                raise
            raise type(error)(self._about(f"{error}.")) from None

    @contextmanager
    def _reading(self, kind: str) -> Iterator[None]:
        """Types the errors of the libraries, which raise anything on a bad file."""
        try:
            yield
        except DecodeError:
            raise
        except Exception as error:
            if isinstance(error, OSError) and (error.filename or error.errno == EIO):
                raise ReadError(self._about(f"{error.strerror}.")) from error
            raise CorruptError(self._about(f"Not valid {kind}: {error}")) from error
