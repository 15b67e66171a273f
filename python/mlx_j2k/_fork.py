"""A forked child has none of its parent's threads, and any lock may stay held."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any, TypeVar

_T = TypeVar("_T")

_forks: list[None] = []
os.register_at_fork(after_in_child=lambda: _forks.append(None))


def is_forked() -> bool:
    return bool(_forks)


def refuse_fork() -> None:
    if _forks:
        raise RuntimeError(
            "[decode] MLX hangs in a forked process. Start it with spawn instead, "
            'as in multiprocessing.get_context("spawn"), or use threads.'
        )


class unlocked_cached_property(cached_property[_T]):
    """Without the lock that all instances share in Python 3.11."""

    def __init__(self, function: Callable[[Any], _T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()
