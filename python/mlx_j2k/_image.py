"""Sources, and the `Image` that stands for one."""

import array
import copy
import os
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, NamedTuple, TypeVar

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from . import _core
from ._errors import (
    CorruptError,
    DecodeError,
    ReadError,
    UnsupportedError,
    called_as,
    error_of,
    without_caller,
)
from ._fork import is_forked, unlocked_cached_property
from ._placements import Hints, Pyramid, StoredLevel
from ._read.blobs import Connections
from ._read.file import File, name_of_file
from ._read.index import seal, unseal
from ._read.place import Place, local
from ._types import DTYPES

_T = TypeVar("_T")
_Path = str | os.PathLike[str]


class Recipe(NamedTuple):
    """All that an Image is made from. Pickling an Image pickles this."""

    place: Place  # with a pyramid, it gives only the name
    known: bytes | None = None  # its version and headers, as the body of an index
    hints: Hints = Hints()
    pyramid: Pyramid | None = None

    def build(self) -> _core.Image:
        if self.pyramid:
            return self.pyramid.build()
        try:
            return _core.Image(self.place.build(), self.hints.build(), self.known)
        except _core.Failure as failure:  # a bad index fails like a bad file
            return Recipe(self.place.failing(error_of(*failure.args))).build()


def placed(
    levels: Sequence[StoredLevel],
    name: str | None,
    tolerance: float = 0,
    icc: bytes | None = None,
) -> "Image":
    """An image of these levels, the finest first. Nothing is read."""
    pyramid = Pyramid(tuple(levels), tolerance, icc)
    try:
        return Image(Recipe(Place(b"", name), pyramid=pyramid))
    except ValueError as error:  # the numbers have come from a file
        raise CorruptError(f"[Image] {name!r}: {without_caller(error)}") from None


def _recipe_of(source: Any) -> Recipe:
    if isinstance(source, bytes):
        return Recipe(Place(source))
    if isinstance(source, str | os.PathLike):
        return Recipe(local(source))
    if isinstance(source, File):
        if source._index is None or source._place.failure:
            return Recipe(source._place)
        try:
            return Recipe(source._place, unseal(source._index))
        except DecodeError as error:
            return Recipe(source._place.failing(error))
    place = Place(b"", name_of_file(source))
    try:
        return Recipe(place._replace(blob=_bytes_of(source)))
    except (_NoSourceError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib and others have kinds of their own
        return Recipe(place.failing(ReadError(f"reading it raised {error!r}")))


class _NoSourceError(TypeError):
    pass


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

    def _ask(self, question: Callable[[_core.Image, Connections], _T]) -> _T:
        """Calls a method of the extension that may have to read headers."""
        image = copy.deepcopy(self) if is_forked() else self  # with new locks
        try:
            return question(image._native, Connections())
        except _core.Failure as failure:
            fault, cause = failure.args
        name = self._recipe.place.name
        raise error_of(
            fault, f"[Image] {repr(name) if name else 'The image'}: {cause}."
        )

    @unlocked_cached_property
    def _description(self) -> "_core._Description":
        return self._ask(_core.Image.describe)

    def index(self) -> bytes:
        """Its headers, its tiles' positions, and its file's size and version.

        Store them, and `File(..., index=)` reads no header. Every later release will
        take them. Finding them reads the header of each tile.
        """
        place = self._recipe.place
        if isinstance(place.blob, bytes) and not place.failure:
            raise UnsupportedError(
                "[index] Expected one codestream from a path or a File, got "
                + ("a mosaic of them." if self._recipe.pyramid else "one in memory.")
            )
        with called_as("index"):
            return seal(self._ask(_core.Image.whole_index))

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
        pyramid = self._recipe.pyramid
        return (pyramid and pyramid.icc) or self._description["icc"]

    def __reduce__(self) -> tuple[type["Image"], tuple[Recipe]]:
        # In a forked child, a thread that is gone may hold the lock for ever.
        known = self._native.index_so_far(wait=not is_forked())
        return Image, (self._recipe._replace(known=known or self._recipe.known),)

    def __repr__(self) -> str:
        name = self._recipe.place.name
        parts = [repr(name)] if name else []
        if "_description" in vars(self):
            parts.append(f"shape={self.shape}, dtype={self.dtype}")
        return f"Image({', '.join(parts)})"


Source = (
    _Path
    | bytes
    | bytearray
    | memoryview
    | NDArray[Any]
    | mx.array
    | BinaryIO
    | File
    | Image
)


def advice_for(wrong: object) -> str:
    """A hint for a user who has passed a slide or a product instead of its image."""
    return " Give its image instead." if hasattr(type(wrong), "image") else ""


def _bytes_of(source: Any) -> bytes:
    """Reads a file, or copies a buffer so that changing it cannot affect a decode."""
    try:
        view = memoryview(source)
    except TypeError:
        data = source.read(0) if hasattr(source, "read") else None
        if not isinstance(data, bytes):
            raise _NoSourceError(
                "Expected a path, a byte buffer, a binary file or an Image, "
                f"got {type(source).__name__}.{advice_for(source)}"
            ) from None
        return bytes(source.read())
    with view:
        if view.ndim != 1 or view.itemsize != 1:
            raise _NoSourceError(
                f"Expected a 1-D buffer of bytes, got shape {view.shape} with "
                f"{view.itemsize}-byte items. For decoded pixels, use from_array."
            )
        return view.tobytes()


_SOURCE_TYPES = (
    bytes,
    str,
    Image,
    File,
    bytearray,
    memoryview,
    os.PathLike,
    array.array,
)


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
        name = source._recipe.place.name
    elif isinstance(source, File):
        name = source._place.name
    else:
        name = None if isinstance(source, bytes) else os.fsdecode(source)
    return f"Image {index} ({name!r})" if name else f"Image {index}"


def open(source: Source) -> Image:
    """Reads the headers of a path, `File`, byte buffer or binary file."""
    with called_as("open"):
        image = Image._of(source)
        image._description  # noqa: B018 (a bad file is to fail here)
    return image
