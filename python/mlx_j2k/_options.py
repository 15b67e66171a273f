"""Checks the options of a call, and turns them into the planner's tables."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from . import _core
from ._types import COLORS, DTYPES

_Table = NDArray[Any]
_NAMES = (
    "region reduce layers color signed channels size flip scale offset clip dtype "
    "fill layout stream kernel"
).split()
# The back ends write 32 bits at most; these are cast afterwards.
_WIDE = (mx.int64, mx.uint64, mx.float64)


class Options(NamedTuple):
    native: _core.Options
    planar: bool = False
    cast: mx.Dtype | None = None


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
    if array.size and array.dtype.kind not in kinds:
        raise _wrong(name, expected, value, TypeError)
    return array


def _rows(
    name: str, value: Any, count: int, width: int, expected: str, kinds: str
) -> _Table:
    """`width` numbers, for all images or for each."""
    expected += f", or one for each image, of shape ({count}, {width})"
    array = _numbers(name, value, expected, kinds)
    if array.shape not in ((width,), (count, width)):
        raise _wrong(name, expected, value)
    return array.reshape(-1, width)


def _each(
    name: str, value: Any, count: int, expected: str, code: Callable[[Any], int | None]
) -> _Table:
    """One value for all images or for each, which `code` turns into a number."""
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


def _region(value: Any, count: int) -> _Table:
    whole = []
    if isinstance(value, list | tuple) and len(value) == count:
        whole = [i for i, row in enumerate(value) if row is None]
        value = (
            [(0, 0, 1, 1) if row is None else row for row in value] if whole else value
        )
    rows = _rows("region", value, count, 4, "integers (y, x, h, w)", "iu")
    if (rows[:, 2:] < 1).any() or rows.max() >= 2**32 or rows.min() <= -(2**32):
        raise _wrong("region", "of positive size, and within 32 bits", value)
    rows = np.array(rows, np.int64, order="C")
    rows[whole] = 0  # the planner's mark for no region
    return rows


def _reduce(value: Any, count: int) -> _Table:
    def code(v: Any) -> int | None:
        return -1 if isinstance(v, str) and v == "auto" else _whole(v, 0, 2**31)

    return _each("reduce", value, count, 'an integer from 0 up or "auto"', code)


def _layers(value: Any, count: int) -> _Table:
    def code(v: Any) -> int | None:
        return 65535 if v is None else _whole(v, 1, 65535)

    return _each("layers", value, count, "an integer from 1 up or None", code)


def _color(value: Any, count: int) -> _Table:
    def code(v: Any) -> int | None:
        return COLORS.index(v) if isinstance(v, str) and v in COLORS else None

    return _each("color", value, count, '"auto", "ycbcr" or "raw"', code)


def _signed(value: Any, count: int) -> _Table:
    def code(v: Any) -> int | None:
        return -1 if v is None else v if isinstance(v, int) and v in (0, 1) else None

    return _each("signed", value, count, "True, False or None", code)


def _flip(value: Any, count: int) -> _Table:
    expected = "booleans (vertical, horizontal)"
    rows = _rows("flip", value, count, 2, expected, "biu")
    if rows.dtype != bool and (rows.min() < 0 or rows.max() > 1):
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
    fits = rows.ndim == 2 and rows.size and len(rows) in (1, count)
    if not fits or not np.isfinite(rows).all():
        raise _wrong(name, expected, value)
    return rows


def _clip(value: Any, count: int) -> _Table:
    rows = _float32(_rows("clip", value, count, 2, "numbers (lo, hi)", "iuf"))
    if not (rows[:, 0] <= rows[:, 1]).all():
        raise _wrong("clip", "(lo, hi) with lo <= hi", value)
    return rows


def _channels(value: Any, count: int) -> list[int]:
    expected = "a list of indices from 0 up"
    array = _numbers("channels", value, expected, "iu")
    if array.ndim > 1 or not array.size or array.min() < 0 or array.max() >= 2**31:
        raise _wrong("channels", expected, value)
    return list(array.reshape(-1).tolist())


def _size(value: Any, count: int) -> list[int]:
    expected = "positive integers (h, w)"
    array = _numbers("size", value, expected, "iu")
    if array.shape != (2,) or array.min() < 1 or array.max() >= 2**31:
        raise _wrong("size", expected, value)
    return list(array.tolist())


def _fill(value: Any, count: int) -> float:
    number = value.item() if getattr(value, "ndim", 1) == 0 else value
    if not isinstance(number, numbers.Real):
        raise _wrong("fill", "a number", value, TypeError)
    return float(number)


_CHECKS: dict[str, Callable[[Any, int], Any]] = {
    "region": _region,
    "reduce": _reduce,
    "layers": _layers,
    "color": _color,
    "signed": _signed,
    "channels": _channels,
    "size": _size,
    "flip": _flip,
    "scale": lambda value, count: _factors("scale", value, count),
    "offset": lambda value, count: _factors("offset", value, count),
    "clip": _clip,
    "fill": _fill,
}


def check(options: Mapping[str, Any], count: int) -> dict[str, Any]:
    """Copies of the options of a batch of `count`, each in one standard form.

    None stands for an option's default.
    """
    checked = {}
    for name, value in options.items():
        if name not in _NAMES:
            raise TypeError(
                f"[decode] Unknown option {name!r}. There are: {', '.join(_NAMES)}."
            )
        if value is not None and name in _CHECKS:
            value = _CHECKS[name](value, count)
            if isinstance(value, np.ndarray):
                value = value.copy()
        checked[name] = value
    return checked


def _carrier(dtype: mx.Dtype, tables: Mapping[str, Any]) -> mx.Dtype:
    """The 32-bit type that the back ends write in place of a 64-bit one."""
    if not tables.keys().isdisjoint(("scale", "offset", "clip", "size")):
        return mx.float32
    fill = tables.get("fill", 0.0)
    if dtype == mx.float64 and not (fill.is_integer() and abs(fill) < 2**31):
        return mx.float32
    if not -(2**31) <= fill < (2**32 if dtype == mx.uint64 else 2**31):
        raise _wrong("fill", "within 32 bits", fill)
    return mx.uint32 if dtype == mx.uint64 else mx.int32


def build(checked: Mapping[str, Any], components: bool = False) -> Options:
    """The planner's form of what `check` returned."""
    tables = {k: v for k, v in checked.items() if k in _CHECKS and v is not None}
    if "reduce" in tables and "size" not in tables and tables["reduce"].min() < 0:
        raise ValueError('[decode] reduce="auto" needs a size.')
    layout = checked.get("layout")
    if layout not in (None, "NHWC", "NCHW"):
        raise _wrong("layout", '"NHWC" or "NCHW"', layout)
    dtype, cast = checked.get("dtype"), None
    if dtype is not None:
        expected = "an MLX integer or floating-point type"
        if not isinstance(dtype, mx.Dtype):
            raise _wrong("dtype", expected, dtype, TypeError)
        if dtype not in DTYPES + _WIDE:
            raise _wrong("dtype", expected, dtype)
        if dtype in _WIDE:
            cast, dtype = dtype, _carrier(dtype, tables)
        tables["type"] = DTYPES.index(dtype)
    planar = layout == "NCHW"
    native = _core.Options(**tables, planar=planar, components=components)
    return Options(native, planar, cast)
