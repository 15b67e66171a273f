"""Runs a plan on the cores, straight into the memory of new arrays."""

import os
import time
from collections.abc import Callable
from typing import Any

from . import _core
from ._empty import empty
from ._resources import Resources
from ._types import DTYPES, Finish, Shape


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
