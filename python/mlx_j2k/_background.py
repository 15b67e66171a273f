"""The thread that decodes on the cores between `submit` and `wait`.

Its work can be stopped at any time, since `wait` then does it again. So nothing
waits for a batch that has been interrupted, dropped or left behind at exit.
"""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue

from . import _core
from ._fork import is_forked

# The images that have a corrupt block and the time taken, or None if it was stopped.
Outcome = tuple[list[int], float] | None
Work = Callable[[_core.Flag], Outcome]
_Queued = tuple[Work, _core.Flag, Future[Outcome]]


class Background:
    def __init__(self) -> None:
        self._queue: SimpleQueue[_Queued | None] = SimpleQueue()
        self._stops: set[_core.Flag] = set()
        self._thread = threading.Thread(target=self._serve, name="mlx-j2k", daemon=True)
        self._lock = threading.Lock()
        self._closed = False

    def start(self, work: Work) -> Callable[[], Outcome]:
        """Returns what waits for the work's result."""
        stop = _core.Flag()
        future: Future[Outcome] = Future()
        with self._lock:
            if self._closed:
                return lambda: None
            if self._thread.ident is None:
                self._thread.start()
            self._stops.add(stop)
            self._queue.put((work, stop, future))

        def wait() -> Outcome:
            try:
                return future.result()
            finally:
                stop.set()

        weakref.finalize(wait, stop.set)
        return wait

    def close(self, stop: bool) -> None:
        """Ends the thread, with its work done or else stopped."""
        if is_forked():
            return
        with self._lock:
            self._closed = True
        for flag in self._stops.copy() if stop else ():
            flag.set()
        self._queue.put(None)
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def _serve(self) -> None:
        while self._run(self._queue.get()):
            pass

    def _run(self, queued: _Queued | None) -> bool:
        """A call of its own, so that an idle thread holds nothing of a batch."""
        if queued is None:
            return False
        work, stop, future = queued
        try:
            future.set_result(work(stop))
        except Exception as error:
            future.set_exception(error)
        self._stops.discard(stop)
        return True
