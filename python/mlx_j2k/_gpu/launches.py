"""Runs a plan on a GPU: splits it into sub-batches, and stages and launches each."""

import time
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _core, _devices
from .._backend import Decoded, Finish, Job, Start
from .._core import Kernel
from .._devices import Stream
from .._empty import empty
from .._errors import error_of
from .._kernel_options import KernelOptions, Template
from .._resources import Resources
from . import cuda_driver, kernels
from .assembly import Assembly
from .flights import Flight, Flights
from .kernels import PULL, SIGNAL, SPECS, LaunchArguments, Spec, Variant


class Budget(NamedTuple):
    """How much one sub-batch may take on. A larger batch is split."""

    piece_samples: int
    device_bytes: int
    coded_bytes: int
    classic_bytes: int


# macOS ends command buffers that hold the GPU for long, so Metal's are smaller.
BUDGETS = {
    "cuda": Budget(2**26, 2**32, 2**29, 2**29),
    "metal": Budget(2**24, 2**30, 2**25, 2**23),
}


class Hardware(NamedTuple):
    """What all sessions share of one GPU."""

    device: int
    memory: int
    schedulers: int
    architecture: str
    defaults: Template
    flights: Flights


def default_template(group: int) -> Template:
    return ("GROUP", group), ("COLUMNS", 8), ("PACKED", True), ("NARROW", mx.int16)


