"""`backend="auto"`: the cores or the GPU, whichever has been faster on this machine.

Both give the same bits, so the choice shows only in the time and in `stats()`.
"""

import math
import time
import warnings
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ._backend import Backend, Decoded, Finish, Job, Start
from ._errors import BackendUnavailableError, LimitError
from ._gpu.backend import Gpu

_T = TypeVar("_T")

_TRIALS = 3  # of each back end, since the first ones find cold caches
_CLOSE = 2  # back ends within this factor of each other are timed again...
_PERIOD = 64  # ...once in this many batches


class GpuFailed(Exception):
    """The batch is to be planned and staged again, and will go to the cores."""


class _Timings:
    """The latest seconds for each sample, of batches that are much alike."""

    def __init__(self) -> None:
        self.cores: deque[float] = deque(maxlen=2 * _TRIALS)
        self.gpu: deque[float] = deque(maxlen=2 * _TRIALS)
        self.barred = False  # the GPU has failed on such a batch
        self._batches = self._asked = 0  # in all, and for a trial of the cores

    def settled(self, samples: int) -> bool:
        trials = min(len(self.cores), len(self.gpu))
        if self.barred or not trials:
            return self.barred
        ratio = min(self.cores) / min(self.gpu)
        clear = not 1 / _CLOSE < ratio < _CLOSE
        # A cold start cannot explain so long a time, and another trial costs as much.
        hopeless = ratio > 2 * _CLOSE and min(self.cores) * samples > 0.1
        return trials >= _TRIALS - clear or hopeless

    def choose(self, samples: int) -> tuple[bool, bool]:
        """Whether the next batch goes to the GPU, and whether it is a trial."""
        if self.barred:
            return False, False
        self._batches += 1
        if not self.settled(samples):
            if len(self.gpu) <= len(self.cores):
                return True, True
            # Many may be staged before one is timed, or be dropped and never be.
            self._asked += 1
            overdue = self._batches % _PERIOD == 0
            return self._asked > _TRIALS and not overdue, False
        ratio, turn = min(self.cores) / min(self.gpu), self._batches % _PERIOD
        if 1 / _CLOSE < ratio < _CLOSE and turn >= _PERIOD - 2:
            return turn % 2 == 0, True
        return ratio > 1, False


class Auto:
    """`cores` deliver their pixels to the GPU; `host` leaves the GPU alone."""

    def __init__(self, gpu: Gpu, cores: Backend, host: Backend) -> None:
        self._gpu, self._cores, self._host = gpu, cores, host
        self._timings: defaultdict[tuple[int, ...], _Timings] = defaultdict(_Timings)
        self._has_warned = False

    @property
    def name(self) -> str:
        return self._gpu.name if self._gpu.checks.agrees else "cpu"

    def check(self) -> None:
        """Waits for the GPU's first check, so that `name` is known."""
        with suppress(BackendUnavailableError):
            self._gpu.check()
        self._gpu.checks.warn()

    def warm_up(self, job: Job) -> None:
        """Waits for the job's kernels, and times both back ends on it."""
        with suppress(RuntimeError, LimitError, GpuFailed):
            self._gpu.stage(job)
            timings, samples = self._timings_of(job)
            for _ in range(2 * _TRIALS):
                if self._gpu.checks.agrees and not timings.settled(samples):
                    self.stage(job)()()

    def stage(self, job: Job) -> Start:
        if not self._gpu.checks.agrees:
            self._gpu.checks.warn()
            return self._host.stage(job)
        timings, samples = self._timings_of(job)
        on_gpu, is_trial = self._choose(job, timings, samples)
        began = time.perf_counter()
        start = self._stage_on_gpu(job, timings) if on_gpu else None
        if start:
            timed = is_trial or not job.background
            seconds = time.perf_counter() - began
            return lambda: self._start_on_gpu(start, timings, timed, seconds, samples)
        # A time counts only if it includes the delivery.
        if timings.barred or not self._gpu.can_upload():
            return self._host.stage(job)
        on_cores = self._cores.stage(job)
        return lambda: self._start_on_cores(on_cores, timings, samples)

    def _choose(self, job: Job, timings: _Timings, samples: int) -> tuple[bool, bool]:
        """As `_Timings.choose`, but with the needs of a training loop in mind."""
        if job.step_seconds is None:
            return timings.choose(samples)
        # A trial would time the model's use of the GPU. Besides, uploading the
        # cores' pixels holds up the loop for longer than launching the kernels.
        if self._gpu.name == "cuda":
            return not timings.barred, False
        # On Apple silicon the loop needs the GPU, and has idle cores.
        on_gpu, is_trial = timings.choose(samples)
        cores_lag = min(timings.cores, default=0) * samples > job.step_seconds
        return on_gpu and cores_lag, is_trial

    def _timings_of(self, job: Job) -> tuple[_Timings, int]:
        """Batches are alike if their samples and coded bytes are, within about 40%."""
        workload = job.plan.workload
        key = tuple(int(2 * math.log2(amount + 1)) for amount in workload)
        return self._timings[key], workload[0] + 1

    def _stage_on_gpu(self, job: Job, timings: _Timings) -> Start | None:
        try:
            return self._guarded(lambda: self._gpu.stage_if_ready(job), timings)
        except (GpuFailed, LimitError):
            timings.barred = True
            return None

    def _start_on_gpu(
        self, start: Start, timings: _Timings, timed: bool, staging: float, samples: int
    ) -> Finish:
        began = time.perf_counter()
        finish = self._guarded(start, timings)
        if not timed:
            return lambda: self._guarded(finish, timings)
        # Only by waiting can we know when the GPU is done.
        decoded = self._guarded(finish, timings)
        timings.gpu.append((staging + time.perf_counter() - began) / samples)
        return lambda: decoded

    def _start_on_cores(self, start: Start, timings: _Timings, samples: int) -> Finish:
        finish = self._guarded(start, timings)

        def timed() -> Decoded:
            decoded = self._guarded(finish, timings)
            timings.cores.append(decoded.seconds / samples)
            return decoded

        return timed

    def _guarded(self, step: Callable[[], _T], timings: _Timings) -> _T:
        try:
            return step()
        except RuntimeError as error:  # how MLX and the driver report any failure
            timings.barred = True
            if not self._has_warned:
                self._has_warned = True
                message = f"[decode] The GPU failed: {error} Decoding on the CPU."
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            raise GpuFailed from error
