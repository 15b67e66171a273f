"""Keeps batches at each stage: read and staged by workers, then in flight."""

import itertools
import statistics
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from functools import partial

import numpy as np

from .. import _devices
from .._result import Staged
from .._workers import Workers
from .batch import Batch
from .keys import packed
from .options import Indices
from .outputs import Outputs
from .reader import Reader, Reading

# By default, as many batches are prepared ahead as fit in these bytes when
# decoded, within these counts. More than the most do not make a GPU faster.
_AHEAD_BYTES, _LEAST_AHEAD, _MOST_AHEAD = 1 << 30, 2, 6
# A loop whose steps take this many seconds is slower than a GPU's decode.
_SLOW_STEP = 0.01


class _Loading:
    """A worker takes it as far as it may, and the loop's thread does the rest."""

    def __init__(self, batch: Batch, read: Reading | Callable[[], Reading]) -> None:
        self.batch = batch
        self.read = read
        self.staged: list[Staged] = []

    def reading(self) -> Reading:
        if not isinstance(self.read, Reading):
            self.read = self.read()
        return self.read


class Pipeline:
    def __init__(
        self, reader: Reader, outputs: Outputs, batch_size: int, prefetch: int | None
    ) -> None:
        self._reader = reader
        self._outputs = outputs
        self._batch_size = batch_size
        self._prefetch = prefetch
        # The first batches of a cohort each open hundreds of slides, under the GIL.
        # So the very first is made alone, and handed over before the second is due.
        self._is_cold = reader.of_patches
        # The seconds that the loop lately spent on a batch, outside the Loader.
        self.steps: deque[float] = deque(maxlen=5)

    def batches(
        self, order: Indices, start: int, seed: list[int]
    ) -> Generator[Batch, None, None]:
        """Decodes `order[start:]`. An exception waits for its batch's turn."""
        stop = threading.Event()
        workers = Workers("mlx_j2k.Loader", stop.set)
        starts = iter(range(start, len(order), self._batch_size))
        ahead: deque[Future[_Loading]] = deque()
        flying: deque[Callable[[], Batch] | Exception] = deque()

        def top_up(count: int) -> None:
            for at in itertools.islice(starts, max(count - len(ahead), 0)):
                loading = partial(self._load, order, at, seed, stop)
                ahead.append(workers.submit(loading, self._ahead()))

        def upcoming() -> Iterator[Reading]:
            for i in itertools.count():
                top_up(i + max(self._ahead(), 1))
                if i == len(ahead) or ahead[i].exception():
                    return
                yield ahead[i].result().reading()

        def launch() -> None:
            """Waits for a worker only if nothing else would be in flight."""
            if not flying:
                top_up(max(self._ahead(), 1))
            most = max(self._ahead() - 1, 1)
            while ahead and len(flying) < most and (not flying or ahead[0].done()):
                try:
                    flying.append(self._start(ahead.popleft().result()))
                except Exception as error:
                    flying.append(error)

        try:
            if not self._outputs.settled:
                self._outputs.settle(upcoming())
            launch()
            while flying:
                finish = flying.popleft()
                if isinstance(finish, Exception):
                    raise finish
                if not self._is_cold and not (flying and self._in_bursts()):
                    launch()
                batch = finish()
                self._is_cold = False
                del finish  # and with it the batch's sources and plan
                # Last, so that a worker takes the GIL when the model lets go of it.
                top_up(self._ahead())
                yield batch
                if not flying:
                    launch()
        finally:
            workers.abandon()

    def _ahead(self) -> int:
        if self._is_cold:
            return int(self._prefetch != 0)
        if self._prefetch is not None:
            return self._prefetch
        fit = _AHEAD_BYTES // (self._outputs.batch_bytes or _AHEAD_BYTES)
        return min(max(fit, _LEAST_AHEAD), _MOST_AHEAD)

    def _in_bursts(self) -> bool:
        """Whether to launch several batches together, once the last have run out.

        A batch holds up a model's kernels on CUDA for as long as its slowest
        code-block takes. Batches that run together share that time.
        """
        return _devices.gpu_backend() == "cuda" and (self._step() or 0) > _SLOW_STEP

    def _step(self) -> float | None:
        steps = list(self.steps)
        return statistics.median(steps) if steps else None

    def _load(
        self, order: Indices, at: int, seed: list[int], stop: threading.Event
    ) -> _Loading:
        if stop.is_set():
            raise InterruptedError  # No one will ask for this batch.
        indices = order[at : at + self._batch_size].copy()
        batch = Batch(indices, np.arange(at, at + len(indices)))
        loading = _Loading(batch, self._reader.read(indices, seed, stop))
        if isinstance(loading.read, Reading) and self._outputs.settled:
            self._stage(loading)
        return loading

    def _stage(self, loading: _Loading) -> None:
        reading = loading.reading()
        loading.staged = self._outputs.stage(reading, self._step())
        loading.batch.keys = reading.keys
        if not reading.sources.errors:  # else a bad sample's values may not fit
            loading.batch.keys = {
                key: packed(each) for key, each in reading.keys.items()
            }

    def _start(self, loading: _Loading) -> Callable[[], Batch]:
        if not loading.staged:
            self._stage(loading)
        pending = self._outputs.start(loading.staged)
        return partial(self._outputs.finish, loading.batch, loading.reading(), pending)
