"""A Loader's options: those that all samples share, and those with a row for each."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _options
from .._errors import DecodeError, UnsupportedError
from .._option_checks import by_channel

Indices = NDArray[np.int64]

_PER_IMAGE = {name: o for name, o in _options.OPTIONS.items() if o.axes is not None}

# Rows are checked this many at a time, since a check copies them.
_CHECKED_AT_ONCE = 1 << 16


class OptionTable:
    """The options of `count` samples. It refuses bad ones at once."""

    def __init__(self, options: Mapping[str, Any], count: int) -> None:
        self.shared: dict[str, Any] = {}
        self._rows: dict[str, Any] = {}
        for name, value in options.items():
            value = on_host(value)
            if _has_rows(name, value, count):
                self._rows[name] = value
            else:
                self.shared[name] = value
        checked = _options.check(self.shared, count)
        for at in reversed(range(0, count if self._rows else 0, _CHECKED_AT_ONCE)):
            end = min(at + _CHECKED_AT_ONCE, count)
            some = {name: rows[at:end] for name, rows in self._rows.items()}
            checked |= _options.check(some, end - at)
        _options.build(checked)

    def of(self, indices: Indices) -> dict[str, Any]:
        """The options of those samples, as one batch."""
        rows = self._rows.items()
        return self.shared | {name: take(column, indices) for name, column in rows}


def take(column: Any, indices: Indices) -> Any:
    """Those rows of an array or a list."""
    if isinstance(column, np.ndarray):
        return column[indices]
    return list(map(column.__getitem__, indices.tolist()))


def holds_mlx(values: Sequence[Any]) -> bool:
    """Whether NumPy would evaluate an MLX array to read them, as no worker may."""
    kinds = set(map(type, values))
    if mx.array in kinds:
        return True
    if not any(issubclass(kind, list | tuple) for kind in kinds):
        return False
    if len(kinds) > 1:
        values = [value for value in values if isinstance(value, list | tuple)]
    return mx.array in map(type, chain.from_iterable(values))


def on_host(value: Any) -> Any:
    """`value` with NumPy in place of MLX, and a list in place of a caller's list."""
    if isinstance(value, mx.array):
        value = value.astype(mx.float32) if value.dtype == mx.bfloat16 else value
        return np.array(value)[()]
    if isinstance(value, list | tuple | range):
        return list(map(on_host, value) if holds_mlx(value) else value)
    return np.asarray(value)[()] if hasattr(value, "__array__") else value


def _has_rows(name: str, value: Any, count: int) -> bool:
    """Whether an option's value has an extra leading axis, of length `count`."""
    listed = isinstance(value, list | tuple) or np.ndim(value) > 0
    if name not in _PER_IMAGE or not listed or len(value) != count:
        return False
    axes = 0
    while isinstance(value, list | tuple):
        axes += 1
        value = next((item for item in value if item is not None), None)
        if value is None:  # No row says anything.
            return True
    return axes + np.ndim(value) > (_PER_IMAGE[name].axes or 0)


def check_names(names: Iterable[str], whose: str) -> None:
    for name in sorted(set(names) - _PER_IMAGE.keys()):
        raise ValueError(
            f"[Loader] Expected {whose} options among {', '.join(_PER_IMAGE)}, "
            f"got {name!r}. The others are the Loader's, for every image."
        )


def with_own(options: dict[str, Any], own: list[Mapping[str, Any]]) -> dict[str, Any]:
    """A batch's `options`, with each sample's `own` ones in their place."""
    names = set().union(*own)
    check_names(names, "a sample's")
    merged = dict(options)
    for name in names:
        rows: Any = options.get(name)
        default = _PER_IMAGE[name].neutral
        if not _has_rows(name, rows, len(own)):
            default = default if rows is None else rows
            rows = [default] * len(own)
        values = [mine.get(name, row) for mine, row in zip(own, rows, strict=True)]
        values = [default if value is None else value for value in values]
        if name in ("scale", "offset"):
            values = by_channel(
                [v if type(v) is float else np.ravel(on_host(v)) for v in values]
            )
        merged[name] = values
    return merged


def rows_of(options: dict[str, Any], count: int, slots: ArrayLike) -> dict[str, Any]:
    """From the options of a batch of `count`, those of a batch of these slots."""
    rows = np.asarray(slots)
    return {
        name: take(value, rows) if _has_rows(name, value, count) else value
        for name, value in options.items()
    }


def without_refused(
    options: dict[str, Any], count: int
) -> tuple[dict[str, Any], dict[int, DecodeError]]:
    """The options of a batch, and the errors of the slots whose rows are refused.

    A transform can make such a row of an odd file, as an empty region of a tiny
    one. If all of several rows are refused, the fault is the transform's own.
    """
    try:
        _options.check(options, count)
        return options, {}
    except ValueError:
        pass
    errors: dict[int, DecodeError] = {}
    slots_by_width: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
    for slot in range(count):
        try:
            checked = _options.check(rows_of(options, count, [slot]), 1)
            width = tuple(np.size(checked.get(k, 1)) for k in ("scale", "offset"))
            slots_by_width[width].append(slot)
        except ValueError as error:
            errors[slot] = UnsupportedError(str(error))
    if not slots_by_width:
        shared = {k: v for k, v in options.items() if not _has_rows(k, v, count)}
        return (shared, errors) if count == 1 else (options, {})
    # On a tie the narrower wins, since the usual oddity is an added alpha channel.
    usual = max((slots_by_width[width] for width in sorted(slots_by_width)), key=len)
    for slot in set(range(count)) - {*usual, *errors}:
        errors[slot] = UnsupportedError("Its scale or offset has an unusual length.")
    slots = [usual[0] if slot in errors else slot for slot in range(count)]
    return rows_of(options, count, slots), errors
