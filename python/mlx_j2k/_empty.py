"""Arrays whose memory is about to be written, and so need not be filled.

`mx.empty` is `mx.zeros`, whose one thread can take longer than a decode on
many. But `mx.load` only allocates, and leaves the filling to its file. MLX does
not promise that, so one that behaves otherwise gets `mx.zeros`. A small array
is simply copied from NumPy.
"""

import io
import itertools
import math
import threading
import weakref
from functools import cache
from typing import Any

import mlx.core as mx
import numpy as np

from ._types import DTYPES, Shape

# Below this many bytes, copying is quicker than waking one of MLX's threads.
_SMALL = 4 << 20
# Nothing writes to these pages, so that on Linux they take no memory.
_ZEROS = bytes(_SMALL)
_NUMPY = {d: np.dtype(t.name) for t, d in DTYPES.items() if d != mx.bfloat16}


class _HeaderOnly(io.BytesIO):
    """A `.npy` file whose data is whatever the reader's buffer holds."""

    def __init__(self, shape: Shape, dtype: mx.Dtype) -> None:
        # NumPy has no bfloat16, which MLX saves as two opaque bytes.
        name = _NUMPY.get(dtype, np.dtype("V2")).str
        header = {"descr": name, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(self, header)
        self.seek(0)

    def readinto(self, buffer: Any, /) -> int:
        return super().readinto(buffer) or len(buffer)


def _loaded(shape: Shape, dtype: mx.Dtype) -> mx.array | None:
    file, dropped = _HeaderOnly(shape, dtype), threading.Event()
    weakref.finalize(file, dropped.set)
    loaded = mx.load(file, format="npy", stream=mx.cpu)
    mx.eval(loaded)
    # One of MLX's threads needs the GIL to let go of the file. That must be over
    # before the caller can wait for that thread with the GIL held, or exit.
    del file
    if not dropped.wait(1) or not isinstance(loaded, mx.array):
        return None
    return loaded if (loaded.shape, loaded.dtype) == (shape, dtype) else None


@cache
def _can_load(dtype: mx.Dtype) -> bool:
    try:
        return _loaded((1024,), dtype) is not None
    except Exception:  # however a later MLX refuses such a file
        return False


def require_room(size: int) -> None:
    """MLX crashes where an allocation fails, but NumPy raises MemoryError."""
    np.empty(size, np.uint8)  # no page of it is touched


def empty(shape: Shape, dtype: mx.Dtype) -> mx.array:
    """A new, evaluated array in host memory, with any contents.

    Raises:
        MemoryError: If there is no room for it.
    """
    size = math.prod(shape) * dtype.size
    if size < _SMALL and dtype in _NUMPY:
        return mx.array(np.ndarray(shape, _NUMPY[dtype], _ZEROS))
    require_room(size)
    array = _loaded(shape, dtype) if size >= _SMALL and _can_load(dtype) else None
    if array is None:
        array = mx.zeros(shape, dtype, stream=mx.cpu)
        mx.eval(array)
    return array


def empty_arrays(shapes: list[Shape], dtype: mx.Dtype) -> list[mx.array]:
    """Like `empty`. Many arrays share a buffer, which is far quicker to get."""
    if len(shapes) == 1:
        return [empty(shapes[0], dtype)]
    sizes = (-(-math.prod(shape) // 64) * 64 for shape in shapes)
    *starts, total = itertools.accumulate(sizes, initial=0)
    if not shapes or total >= 2**31:  # which no axis of an array can be
        return [empty(shape, dtype) for shape in shapes]
    flat = empty((total,), dtype)
    arrays = [
        mx.as_strided(flat, shape, offset=start, stream=mx.cpu)
        for shape, start in zip(shapes, starts, strict=True)
    ]
    mx.eval(arrays)
    return arrays
