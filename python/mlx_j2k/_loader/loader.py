"""Batches for a training loop, prepared ahead of it."""

import copy
import logging
import time
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any, Literal, Unpack

import mlx.core as mx
import numpy as np

from .._decoder import Decoder
from .._default import default_decoder
from .._errors import check_choice
from .._options import Options, takes_options
from .._types import Shape
from .batch import Batch
from .keys import sample_of, stacked
from .options import Indices, OptionTable
from .outputs import Outputs
from .pipeline import Pipeline
from .reader import BatchTransform, Dataset, Reader, Transform

_log = logging.getLogger("mlx_j2k")

_Batches = Generator[Batch, None, None]


class Loader:
    """Iterates over `samples` in batches, reading and decoding ahead of the loop.

    A sample is a source, or a dict with the source in `"image"`, its own
    per-image `"options"`, and any other keys. `"image"` may also be a list of
    slices. A batch is a dict of `"image"`, `"ok"`, `"index"` and those keys:
    numbers stacked, anything else in lists. Each pass is the next epoch. The
    first batch fixes the type of `"image"`.

    Args:
        samples: Anything with a length and an index. Workers index it at once.
        batch_size: Samples in a batch, on each rank.
        shuffle: Whether each epoch has its own order.
        seed: With the epoch, fixes the order and each `rng`.
        drop_last: Whether to leave out a last batch that is short.
        prefetch: Batches that worker threads prepare ahead; 0 uses no threads.
            Up to one fewer are being decoded. By default it is from 2 to 6: as
            many as fit in 1 GiB.
        errors: What a bad image does. `"raise"` ends the epoch at its batch.
            `"fill"` keeps its slot, with `"ok"` false. `"skip"` moves the later
            samples up, so an epoch can have fewer batches than `len()`.
        transform: `transform(sample, rng)` returns the sample to decode. It runs
            in a worker, so it should use NumPy and not MLX.
        batch_transform: `batch_transform(indices, shapes, rng)` returns a dict of
            per-image options for a whole batch, and so costs far less. `shapes`
            has each sample's height and width. It too runs in a worker.
        masks: Keys that hold sources of the image's height and width. They get
            its `region`, `size` and `flip`, keep their values, and fail with it.
        shape: The `(H, W, C)` that each image must come to, or `(D, H, W, C)`
            for slices. Any other is a bad sample.
        group: An `mx.distributed` group, or `(rank, size)`. Its ranks get disjoint
            samples and equally many batches. A rank that skipping leaves a batch
            short repeats its first samples.
        decoder: The session to use, instead of the default one.
        **options: As for `decode`. A per-image value has a row for each sample.
    """

    @takes_options
    def __init__(
        self,
        samples: Dataset,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        prefetch: int | None = None,
        errors: Literal["raise", "fill", "skip"] = "raise",
        transform: Transform | None = None,
        batch_transform: BatchTransform | None = None,
        masks: Sequence[str] = (),
        shape: Sequence[int] | None = None,
        group: mx.distributed.Group | tuple[int, int] | None = None,
        decoder: Decoder | None = None,
        **options: Unpack[Options],
    ) -> None:
        indexable = hasattr(samples, "__len__") and hasattr(samples, "__getitem__")
        if not indexable or isinstance(samples, str | bytes | bytearray):
            raise TypeError(
                "[Loader] Expected a sequence of samples, "
                f"got {type(samples).__name__}."
            )
        check_choice("Loader", "errors", errors, ("raise", "fill", "skip"))
        self._samples = samples
        self._batch_size = size = _at_least(1, "batch_size", batch_size)
        self._shuffle = shuffle
        self._seed = _at_least(0, "seed", seed)
        self._drop_last = drop_last
        self._errors = errors
        self._rank, self._ranks = _rank_and_size(group)
        self._epoch = self._start = self._position = 0
        self._model: dict[str, Any] = {}  # the other keys of a recent good sample
        self._all_ok: dict[int, mx.array] = {}  # by length
        if prefetch is not None:
            prefetch = _at_least(0, "prefetch", prefetch)

        defaults = getattr(samples, "_loader_options", {})
        given = {k: v for k, v in options.items() if v is not None or k not in defaults}
        table = OptionTable({**defaults, **given}, len(samples))
        masks, shape = _masks(masks), _shape(shape, table.shared.get("size"))
        depth = shape[0] if shape and len(shape) == 4 else None
        decoder = default_decoder() if decoder is None else decoder
        sized = shape is not None or table.shared.get("size") is not None
        survives = sized and errors != "raise"
        reader = Reader(
            samples, table, transform, batch_transform, masks, depth, survives, decoder
        )
        votes = survives and size > 1  # A batch of one cannot mix channels.
        self._outputs = Outputs(decoder, table.shared, masks, shape, errors, votes)
        self._pipeline = Pipeline(reader, self._outputs, size, prefetch)

    def __len__(self) -> int:
        """The batches in a whole epoch, which is the same number on every rank."""
        return self._batches_from(0)

    def __iter__(self) -> Generator[dict[str, Any], None, None]:
        epoch, start = self._epoch, self._start
        self._epoch, self._start, self._position = epoch + 1, 0, start
        return self._pass(epoch, start)

    @property
    def position(self) -> int:
        """How many of this rank's samples the loop has passed in this epoch.

        It includes the latest batch and any skipped samples, but none that are
        only prepared ahead.
        """
        return self._position

    def set_epoch(self, epoch: int, start: int = 0) -> None:
        """Makes the next pass that epoch, counted from 0.

        It leaves out this rank's first `start` samples, unread, and so resumes
        from a `position`.
        """
        epoch, start = _at_least(0, "epoch", epoch), _at_least(0, "start", start)
        share = -(-len(self._samples) // self._ranks)
        if start > share:
            raise ValueError(
                f"[Loader] Expected start to be at most {share}, the samples of a "
                f"rank in an epoch, got {start}."
            )
        self._epoch, self._start, self._position = epoch, start, start

    def _batches_from(self, start: int) -> int:
        samples = max(len(self._samples) // self._ranks - start, 0)
        whole, rest = divmod(samples, self._batch_size)
        return whole + (rest > 0 and not self._drop_last)

    def _pass(self, epoch: int, start: int) -> Generator[dict[str, Any], None, None]:
        order = np.arange(len(self._samples))
        if self._shuffle:
            np.random.default_rng([self._seed, epoch, 0]).shuffle(order)
        order = np.ascontiguousarray(order[self._rank :: self._ranks])
        policy = self._skipping if self._errors == "skip" else self._filling
        with closing(policy(order, start, [self._seed, epoch])) as batches:
            for batch in batches:
                arrays = self._arrays(batch)
                # A rank that goes round again has passed all its samples.
                self._position = max(self._position, int(batch.positions.max()) + 1)
                began = time.perf_counter()
                yield arrays
                self._pipeline.steps.append(time.perf_counter() - began)

    def _arrays(self, batch: Batch) -> dict[str, Any]:
        # On CUDA each array made on the host costs 0.1 ms, so "ok" shares one.
        if batch.errors:
            ok = mx.array(batch.ok())
        elif len(batch) in self._all_ok:
            ok = self._all_ok[len(batch)]
        else:
            ok = self._all_ok[len(batch)] = mx.array(batch.ok())
        wide = len(self._samples) > 2**31
        index: Any = batch.indices.astype(np.int64 if wide else np.int32)
        return {
            **batch.pixels,
            "ok": copy.copy(ok),
            "index": mx.array(index),
            **stacked(batch.keys, len(batch), batch.errors, self._model),
        }

    def _filling(self, order: Indices, start: int, seed: list[int]) -> _Batches:
        """Every sample in its slot. A wholly bad batch borrows another's form."""
        waiting: deque[Batch] = deque()
        end = start + self._batches_from(start) * self._batch_size
        with closing(self._pipeline.batches(order[:end], start, seed)) as batches:
            for batch in batches:
                waiting.append(batch)
                self._learn(batch)
                yield from self._filled(waiting)
        if waiting:  # The good samples may all be before `start`.
            with closing(self._pipeline.batches(order[:start], 0, seed)) as batches:
                if not any(map(self._learn, batches)):
                    raise waiting[0].failure("Every sample is bad. ")
            yield from self._filled(waiting)

    def _learn(self, batch: Batch) -> bool:
        if batch.pixels:
            good = int(batch.ok().argmax()) if batch.errors else 0
            self._model = sample_of(batch.keys, good)
        return bool(batch.pixels)

    def _filled(self, waiting: deque[Batch]) -> _Batches:
        while waiting and self._outputs.shaped:
            batch = waiting.popleft()
            batch.pixels = batch.pixels or self._outputs.filled(len(batch))
            yield batch

    def _skipping(self, order: Indices, start: int, seed: list[int]) -> _Batches:
        """The good samples, regrouped after decoding, which alone finds some faults."""
        # By whole batches, so that ranks agree though each has skipped a few.
        size, held = self._batch_size, None
        over = start >= len(self._samples) // self._ranks
        left = 0 if over else len(self) - start // size
        while left:
            failure, any_good = None, False
            with closing(self._pipeline.batches(order, start, seed)) as batches:
                for batch in batches:
                    for i, error in sorted(batch.errors.items()):
                        _log.warning("Skipped sample %d: %s", batch.indices[i], error)
                    if not batch.pixels:
                        failure = failure or batch.failure("Every sample is bad. ")
                        continue
                    any_good, good = True, batch.good()
                    parts = (held.joined(good) if held else good).split(size)
                    full = parts.pop(0) if len(parts[0]) == size else None
                    held = parts[0] if parts else None
                    if full:
                        yield full
                        left -= 1
                        if not left:
                            return
            if failure and not any_good and not start:
                raise failure
            self._position, start = len(order), 0
            # A rank that is batches short goes round again: the others wait for it.
            last = None if self._drop_last else held
            if self._ranks == 1 or (last and left == 1):
                if last:
                    yield last
                return


def _at_least(least: int, name: str, value: Any) -> int:
    if not isinstance(value, int | np.integer):
        raise TypeError(f"[Loader] Expected {name} to be an integer, got {value!r}.")
    if value < least:
        raise ValueError(
            f"[Loader] Expected {name} to be {least} or more, got {value}."
        )
    return int(value)


def _rank_and_size(group: Any) -> tuple[int, int]:
    if group is None:
        return 0, 1
    if hasattr(group, "rank"):
        return group.rank(), group.size()
    if not isinstance(group, tuple | list) or len(group) != 2:
        raise TypeError(
            "[Loader] Expected group to be an mx.distributed group or (rank, size), "
            f"got {group!r}."
        )
    rank = _at_least(0, "the group's rank", group[0])
    return rank, _at_least(rank + 1, "the group's size", group[1])


def _masks(masks: Any) -> tuple[str, ...]:
    keys = (masks,) if isinstance(masks, str) else tuple(dict.fromkeys(masks or ()))
    if taken := {"image", "options", "ok", "index"}.intersection(keys):
        raise ValueError(f"[Loader] The key {taken.pop()!r} cannot be a mask's.")
    return keys


def _shape(shape: Any, size: Any) -> Shape | None:
    if shape is None:
        return None
    if np.shape(shape) not in ((3,), (4,)):
        raise ValueError(
            f"[Loader] Expected shape to be (H, W, C) or (D, H, W, C), got {shape!r}."
        )
    sides = tuple(_at_least(1, "each side of shape", side) for side in shape)
    if size is not None and tuple(size) != sides[-3:-1]:
        raise ValueError(f"[Loader] With size={size}, no image has the shape {sides}.")
    return sides
