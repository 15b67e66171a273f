"""Decodes on the cores for a CUDA stream, through pinned memory.

An array that is written on the host would reach the GPU page by page.
"""

import itertools
import math

import mlx.core as mx
import numpy as np

from .. import _core, _devices
from .._cpu import Cpu
from .._devices import Stream
from .._kernel_options import KernelOptions
from .._types import DTYPES, Finish, Shape
from .launches import Gpu


def helps(stream: Stream, size: int) -> bool:
    on_gpu = _devices.device_of(stream).type == mx.gpu
    return on_gpu and _devices.gpu_backend() == "cuda" and 0 < size < 2**30


def start(
    cpu: Cpu,
    plan: _core.Plan,
    shapes: list[Shape],
    background: bool,
    stream: Stream,
    kernel: KernelOptions,
) -> Finish:
    resources, dtype = cpu.resources, DTYPES[plan.type]
    sizes = (-(-math.prod(shape) * dtype.size // 16) * 16 for shape in shapes)
    *starts, end = itertools.accumulate(sizes, initial=0)
    pinned = Gpu(resources, "cuda", stream, kernel).pinned(end + 16)
    buffers = [pinned[start:] for start in starts]
    wait = cpu.start_into(plan, buffers, background)

    def finish() -> tuple[list[mx.array], list[int]]:
        corrupt, own = wait(), _devices.usable(stream)
        ready = np.frombuffer(pinned, np.uint32)
        ready[end // 4] = end // 16
        words = Gpu(resources, "cuda", own, kernel).pull(ready.ctypes.data, end // 16)
        flat = mx.view(words, dtype, stream=own)
        arrays = [
            mx.as_strided(flat, shape, offset=start // dtype.size, stream=own)
            for shape, start in zip(shapes, starts, strict=True)
        ]
        mx.eval(arrays)
        resources.give("pinned", pinned)
        return arrays, corrupt

    return finish
