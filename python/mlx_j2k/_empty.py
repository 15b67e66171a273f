"""Arrays whose memory is about to be written, and so need not be filled.

`mx.empty` is `mx.zeros`, whose one thread can take longer than a decode on
many. But `mx.load` only allocates, and leaves the filling to its file.
"""

import io
import math
import threading
import weakref
from typing import Any

import mlx.core as mx
import numpy as np

from ._types import DTYPES, Shape

# Below this many bytes, filling is quicker than asking a file.
_LEAST = 4 << 20
# Below this many, copying junk is quicker than waking MLX's thread to fill.
_COPIED = 512 << 10
_NUMPY = {t: np.dtype(str(t).rpartition(".")[2]) for t in DTYPES if t != mx.bfloat16}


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


def empty(shape: Shape, dtype: mx.Dtype) -> mx.array:
    """A new, evaluated array in host memory, with any contents."""
    size = math.prod(shape) * dtype.size
    if size < _COPIED and dtype in _NUMPY:
        return mx.array(np.empty(shape, _NUMPY[dtype]))
    if size < _LEAST:
        array = mx.zeros(shape, dtype, stream=mx.cpu)
        mx.eval(array)
        return array
    file, dropped = _HeaderOnly(shape, dtype), threading.Event()
    weakref.finalize(file, dropped.set)
    loaded = mx.load(file, format="npy", stream=mx.cpu)
    assert isinstance(loaded, mx.array)
    # One of MLX's threads needs the GIL to let go of the file. That must be over
    # before the caller can wait for that thread with the GIL held, or exit.
    del file
    dropped.wait(1)
    return loaded
