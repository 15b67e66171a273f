"""Runs a plan on the cores, straight into the memory of new arrays."""

import os
import time
from collections.abc import Callable
from typing import Any

import mlx.core as mx

from . import _core
from ._devices import refuse_fork
from ._empty import empty
from ._prepared import gather
from ._resources import Resources
from ._types import DTYPES, Finish, Shape

_PLAIN = _core.Options()


def simd_level() -> str:
    levels = _core.simd_levels()
    level = os.environ.get("MLX_J2K_SIMD") or levels[-1]
    if level not in levels:
        raise ValueError(
            f"[Decoder] Expected MLX_J2K_SIMD to be one of {levels} on this "
            f"processor, got {level!r}."
        )
    return level


def decode_into(
    resources: Resources,
    plan: _core.Plan,
    buffers: list[Any],
    level: str,
    background: bool,
) -> Callable[[], list[int]]:
    """Returns what waits, and gives the images that have a corrupt block."""

    def work() -> list[int]:
        began = time.perf_counter()
        corrupt = _core.decode_cpu(
            plan, buffers, resources.pool, level, resources.coefficients
        )
        resources.trim_coefficients(resources.cache_limit)
        resources.lap("decode", began)
        return corrupt

    return resources.background.submit(work).result if background else work


def start(
    resources: Resources,
    plan: _core.Plan,
    shapes: list[Shape],
    level: str,
    background: bool,
) -> Finish:
    began = time.perf_counter()
    arrays = [empty(shape, DTYPES[plan.type]) for shape in shapes]
    resources.lap("allocate", began)
    wait = decode_into(resources, plan, arrays, level, background)
    return lambda: (arrays, wait())


def shortcut(
    resources: Resources, batch: object, max_samples: int, level: str
) -> mx.array | None:
    """Decodes one small, sound image from `bytes`. Anything else gives None.

    The session's usual steps take longer than such an image does.
    """
    files = batch if type(batch) is list else [batch]
    if len(files) != 1 or type(files[0]) is not bytes or len(files[0]) > 1 << 15:
        return None
    refuse_fork()
    pool, limit = resources.pool, min(max_samples, 1 << 18)
    plan = _core.plan(gather(files), _PLAIN, pool, True, limit, limit, False, {})
    shapes = plan.shapes()
    if not shapes:
        return None
    array = empty(shapes[0][files is not batch :], DTYPES[plan.type])
    corrupt = _core.decode_cpu(plan, [array], pool, level, resources.coefficients)
    resources.trim_coefficients(resources.cache_limit)
    if corrupt:
        return None
    resources.count(cpu=1, parses=plan.parses)
    return array
