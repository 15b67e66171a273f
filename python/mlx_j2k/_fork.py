"""A forked child has none of its parent's threads, and any lock may stay held."""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any, TypeVar

import mlx.core as mx

_T = TypeVar("_T")

_forked = _had_session = False


def note_session() -> None:
    """Records that this process has made a `Decoder`, and so may have threads."""
    global _had_session
    _had_session = True


def _after_fork() -> None:
    """Marks a child as unable to decode, unless it comes from a clean fork server.

    multiprocessing's fork server only imports the main script, whereas any other
    parent may have run MLX. Even the server is not clean if the script made a
    `Decoder`, or with MLX's CUDA build, whose import starts the driver.
    """
    global _forked
    caller = sys._getframe().f_back
    module = caller.f_globals.get("__name__") if caller else None
    if _had_session or mx.cuda.is_available() or module != "multiprocessing.forkserver":
        _forked = True


os.register_at_fork(after_in_child=_after_fork)


def is_forked() -> bool:
    return _forked


def refuse_fork() -> None:
    if _forked:
        raise RuntimeError(
            "[decode] MLX hangs in a forked process. Start it with spawn instead, "
            'as in multiprocessing.get_context("spawn"), or use threads.'
        )


class unlocked_cached_property(cached_property[_T]):
    """A `cached_property` without the lock that all instances share in Python 3.11."""

    def __init__(self, function: Callable[[Any], _T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()
