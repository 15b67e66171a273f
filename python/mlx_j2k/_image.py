"""Sources, and the `Image` that stands for one."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._errors import KINDS
from ._types import COLORS, DTYPES

_Path = str | os.PathLike[str]


class _Grid(NamedTuple):
    starts: NDArray[np.int64]
    shape: tuple[int, int]
    tile_shape: tuple[int, int]
    like: "Image | None"


class _Recipe(NamedTuple):
    """All that an Image is made from, and so what is pickled."""

    source: bytes | str
    name: str | None = None
    extents: NDArray[np.int64] | None = None
    color: str = "auto"
    signed: bool | None = None
    least_bytes: int = 1
    grid: _Grid | None = None

    def build(self) -> _core.Image:
        hints = _core.Hints(COLORS.index(self.color), self.signed, self.least_bytes)
        if self.grid is None or self.extents is None:
            return _core.Image(self.source, self.extents, hints)
        starts, shape, tile_shape, like = self.grid
        native = like._native if like else None
        return _core.Image.mosaic(
            self.source, self.extents, starts, shape, tile_shape, hints, native
        )


def _recipe(
    source: bytes | _Path,
    name: str | None = None,
    extents: ArrayLike | None = None,
    color: str = "auto",
    signed: bool | None = None,
    dtype: mx.Dtype | None = None,
) -> _Recipe:
    if not isinstance(source, bytes):
        source = os.fsdecode(source)
        name = name or source
        if not os.path.isabs(source):
            source = os.path.join(os.getcwd(), source)
    table = None if extents is None else np.array(extents, np.int64).reshape(-1, 2)
    return _Recipe(source, name, table, color, signed, dtype.size if dtype else 1)


class Image:
    """A compressed image, from `open`, a `Prepared` or a container.

    It keeps what has been parsed of it, holds no open file, and pickles.
    """

    def __init__(self, recipe: _Recipe, native: _core.Image | None = None) -> None:
        if not isinstance(recipe, _Recipe):
            raise TypeError("[Image] Use mlx_j2k.open(source) to make an Image.")
        self._recipe = recipe
        self._native = native or recipe.build()

    @classmethod
    def _in_container(
        cls,
        source: bytes | _Path,
        extents: ArrayLike | None = None,
        *,
        color: str = "auto",
        signed: bool | None = None,
        dtype: mx.Dtype | None = None,
        name: str | None = None,
    ) -> "Image":
        """The (offset, length) `extents` of `source`, joined, and still unread.

        `color` and `signed` are defaults, and `dtype` gives the least width.
        """
        return cls(_recipe(source, name, extents, color, signed, dtype))

    @classmethod
    def _mosaic(
        cls,
        source: bytes | _Path,
        extents: ArrayLike,
        starts: ArrayLike,
        *,
        shape: tuple[int, int],
        tile_shape: tuple[int, int],
        color: str = "auto",
        signed: bool | None = None,
        dtype: mx.Dtype | None = None,
        name: str | None = None,
        like: "Image | None" = None,
    ) -> "Image":
        """A grid cropped to `shape`. Cell i is `extents[starts[i]:starts[i + 1]]`.

        A cell with no bytes is missing. `like`, or else the first cell that is
        there, describes the channels.
        """
        grid = _Grid(np.array(starts, np.int64), shape, tile_shape, like)
        recipe = _recipe(source, name, extents, color, signed, dtype)
        return cls(recipe._replace(grid=grid))

    @classmethod
    def _of(cls, source: Any, native: _core.Image | None = None) -> "Image":
        if isinstance(source, Image):
            return source
        if isinstance(source, bytes | str | os.PathLike):
            return cls(_recipe(source), native)
        name = getattr(source, "name", None)
        return cls(_Recipe(_bytes_of(source), name if isinstance(name, str) else None))

    @cached_property
    def _description(self) -> "_core._Description":
        try:
            return self._native.describe()
        except _core.Failure as failure:
            fault, cause = failure.args
        name = self._recipe.name
        raise KINDS[fault](f"[open] {repr(name) if name else 'The image'}: {cause}.")

    @property
    def shape(self) -> tuple[int, int, int]:
        """The `(H, W, C)` of a plain decode."""
        return self._description["shape"]

    @property
    def dtype(self) -> mx.Dtype:
        """The type of a plain decode."""
        return DTYPES[self._description["type"]]

    @property
    def precision(self) -> int:
        """The bits of its deepest channel."""
        return self._description["precision"]

    @property
    def levels(self) -> int:
        """The largest valid `reduce`."""
        return self._description["levels"]

    @property
    def layers(self) -> int:
        """The number of quality layers."""
        return self._description["layers"]

    @property
    def tile_shape(self) -> tuple[int, int]:
        """The `(h, w)` of a whole tile."""
        return self._description["tile_shape"]

    @property
    def is_ht(self) -> bool:
        """Whether it uses the HTJ2K block coder."""
        return self._description["is_ht"]

    @property
    def icc(self) -> bytes | None:
        """The ICC profile, which decoding does not apply."""
        return self._description["icc"]

    def __reduce__(self) -> tuple[type["Image"], tuple[_Recipe]]:
        return Image, (self._recipe,)

    def __repr__(self) -> str:
        parts = [repr(self._recipe.name)] if self._recipe.name else []
        if "_description" in vars(self):
            parts.append(f"shape={self.shape}, dtype={self.dtype}")
        return f"Image({', '.join(parts)})"


Source = (
    _Path | bytes | bytearray | memoryview | NDArray[Any] | mx.array | BinaryIO | Image
)


def _bytes_of(source: Any) -> bytes:
    """A copy, so that no later change to a buffer can reach a decode."""
    try:
        view = memoryview(source)
    except TypeError:
        data = source.read(0) if hasattr(source, "read") else None
        if not isinstance(data, bytes):
            raise TypeError(
                "Expected a path, a byte buffer, a binary file or an Image, "
                f"got {type(source).__name__}."
            ) from None
        return bytes(source.read())
    with view:
        if view.ndim != 1 or view.itemsize != 1:
            raise TypeError(
                f"Expected a 1-D buffer of bytes, got shape {view.shape} with "
                f"{view.itemsize}-byte items."
            )
        return view.tobytes()


_SOURCE_TYPES = (bytes, str, Image, bytearray, memoryview, os.PathLike)


def is_source(batch: object) -> bool:
    """Whether this is one source, rather than a sequence of them."""
    if isinstance(batch, _SOURCE_TYPES):
        return True
    if isinstance(batch, np.ndarray):
        return batch.ndim < 2 and batch.dtype.kind not in "OSU"
    if isinstance(batch, mx.array):
        return batch.ndim < 2
    return hasattr(batch, "read") or hasattr(batch, "buffer_info")


def name_of(sources: Sequence[Any], index: int) -> str:
    """How messages refer to an image of a batch."""
    source = sources[index]
    if isinstance(source, Image):
        name = source._recipe.name
    else:
        name = None if isinstance(source, bytes) else os.fsdecode(source)
    return f"Image {index} ({name!r})" if name else f"Image {index}"


def open(source: Source) -> Image:
    """Reads the headers of a path, byte buffer or binary file."""
    try:
        image = Image._of(source)
    except TypeError as error:
        raise TypeError(f"[open] {error}") from None
    image._description  # noqa: B018 (a bad file is to fail here)
    return image
