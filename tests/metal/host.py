"""Stands in for the GPU: MLX's Metal kernels run on the host, on fibers."""

import atexit
import contextlib
import functools
import threading
from unittest import mock

import mlx.core as mx
import numpy as np
from mlx_j2k._gpu.kernels import ALL_KINDS, Variant

from . import language
from .toolchain import KernelFault
from .tracing import trace
from .worker import Worker

MAX_BUFFERS = 31
MAX_GROUP_SIZE = 256
MAX_TSAN_GROUP_SIZE = 128  # TSan misses races among more fibers.

_metal_kernel = mx.fast.metal_kernel
_lock = threading.Lock()
# A kernel object may be cached for longer than a Host lasts, so a call goes to
# the innermost Host of its time.
_hosts = []


class Host:
    """While entered, calls of `mx.fast.metal_kernel` objects run on the host.

    Args:
        mode: "plain", "asan" (with UBSan) or "tsan".
        reverse: Run lanes, SIMD groups and threadgroups from last to first.
        check: Apply the language check to each kernel.
        seconds: The processor time that one launch may take.

    Attributes:
        launched: The Kernel of each launch so far.
    """

    def __init__(self, mode="asan", *, reverse=False, check=True, seconds=300):
        self.mode, self.reverse = mode, reverse
        self.check, self.seconds = check, seconds
        self.launched = []

    def __enter__(self):
        _hosts.append(self)
        mx.fast.metal_kernel = _host_kernel
        return self

    def __exit__(self, *exception):
        _hosts.pop()
        if not _hosts:
            mx.fast.metal_kernel = _metal_kernel

    def launch(self, metal_kernel, *, inputs, stream=None, **arguments):
        kernel = trace(metal_kernel, inputs, **arguments)
        self.launched.append(kernel)
        threads, size = self._within_limits(kernel, inputs, **arguments)
        if self.check:
            language.check(kernel)
        shapes, dtypes = arguments["output_shapes"], arguments["output_dtypes"]
        for worker in _workers(self.mode):
            outputs = [
                self._new_output(shape, dtype, arguments.get("init_value"))
                for shape, dtype in zip(shapes, dtypes, strict=True)
            ]
            worker.run(
                *(kernel, threads, size),
                [_bytes_of(np.ascontiguousarray(array)) for array in inputs],
                [_bytes_of(array) for array in outputs],
                reverse=self.reverse,
                seconds=self.seconds,
            )
        return [mx.array(array) for array in outputs]

    def _within_limits(self, kernel, inputs, *, grid, threadgroup, **_):
        (threads, *height), (size, *group_height) = grid, threadgroup
        buffers = sum(attribute == "buffer" for _, attribute in kernel.parameters())
        max_size = MAX_TSAN_GROUP_SIZE if self.mode == "tsan" else MAX_GROUP_SIZE
        rules = {
            f"at most {MAX_BUFFERS} buffers": buffers <= MAX_BUFFERS,
            f"at most {max_size} threads in a group": size <= max_size,
            "a one-dimensional grid": height == group_height == [1, 1],
            "whole SIMD groups": size % 32 == 0,
            # Metal would run a partial group, and CUDA a whole one.
            "whole threadgroups": threads > 0 and threads % size == 0,
            # MLX would put a smaller input in another address space.
            "inputs of at least 8 elements": all(x.size >= 8 for x in inputs),
        }
        for rule, kept in rules.items():
            if not kept:
                raise KernelFault(f"{kernel.name}: expected {rule}.")
        return threads, size

    def _new_output(self, shape, dtype, init_value):
        fill = mx.array(np.float32(init_value or 0)).astype(dtype, stream=mx.cpu)
        output = np.full(shape, np.array(fill))
        if init_value is None:
            _bytes_of(output)[:] = 0x7B if self.reverse else 0xCD
        return output


@contextlib.contextmanager
def host_gpu(mode="asan", *, small_kernels=None, **kwargs):
    """A Host within which `mlx_j2k.Decoder(backend="metal")` works.

    Sanitizers make kernels slow to compile, so by default they get only those that
    do every kind of job. The small ones are the same source with branches left out.
    """
    smallest = Variant.smallest

    def variant(spec, kinds, template):
        small = mode == "plain" if small_kernels is None else small_kernels
        return smallest(spec, kinds if small else ALL_KINDS, template)

    with (
        mock.patch.object(Variant, "smallest", variant),
        mock.patch("mlx_j2k._devices.gpu_backend", lambda: "metal"),
        mock.patch("mlx_j2k._devices.gpu_device", lambda: mx.Device(mx.cpu)),
        mock.patch.dict("mlx_j2k._default._sessions", clear=True),
        Host(mode, **kwargs) as host,
    ):
        try:
            yield host
        finally:  # a check that outlived its GPU would find it faulty for good
            for thread in threading.enumerate():
                if thread.name == "mlx-j2k check":
                    thread.join()


def _host_kernel(*args, **kwargs):
    metal_kernel = _metal_kernel(*args, **kwargs)

    def call(**arguments):
        with _lock:
            return _hosts[-1].launch(metal_kernel, **arguments)

    return call


@functools.cache
def _workers(mode):
    if mode == "tsan":
        workers = [Worker(mode, "DEVICE_MEMORY"), Worker(mode, "THREADGROUP_MEMORY")]
    else:
        workers = [Worker(mode)]
    for worker in workers:
        atexit.register(worker.close)
    return workers


def _bytes_of(array):
    return array.reshape(-1).view(np.uint8)
