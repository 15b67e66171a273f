"""The thread that decodes on the cores between `submit` and `wait`.

Its work can be stopped at any time, since `wait` then does it again. So nothing
waits for a batch that has been interrupted, dropped or left behind at exit.
"""

import threading
import weakref
from collections.abc import Callable
from functools import partial

from . import _core
from ._fork import is_forked
from ._workers import Workers

# The images that have a corrupt block and the time taken, or None if it was stopped.
Outcome = tuple[list[int], float] | None


class Background:
    def __init__(self) -> None:
        self._stops: set[_core.Flag] = set()
        self._workers = Workers("mlx-j2k", partial(_set_all, self._stops))
        self._lock = threading.Lock()
        self._closed = False

    def start(self, work: Callable[[_core.Flag], Outcome]) -> Callable[[], Outcome]:
        """Returns what waits for the work's result."""
        stop, stops = _core.Flag(), self._stops
        with self._lock:
            if self._closed:
                return lambda: None
            stops.add(stop)
            future = self._workers.submit(partial(work, stop), threads=1)
        future.add_done_callback(lambda _: stops.discard(stop))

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
        if stop:
            self._workers.abandon()
        else:
            self._workers.finish()


def _set_all(flags: set[_core.Flag]) -> None:
    for flag in flags.copy():
        flag.set()
