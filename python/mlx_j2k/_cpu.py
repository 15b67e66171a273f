"""Runs a plan on the cores, straight into the memory of new arrays."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx

from . import _core
from ._empty import empty
from ._fork import refuse_fork
from ._prepared import gather
from ._resources import Resources
from ._types import DTYPES, Finish, Shape

_PLAIN = _core.Options()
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

    def __init__(self, resources: Resources, level: str) -> None:
        self.resources = resources
        self.level = level

    def start(self, plan: _core.Plan, shapes: list[Shape], background: bool) -> Finish:
        began = time.perf_counter()
        arrays = [empty(shape, DTYPES[plan.type]) for shape in shapes]
        self.resources.lap("allocate", began)
        wait = self.start_into(plan, arrays, background)
        return lambda: (arrays, wait())

    def start_into(
        self, plan: _core.Plan, buffers: list[Any], background: bool
    ) -> Callable[[], list[int]]:
        """Returns what waits, and gives the images that have a corrupt block."""
        work = partial(self._decode, plan, buffers)
        started = self.resources.background.start(work) if background else None

        def wait() -> list[int]:
            corrupt = started() if started else None
            if corrupt is None:
                corrupt = work(_NEVER)
            return corrupt or []

        return wait

    def shortcut(self, batch: object, max_samples: int) -> mx.array | None:
        """Decodes one small, sound image from `bytes`. Anything else gives None.

        The session's usual steps take longer than such an image does.
        """
        files = batch if type(batch) is list else [batch]
        if len(files) != 1 or type(files[0]) is not bytes or len(files[0]) > 1 << 15:
            return None
        refuse_fork()
        pool, limit = self.resources.pool, min(max_samples, 1 << 18)
        plan = _core.plan(gather(files), _PLAIN, pool, True, limit, limit, False, {})
        shapes = plan.shapes()
        if not shapes:
            return None
        array = empty(shapes[0][files is not batch :], DTYPES[plan.type])
        if self._decode(plan, [array], _NEVER):
            return None
        self.resources.count(cpu=1, parses=plan.parses)
        return array

    def _decode(
        self, plan: _core.Plan, buffers: list[Any], stop: _core.Flag
    ) -> list[int] | None:
        resources, began = self.resources, time.perf_counter()
        corrupt = _core.decode_cpu(
            plan, buffers, resources.pool, self.level, resources.coefficients, stop
        )
        resources.trim_coefficients(resources.cache_limit)
        resources.lap("decode", began)
        return corrupt
