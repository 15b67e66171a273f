"""Runs a plan on a GPU: stages each part of it, and launches its kernels."""

import time
import weakref
from functools import cache, partial
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _core, _devices
from .._devices import Stream
from .._errors import KINDS
from .._kernel_options import KernelOptions, Template
from .._resources import Resources
from .._types import DTYPES, Finish, Shape
from . import cuda_driver, kernels
from .assembly import Assembly
from .kernels import PULL, SIGNAL, SPECS, Launch, Spec

_CLASSIC, _HT, _COEFFICIENTS = range(3)
_Steps = list[tuple[int, int, int, int, int]]


class Budget(NamedTuple):
    """How much one run of launches may take on. A larger batch is split."""

    piece_samples: int
    part_bytes: int
    part_coded_bytes: int


# macOS ends command buffers that hold the GPU for long, so Metal's are smaller.
BUDGETS = {"cuda": Budget(2**26, 2**32, 2**29), "metal": Budget(2**24, 2**30, 2**25)}


class _Limits(NamedTuple):
    device: int
    memory: int
    schedulers: int
    architecture: str
    defaults: Template


@cache
def _limits(backend: str, index: int) -> _Limits:
    device = mx.Device(_devices.gpu_device().type, index)
    info = _devices.info_for(backend, device)
    if not info.min_subgroup_size == info.max_subgroup_size == 32:
        raise RuntimeError("[decode] The kernels need SIMD groups of 32 threads.")
    # A SIMD group of the coefficients kernel takes a little over 6 KB.
    most = min(info.max_threadgroup_size, info.shared_memory_size // 8192 * 32)
    defaults: Template = (
        ("GROUP", 128 if most >= 128 else 64),
        ("COLUMNS", 8),
        ("PACKED", True),
        ("NARROW", mx.int16),
    )
    # Apple GPUs have too few schedulers for thin groups to pay.
    schedulers, architecture = 0, ""
    if backend == "cuda":
        schedulers = 4 * cuda_driver.limits(index).multiprocessors
        architecture = cuda_driver.architecture(index)
    return _Limits(
        index, _devices.memory_of(device), schedulers, architecture, defaults
    )


def _shared_words(count: int) -> mx.array:
    """Host memory, which Metal shares with the GPU and MLX pools; aligned to 16."""
    words = mx.zeros(count + 3, mx.uint32, stream=mx.cpu)
    skip = -np.asarray(words).ctypes.data % 16 // 4
    words = mx.as_strided(words, (count,), offset=skip, stream=mx.cpu)
    mx.eval(words)
    return words


_select = cache(Spec.select)


class _Flight:
    """A part whose kernels have been launched."""

    def __init__(
        self,
        resources: Resources,
        part: _core.Part,
        output: mx.array,
        status: mx.array | None,
        pinned: memoryview | None,
    ) -> None:
        self._resources = resources
        self._part = part
        self._output = output
        self._status = status
        self._pinned = pinned
        self._corrupt: list[int] | None = None

    def land(self) -> list[int]:
        """Waits, and returns the images that have a corrupt block."""
        if self._corrupt is None:
            part, pinned = self._part, self._pinned
            if pinned:
                part.await_signal(pinned)
            mx.eval(self._output)
            status = pinned[part.status_offset :] if pinned else self._status
            self._corrupt = [] if status is None else part.corrupt_images(status)
            if pinned:
                self._resources.give("pinned", pinned)
        return self._corrupt


class Gpu:
    """The launches of one batch."""

    def __init__(
        self, resources: Resources, backend: str, stream: Stream, options: KernelOptions
    ) -> None:
        self._resources = resources
        self._backend = backend
        self._stream = stream
        self._options = options
        self._limits = _limits(backend, _devices.index_of(_devices.device_of(stream)))
        self._template = self._limits.defaults
        for name, value in options.template_args:
            kept = (pair for pair in self._template if pair[0] != name)
            self._template = (*kept, (name, value))

    def precompile(self) -> None:
        """Compiles the CUDA kernels side by side, rather than as they are needed."""
        if self._backend == "cuda":
            specs = (*SPECS, PULL, SIGNAL)
            kernels.compile_cuda(specs, self._template, self._limits.architecture)

    def start(self, plan: _core.Plan, shapes: list[Shape], planar: bool) -> Finish:
        resources = self._resources
        clock = time.perf_counter()
        parts = self._split(plan)
        clock = resources.lap("lay out", clock)
        flights: list[_Flight] = []
        assembly = Assembly(shapes, DTYPES[plan.type], planar, self._stream)
        for part in parts:
            if len(flights) > 1:  # so that at most two parts have scratch memory
                flights[-2].land()
            flights.append(self._stage(part, assembly))
        arrays = assembly.join()
        plan.discard(resources.pool)  # while the GPU works
        resources.lap("copy and launch", clock)

        def land() -> list[int]:
            return sorted({image for flight in flights for image in flight.land()})

        def finish() -> tuple[list[mx.array], list[int]]:
            clock = time.perf_counter()
            corrupt = land()
            dropped.detach()
            mx.eval(arrays)
            resources.lap("wait for the GPU", clock)
            return arrays, corrupt

        # Pinned memory may be reused only once the kernels are done with it.
        dropped = weakref.finalize(finish, resources.abandoned.append, land)
        if self._backend != "cuda":
            dropped.detach()
        return finish

    def pinned(self, size: int) -> memoryview:
        """CUDA only: pinned memory, to be given back to the session as "pinned"."""
        allocate = partial(cuda_driver.pinned, self._limits.device)
        return self._resources.take("pinned", size, allocate)

    def pull(self, address: int, quads: int) -> mx.array:
        """CUDA only: pinned memory as an array of words. See kernels/pull.h."""
        threads = min(quads // 8 + 1, 32 * PULL.group)
        return self._launch(PULL, Launch((), quads, threads, 4 * quads, 0, address))[0]

    def _split(self, plan: _core.Plan) -> list[_core.Part]:
        budget, template = BUDGETS[self._backend], dict(self._template)
        try:
            return _core.split(
                plan,
                self._resources.pool,
                min(budget.part_bytes, self._limits.memory // 8),
                budget.part_coded_bytes,
                self._limits.schedulers,
                8 if template["COLUMNS"] == 8 else 4,
                template["NARROW"] == mx.int16,
            )
        except _core.Failure as failure:
            fault, cause = failure.args
        raise KINDS[fault](f"[decode] In this batch, {cause}.")

    def _stage(self, part: _core.Part, assembly: Assembly) -> _Flight:
        resources, size = self._resources, part.status_offset + part.status_bytes
        pinned = tables = None
        if self._backend == "cuda":
            pinned = self.pinned(size)
        else:
            tables = _shared_words(size // 4 + 1)

        def launch(steps: _Steps, address: int) -> _Flight:
            output, status = self._launch_all(part, tables, steps, address)
            views = assembly.add(output, part.runs())
            if pinned:
                done = address + part.done_offset
                output = self._launch(SIGNAL, Launch([output] * 3, 0, 1, 1, 0, done))[0]
            mx.async_eval(output, views)
            return _Flight(resources, part, output, status, pinned)

        buffer = tables if pinned is None else pinned
        return part.stage(buffer, resources.pool, pinned is not None, launch)

    def _launch_all(
        self, part: _core.Part, tables: mx.array | None, steps: _Steps, address: int
    ) -> tuple[mx.array, mx.array | None]:
        """Returns the part's output, and on Metal its status bytes."""
        if tables is None:
            tables = self.pull(address, part.quads)
        address += part.status_offset
        # A launch that has no use for an earlier result is given the tables.
        first = second = tables
        status = None
        for kernel, header, threads, words, kinds in steps:
            inputs = [tables] * 3 if kernel <= _HT else [tables, first, second]
            reports = part.status_bytes if kernel == _COEFFICIENTS else 0
            launch = Launch(inputs, header, threads, words, kinds, address, reports)
            outputs = self._launch(SPECS[kernel], launch)
            if kernel == _COEFFICIENTS:
                first, second = outputs[0], tables
                status = outputs[1] if self._backend == "metal" else None
            elif kernel == _CLASSIC:
                first = outputs[0]
            else:
                second = outputs[0]
            if kernel <= _HT:  # It runs while the rest are being launched.
                mx.async_eval(outputs)
        return second, status

    def _launch(self, spec: Spec, launch: Launch) -> list[mx.array]:
        known = self._resources.kernels
        key = (spec.name, _select(spec, self._template), self._limits.device)
        kernel: kernels.Kernel | None = known.get(key)
        if kernel is None:
            if self._backend == "cuda":
                kernel = kernels.cuda(spec, self._template, self._limits.architecture)
            else:
                kernel = kernels.metal(spec, self._template)
            known[key] = kernel
            self._resources.count(launches=1, kernel_misses=1)
        else:
            self._resources.count(launches=1, kernel_hits=1)
        return kernel(launch, self._options, self._stream)
