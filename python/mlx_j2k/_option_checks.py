"""Checks each option's value, and puts it in the form that the planner takes."""

import numbers
from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from . import _core
from ._devices import Stream, check_stream
from ._kernel_options import KernelOptions, check_kernel
from ._types import DTYPES

_Table = NDArray[Any]
_TYPES = {dtype: kind for kind, dtype in DTYPES.items()}
_COLORS = {name: _core.Color[name].value for name in ("auto", "ycbcr", "raw")}


def _wrong(
    name: str, expected: str, value: object, kind: type[Exception] = ValueError
) -> Exception:
    shown = repr(value)
    if len(shown) > 60:
        shown = shown[:57] + "..."
    return kind(f"[decode] Expected {name} to be {expected}, got {shown}.")


def _numbers(name: str, value: Any, expected: str, kinds: str) -> _Table:
    if isinstance(value, mx.array) and value.dtype == mx.bfloat16:
        value = value.astype(mx.float32)
    try:
        array = np.asarray(value)
    except ValueError:
        raise _wrong(name, expected, value) from None
    if array.dtype.kind == "f" and "f" not in kinds:
        # NumPy makes floats of a mixture of uint64 and signed integers.
        items = np.asarray(value, object)
        if all(
            isinstance(i, numbers.Integral) and abs(int(i)) < 2**63 for i in items.flat
        ):
            array = items.astype(np.int64)
    if array.size and array.dtype.kind not in kinds:
        raise _wrong(name, expected, value, TypeError)
    return array


def _rows(
    name: str, value: Any, count: int, width: int, expected: str, kinds: str
) -> _Table:
    """`width` numbers, for all images or for each."""
    expected += f", or one for each image, of shape ({count}, {width})"
    array = _numbers(name, value, expected, kinds)
    if array.shape not in ((width,), (count, width)) and (count or array.size):
        raise _wrong(name, expected, value)
    return array.reshape(-1, width)


def _each(
    name: str, value: Any, count: int, expected: str, code: Callable[[Any], int | None]
) -> _Table:
    """One value for all images or for each, which `code` turns into a number."""
    column = isinstance(value, np.ndarray) and value.shape == (count,)
    if column and value.dtype.kind in "biu":  # which may have millions of rows
        distinct, rows = np.unique(value, return_inverse=True)
        known = list(map(code, distinct.tolist()))
        if None not in known:
            return np.array(known, np.int64)[rows].reshape(-1, 1)
    values = value.tolist() if hasattr(value, "tolist") else value
    expected += f", or a list of {count}, one for each image"
    if not isinstance(values, list | tuple | range):
        values = [values]
    elif len(values) != count:
        raise _wrong(name, expected, value)
    codes = [code(v.item() if getattr(v, "ndim", 1) == 0 else v) for v in values]
    if None in codes:
        raise _wrong(name, expected, value)
    return np.array(codes, np.int64).reshape(-1, 1)


def _whole(value: object, least: int, most: int) -> int | None:
    return min(value, most) if type(value) is int and value >= least else None


def region(value: Any, count: int) -> _Table:
    whole = []
    if isinstance(value, list | tuple) and len(value) == count:
        whole = [i for i, row in enumerate(value) if row is None]
        value = (
            [(0, 0, 1, 1) if row is None else row for row in value] if whole else value
        )
    rows = _rows("region", value, count, 4, "integers (y, x, h, w)", "iu")
    if (rows[:, 2:] < 1).any() or (rows >= 2**32).any() or (rows <= -(2**32)).any():
        raise _wrong("region", "of positive size, and within 32 bits", value)
    rows = np.array(rows, np.int64, order="C")
    rows[whole] = 0  # the planner's mark for no region
    return rows


def reduce(value: Any, count: int) -> _Table:
    def code(v: Any) -> int | None:
        return -1 if isinstance(v, str) and v == "auto" else _whole(v, 0, 2**31)

    return _each("reduce", value, count, 'an integer from 0 up or "auto"', code)


def layers(value: Any, count: int) -> _Table:
    def code(v: Any) -> int | None:
        return 65535 if v is None else _whole(v, 1, 65535)

    return _each("layers", value, count, "an integer from 1 up or None", code)


