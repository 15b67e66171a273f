"""The decoder session.

A call checks its options, plans its batch, chooses a back end, starts it, and
finishes. The private methods follow in that order.
"""

import math
import os
import time
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, Self, Unpack

import mlx.core as mx

from . import _core, _devices, _image, _options, _transfer
from ._auto import Auto, GpuFailed
from ._backend import Backend, Finish, Job, Start
from ._codecs import HostDecoder
from ._cpu import Cpu, simd_level
from ._devices import Stream, StreamLike
from ._errors import BackendUnavailableError, CorruptError, check_choice, first_of
from ._fork import is_forked, note_session, refuse_fork
from ._gpu.backend import Gpu
from ._gpu.launches import BUDGETS
from ._gpu.upload import Uploading
from ._image import Image, Source, is_source
from ._kernel_options import KernelOptions, check_kernel
from ._options import Options, takes_options
from ._prepared import CORRUPT_BLOCK, BatchLike, PlanInputs, Prepared, Settings, gather
from ._read.blobs import Connections
from ._resources import Resources
from ._result import Pending, Result, Staged, ragged
from ._types import DTYPES

_BACKENDS = ("cpu", "metal", "cuda")
_COUNTS = "parses launches kernel_hits kernel_misses staged_bytes bytes_read".split()
_COUNTS += ["reads", "rounds"]
_NO_LIMIT = 2**62


