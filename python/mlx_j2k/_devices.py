"""Devices, their limits, and the rules of MLX's streams."""

import os
import platform
import sys
import threading
from dataclasses import dataclass
from functools import cache

import mlx.core as mx

from ._errors import BackendUnavailableError
from ._gpu import cuda_driver

Stream = mx.Stream | mx.ThreadLocalStream | mx.Device
StreamLike = Stream | mx.DeviceType

_thread = threading.local()


@dataclass(frozen=True)
class DeviceInfo:
    """What a device offers to kernels. The CPU runs none, so its sizes are 0."""

    backend: str
    device_name: str
    max_threadgroup_size: int
    shared_memory_size: int
    supports_simdgroups: bool
    min_subgroup_size: int
    max_subgroup_size: int
    is_apple_silicon: bool
    has_neural_engine: bool


@cache
def gpu_backend() -> str | None:
    if mx.metal.is_available():
        return "metal"
    return "cuda" if mx.cuda.is_available() and mx.device_count(mx.gpu) else None


def gpu_device() -> mx.Device:
    default = mx.default_device()
    return default if default.type == mx.gpu else mx.Device(mx.gpu)


def check_stream(stream: object) -> Stream:
    if isinstance(stream, mx.DeviceType):
        stream = mx.Device(stream)
    if not isinstance(stream, Stream):
        raise TypeError(
            f"[decode] Expected an mx.Stream or mx.Device, got {type(stream).__name__}."
        )
    if device_of(stream).type == mx.gpu and not gpu_backend():
        raise BackendUnavailableError("[decode] MLX has no GPU on this machine.")
    return stream


def device_of(stream: Stream) -> mx.Device:
    return stream if isinstance(stream, mx.Device) else stream.device


def index_of(device: mx.Device) -> int:
    # MLX has no accessor for it.
    return next(i for i in range(1024) if device == mx.Device(device.type, i))


def usable(stream: Stream) -> Stream:
    """The stream, or its device if it belongs to another thread."""
    if not isinstance(stream, mx.Stream):
        return stream
    known: dict[str, Stream] = vars(_thread).setdefault("streams", {})
    key = repr(stream)
    if key not in known:
        try:
            mx.async_eval(mx.zeros(1, stream=stream))
            known[key] = stream
        except RuntimeError:
            known[key] = stream.device
    return known[key]


@cache
def host_memory() -> int:
    """The most bytes that an array made on the host could ever take."""
    if mx.metal.is_available():  # where every array is a Metal buffer
        return _gpu_memory(0)
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def memory_of(device: mx.Device) -> int:
    """The most bytes that arrays on this device could ever take."""
    return _gpu_memory(index_of(device)) if device.type == mx.gpu else host_memory()


@cache
def _gpu_memory(index: int) -> int:
    info = mx.device_info(mx.Device(mx.gpu, index))
    return int(info.get("total_memory") or info["max_buffer_length"])


def info_for(backend: str, device: mx.Device) -> DeviceInfo:
    name = str(mx.device_info(device)["device_name"])
    apple = sys.platform == "darwin" and platform.machine() == "arm64"
    threads = shared = lanes = 0
    if backend == "cuda":
        threads, shared, lanes, _ = cuda_driver.attributes(index_of(device))
    elif backend == "metal":
        # MLX reports none of these. They are the Metal Feature Set Tables' values
        # for the Apple7 family (M1) and later.
        threads, shared, lanes = 1024, 32768, 32
    return DeviceInfo(
        backend, name, threads, shared, lanes > 0, lanes, lanes, apple, apple
    )


def device_info(device: StreamLike | None = None) -> DeviceInfo:
    """Describes a device, or a stream's; by default, MLX's default device."""
    device = device_of(check_stream(mx.default_device() if device is None else device))
    return info_for(gpu_backend() or "cpu" if device.type == mx.gpu else "cpu", device)