def color(value: Any, count: int) -> _Table:
    def code(v: Any) -> int | None:
        return _COLORS.get(v) if isinstance(v, str) else None

    return _each("color", value, count, '"auto", "ycbcr" or "raw"', code)


def signed(value: Any, count: int) -> _Table:
    def code(v: Any) -> int | None:
        return -1 if v is None else v if isinstance(v, int) and v in (0, 1) else None

    return _each("signed", value, count, "True, False or None", code)


def flip(value: Any, count: int) -> _Table:
    expected = "booleans (vertical, horizontal)"
    rows = _rows("flip", value, count, 2, expected, "biu")
    if rows.dtype != bool and ((rows < 0) | (rows > 1)).any():
        raise _wrong("flip", expected, value)
    return np.ascontiguousarray(rows, np.int64)


def _float32(array: _Table) -> _Table:
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(array, np.float32)


def _factors(name: str, value: Any, count: int) -> _Table:
    if type(value) is float and abs(value) < 1e38:  # the usual case, quickly
        return np.array([[value]], np.float32)
    expected = f"a finite number, or of shape (C,), ({count}, 1) or ({count}, C)"
    rows = _float32(np.atleast_2d(_numbers(name, value, expected, "iuf")))
    fits = rows.ndim == 2 and (rows.size or not count) and len(rows) in (1, count)
    if not fits or not np.isfinite(rows).all():
        raise _wrong(name, expected, value)
    return rows


def clip(value: Any, count: int) -> _Table:
    rows = _float32(_rows("clip", value, count, 2, "numbers (lo, hi)", "iuf"))
    if not (rows[:, 0] <= rows[:, 1]).all():
        raise _wrong("clip", "(lo, hi) with lo <= hi", value)
    return rows


def channels(value: Any, count: int) -> list[int]:
    expected = "a list of indices from 0 up"
    array = _numbers("channels", value, expected, "iu")
    if array.ndim > 1 or not array.size or array.min() < 0 or array.max() >= 2**31:
        raise _wrong("channels", expected, value)
    return list(array.reshape(-1).tolist())


def size(value: Any, count: int) -> list[int]:
    expected = "positive integers (h, w)"
    array = _numbers("size", value, expected, "iu")
    if array.shape != (2,) or array.min() < 1 or array.max() >= 2**31:
        raise _wrong("size", expected, value)
    return list(array.tolist())


def resample(value: Any, count: int) -> bool:
    """Whether it takes the nearest sample."""
    if not isinstance(value, str) or value not in ("linear", "nearest"):
        raise _wrong("resample", '"linear" or "nearest"', value)
    return value == "nearest"


def fill(value: Any, count: int) -> list[float]:
    if isinstance(value, numbers.Real):
        return [float(value)]
    expected = "a number, or one for each channel"
    array = _numbers("fill", value, expected, "biuf")
    if array.ndim > 1 or not array.size:
        raise _wrong("fill", expected, value)
    return list(array.astype(np.float64).reshape(-1).tolist())


def scale(value: Any, count: int) -> _Table:
    return _factors("scale", value, count)


def offset(value: Any, count: int) -> _Table:
    return _factors("offset", value, count)


def by_channel(values: list[Any]) -> Any:
    """Rows of one length, from each image's one number or one for each channel."""
    rows = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    rows = [list(row) if isinstance(row, list | tuple) else [row] for row in rows]
    channels = max(map(len, rows))
    return [row * channels if len(row) == 1 else row for row in rows]


def dtype(value: Any, count: int) -> _core.Type:
    expected = "an MLX integer or floating-point type"
    if not isinstance(value, mx.Dtype):
        raise _wrong("dtype", expected, value, TypeError)
    if value not in _TYPES:
        raise _wrong("dtype", expected, value)
    return _TYPES[value]


def layout(value: Any, count: int) -> bool:
    """Whether it is planar."""
    if not isinstance(value, str) or value not in ("NHWC", "NCHW"):
        raise _wrong("layout", '"NHWC" or "NCHW"', value)
    return value == "NCHW"


def stream(value: Any, count: int) -> Stream:
    return check_stream(value)


def kernel(value: Any, count: int) -> KernelOptions:
    return check_kernel(value)
