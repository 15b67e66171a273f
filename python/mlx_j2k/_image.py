"""Sources, and the `Image` that stands for one."""

import array
import copy
import os
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from . import _core
from ._errors import error_of
from ._fork import is_forked, unlocked_cached_property
from ._types import DTYPES

_Path = str | os.PathLike[str]


class Grid(NamedTuple):
    """See Mosaic in csrc/codestream/image.h.

    `like`, or else the first cell that has bytes, describes the channels.
    """

    starts: NDArray[np.int64]
    places: NDArray[np.int64]
    shape: tuple[int, int]
    tile_shape: tuple[int, int]
    like: "Image | None"


class Recipe(NamedTuple):
    """All that an Image is made from, and so what is pickled."""

    source: bytes | str  # the data, or an absolute path
    name: str | None = None
    failure: str | None = None  # why a file object gave no data
    # A container's word: see Stamp, Source and Hints in csrc/codestream.
    stamp: tuple[int, ...] | None = None
    extents: NDArray[np.int64] | None = None  # rows of offset and length
    color: str = "auto"
    signed: bool | None = None
    least_bytes: int = 1
    grid: Grid | None = None

    def build(self) -> _core.Image:
        if self.failure:
            return _core.Image.unreadable(self.failure)
        hints = _core.Hints(_core.Color[self.color], self.signed, self.least_bytes)
        if self.grid is None or self.extents is None:
            return _core.Image(self.source, self.stamp, self.extents, hints)
        like = self.grid.like._native if self.grid.like else None
        return _core.Image.mosaic(
            self.source, self.stamp, self.extents, *self.grid[:4], hints, like
        )


def absolute(path: str) -> str:
    """Pins a path against a change of directory. `abspath` would misread `link/..`."""
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _recipe_of(source: Any) -> Recipe:
    if isinstance(source, bytes):
        return Recipe(source)
    if isinstance(source, str | os.PathLike):
        path = os.fsdecode(source)
        return Recipe(absolute(path), path)
    name = getattr(source, "name", None)
    name = name if isinstance(name, str) else None
    try:
        return Recipe(_bytes_of(source), name)
    except (OSError, ValueError, EOFError) as error:
        return Recipe(b"", name, f"reading it raised {error!r}")


class Image:
    """A compressed image, from `open`, a `Prepared` or a container.

    It keeps what has been parsed of it, holds no open file, and pickles.
    """

    def __init__(self, recipe: Recipe, native: _core.Image | None = None) -> None:
        if not isinstance(recipe, Recipe):
            raise TypeError("[Image] Use mlx_j2k.open(source) to make an Image.")
        self._recipe = recipe
        self._native = native or recipe.build()

    @classmethod
    def _of(cls, source: Any, native: _core.Image | None = None) -> "Image":
        return source if isinstance(source, Image) else cls(_recipe_of(source), native)

    @unlocked_cached_property
    def _description(self) -> "_core._Description":
        image = copy.deepcopy(self) if is_forked() else self  # with new locks
        try:
            return image._native.describe()
        except _core.Failure as failure:
            fault, cause = failure.args
        name = self._recipe.name
        raise error_of(fault, f"[open] {repr(name) if name else 'The image'}: {cause}.")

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

    def __reduce__(self) -> tuple[type["Image"], tuple[Recipe]]:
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


_SOURCE_TYPES = (bytes, str, Image, bytearray, memoryview, os.PathLike, array.array)


def is_source(batch: object) -> bool:
    """Whether this is one source, rather than a sequence of them."""
    if isinstance(batch, _SOURCE_TYPES):
        return True
    if isinstance(batch, np.ndarray):
        return batch.ndim < 2 and batch.dtype.kind not in "OSU"
    if isinstance(batch, mx.array):
        return batch.ndim < 2
    return hasattr(batch, "read")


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
