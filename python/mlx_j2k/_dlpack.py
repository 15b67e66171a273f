"""Hands arrays to PyTorch and CuPy on the device that they are on.

MLX's own export calls a CUDA array host memory, and moves it there.
"""

import contextlib
import threading
from collections import deque
from typing import Any

import mlx.core as mx

from . import _core, _devices
from ._fork import refuse_fork
from ._gpu import cuda_driver, kernels
from ._gpu.kernels import LEND, LaunchArguments, Variant
from ._kernel_options import KernelOptions

_CUDA = 2  # DLPack's number for the kind of device
_LEGACY_STREAM = 1
# DLPack's numbers for the kinds of element. bfloat16 is also floating.
_CODES: dict[Any, int] = {
    mx.bfloat16: 4,
    mx.bool_: 6,
    mx.signedinteger: 0,
    mx.unsignedinteger: 1,
    mx.floating: 2,
    mx.complexfloating: 5,
}

_lock = threading.Lock()
_mailboxes: dict[int, memoryview] = {}  # by device: where a kernel leaves an address
# Copies whose consumers have let go, but may still have kernels queued on them.
_retired: deque[tuple[cuda_driver.Event, mx.array]] = deque()


def to_dlpack(array: mx.array) -> Any:
    """An object for `torch.from_dlpack` or `cupy.from_dlpack`, on MLX's default device.

    It stays valid whatever happens to `array`. On CUDA it holds a copy, made on the
    GPU. Elsewhere it shares the array's memory.
    """
    if not isinstance(array, mx.array):
        raise TypeError(
            f"[to_dlpack] Expected an mx.array, got {type(array).__name__}."
        )
    refuse_fork()
    device = mx.default_device()
    if device.type == mx.gpu and _devices.gpu_backend() == "cuda":
        return CudaArray(array, device)
    own = mx.contiguous(array)  # a new handle, which no assignment to `array` affects
    mx.eval(own)
    return own


class CudaArray:
    """It has a copy, since any read of an MLX array by the host changes its address."""

    def __init__(self, array: mx.array, device: mx.Device) -> None:
        self._device = index = _devices.index_of(device)
        self._shape, self._dtype = array.shape, array.dtype
        if array.nbytes >= 2**32:
            raise ValueError("[to_dlpack] Expected an array of less than 4 GiB.")
        words = -(-array.nbytes // 4)
        source = mx.contiguous(array) if array.size else mx.zeros(4)
        with _lock:
            while _retired and _retired[0][0].is_done():
                _retired.popleft()
            if index not in _mailboxes:
                _mailboxes[index] = cuda_driver.pinned(index, 8).cast("Q")
            mailbox = _mailboxes[index]
            threads = min(words // 4 + 1, 2**20)
            launch = LaunchArguments(
                [source] * 3,
                array.nbytes,
                threads,
                words,
                cuda_driver.address_of(mailbox),
            )
            (self._copy,) = kernels.cuda(
                Variant.of(LEND),
                launch,
                KernelOptions(),
                device,
                cuda_driver.architecture(index),
            )
            mx.eval(self._copy)
            self._address = mailbox[0]

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self._device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or tuple(dl_device or (_CUDA, self._device)) != (_CUDA, self._device):
            raise BufferError("[to_dlpack] Import it first, and then copy or move it.")
        # The copy is complete, so the consumer's stream has nothing to wait for.
        lease = _Lease(self._copy, self._device, max(stream or 0, _LEGACY_STREAM))
        code = next(c for kind, c in _CODES.items() if mx.issubdtype(self._dtype, kind))
        bits = 8 * self._dtype.size
        return _core.cuda_capsule(
            self._address, self._shape, code, bits, self._device, lease
        )


class _Lease:
    """Keeps MLX from reusing the memory until the consumer's stream is done with it."""

    def __init__(self, copy: mx.array, device: int, stream: int) -> None:
        self._copy, self._device, self._stream = copy, device, stream

    def __del__(self) -> None:
        with contextlib.suppress(Exception):  # as when the process is ending
            _retired.append((cuda_driver.Event(self._device, self._stream), self._copy))
