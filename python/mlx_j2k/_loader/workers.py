"""The threads of one pass over the samples.

`ThreadPoolExecutor` will not do: it takes no work once the main thread has ended.
"""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

_T = TypeVar("_T")
_Jobs = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]


class Workers:
    def __init__(self) -> None:
        self.stop = threading.Event()  # for a long job to look at
        self._jobs: _Jobs = SimpleQueue()
        self._threads: list[threading.Thread] = []
        # It also runs at exit, for a pass that was left half done.
        self.close = weakref.finalize(self, _end, self._jobs, self.stop, self._threads)

    def submit(self, job: Callable[[], _T], threads: int) -> Future[_T]:
        """Runs `job` on one of up to `threads` threads, or at once if that is 0."""
        future: Future[_T] = Future()
        if not threads:
            _run(job, future, Exception)
            return future
        self._jobs.put((job, future))
        if len(self._threads) < threads:
            arguments = self._jobs, self.stop
            name = f"mlx_j2k.Loader_{len(self._threads)}"
            thread = threading.Thread(None, _serve, name, arguments, daemon=True)
            self._threads.append(thread)
            thread.start()
        return future


def _run(job: Callable[[], _T], future: Future[_T], kind: type[BaseException]) -> None:
    try:
        future.set_result(job())
    except kind as error:
        future.set_exception(error)


def _serve(jobs: _Jobs, stop: threading.Event) -> None:
    while (work := jobs.get()) and not stop.is_set():
        _run(*work, BaseException)
        del work  # An idle thread holds nothing of a batch.


def _end(jobs: _Jobs, stop: threading.Event, threads: list[threading.Thread]) -> None:
    stop.set()
    for _ in threads:
        jobs.put(None)
    for thread in threads:
        if thread.is_alive() and thread is not threading.current_thread():
            thread.join()
