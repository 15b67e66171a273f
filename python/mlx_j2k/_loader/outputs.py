"""Decodes a Loader's readings to arrays whose type and shape do not change."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import mlx.core as mx
import numpy as np

from .._decoder import Decoder
from .._errors import DecodeError, UnsupportedError
from .._prepared import Prepared
from .._result import Pending, Result, Staged
from .._types import DTYPES, Shape
from .batch import Batch, stream_for, unlike
from .options import rows_of
from .reader import Reading

_log = logging.getLogger("mlx_j2k")

# The good samples that settle a type and a count of channels, if bad ones are
# tolerated. So many outvote an odd file or two, however small the batches are.
_QUORUM = 5
_MASK_OPTIONS = ("region", "size", "flip", "layout", "stream", "kernel")


@dataclass
class _Output:
    """The image, or a mask."""

    key: str
    dtype: mx.Dtype | None = None
    # The (H, W, C) that each source must come to, with None for any.
    shape: tuple[int | None, ...] = (None, None, None)
    # The shape of a sample in the latest batch that had a good one.
    latest: Shape | None = None


class Outputs:
    def __init__(
        self,
        decoder: Decoder,
        shared: Mapping[str, Any],
        masks: tuple[str, ...],
        shape: Shape | None,
        errors: str,
        votes: bool,
    ) -> None:
        self._decoder = decoder
        self._errors = errors
        self._fill = 0 if shared.get("fill") is None else shared["fill"]
        self._planar = shared.get("layout") == "NCHW"
        self._dtype_given = shared.get("dtype") is not None
        self._image = _Output("image", shared.get("dtype"))
        if shape:
            self._image.shape = shape[-3:]
        self._all = [self._image, *map(_Output, masks)]
        self._votes = votes  # whether the first samples settle the channels
        self.batch_bytes = 0  # of the latest batch's arrays

    @property
    def settled(self) -> bool:
        """Whether the first samples have fixed all that they fix."""
        return not any(o.dtype is None or self._lacks_channels(o) for o in self._all)

    @property
    def shaped(self) -> bool:
        """Whether a batch has shown what `filled` must make."""
        return self._image.latest is not None

    def settle(self, readings: Iterable[Reading]) -> None:
        """Fixes the types and channels by planning as few of the readings as do."""
        seen, good = [], 0
        for reading in readings:
            for output in self._all:
                # Every image fits float32, and so does every fill.
                dtype = mx.float32 if output.dtype is None else output.dtype
                self._screen(output, reading, self._plan(output, reading, dtype))
            if count := reading.sources.count - len(reading.sources.errors):
                seen.append(reading)
            good += count
            if good >= _QUORUM or self._errors == "raise":
                break
        for output in self._all if seen else ():
            if self._lacks_channels(output):
                self._choose_channels(output, seen)
            if output.dtype is None:
                output.dtype = self._choose_dtype(output, seen)

    def stage(self, reading: Reading, step: float | None) -> list[Staged]:
        """All the host's work for a batch. It calls no MLX."""
        dtype, options = self._image.dtype, reading.options
        staged = [self._stage(self._image, reading, {}, step)]
        scaled = options.get("scale") is not None or options.get("offset") is not None
        scaled |= staged[0].prepared._plan.is_mapped
        if scaled and not self._dtype_given and (dtype or mx.float32) != mx.float32:
            raise ValueError(
                f"[Loader] The first batch fixed the type as {dtype}, but a later "
                "sample has a scale or offset, or DICOM values. "
                "Give the Loader a dtype."
            )
        # A mask cannot drop levels, so it is resized to what the image came to.
        shapes, extra = self._shapes(staged[0].prepared), {}
        if options.get("reduce") is not None and shapes and all(shapes[0]):
            extra = {"size": shapes[0][:2]}
        return staged + [self._stage(o, reading, extra, step) for o in self._all[1:]]

    def start(self, staged: list[Staged]) -> list[Pending]:
        return [self._decoder.submit(cast(Any, each)) for each in staged]

    def finish(self, batch: Batch, reading: Reading, pending: list[Pending]) -> Batch:
        """Waits for the pixels, and puts them and the errors in `batch`."""
        sources, each = reading.sources, reading.sources.depth or 1
        results = [p.wait() for p in pending]
        for output, result in zip(self._all, results, strict=True):
            sources.fail(output.key, result.errors)
        batch.errors = sources.errors
        if batch.errors and self._errors == "raise":
            raise batch.failure()
        for result in results:
            for at, warning in result.warnings.items():
                _log.warning("Sample %d: %s", batch.indices[at // each], warning)
        if len(batch.errors) < len(batch):
            for output, result in zip(self._all, results, strict=True):
                array = self._array(output, result, batch, sources.depth)
                batch.pixels[output.key] = array
                output.latest, output.dtype = array.shape[1:], array.dtype
            self.batch_bytes = sum(array.nbytes for array in batch.pixels.values())
        return batch

    def filled(self, count: int) -> dict[str, mx.array]:
        """The arrays of a batch whose samples are all bad."""
        arrays = {}
        for output in self._all:
            assert output.latest is not None and output.dtype is not None
            fill, stream = self._fill_of(output), stream_for(output.dtype)
            arrays[output.key] = mx.full((count, *output.latest), fill, stream=stream)
        mx.eval(arrays)
        return arrays

    def _lacks_channels(self, output: _Output) -> bool:
        return self._votes and output.shape[2] is None

    def _options(
        self, output: _Output, reading: Reading, dtype: mx.Dtype | None
    ) -> dict[str, Any]:
        options = reading.options
        if output is not self._image:
            options = {name: options.get(name) for name in _MASK_OPTIONS}
            options["resample"] = "nearest"
        return options | {"dtype": dtype}

    def _shapes(self, prepared: Prepared) -> list[Shape]:
        """The (H, W, C) of each group."""
        shapes = prepared._plan.shapes()
        return [(*s[2:], s[1]) if self._planar else s[1:] for s in shapes]

    def _plan(
        self, output: _Output, reading: Reading, dtype: mx.Dtype | None
    ) -> Prepared:
        """Leaves `Image`s in the reading, so that nothing is parsed twice."""
        sources, options = reading.sources, self._options(output, reading, dtype)
        prepared = self._decoder.prepare(sources.to_plan(output.key), **options)
        sources.lists[output.key] = list(prepared)
        return prepared

    def _screen(self, output: _Output, reading: Reading, prepared: Prepared) -> bool:
        """Notes the bad samples. True if some are so only by their shape."""
        odd: dict[int, DecodeError] = {}
        for group, shape in enumerate(self._shapes(prepared)):
            pairs = zip(output.shape, shape, strict=True)
            if (wanted := tuple(a or b for a, b in pairs)) != shape:
                by = "shape is" if output.shape[0] else "the first samples come to"
                message = f"It comes to {shape}, but {by} {wanted}."
                for at in set(prepared._plan.indices(group)) - prepared._errors.keys():
                    odd[at] = UnsupportedError(message)
        reading.sources.fail(output.key, prepared._errors | odd)
        return bool(odd)

    def _choose_channels(self, output: _Output, readings: list[Reading]) -> None:
        plans = [self._plan(output, reading, mx.float32) for reading in readings]
        votes: Counter[int] = Counter()
        for prepared in plans:
            for group, shape in enumerate(self._shapes(prepared)):
                members = set(prepared._plan.indices(group))
                votes[shape[2]] += len(members - prepared._errors.keys())
        output.shape = (None, None, max(votes, key=votes.__getitem__, default=None))
        for reading, prepared in zip(readings, plans, strict=True):
            self._screen(output, reading, prepared)

    def _choose_dtype(
        self, output: _Output, readings: list[Reading]
    ) -> mx.Dtype | None:
        """The first batch's type, unless most of the samples do not fit it."""

        def holds(dtype: mx.Dtype) -> int:
            plans = (self._plan(output, reading, dtype) for reading in readings)
            return sum(len(prepared) - len(prepared._errors) for prepared in plans)

        for reading in readings:
            try:
                prepared = self._plan(output, reading, None)
            except ValueError:  # It cannot hold the fill. If none can, `stage` says so.
                continue
            dtype = DTYPES[prepared._plan.type]
            if len(prepared._errors) < len(prepared) and (
                reading is readings[-1] or 2 * holds(dtype) >= holds(mx.float32)
            ):
                return dtype
        return None

    def _stage(
        self,
        output: _Output,
        reading: Reading,
        extra: dict[str, Any],
        step: float | None,
    ) -> Staged:
        """Stages it again whenever it turns out to hold odd samples."""
        options = self._options(output, reading, output.dtype) | extra
        while True:
            try:
                staged = self._decoder._stage(
                    reading.sources.to_plan(output.key), options, step
                )
            except DecodeError:
                if self._errors == "raise" or not self._blame(output, reading, options):
                    raise
            else:
                if not self._screen(output, reading, staged.prepared):
                    return staged

    def _blame(
        self, output: _Output, reading: Reading, options: dict[str, Any]
    ) -> bool:
        """Finds the sources, if any, for which a back end refuses a whole batch."""
        if self._screen(output, reading, self._plan(output, reading, output.dtype)):
            return True
        sources, errors = reading.sources.live(output.key), {}
        for at, source in enumerate(sources):
            try:
                self._decoder._stage([source], rows_of(options, len(sources), [at]))
            except DecodeError as error:
                errors[at] = error
        known = len(reading.sources.errors)
        reading.sources.fail(output.key, errors)
        return len(reading.sources.errors) > known

    def _array(
        self, output: _Output, result: Result, batch: Batch, depth: int | None
    ) -> mx.array:
        each = depth or 1
        if len(result.groups) > 1:
            raise unlike(
                [group.array.shape[1:] for group in result.groups],
                [batch.indices[group.indices[0] // each] for group in result.groups],
            )
        array = decoded = result.array
        stream = stream_for(array.dtype)
        if depth:
            shape = (len(batch), depth, *array.shape[1:])
            array = mx.reshape(array, shape, stream=stream)
        # Where a sample failed by another slice or by a mask, this one has pixels.
        if self._errors == "fill" and len(result.errors) < len(batch.errors) * each:
            ok = mx.array(batch.ok().reshape(-1, *[1] * (array.ndim - 1)))
            array = mx.where(ok, array, self._fill_of(output), stream=stream)
        if array is not decoded:
            mx.eval(array)  # else it would belong to this thread
        return array

    def _fill_of(self, output: _Output) -> mx.array:
        fill = np.asarray(self._fill if output is self._image else 0, np.float64)
        return mx.array(fill.reshape((-1, 1, 1) if self._planar else -1), output.dtype)
