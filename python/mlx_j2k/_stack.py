"""Images that users put together: from an array, or from several sources."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._codecs import Codec
from ._errors import called_as, check_choice
from ._image import Image, Source, is_source, placed
from ._placements import Hints, Sheet, StoredLevel
from ._prepared import gather
from ._read.blobs import Connections
from ._read.place import Place, one_extent

Resample = Literal["nearest", "linear"]

_MOST_CHANNELS, _LARGEST_FACTOR = 16384, 255


def from_array(array: ArrayLike) -> Image:
    """Ready pixels, `(H, W)` or `(H, W, C)`, as a source: a mask from a PNG, say.

    They are copied. Booleans become uint8, and 64-bit integers 32-bit ones.
    """
    pixels = np.asarray(array)
    if pixels.dtype.kind not in "biu":
        raise TypeError(f"[from_array] Expected integers, got {pixels.dtype}.")
    if (
        pixels.ndim not in (2, 3)
        or not pixels.size
        or pixels[0, 0].size > _MOST_CHANNELS
    ):
        raise ValueError(
            "[from_array] Expected a shape (H, W) or (H, W, C), with some pixels and "
            f"up to {_MOST_CHANNELS} channels, got {pixels.shape}."
        )
    signed, size = pixels.dtype.kind == "i", min(pixels.itemsize, 4)
    bits = 8 * size
    if size == 4:  # few use all their bits, which would keep them off the GPU
        low, high = int(pixels.min()), int(pixels.max())
        bits = max(max(high, ~low).bit_length() + signed, 17)
        if bits > 32:
            raise ValueError(
                f"[from_array] Expected values within 32 bits, got {low} to {high}."
            )
    dtype = np.dtype(f"{'ui'[signed]}{size}")
    data = pixels.astype(dtype, copy=False).tobytes()
    shape = (pixels.shape[0], pixels.shape[1])
    sheet = Sheet(
        shape,
        shape,
        (Place(data),),
        one_extent(0, len(data)),
        hints=Hints("raw", signed, size),
        codec=Codec(shape, pixels[0, 0].size, dtype, bits),
    )
    return placed([StoredLevel(shape, (sheet,))], None)


def stack(
    sources: Iterable[Source],
    *,
    factors: Sequence[int] | None = None,
    resample: Resample = "nearest",
    nodata: int | Sequence[int | None] | None = None,
) -> Image:
    """Joins the channels of several sources, on the grid of the finest.

    Only their headers are read. A crop equals that window of the whole.

    Args:
        factors: For each source, how many of the grid's pixels one of its own spans,
            from 1 to 255. By default the shapes give it.
        resample: How a coarser source is enlarged. `"linear"` rounds to the source's
            own integers.
        nodata: The stored value that means no data, for all sources or for each. It
            becomes `fill`, which is never scaled, and is never blended with data.
    """
    if is_source(sources) or not isinstance(sources, Iterable):
        raise TypeError(
            f"[stack] Expected a sequence of sources, got {type(sources).__name__}."
        )
    with called_as("stack"):
        images = [Image._of(source) for source in sources]
    if not images:
        raise ValueError("[stack] Expected at least one source, got none.")
    linear = is_linear("stack", resample)
    if not isinstance(nodata, Iterable):
        nodata = [nodata] * len(images)
    blanks = _integers("nodata", nodata, len(images), -(2**31), 2**32 - 1)

    with called_as("stack"):
        shapes = _shapes(images)
    if factors is None:
        grid = max(h for h, _ in shapes), max(w for _, w in shapes)
        found = [max(-(-grid[0] // h), -(-grid[1] // w)) for h, w in shapes]
    else:
        found = _integers("factors", factors, len(images), 1, _LARGEST_FACTOR)
        factor, (height, width) = min(zip(found, shapes, strict=True))
        grid = (height * factor, width * factor)
    sheets: list[Sheet] = []
    rows = zip(images, shapes, found, blanks, strict=True)
    for index, (image, shape, factor, blank) in enumerate(rows):
        # Its last pixels may be cut by the grid's edge, or have been left out.
        if factor > _LARGEST_FACTOR or any(
            abs(side * factor - whole) >= factor
            for side, whole in zip(shape, grid, strict=True)
        ):
            how = f"a factor of {factor}" if factors is not None else "any whole factor"
            raise ValueError(
                f"[stack] Source {index} has {shape} pixels, which do not span the "
                f"finest one's {grid} by {how}."
            )
        name = image._recipe.place.name or f"source {index}"
        sheets += sheets_of(image, shape, factor, linear, blank, name)
    return placed([StoredLevel(grid, tuple(sheets))], "a stack")


def is_linear(caller: str, resample: object) -> bool:
    check_choice(caller, "resample", resample, get_args(Resample))
    return resample == "linear"


def sheets_of(
    image: Image,
    shape: tuple[int, int],
    factor: int,
    linear: bool,
    nodata: int | None,
    name: str,
) -> list[Sheet]:
    """The sheets that put an image of this shape on a grid `factor` times finer."""
    recipe = image._recipe
    whole = Sheet(shape, shape, hints=recipe.hints, model=image)
    sheets = []
    for sheet in recipe.pyramid.levels[0].sheets if recipe.pyramid else [whole]:
        is_twice = sheet.factor > 1 and factor > 1
        if is_twice and (
            linear or sheet.linear or sheet.factor * factor > _LARGEST_FACTOR
        ):
            raise ValueError(
                f"[stack] {name} is a stack that is enlarged already. Stack its "
                "sources instead."
            )
        sheets.append(
            sheet._replace(
                factor=sheet.factor * factor,
                linear=linear if factor > 1 else sheet.linear,
                nodata=sheet.nodata if nodata is None else nodata,
                name=sheet.name or name,
            )
        )
    return sheets


def _shapes(images: list[Image]) -> list[tuple[int, int]]:
    """The height and width of each. All their headers are read in the same rounds."""
    rows = gather(images).shapes(_core.ThreadPool(1, 0), Connections()).tolist()
    # An image that could not be opened has zeros, and its `shape` raises the cause.
    return [
        (h, w) if h else i.shape[:2] for i, (h, w) in zip(images, rows, strict=True)
    ]


def _integers(name: str, values: Any, count: int, low: int, high: int) -> list[Any]:
    message = (
        f"[stack] Expected {name} to be an integer from {low} to {high} for each of "
        f"{count} sources, got {values!r}."
    )
    try:
        found = [
            None if value is None and name == "nodata" else _whole(value)
            for value in values
        ]
    except TypeError:
        raise TypeError(message) from None
    if len(found) != count or any(
        v is not None and not low <= v <= high for v in found
    ):
        raise ValueError(message)
    return found


def _whole(value: Any) -> int:
    """GDAL gives a band's nodata as a float."""
    is_whole_float = isinstance(value, float) and value.is_integer()
    return int(value) if is_whole_float else operator.index(value)
