"""Threads that take jobs from a queue, and end with their owner or at exit.

`ThreadPoolExecutor` will not do: it takes no work once the main thread has ended.
"""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from ._fork import is_forked

_T = TypeVar("_T")
_Jobs = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]


class Workers:
    """`stop` tells the jobs that no one wants their results, so that they end soon."""

    def __init__(self, name: str, stop: Callable[[], None]) -> None:
        self._name = name
        self._jobs: _Jobs = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self.abandon = weakref.finalize(self, _end, self._jobs, self._threads, stop)

    def submit(self, job: Callable[[], _T], threads: int) -> Future[_T]:
        """Runs `job` on one of up to `threads` threads, or at once if that is 0."""
        future: Future[_T] = Future()
        if not threads:
            _run(job, future, Exception)
            return future
        self._jobs.put((job, future))
        if len(self._threads) < threads:
            name = f"{self._name}_{len(self._threads)}"
            thread = threading.Thread(None, _serve, name, [self._jobs], daemon=True)
            self._threads.append(thread)
            thread.start()
        return future

    def finish(self) -> None:
        """Ends the threads once they have done their jobs."""
        _end(self._jobs, self._threads, lambda: None)


def _run(job: Callable[[], _T], future: Future[_T], kind: type[BaseException]) -> None:
    try:
        future.set_result(job())
    except kind as error:
        future.set_exception(error)


def _serve(jobs: _Jobs) -> None:
    while work := jobs.get():
        _run(*work, BaseException)
        del work  # An idle thread holds nothing of a batch.


def _end(
    jobs: _Jobs, threads: list[threading.Thread], stop: Callable[[], None]
) -> None:
    if is_forked():
        return
    stop()
    for _ in threads:
        jobs.put(None)
    for thread in threads:
        if thread.is_alive() and thread is not threading.current_thread():
            thread.join()
