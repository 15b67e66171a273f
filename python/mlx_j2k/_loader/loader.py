"""Batches for a training loop, prepared ahead of it."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, Literal, Protocol

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from .. import _options
from .._decoder import Decoder
from .._default import default_decoder
from .._errors import DecodeError
from .._prepared import Prepared
from .._result import Pending
from .collate import (
    Sample,
    holds_mlx,
    is_per_sample,
    merge_options,
    on_host,
    stack_columns,
)
from .samples import Samples

_log = logging.getLogger("mlx_j2k")

_Order = NDArray[np.int64]
_Batches = Generator[Samples, None, None]
_Loaded = tuple[Samples, Prepared | None]


class _Dataset(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


class Loader:
    """Iterates over `samples` in batches, reading and decoding ahead of the loop.

    A sample is a source, or a dict with the source in `"image"`, its own
    per-image `"options"`, and any other keys. A batch is a dict of `"image"`,
    `"ok"`, `"index"` and those keys: numbers stacked, anything else in lists.
    Each pass is the next epoch. The first batch fixes the type of `"image"`.

    Args:
        samples: Anything with a length and an index. Workers index it at once.
        batch_size: Samples in a batch, on each rank.
        shuffle: Whether each epoch has its own order.
        seed: With the epoch, fixes the order and each sample's `rng`.
        drop_last: Whether to leave out a last batch that is short.
        prefetch: Batches that worker threads prepare ahead; 0 uses no threads.
        errors: What a bad image does. `"raise"` ends the epoch at its batch.
            `"fill"` keeps its slot, with `"ok"` false. `"skip"` moves the later
            samples up, so an epoch can have fewer batches than `len()`.
        transform: `transform(sample, rng)` returns the sample to decode. It runs
            in a worker, so it should use NumPy and not MLX.
        group: Gives the ranks of an `mx.distributed` group disjoint samples and
            equally many batches. A rank that skipping leaves a batch short
            repeats its first samples.
        decoder: The session to use, instead of the default one.
        **options: As for `decode`. A per-image value has a row for each sample.
    """

    def __init__(
        self,
        samples: _Dataset,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        prefetch: int = 2,
        errors: Literal["raise", "fill", "skip"] = "raise",
        transform: Callable[[Any, np.random.Generator], Any] | None = None,
        group: mx.distributed.Group | None = None,
        decoder: Decoder | None = None,
        **options: Any,
    ) -> None:
        indexable = hasattr(samples, "__len__") and hasattr(samples, "__getitem__")
        if not indexable or isinstance(samples, str | bytes | bytearray):
            raise TypeError(
                "[Loader] Expected a sequence of samples, "
                f"got {type(samples).__name__}."
            )
        if errors not in ("raise", "fill", "skip"):
            raise ValueError(
                "[Loader] Expected errors to be 'raise', 'fill' or 'skip', "
                f"got {errors!r}."
            )
        self._samples = samples
        self._batch_size = _at_least(1, "batch_size", batch_size)
        self._shuffle = shuffle
        self._seed = _at_least(0, "seed", seed)
        self._drop_last = drop_last
        self._prefetch = _at_least(0, "prefetch", prefetch)
        self._errors = errors
        self._transform = transform
        self._rank, self._ranks = (
            (0, 1) if group is None else (group.rank(), group.size())
        )
        self._decoder = default_decoder() if decoder is None else decoder
        self._epoch = 0
        self._image_shape: tuple[int, ...] | None = None  # of the latest one

        shared = {name: on_host(value) for name, value in options.items()}
        _options.build(_options.check(shared, len(samples)))  # to refuse them now
        self._dtype: mx.Dtype | None = shared.pop("dtype", None)
        self._dtype_given = self._dtype is not None
        self._rows = {
            name: shared.pop(name)
            for name in list(shared)
            if is_per_sample(name, shared[name]) and len(shared[name]) == len(samples)
        }
        self._shared = shared

    def __len__(self) -> int:
        """The batches in an epoch, which is the same number on every rank."""
        whole, rest = divmod(len(self._samples) // self._ranks, self._batch_size)
        return whole + (rest > 0 and not self._drop_last)

    def __iter__(self) -> Generator[dict[str, Any], None, None]:
        self._epoch += 1
        return self._pass(self._epoch - 1)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that epoch, counted from 0."""
        self._epoch = _at_least(0, "epoch", epoch)

    def _pass(self, epoch: int) -> Generator[dict[str, Any], None, None]:
        order = np.arange(len(self._samples))
        if self._shuffle:
            np.random.default_rng([self._seed, epoch, 0]).shuffle(order)
        policy = self._skipping if self._errors == "skip" else self._filling
        with closing(policy(order[self._rank :: self._ranks], epoch)) as batches:
            for batch in batches:
                ok = [i not in batch.errors for i in range(len(batch))]
                yield {
                    "image": batch.image,
                    "ok": mx.array(ok),
                    "index": mx.array(batch.indices),
                    **stack_columns(batch.items, ok),
                }

    def _filling(self, order: _Order, epoch: int) -> _Batches:
        """Every sample in its slot. A wholly bad batch borrows another's shape."""
        waiting: deque[Samples] = deque()
        order = order[: len(self) * self._batch_size]
        with closing(self._decoded(order, epoch)) as batches:
            for latest in batches:
                waiting.append(latest)
                while waiting and self._image_shape:
                    batch = waiting.popleft()
                    if batch.image is None:
                        shape = (len(batch), *self._image_shape)
                        fill = self._shared.get("fill") or 0
                        batch.image = mx.full(shape, fill, self._dtype)
                    yield batch
        if waiting:
            raise waiting[0].failure("Every sample is bad. ")

    def _skipping(self, order: _Order, epoch: int) -> _Batches:
        """The good samples, regrouped after decoding, which alone finds some faults."""
        left, held = len(self), Samples()
        while left:
            any_good = False
            with closing(self._decoded(order, epoch)) as batches:
                for batch in batches:
                    for i, error in sorted(batch.errors.items()):
                        _log.warning("Skipped sample %d: %s", batch.indices[i], error)
                    any_good |= batch.image is not None
                    held = held.joined(batch.good())
                    if len(held) >= self._batch_size:
                        full, held = held.split(self._batch_size)
                        yield full
                        left -= 1
                        if not left:
                            return
            if not any_good:
                raise batch.failure("Every sample is bad. ")
            # A rank that is batches short goes round again: the others wait for it.
            last = bool(held) and not self._drop_last
            if self._ranks == 1 or (last and left == 1):
                if last:
                    yield held
                return

    def _decoded(self, order: _Order, epoch: int) -> _Batches:
        """Decodes `order` by batches, each while the loop has the one before."""
        size, stop = self._batch_size, threading.Event()
        jobs = (
            partial(self._load, order[at : at + size].tolist(), epoch, stop)
            for at in range(0, len(order), size)
        )
        ahead: deque[Future[_Loaded]] = deque()
        workers = ThreadPoolExecutor(max(self._prefetch, 1), "mlx_j2k.Loader")

        def top_up() -> None:
            for job in islice(jobs, self._prefetch - len(ahead)):
                ahead.append(workers.submit(job))

        def start() -> tuple[Samples, Pending] | None:
            job = ahead.popleft().result if ahead else next(jobs, None)
            return self._submit(*job()) if job else None

        try:
            top_up()
            started = start()
            top_up()
            while started:
                batch = self._finish(*started)
                try:
                    started = start()
                except Exception:
                    yield batch  # the fault is the next batch's
                    raise
                # Last, so that a worker takes the GIL when the model lets go of it.
                top_up()
                yield batch
        finally:
            stop.set()
            workers.shutdown(cancel_futures=True)

    def _load(self, indices: list[int], epoch: int, stop: threading.Event) -> _Loaded:
        """A worker's job. It must not call MLX, so it may leave `_prepare` undone."""
        batch = Samples(indices)
        for position, index in enumerate(indices):
            if stop.is_set():
                return batch, None
            sample = None
            try:
                sample = self._samples[index]
                if self._transform:
                    rng = np.random.default_rng([self._seed, epoch, 1, index])
                    sample = self._transform(_copied(sample), rng)
            except DecodeError as error:  # it opened the image, for its shape, say
                batch.errors[position] = error
                others = sample if isinstance(sample, Mapping) else {}
                sample = {**others, "image": b""}
            batch.items.append(_as_dict(sample, index))
        return batch, None if holds_mlx(batch.items) else self._prepare(batch)

    def _prepare(self, batch: Samples) -> Prepared:
        own = [sample.get("options") or {} for sample in batch.items]
        for name, rows in self._rows.items():
            own = [
                {name: rows[i]} | mine
                for i, mine in zip(batch.indices, own, strict=True)
            ]
        options = merge_options(self._shared, own)
        sources = [sample["image"] for sample in batch.items]
        return self._decoder.prepare(sources, dtype=self._dtype, **options)

    def _submit(
        self, batch: Samples, prepared: Prepared | None
    ) -> tuple[Samples, Pending]:
        if prepared is None:
            prepared = self._prepare(batch)
        options, dtype = prepared._request.options, self._dtype
        if dtype is None or self._dtype_given:
            return batch, self._decoder.submit(prepared)
        scaled = options.get("scale") is not None or options.get("offset") is not None
        if scaled and dtype != mx.float32:
            raise ValueError(
                f"[Loader] The first batch fixed the type as {dtype}, but a later "
                "sample has a scale or offset. Give the Loader a dtype."
            )
        # The workers began before the first batch had fixed the type.
        late: dict[str, Any] = {"dtype": dtype} if options["dtype"] is None else {}
        return batch, self._decoder.submit(prepared, **late)

    def _finish(self, batch: Samples, pending: Pending) -> Samples:
        result = pending.wait()
        batch.errors = result.errors | batch.errors
        if batch.errors and self._errors == "raise":
            raise batch.failure()
        for i, warning in result.warnings.items():
            _log.warning("Sample %d: %s", batch.indices[i], warning)
        if len(result.groups) > 1:
            raise batch.unlike(
                [(g.array.shape[1:], g.indices[0]) for g in result.groups]
            )
        if len(batch.errors) < len(batch):
            batch.image = image = result.array
            self._image_shape, self._dtype = image.shape[1:], image.dtype
        return batch


def _at_least(least: int, name: str, value: Any) -> int:
    if not isinstance(value, int | np.integer):
        raise TypeError(f"[Loader] Expected {name} to be an integer, got {value!r}.")
    if value < least:
        raise ValueError(
            f"[Loader] Expected {name} to be {least} or more, got {value}."
        )
    return int(value)


def _copied(sample: Any) -> Any:
    """So that a transform may edit the dict that it gets, and its options."""
    if not isinstance(sample, dict):
        return sample
    options = sample.get("options")
    return {**sample, "options": dict(options)} if options is not None else dict(sample)


def _as_dict(sample: Any, index: int) -> Sample:
    if sample is None or isinstance(sample, tuple):
        raise TypeError(
            f"[Loader] Expected sample {index} to be a source or a dict with the key "
            f"'image', got {type(sample).__name__}."
        )
    if not isinstance(sample, Mapping):
        return {"image": sample}
    if "image" not in sample:
        raise ValueError(
            f"[Loader] Expected sample {index} to have the key 'image', "
            f"got {list(sample)}."
        )
    if not isinstance(sample.get("options") or {}, dict):
        raise TypeError(f"[Loader] Expected the options of sample {index} in a dict.")
    return sample
