"""The last steps between a back end's arrays and the user's."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from ._backend import too_large
from ._empty import require_room
from ._resources import Resources

_BITS = {1: (mx.uint8, np.uint8), 2: (mx.uint16, np.uint16), 4: (mx.uint32, np.uint32)}


def staged(resources: Resources, array: mx.array) -> mx.array:
    """A new array, copied through a reused host buffer."""
    bits, host_bits = _BITS[array.itemsize]
    buffer = resources.take("host", array.nbytes, lambda n: memoryview(bytearray(n)))
    host = np.frombuffer(buffer, host_bits, array.size).reshape(array.shape)
    host[...] = np.asarray(array.view(bits))
    copy = mx.array(host).view(array.dtype)
    resources.give("host", buffer)
    resources.count(staged_bytes=array.nbytes)
    return copy


def with_fill(
    array: mx.array, slots: list[int], fill: Sequence[float], planar: bool
) -> mx.array:
    """The array with these of its images wholly `fill`, which may be by channel."""
    failed = np.zeros((len(array), 1, 1, 1), bool)
    failed[slots] = True
    exact: Any = np.int64 if mx.issubdtype(array.dtype, mx.integer) else np.float32
    value = mx.array(np.array(fill, exact)).astype(array.dtype)
    value = value.reshape(-1, 1, 1) if planar else value
    return mx.where(mx.array(failed), value, array)


def widened(array: mx.array, dtype: mx.Dtype) -> mx.array:
    """The array in a 64-bit type, rounded and saturated if that is an integer."""
    cpu = mx.Device(mx.cpu)  # Metal has no float64
    try:
        require_room(3 * array.nbytes)  # for the result, and a rounded copy
    except MemoryError:
        raise too_large(2 * array.nbytes) from None
    if array.dtype == mx.float32 and dtype != mx.float64:
        limits = mx.iinfo(dtype)
        # The largest float that the type holds.
        top = float(np.nextafter(np.float32(limits.max), np.float32(0)))
        array = mx.clip(mx.round(array, stream=cpu), float(limits.min), top, stream=cpu)
    return array.astype(dtype, stream=cpu)
