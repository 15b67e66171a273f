"""What DICOM and TIFF files have in common."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, overload

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from .._errors import CorruptError, DecodeError, ReadError, UnsupportedError
from .._image import Image
from .._image import open as open_image

J2K_SIGNATURES = (b"\xff\x4f\xff\x51", b"\x00\x00\x00\x0cjP  ")  # codestream, JP2


class OtherCompressionError(UnsupportedError):
    """A sound container that holds no JPEG 2000."""


class Container(Sequence[Image]):
    """A sequence that makes each `Image` on demand: a slide has very many."""

    _name: str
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

    def _defaults(self) -> dict[str, Any]:
        """What every `Image` of it carries."""
        dtype = {1: mx.uint8, 2: mx.uint16, 4: mx.uint32}[self._bytes]
        return {"color": self._color, "signed": self._signed, "dtype": dtype}

    def _model(self, present: NDArray[np.int64]) -> Image | None:
        """A tile to describe a mosaic by, so that a bad first one spoils no other."""
        for index in present[:16].tolist():
            with suppress(DecodeError):
                return open_image(self._item(index))
        return None

    def _about(self, cause: str) -> str:
        return f"[{type(self).__name__}] {self._name}: {cause}"

    def _locate(self, path: str | os.PathLike[str]) -> str:
        """Takes the name of `path`, and pins it against a change of directory."""
        self._name = os.fsdecode(path)
        return os.path.abspath(self._name)

    @contextmanager
    def _reading(self, kind: str) -> Iterator[None]:
        """Types the errors of the libraries, which raise anything on a bad file."""
        try:
            yield
        except DecodeError:
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.filename:
                raise ReadError(self._about(f"{error.strerror}.")) from error
            raise CorruptError(self._about(f"Not valid {kind}: {error}")) from error
