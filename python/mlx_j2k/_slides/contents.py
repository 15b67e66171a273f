"""What a slide's files say, in terms that all formats share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._errors import UnsupportedError
from .._placements import StoredLevel

Pair = tuple[float, float]
RGB = ("red", "green", "blue", "alpha")


class NoSlideError(UnsupportedError):
    """The files are not of a slide, and may be of something else."""


class Contents(NamedTuple):
    """All that `Slide` needs from the reader of a format."""

    levels: list[StoredLevel]  # the finest first
    mpp: Pair | None
    icc: bytes | None
    is_rgb: bool
    channel_names: Sequence[str | None] = ()  # as far as the file gives them


def side_by_side(parts: Sequence[StoredLevel]) -> StoredLevel:
    """One level with the channels of all the parts."""
    return parts[0]._replace(sheets=sum((part.sheets for part in parts), ()))


def with_downsamples(levels: Iterable[StoredLevel]) -> list[StoredLevel]:
    """Sorts the levels, and gives each the downsample that its size implies."""
    full, *others = sorted(levels, key=lambda level: -math.prod(level.shape))
    found = [full]
    for level in others:
        whole = _whole_downsample(full.shape, level.shape, found[-1].downsample[0])
        ratio = (full.shape[0] / level.shape[0], full.shape[1] / level.shape[1])
        found.append(level._replace(downsample=(whole, whole) if whole else ratio))
    return found


def _whole_downsample(
    full: tuple[int, int], shape: tuple[int, int], previous: float
) -> int | None:
    """A whole number that gives this shape when `full` is divided by it and rounded.

    Scanners round a level's size, up or down, and do not stretch its pixels. Many
    numbers fit a tiny level, so one that halves the `previous` level is preferred.
    """
    least = max(n // (side + 1) + 1 for n, side in zip(full, shape, strict=True))
    most = min(
        (n - 1) // max(side - 1, 0.5) for n, side in zip(full, shape, strict=True)
    )
    ratio = max(full) / max(shape)
    halved = round(previous) << max(round(math.log2(ratio / previous)), 0)
    stepped = round(previous) * round(ratio / previous)
    nearest = int(min(max(round(ratio), least), most))
    return next((d for d in (halved, stepped, nearest) if least <= d <= most), None)


def unpadded(level: StoredLevel, full: StoredLevel, downsample: int) -> StoredLevel:
    """For a level that is padded, so that its size does not tell its downsample."""
    height, width = (
        min(max(n // downsample, 1), side)
        for n, side in zip(full.shape, level.shape, strict=True)
    )
    return level._replace(shape=(height, width), downsample=(downsample, downsample))


def microns(y: Any, x: Any, unit: float = 1) -> Pair | None:
    """A pixel's size, from numbers or text in that unit. None if it is nonsense."""
    try:
        y, x = (float(str(side).replace(",", ".")) * unit for side in (y, x))
    except ValueError:
        return None
    y, x = round(y, 12), round(x, 12)  # 0.000499 mm are 0.499, and not 0.49899...
    return (y, x) if 0 < y < math.inf and 0 < x < math.inf else None


def several_planes(count: int, kind: str, instead: str) -> UnsupportedError:
    return UnsupportedError(
        f"It has {count} {kind}, and Slide supports only one. {instead} reads the "
        "first, without the pyramid"
    )
