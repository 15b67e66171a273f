"""The little that we need of the CUDA driver, which MLX has already loaded."""

import ctypes
import weakref
from functools import cache
from typing import Any, NamedTuple


class Attributes(NamedTuple):
    threads: int
    shared_memory: int
    lanes: int
    multiprocessors: int


@cache
def _driver() -> ctypes.CDLL:
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuInit(0)
    return driver


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise RuntimeError(f"[decode] {name} failed with CUDA error {status}.")


def _attribute(device: int, attribute: int) -> int:
    value = ctypes.c_int()
    _call("cuDeviceGetAttribute", ctypes.byref(value), attribute, device)
    return value.value


@cache
def attributes(device: int) -> Attributes:
    return Attributes(*(_attribute(device, attribute) for attribute in (1, 8, 10, 16)))


@cache
def architecture(device: int) -> str:
    return f"sm_{_attribute(device, 75)}{_attribute(device, 76)}"


@cache
def _context(device: int) -> ctypes.c_void_p:
    context = ctypes.c_void_p()
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


def _call_on(device: int, name: str, *arguments: Any) -> None:
    _call("cuCtxPushCurrent_v2", _context(device))
    try:
        _call(name, *arguments)
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def pinned(device: int, size: int) -> memoryview:
    """Host memory that kernels reach at its own address, on any device.

    It is freed with the last reference, which must outlast the kernels that use it.
    """
    portable_and_mapped = 3
    address = ctypes.c_void_p()
    _call_on(
        device,
        "cuMemHostAlloc",
        ctypes.byref(address),
        ctypes.c_size_t(size),
        portable_and_mapped,
    )
    memory = (ctypes.c_uint8 * size).from_address(address.value or 0)
    free = weakref.finalize(memory, _call_on, device, "cuMemFreeHost", address)
    free.atexit = False
    return memoryview(memory).cast("B")


class Event:
    """Marks the work that has been queued on a stream so far."""

    def __init__(self, device: int, stream: int) -> None:
        without_timing = 2
        self._handle = ctypes.c_void_p()
        _call_on(device, "cuEventCreate", ctypes.byref(self._handle), without_timing)
        weakref.finalize(self, _driver().cuEventDestroy_v2, self._handle).atexit = False
        _call_on(device, "cuEventRecord", self._handle, ctypes.c_void_p(stream))

    def is_done(self) -> bool:
        not_ready = 600
        return bool(_driver().cuEventQuery(self._handle) != not_ready)


def address_of(memory: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))