def _integer(name: str, value: Any, least: int, most: int) -> int:
    message = f"[Decoder] Expected {name} to be an integer from {least} to {most}"
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{message}, got {value!r}.")
    if not least <= value <= most:
        raise ValueError(f"{message}, got {value}.")
    return int(value)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Decoder:
    """A session that keeps its threads, kernels and buffers. Threads may share it.

    Args:
        backend: `"auto"` takes the cores or the stream's GPU, whichever is faster
            for each batch. `"cpu"`, `"metal"` and `"cuda"` insist.
        stream: An MLX stream or device; by default, the default device.
        threads: Host threads; by default, one for each core.
        strict: If false, damaged images decode as far as they go, with a warning.
        transfer: `"staged"` copies each result through a host buffer into a new
            array; `"auto"` leaves the pixels where they were written.
        kernel: Options for the GPU kernels.
        max_samples: The most samples in one image's decoded region.
        cache_limit: The most bytes of idle buffers and kept parses.
        connections: The most requests to stores that are in flight at once.
    """

    def __init__(
        self,
        backend: str = "auto",
        stream: StreamLike | None = None,
        threads: int | None = None,
        strict: bool = True,
        transfer: str = "auto",
        kernel: KernelOptions = KernelOptions(),  # noqa: B008 (it is frozen)
        max_samples: int = 2**30,
        cache_limit: int = 2**29,
        connections: int = 64,
    ) -> None:
        if stream is None and isinstance(backend, StreamLike):
            backend, stream = "auto", backend
        check_choice("Decoder", "backend", backend, ("auto", *_BACKENDS))
        check_choice("Decoder", "transfer", transfer, ("auto", "staged"))
        if not isinstance(strict, bool):
            raise TypeError(f"[Decoder] Expected strict to be a bool, got {strict!r}.")
        note_session()
        self._requested = backend
        self._threads = threads
        if threads is not None:
            self._threads = _integer("threads", threads, 1, 1024)
        self._strict = strict
        self._transfer = transfer
        self._kernel = check_kernel(kernel)
        self._max_samples = _integer("max_samples", max_samples, 1, _NO_LIMIT)
        self._cache_limit = _integer("cache_limit", cache_limit, 0, _NO_LIMIT)
        self._connections = Connections(_integer("connections", connections, 1, 4096))
        insists_on_gpu = backend in ("metal", "cuda")
        if insists_on_gpu and backend != _devices.gpu_backend():
            raise BackendUnavailableError(
                f"[Decoder] MLX has no {backend} back end on this machine."
            )
        if stream is None:
            stream = _devices.gpu_device() if insists_on_gpu else mx.default_device()
        self._stream = _devices.check_stream(stream)
        self._resources = Resources(self._threads or _cores(), self._cache_limit)
        self._codecs = HostDecoder(self._threads or _cores())
        self._cpu = Cpu(self._resources, simd_level())
        self._closed = False
        self._backends: dict[int, Backend] = {}  # by the index of a GPU
        self._backend = self._choose(self._stream)
        if isinstance(self._backend, Gpu):
            refuse_fork()
            self._backend.check()

    @property
    def device(self) -> mx.Device:
        """The device of the session's stream."""
        return _devices.device_of(self._stream)

    @property
    def backend(self) -> str:
        """`"metal"` or `"cuda"` if the session may use that GPU, or else `"cpu"`."""
        if isinstance(self._backend, Auto):
            refuse_fork()
            self._backend.check()
        return self._backend.name

    @takes_options
    def decode(self, batch: BatchLike, **options: Unpack[Options]) -> mx.array:
        """Decodes a batch to one array: `(N, H, W, C)`, or `(H, W, C)` for a source.

        Raises:
            DecodeError: Of the first failed image's kind.
            ValueError: If the images' shapes differ.
        """
        lone = not isinstance(batch, list) and is_source(batch)
        prepared = self._prepare(batch, options, borrow=True)
        return self._array(prepared, lone, disposable=not isinstance(batch, Prepared))

    def decode_components(
        self,
        source: Source,
        *,
        reduce: int = 0,
        layers: int | None = None,
        stream: StreamLike | None = None,
    ) -> list[mx.array]:
        """The codestream's components after its MCT, each in its own size and type."""
        if not is_source(source):
            raise TypeError(
                f"[decode_components] Expected one source, got {type(source).__name__}."
            )
        options: dict[str, Any] = {"reduce": reduce, "layers": layers, "stream": stream}
        has_cells = isinstance(source, Image) and source._native.is_placed
        if has_cells:
            options |= {"color": "raw", "layout": "NCHW"}
        prepared = self._prepare([source], options, components=not has_cells)
        whole, start = self._array(prepared, lone=True), 0
        planes: list[mx.array] = []
        for height, width, kind, dy, dx in prepared._batch.image(0).components(
            int(reduce or 0), self._connections
        ):
            if has_cells:  # Their sub-sampled components have been enlarged.
                plane = whole[len(planes), ::dy, ::dx]
            else:
                end = start + height * width
                plane, start = whole[0, start:end].reshape(height, width), end
            planes.append(plane.astype(DTYPES[kind]))
        mx.eval(planes)
        return planes

    def open(self, source: Source) -> Image:
        """Reads a source's headers. The `Image` works with any `Decoder`."""
        return _image.open(source)

    @takes_options
    def prepare(self, batch: BatchLike, **options: Unpack[Options]) -> Prepared:
        """Reads, parses and plans a batch, in any thread, to be decoded later."""
        return self._prepare(batch, options, keep=True)

    @takes_options
    def submit(self, batch: BatchLike, **options: Unpack[Options]) -> Pending:
        """Starts decoding a batch, which may be ragged or have bad images."""
        if isinstance(batch, Staged):  # by a Loader
            return batch.start()
        prepared = self._prepare(batch, options)
        job = self._job(prepared, True, disposable=not isinstance(batch, Prepared))
        return self._staged(prepared, job).start()

    @takes_options
    def warmup(self, batch: BatchLike, **options: Unpack[Options]) -> None:
        """Makes the kernels, threads, buffers and timings that such a batch needs."""
        prepared = self._prepare(batch, options)
        job = self._job(prepared, background=False)
        if isinstance(backend := self._backend_for(job), Auto):
            backend.warm_up(job)
        self.submit(prepared).wait()

    def stats(self) -> dict[str, Any]:
        """Counts since the session began, and the bytes that it caches now."""
        refuse_fork()
        resources = self._resources
        cached = resources.cached_bytes()
        with resources.lock:
            return {
                "images": {name: resources.counts[name] for name in _BACKENDS},
                **{name: resources.counts[name] for name in _COUNTS},
                "cached_bytes": cached,
                "seconds": dict(resources.seconds),
            }

    def trim(self) -> None:
        """Frees idle buffers and kept parses. Kernels stay."""
        refuse_fork()
        self._resources.trim()

    def clear_cache(self) -> None:
        """Frees idle buffers and kept parses, and forgets the kernels."""
        self.trim()
        self._resources.kernels.clear()

    def close(self) -> None:
        """Ends the session. Its arrays, and batches in flight, stay valid."""
        self._closed = True
        if not is_forked():
            self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if exception[0]:  # Ctrl-C, say
            self._resources.background.close(stop=True)
        self.close()

    def _arguments(self) -> dict[str, Any]:
        return {
            "backend": self._requested,
            "threads": self._threads,
            "strict": self._strict,
            "transfer": self._transfer,
            "kernel": self._kernel,
            "max_samples": self._max_samples,
            "cache_limit": self._cache_limit,
            "connections": self._connections.limit,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.device.type == mx.gpu, self._arguments())

    def __repr__(self) -> str:
        closed = ", closed" if self._closed else ""
        return (
            f"Decoder(backend={self._backend.name!r}, device={self.device}, "
            f"threads={self._threads or _cores()}, simd={self._cpu.level!r}, "
            f"strict={self._strict}, transfer={self._transfer!r}{closed})"
        )

    def _array(
        self, prepared: Prepared, lone: bool, disposable: bool = False
    ) -> mx.array:
        """Decodes at once, and raises unless all is one array."""
        job = self._job(prepared, False, disposable, lone)
        if len(job.shapes) > 1 and not prepared._errors:
            raise ragged(job.shapes, prepared._plan.indices)
        result = self._staged(prepared, job).start().wait()
        if result.errors:
            raise first_of(result.errors)
        for message in result.warnings.values():
            warnings.warn(message, stacklevel=3)
        return result.array

    def _stage(
        self,
        batch: BatchLike,
        options: Mapping[str, Any],
        step_seconds: float | None = None,
    ) -> Staged:
        """For a Loader's workers: all that `submit` does but the launches."""
        prepared = self._prepare(batch, options, keep_cells=False)
        job = self._job(prepared, True, disposable=not isinstance(batch, Prepared))
        job = job._replace(
            step_seconds=math.inf if step_seconds is None else step_seconds
        )
        return self._staged(prepared, job)

    def _prepare(
        self,
        batch: BatchLike,
        options: Mapping[str, Any],
        keep: bool = False,
        components: bool = False,
        borrow: bool = False,
        keep_cells: bool = True,
    ) -> Prepared:
        """Checks the options, and plans the batch unless it has a plan that fits."""
        refuse_fork()
        if self._closed:
            raise RuntimeError("[Decoder] The decoder is closed.")
        # Large images are cut up if a GPU might get them. The cores do not mind.
        gpu = self._requested != "cpu" and _devices.gpu_backend()
        piece_samples = BUDGETS[gpu].piece_samples if gpu else _NO_LIMIT
        settings = Settings(self._strict, self._max_samples, piece_samples)
        if not isinstance(batch, Prepared):
            native = gather(batch, borrow)
            checked = _options.check(options, len(native.sources))
            inputs = PlanInputs(native, checked, settings, components, (), keep_cells)
            return self._plan(inputs, keep)
        old = batch._inputs
        checked = old.options | _options.check(options, len(batch))
        inputs = PlanInputs(old.batch, checked, settings)
        same = old.settings == settings and options.keys() <= _options.RUN_OPTIONS
        if same and not batch._plan.discarded:
            return Prepared(inputs, batch._plan)
        return self._plan(inputs, keep=True)

    def _plan(self, inputs: PlanInputs, keep: bool) -> Prepared:
        """`keep` says whether to keep the parses even if the user has no `Image`."""
        resources, began = self._resources, time.perf_counter()
        batch, keep = inputs.batch, keep or inputs.batch.has_images
        options = _options.build(inputs.options, inputs.components)
        causes = dict.fromkeys(inputs.corrupt, CORRUPT_BLOCK)
        resources.limit_tables()
        plan = _core.plan(
            batch,
            options,
            resources.pool,
            *inputs.settings,
            keep,
            causes,
            self._connections,
            self._codecs,
            inputs.keep_cells,
        )
        resources.count(
            parses=plan.parses,
            bytes_read=plan.bytes_read,
            reads=plan.reads,
            rounds=plan.rounds,
        )
        if keep:
            resources.keep_parses(batch)
        resources.lap("plan", began)
        return Prepared(inputs, plan)

    def _job(
        self,
        prepared: Prepared,
        background: bool,
        disposable: bool = False,
        lone: bool = False,
    ) -> Job:
        plan, options = prepared._plan, prepared._inputs.options
        shapes = [shape[1:] if lone else shape for shape in plan.shapes()]
        stream = options.get("stream") or self._stream
        kernel = options.get("kernel") or self._kernel
        return Job(plan, shapes, stream, kernel, background, disposable)

    def _backend_for(self, job: Job) -> Backend:
        """Only the cores have 64-bit arithmetic, whatever back end was asked for."""
        if job.plan.needs_cores:
            return self._cpu
        return self._backend if job.stream is self._stream else self._choose(job.stream)

    def _choose(self, stream: Stream) -> Backend:
        """The back end that decodes for a stream."""
        name, device = _devices.gpu_backend(), _devices.device_of(stream)
        insists_on_gpu = self._requested == name
        if name is None or device.type != _devices.gpu_device().type:
            if name is None or not insists_on_gpu:
                return self._cpu
            device = _devices.gpu_device()
        index = _devices.index_of(device)
        if index not in self._backends:
            gpu = Gpu(self._resources, name, index)
            # Apple's GPU shares the cores' memory.
            cores = Uploading(self._cpu, gpu) if name == "cuda" else self._cpu
            named: dict[str, Backend] = {"cpu": cores, name: gpu}
            backend = named.get(self._requested) or Auto(gpu, cores, self._cpu)
            self._backends[index] = backend
        return self._backends[index]

    def _staged(self, prepared: Prepared, job: Job) -> Staged:
        start = self._backend_for(job).stage(job)
        return Staged(prepared, partial(self._start, prepared, job, start))

    def _start(self, prepared: Prepared, job: Job, start: Start) -> Pending:
        try:
            return Pending(partial(self._finish, prepared, job, start()))
        except GpuFailed:
            return Pending(partial(self._again, prepared._inputs, job))

    def _finish(self, prepared: Prepared, job: Job, finish: Finish) -> Result:
        inputs, plan = prepared._inputs, prepared._plan
        try:
            decoded = finish()
        except GpuFailed:
            return self._again(inputs, job)
        backend, arrays, corrupt, _ = decoded
        errors = dict(prepared._errors)
        causes = {i: cause for i, (_, cause) in plan.warnings().items()}
        if corrupt and not self._strict:
            causes = dict.fromkeys(corrupt, CORRUPT_BLOCK) | causes
        elif corrupt and plan.unchanged_without(corrupt):
            fill = inputs.options.get("fill") or [0]
            arrays = [_transfer.with_fill(arrays[0], corrupt, fill, plan.planar)]
            for i in corrupt:
                errors[i] = CorruptError(prepared._message(i, CORRUPT_BLOCK))
            errors = dict(sorted(errors.items()))
        elif corrupt:  # they have shaped the output, which a failed image must not
            failed = (*inputs.corrupt, *corrupt)
            return self._again(inputs._replace(corrupt=failed), job)
        if self._transfer == "staged":
            arrays = [_transfer.staged(self._resources, array) for array in arrays]
        if plan.type is not plan.written_type:
            arrays = [_transfer.widened(array, DTYPES[plan.type]) for array in arrays]
        if arrays is not decoded.arrays:
            mx.eval(arrays)
        self._resources.count(**{backend: len(prepared) - len(errors)})
        messages = {i: prepared._message(i, causes[i]) for i in sorted(causes)}
        return Result(prepared, arrays, errors, messages)

    def _again(self, inputs: PlanInputs, old: Job) -> Result:
        """Plans and decodes a batch anew, since its first plan may be discarded."""
        prepared = self._plan(inputs, keep=False)
        lone = any(len(shape) == 3 for shape in old.shapes)
        job = self._job(prepared, False, True, lone)
        return self._staged(prepared, job).start().wait()


def _unpickle(on_gpu: bool, arguments: dict[str, Any]) -> Decoder:
    return Decoder(stream=mx.gpu if on_gpu else mx.cpu, **arguments)
