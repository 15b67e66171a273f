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
            if not arrays:
                arrays.extend(self._arrays_for(job))
            return arrays

        if job.background:  # whose thread must not call MLX
            allocate()
        wait = self.start_into(job, allocate)
        return lambda: Decoded("cpu", arrays, *wait())

    def _arrays_for(self, job: Job) -> list[mx.array]:
        began = time.perf_counter()
        try:
            return empty_arrays(job.shapes, job.dtype)
        except MemoryError:
            raise too_large(job.nbytes) from None
        finally:
            self.resources.lap("allocate", began)

    def start_into(
        self, job: Job, buffers: Callable[[], list[Any]]
    ) -> Callable[[], tuple[list[int], float]]:
        """Returns what waits, and gives the corrupt images and the time taken.

        `buffers` is called once the threads have begun on the code-blocks.
        """
        work = partial(self._decode, job, buffers)
        started = self.resources.background.start(work) if job.background else None

        def wait() -> tuple[list[int], float]:
            # Work that has been stopped is done again, by the caller.
            done = (started and started()) or work(_NEVER)
            assert done
            return done

        return wait

    def _decode(
        self, job: Job, buffers: Callable[[], list[Any]], stop: _core.Flag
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
