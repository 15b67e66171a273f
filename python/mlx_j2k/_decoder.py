"""The decoder session."""

import math
import os
import time
import warnings
from typing import Any, Self

import mlx.core as mx

from . import _core, _devices, _image, _options, _transfer
from ._cpu import Cpu, simd_level
from ._devices import Stream, StreamLike
from ._errors import BackendUnavailableError, LimitError, first_of
from ._fork import is_forked, refuse_fork
from ._gpu import launches, self_check, upload
from ._image import Image, Source, is_source
from ._kernel_options import KernelOptions, check_kernel
from ._prepared import Batch, Prepared, Settings, gather
from ._resources import Resources
from ._result import Pending, Result, image_of, ragged
from ._types import DTYPES, Finish

_BACKENDS = ("cpu", "metal", "cuda")
_COUNTS = "parses launches kernel_hits kernel_misses staged_bytes bytes_read".split()
_CORRUPT_BLOCK = "an HT code-block is corrupt"
_NO_OPTIONS = _options.build({})
_NO_LIMIT = 2**62


def _one_of(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(
            f"[Decoder] Expected {name} to be one of {choices}, got {value!r}."
        )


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
        backend: `"auto"` follows the stream's device; `"cpu"`, `"metal"` and
            `"cuda"` insist.
        stream: An MLX stream or device; by default, the default device.
        threads: Host threads; by default, one for each core.
        strict: If false, damaged images decode as far as they go, with a warning.
        transfer: `"staged"` copies each result through a host buffer into a new
            array; `"auto"` leaves the pixels where they were written.
        kernel: Options for the GPU kernels.
        max_samples: The most samples in one image's decoded region.
        cache_limit: The most bytes of idle buffers and kept parses.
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
    ) -> None:
        if stream is None and isinstance(backend, StreamLike):
            backend, stream = "auto", backend
        _one_of("backend", backend, ("auto", *_BACKENDS))
        _one_of("transfer", transfer, ("auto", "staged"))
        if not isinstance(strict, bool):
            raise TypeError(f"[Decoder] Expected strict to be a bool, got {strict!r}.")
        self._requested = backend
        self._threads = threads
        if threads is not None:
            self._threads = _integer("threads", threads, 1, 1024)
        self._strict = strict
        self._transfer = transfer
        self._kernel = check_kernel(kernel)
        self._max_samples = _integer("max_samples", max_samples, 1, _NO_LIMIT)
        self._cache_limit = _integer("cache_limit", cache_limit, 0, _NO_LIMIT)
        insists_on_gpu = backend in ("metal", "cuda")
        if insists_on_gpu and backend != _devices.gpu_backend():
            raise BackendUnavailableError(
                f"[Decoder] MLX has no {backend} back end on this machine."
            )
        if stream is None:
            stream = _devices.gpu_device() if insists_on_gpu else mx.default_device()
        self._stream = _devices.check_stream(stream)
        self._resources = Resources(self._threads or _cores(), self._cache_limit)
        self._cpu = Cpu(self._resources, simd_level())
        self._closed = False
        if insists_on_gpu:
            self._route(self._stream)
        on_host = self.device.type == mx.cpu and self._expected(self._stream) == "cpu"
        self._direct = on_host and transfer == "auto"

    @property
    def device(self) -> mx.Device:
        """The device of the session's stream."""
        return _devices.device_of(self._stream)

    @property
    def backend(self) -> str:
        """`"cpu"`, `"metal"` or `"cuda"`: where the session decodes."""
        return self._route(self._stream)[0]

    def decode(self, batch: Batch, **options: Any) -> mx.array:
        """Decodes a batch to one array: `(N, H, W, C)`, or `(H, W, C)` for a source.

        Raises:
            DecodeError: Of the first failed image's kind.
            ValueError: If the images' shapes differ.
        """
        if self._direct and not options and not self._closed:
            array = self._cpu.shortcut(batch, self._max_samples)
            if array is not None:
                return array
        prepared = self._prepare(batch, options)
        shapes = prepared._shapes()
        if len(shapes) > 1 and not prepared._errors:
            raise ragged(shapes, prepared._plan.indices)
        prepared._lone = not isinstance(batch, list) and is_source(batch)
        return self._array(prepared)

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
        mosaic = isinstance(source, Image) and source._native.is_mosaic
        if mosaic:
            options |= {"color": "raw", "layout": "NCHW"}
        prepared = self._prepare([source], options, components=not mosaic)
        whole, start = self._array(prepared)[0], 0
        planes: list[mx.array] = []
        for height, width, kind, dy, dx in prepared._batch.image(0).components(
            int(reduce or 0)
        ):
            if mosaic:  # its cells' components have been replicated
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

    def prepare(self, batch: Batch, **options: Any) -> Prepared:
        """Reads, parses and plans a batch, in any thread, to be decoded later."""
        return self._prepare(batch, options, keep=True)

    def submit(self, batch: Batch, **options: Any) -> Pending:
        """Starts decoding a batch, which may be ragged or have bad images."""
        return self._start(self._prepare(batch, options), background=True)

    def warmup(self, batch: Batch, **options: Any) -> None:
        """Makes the kernels, threads and buffers that a batch like this needs."""
        self.submit(batch, **options).wait()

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
        self._resources.trim(0)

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
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.device.type == mx.gpu, self._arguments())

    def __repr__(self) -> str:
        closed = ", closed" if self._closed else ""
        return (
            f"Decoder(backend={self._expected(self._stream)!r}, device={self.device}, "
            f"threads={self._threads or _cores()}, simd={self._cpu.level!r}, "
            f"strict={self._strict}, transfer={self._transfer!r}{closed})"
        )

    def _expected(self, stream: Stream) -> str:
        """The back end for a stream, as far as is known without running MLX."""
        if self._requested != "auto":
            return self._requested
        backend = _devices.gpu_backend()
        on_gpu = (
            backend and _devices.device_of(stream).type == _devices.gpu_device().type
        )
        return backend if backend and on_gpu and self_check.may_work(backend) else "cpu"

    def _route(self, stream: Stream) -> tuple[str, Stream]:
        """The back end for a stream, and the stream to run it on."""
        backend = self._expected(stream)
        if backend == "cpu":
            return backend, stream
        refuse_fork()
        if _devices.device_of(stream).type != _devices.gpu_device().type:
            stream = _devices.gpu_device()
        stream = _devices.usable(stream)
        if not self_check.works(backend, stream, insist=self._requested != "auto"):
            backend = "cpu"
        return backend, stream

    def _stream_of(self, checked: dict[str, Any]) -> Stream:
        stream = checked.get("stream")
        return self._stream if stream is None else _devices.check_stream(stream)

    def _settings(self, backend: str) -> Settings:
        pieces = (
            _NO_LIMIT if backend == "cpu" else launches.BUDGETS[backend].piece_samples
        )
        return Settings(self._strict, self._max_samples, pieces)

    def _prepare(
        self,
        batch: Batch,
        options: dict[str, Any],
        keep: bool = False,
        components: bool = False,
    ) -> Prepared:
        refuse_fork()
        if self._closed:
            raise RuntimeError("[Decoder] The decoder is closed.")
        began = time.perf_counter()
        if isinstance(batch, Prepared):
            native, checked, keep = batch._batch, batch._checked, True
        else:
            native, checked = gather(batch), {}
        checked = checked | _options.check(options, len(native.sources))
        if checked.get("kernel") is not None:
            check_kernel(checked["kernel"])
        settings = self._settings(self._expected(self._stream_of(checked)))
        if (
            isinstance(batch, Prepared)
            and batch._settings == settings
            and options.keys() <= {"stream", "kernel"}
        ):
            return Prepared(native, checked, batch._options, settings, batch._plan)
        built = _options.build(checked, components) if checked else _NO_OPTIONS
        prepared = self._plan(native, checked, built, settings, keep)
        self._resources.lap("plan", began)
        return prepared

    def _plan(
        self,
        batch: _core.Batch,
        checked: dict[str, Any],
        options: _options.Options,
        settings: Settings,
        keep: bool = False,
        corrupt: list[int] | None = None,
    ) -> Prepared:
        resources = self._resources
        keep = keep or batch.has_images
        causes = dict.fromkeys(corrupt or (), _CORRUPT_BLOCK)
        plan = _core.plan(
            batch, options.native, resources.pool, *settings, keep, causes
        )
        resources.count(parses=plan.parses, bytes_read=plan.bytes_read)
        if keep:
            resources.keep_parses(batch)
        return Prepared(batch, checked, options, settings, plan)

    def _replan(
        self, old: Prepared, settings: Settings, corrupt: list[int] | None = None
    ) -> Prepared:
        return self._plan(
            old._batch, old._checked, old._options, settings, True, corrupt
        )

    def _array(self, prepared: Prepared) -> mx.array:
        result = self._start(prepared, background=False).wait()
        if result.errors:
            raise first_of(result.errors)
        array = result.array
        if prepared._lone and array.ndim == 4:
            array = image_of(array, 0)
            mx.eval(array)
        for message in result.warnings.values():
            warnings.warn(message, stacklevel=3)
        return array

    def _start(self, prepared: Prepared, background: bool) -> Pending:
        backend, stream = self._route(self._stream_of(prepared._checked))
        if prepared._settings != self._settings(backend):
            prepared = self._replan(prepared, self._settings(backend))
        run = self._run(prepared, backend, stream, background)

        def finish() -> Result:
            final, (arrays, corrupt) = prepared, run()
            failed: list[int] = []
            while corrupt and self._strict:
                # Again without them, since they may have shaped the output.
                failed += corrupt
                final = self._replan(final, final._settings, failed)
                arrays, corrupt = self._run(final, backend, stream, False)()
            self._resources.count(**{backend: len(final) - len(final._errors)})
            return self._result(final, arrays, corrupt)

        return Pending(finish)

    def _run(
        self, prepared: Prepared, backend: str, stream: Stream, background: bool
    ) -> Finish:
        plan, shapes = prepared._plan, prepared._shapes()
        size = sum(map(math.prod, shapes)) * DTYPES[plan.type].size
        memory = _devices.HOST_MEMORY
        if backend != "cpu":
            memory = _devices.memory_of(_devices.device_of(stream))
        if size > memory:
            raise LimitError(
                f"[decode] The batch would take {size / 2**30:.1f} GiB, which is more "
                "than the device has. Decode fewer images, or use region or reduce."
            )
        kernel = prepared._checked.get("kernel") or self._kernel
        if backend == "cpu":
            shapes = [shape[prepared._lone :] for shape in shapes]
            if self._requested == "cpu" and upload.helps(stream, size):
                return upload.start(self._cpu, plan, shapes, background, stream, kernel)
            return self._cpu.start(plan, shapes, background)
        gpu = launches.Gpu(self._resources, backend, _devices.usable(stream), kernel)
        return gpu.start(plan, shapes, prepared._options.planar)

    def _result(
        self, prepared: Prepared, arrays: list[mx.array], corrupt: list[int]
    ) -> Result:
        cast = prepared._options.cast
        if self._transfer == "staged":
            arrays = [_transfer.staged(self._resources, array) for array in arrays]
        if cast:
            arrays = [_transfer.widened(array, cast) for array in arrays]
        if cast or self._transfer == "staged":
            mx.eval(arrays)
        causes = dict.fromkeys(corrupt, _CORRUPT_BLOCK)
        causes.update((i, cause) for i, (_, cause) in prepared._plan.warnings().items())
        messages = {i: prepared._message(i, causes[i]) for i in sorted(causes)}
        return Result(prepared, arrays, messages)


def _unpickle(on_gpu: bool, arguments: dict[str, Any]) -> Decoder:
    return Decoder(stream=mx.gpu if on_gpu else mx.cpu, **arguments)
