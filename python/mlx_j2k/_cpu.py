"""The back end that runs a plan on the cores, straight into new arrays."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx

from . import _core, _devices
from ._backend import Decoded, Finish, Job, Start, too_large
from ._empty import empty_arrays
from ._resources import Resources

_NEVER = _core.Flag()
# Outputs of these sizes are allocated while the other threads decode code-blocks.
# For the rest that saves too little to be worth taking the GIL again.
_ALLOCATED_LATE = range(1 << 19, 1 << 25)

_Buffers = list[Any] | Callable[[], list[Any]]


def simd_level() -> str:
    levels = _core.simd_levels()
    level = os.environ.get("MLX_J2K_SIMD") or levels[-1]
    if level not in levels:
        raise ValueError(
            f"[Decoder] Expected MLX_J2K_SIMD to be one of {levels} on this "
            f"processor, got {level!r}."
        )
    return level


class Cpu:
    """A session's cores, at one SIMD level."""

    name = "cpu"

    def __init__(self, resources: Resources, level: str) -> None:
        self.resources = resources
        self.level = level

    def stage(self, job: Job) -> Start:
        if job.nbytes > _devices.host_memory():
            raise too_large(job.nbytes)
        return partial(self._start, job)

    def _start(self, job: Job) -> Finish:
        arrays: list[mx.array] = []

        def allocate() -> list[mx.array]:
            began = time.perf_counter()
            try:
                arrays[:] = empty_arrays(job.shapes, job.dtype)
            except MemoryError:
                raise too_large(job.nbytes) from None
            self.resources.lap("allocate", began)
            return arrays

        # The background thread must not call MLX.
        is_late = not job.background and job.nbytes in _ALLOCATED_LATE
        wait = self.start_into(job, allocate if is_late else allocate())
        return lambda: Decoded("cpu", arrays, *wait())

    def start_into(
        self, job: Job, buffers: _Buffers
    ) -> Callable[[], tuple[list[int], float]]:
        """Returns what waits, and gives the corrupt images and the time taken."""
        work = partial(self._decode, job, buffers)
        started = self.resources.background.start(work) if job.background else None

        def wait() -> tuple[list[int], float]:
            # Work that has been stopped is done again, by the caller.
            done = (started and started()) or work(_NEVER)
            assert done
            return done

        return wait

    def _decode(
        self, job: Job, buffers: _Buffers, stop: _core.Flag
    ) -> tuple[list[int], float] | None:
        resources, began = self.resources, time.perf_counter()
        # A `wait` that Ctrl-C has interrupted may need the plan again.
        discard = job.disposable and not job.background
        corrupt = _core.decode_cpu(
            job.plan,
            buffers,
            resources.pool,
            self.level,
            resources.coefficients,
            stop,
            discard,
        )
        resources.trim_coefficients()
        seconds = resources.lap("decode", began) - began
        return None if corrupt is None else (corrupt, seconds)
