"""The samples' other keys, such as labels, from columns to a batch's arrays."""

import operator
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from .options import holds_mlx

# A value for each sample of a batch.
Column = NDArray[Any] | list[Any]
Keys = dict[str, Column]

# Stands where a sample lacks a key that another has.
ABSENT = object()


def columns_of(samples: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(chain.from_iterable(samples))
    return {key: [sample.get(key, ABSENT) for sample in samples] for key in keys}


def packed(column: Column) -> Column:
    """One array if it holds numbers of one shape. A worker may call it."""
    if isinstance(column, list) and holds_mlx(column):
        return column
    numbers = _numbers(column)
    return column if numbers is None else numbers


def sample_of(keys: Keys, position: int) -> dict[str, Any]:
    values = {key: column[position] for key, column in keys.items()}
    return {key: value for key, value in values.items() if value is not ABSENT}


def stacked(
    keys: Keys, count: int, bad: Collection[int], model: Mapping[str, Any]
) -> dict[str, Any]:
    """Numbers as MLX arrays, and anything else as lists.

    The good samples decide the keys and their types. If there is none, `model`
    does, which is another batch's good sample.
    """
    if len(bad) == count:
        return {
            key: _stack(key, [_like(like, v) for v in keys.get(key, [ABSENT] * count)])
            for key, like in model.items()
        }
    arrays = {}
    for key, column in keys.items():
        absent = 0
        if isinstance(column, list):
            good = [v for i, v in enumerate(column) if i not in bad] if bad else column
            absent = sum(map(operator.is_, good, repeat(ABSENT)))
            if absent == len(good):
                continue
            column = list(column)
            for i in bad:
                column[i] = _like(good[0], column[i])
        if key in ("ok", "index"):
            raise ValueError(f"[Loader] The key {key!r} is the Loader's: rename yours.")
        if absent:
            raise ValueError(f"[Loader] Only some samples have the key {key!r}.")
        arrays[key] = _stack(key, column)
    return arrays


def _numbers(value: Any) -> NDArray[Any] | None:
    if isinstance(value, list) and value and isinstance(value[0], str | bytes):
        return None  # and quickly
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        return None
    return array if array.dtype.kind in "biufc" else None


def _like(good: Any, value: Any) -> Any:
    """A bad sample's `value` if it can stand beside `good`, or else a blank.

    It may be absent, or still be what a transform that failed would have changed.
    """
    if isinstance(good, mx.array):
        fits = isinstance(value, mx.array) and value.shape == good.shape
        return value if fits else mx.zeros_like(good)
    wanted, numbers = _numbers(good), _numbers(value)
    if wanted is None:
        return value if numbers is None and value is not ABSENT else None
    if numbers is None or numbers.shape != wanted.shape:
        return np.zeros_like(wanted)
    fits = np.can_cast(numbers.dtype, wanted.dtype, "same_kind")
    return numbers.astype(wanted.dtype) if fits else np.zeros_like(wanted)


def _stack(key: str, column: Column) -> Any:
    if isinstance(column[0], mx.array):
        if len({np.shape(value) for value in column}) == 1:
            array = mx.stack([mx.array(value) for value in column])
            mx.eval(array)  # else it would belong to this thread
            return array
    elif (numbers := _numbers(column)) is not None:
        return mx.array(numbers)
    elif any(_numbers(value) is None for value in column):
        return list(column)
    shapes = list(dict.fromkeys(np.shape(value) for value in column))
    raise ValueError(
        f"[Loader] Cannot stack the key {key!r}: its numbers have the shapes "
        f"{shapes[0]} and {shapes[-1]}."
    )
