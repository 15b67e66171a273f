"""Threads for work that waits, or that a library does without the GIL."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")


class Threads:
    """Makes calls at once, with at most `limit` under way over all callers.

    Each `map` has threads of its own, which cost little beside its calls. So none
    outlives its work, and a caller that is interrupted need not wait for them.
    """

    def __init__(self, limit: int, name: str) -> None:
        self.limit, self._name = limit, name
        self._slots = threading.Semaphore(limit)

    def map(
        self, function: Callable[[_T], _R], items: Sequence[_T], abandoned: _R
    ) -> list[_R]:
        """`function` should not raise. If it does, that result is `abandoned`."""
        results = [abandoned] * len(items)
        waiting = list(enumerate(items))[::-1]

        def serve() -> None:
            while True:
                with self._slots:
                    try:
                        index, item = waiting.pop()
                    except IndexError:
                        return
                    results[index] = function(item)

        threads: list[threading.Thread] = []
        try:
            while waiting and len(threads) < min(self.limit, len(items)):
                threads.append(
                    threading.Thread(target=serve, name=self._name, daemon=True)
                )
                threads[-1].start()
            for thread in threads:
                thread.join()
        finally:
            waiting.clear()
        return results