@cache
def _hardware(backend: str, index: int) -> Hardware:
    device = mx.Device(_devices.gpu_device().type, index)
    info = _devices.info_for(backend, device)
    if not info.min_subgroup_size == info.max_subgroup_size == 32:
        raise RuntimeError("[decode] The kernels need SIMD groups of 32 threads.")
    # A SIMD group of the coefficients kernel takes a little over 6 KB.
    most = min(info.max_threadgroup_size, info.shared_memory_size // 8192 * 32)
    defaults = default_template(128 if most >= 128 else 64)
    # Apple GPUs have too few schedulers for thin groups to pay.
    schedulers, architecture = 0, ""
    if backend == "cuda":
        schedulers = 4 * cuda_driver.attributes(index).multiprocessors
        architecture = cuda_driver.architecture(index)
    memory = _devices.memory_of(device)
    flights = Flights(device, min(memory // 4, 2 * BUDGETS[backend].device_bytes))
    return Hardware(index, memory, schedulers, architecture, defaults, flights)


def _rounded(words: int) -> int:
    """One of few sizes, since MLX reuses a freed buffer only for much the same size."""
    step = max(1 << words.bit_length() >> 4, 1)
    return max(min(words + -words % step, 2**31 - 1), words)


def _shared_words(size: int) -> mx.array:
    """Host memory, which Metal shares with the GPU and MLX pools; aligned to 16."""
    count = size // 4 + 1
    words = empty((_rounded(count + 3),), mx.uint32)
    skip = -np.asarray(words).ctypes.data % 16 // 4
    words = mx.as_strided(words, (count,), offset=skip, stream=mx.cpu)
    mx.eval(words)
    return words


class Launcher:
    """Launches kernels on one device, with one set of options.

    It uses the `preferred` variant wherever that can do the work, so as to check it.
    """

    def __init__(
        self,
        resources: Resources,
        backend: str,
        index: int,
        options: KernelOptions,
        preferred: Variant | None = None,
    ) -> None:
        self._resources = resources
        self._backend = backend
        self._options = options
        self.hardware = _hardware(backend, index)
        self.flights = self.hardware.flights
        self.template = self.hardware.defaults
        for name, value in options.template_args:
            kept = (pair for pair in self.template if pair[0] != name)
            self.template = (*kept, (name, value))
        self._variants: dict[tuple[Spec, int], Variant] = {}
        self.preferred = preferred
        transfers = (PULL, SIGNAL) if backend == "cuda" else ()
        self.transfer_variants = {self.variant(spec, 0) for spec in transfers}

    def variant(self, spec: Spec, kinds: int) -> Variant:
        """The kernel for a launch that has these kinds of job."""
        variant = self._variants.get((spec, kinds))
        if variant is None:
            variant = self.preferred
            if not variant or variant.spec is not spec or not variant.can_run(kinds):
                variant = Variant.smallest(spec, kinds, self.template)
            self._variants[spec, kinds] = variant
        return variant

    def split(self, job: Job) -> list[_core.SubBatch]:
        began = time.perf_counter()
        budget, template = BUDGETS[self._backend], dict(self.template)
        # Thin SIMD groups shorten a batch only if it has the GPU to itself.
        alone = job.step_seconds is None and not self.flights.busy
        try:
            return _core.split(
                job.plan,
                self._resources.pool,
                min(budget.device_bytes, self.hardware.memory // 8),
                budget.coded_bytes,
                budget.classic_bytes,
                self.hardware.schedulers if alone else 0,
                8 if template["COLUMNS"] == 8 else 4,
                template["NARROW"] == mx.int16,
            )
        except _core.Failure as failure:
            fault, cause = failure.args
            raise error_of(fault, f"[decode] In this batch, {cause}.") from None
        finally:
            self._resources.lap("lay out", began)

    def variants(self, sub_batches: list[_core.SubBatch]) -> set[Variant]:
        """The kernels that these sub-batches need."""
        return self.transfer_variants | {
            self.variant(SPECS[kernel], kinds)
            for sub_batch in sub_batches
            for kernel, kinds, *_ in sub_batch.launches()
        }

    def stage(self, job: Job, sub_batches: list[_core.SubBatch]) -> Start:
        """A Loader's worker copies the data, and leaves the loop only the launches.

        Otherwise the kernels are launched first, and follow the copying.
        """
        filled = None
        in_loader = job.step_seconds is not None
        if in_loader and self._backend == "cuda" and len(sub_batches) == 1:
            filled = self.pinned(sub_batches[0].staging_bytes)
            sub_batches[0].fill(filled, self._resources.pool, job.disposable)
        return partial(self._start, job, sub_batches, filled)

    def pinned(self, size: int) -> memoryview:
        """CUDA only: pinned memory, to be given back to the session as "pinned"."""
        allocate = partial(cuda_driver.pinned, self.hardware.device)
        return self._resources.take("pinned", size, allocate)

    def pull(self, pinned: memoryview, vec4s: int, stream: Stream) -> mx.array:
        """CUDA only: pinned memory as an array of words. See kernels/pull.h."""
        # Eight groups fill the PCIe link. More only delay other streams' launches.
        threads = min(vec4s // 8 + 1, 8 * PULL.group)
        address = cuda_driver.address_of(pinned)
        launch = LaunchArguments((), vec4s, threads, _rounded(4 * vec4s), address)
        return self.launch(PULL, 0, launch, stream)[0]

    def launch(
        self, spec: Spec, kinds: int, launch: LaunchArguments, stream: Stream
    ) -> list[mx.array]:
        variant = self.variant(spec, kinds)
        known, key = self._resources.kernels, (variant.family, self.hardware.device)
        kernel: kernels.Launchable | None = known.get(key)
        if kernel is None:
            cuda = partial(kernels.cuda, architecture=self.hardware.architecture)
            kernel = known[key] = (
                cuda if self._backend == "cuda" else kernels.metal(spec)
            )
            self._resources.count(launches=1, kernel_misses=1)
        else:
            self._resources.count(launches=1, kernel_hits=1)
        return kernel(variant, launch, self._options, stream)

    def _start(
        self, job: Job, sub_batches: list[_core.SubBatch], filled: memoryview | None
    ) -> Finish:
        resources, began = self._resources, time.perf_counter()
        assembly, alone = Assembly(job), not self.flights.busy
        # A stream that the user made is used, since they may be timing or ordering it.
        asked = _devices.usable(job.stream)
        theirs = (
            not isinstance(asked, mx.Device) and asked.device == self.flights.device
        )

        def fly(sub_batch: _core.SubBatch, own: Stream) -> Flight:
            stream = asked if theirs else own
            return self._fly(job, sub_batch, filled, assembly, stream, alone)

        flights = [
            self.flights.launch(sub_batch.device_bytes, partial(fly, sub_batch))
            for sub_batch in sub_batches
        ]
        resources.lap("copy and launch", began)

        def finish() -> Decoded:
            began = time.perf_counter()
            corrupt = {image for f in flights for image in f.corrupt_images()}
            mx.eval(assembly.arrays)
            resources.lap("wait for the GPU", began)
            return Decoded(self._backend, assembly.arrays, sorted(corrupt))

        return finish

    def _fly(
        self,
        job: Job,
        sub_batch: _core.SubBatch,
        filled: memoryview | None,
        assembly: Assembly,
        stream: Stream,
        alone: bool,
    ) -> Flight:
        """Fills a sub-batch's buffer, unless a worker has, and launches its kernels."""
        size, on_cuda = sub_batch.staging_bytes, self._backend == "cuda"
        buffer = (filled or self.pinned(size)) if on_cuda else _shared_words(size)

        def launch() -> Flight:
            if isinstance(buffer, mx.array):
                output, status = self._launch_all(sub_batch, buffer, 0, stream, alone)
                mx.async_eval(output, assembly.add(output, sub_batch.outputs(), stream))
                return Flight(self._resources, sub_batch, output, status, None)
            address = cuda_driver.address_of(buffer)
            tables = self.pull(buffer, sub_batch.vec4s, stream)
            output, _ = self._launch_all(sub_batch, tables, address, stream, alone)
            signal = LaunchArguments(
                [output] * 3, 0, 1, 1, address + sub_batch.done_offset
            )
            (last,) = self.launch(SIGNAL, 0, signal, stream)
            mx.async_eval(last, assembly.add(output, sub_batch.outputs(), stream))
            return Flight(self._resources, sub_batch, last, None, buffer)

        try:
            if filled:
                return launch()
            # Only CUDA's first kernel can wait for the bytes that are still to come.
            return sub_batch.fill(
                buffer, self._resources.pool, job.disposable, launch, on_cuda
            )
        except BaseException:
            with suppress(RuntimeError):
                mx.synchronize(stream)  # or the buffer might be freed under a kernel
            raise

    def _launch_all(
        self,
        sub_batch: _core.SubBatch,
        tables: mx.array,
        address: int,
        stream: Stream,
        alone: bool,
    ) -> tuple[mx.array, mx.array | None]:
        """Returns the sub-batch's output, and on Metal its status bytes."""
        address += sub_batch.status_offset
        # A launch that has no use for an earlier result is given the tables.
        first = second = tables
        status, launches = None, sub_batch.launches()
        for number, (kernel, kinds, header, threads, words) in enumerate(launches, 1):
            decodes_blocks = kernel is Kernel.classic or kernel is Kernel.ht
            launch = LaunchArguments(
                [tables] * 3 if decodes_blocks else [tables, first, second],
                header,
                threads,
                words if number == len(launches) else _rounded(words),
                address,
                sub_batch.status_bytes if kernel is Kernel.coefficients else 0,
            )
            outputs = self.launch(SPECS[kernel], kinds, launch, stream)
            if kernel is Kernel.coefficients:
                first, second = outputs[0], tables
                status = outputs[1] if self._backend == "metal" else None
            elif kernel is Kernel.classic:
                first = outputs[0]
            else:
                second = outputs[0]
            # It runs while the rest are launched, if the GPU has nothing else to do.
            if decodes_blocks and alone:
                mx.async_eval(outputs)
        return second, status
