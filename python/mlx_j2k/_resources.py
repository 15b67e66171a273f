"""What a session keeps from batch to batch: threads, caches and counts."""

import threading
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from . import _core
from ._background import Background


class Resources:
    def __init__(self, threads: int, cache_limit: int) -> None:
        self.cache_limit = cache_limit
        self.pool = _core.ThreadPool(threads, threading.main_thread().ident or 0)
        self.background = Background()
        weakref.finalize(self, self.background.close, stop=True)  # also at exit
        self._parses = _core.ParseCache()
        self.coefficients = _core.MemoryCache()
        self.kernels: dict[Any, Any] = {}
        self.counts: Counter[str] = Counter()
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.lock = threading.Lock()
        self._free: list[tuple[str, memoryview]] = []
        self._free_bytes = self._parse_bytes = self._coefficient_bytes = 0
        # Work that is on a GPU. Each gives back its buffer when it ends, or "lands",
        # even if its batch was dropped.
        self.flights: weakref.WeakSet[Any] = weakref.WeakSet()

    def count(self, **amounts: int) -> None:
        with self.lock:
            for name, amount in amounts.items():
                self.counts[name] += amount

    def lap(self, stage: str, since: float) -> float:
        """Adds the time `since` to a stage's total, and returns the time now."""
        now = time.perf_counter()
        with self.lock:
            self.seconds[stage] += now - since
        return now

    def take(
        self, kind: str, size: int, allocate: Callable[[int], memoryview]
    ) -> memoryview:
        """A host buffer of at least `size` bytes, reused if possible."""
        with self.lock:
            fitting = [
                (len(buffer), i)
                for i, (its_kind, buffer) in enumerate(self._free)
                if its_kind == kind and len(buffer) >= size
            ]
            if fitting:
                length, index = min(fitting)
                self._free_bytes -= length
                return self._free.pop(index)[1]
        # Few distinct sizes, so that the next batch is likely to fit too.
        step = max(1 << 16, 1 << size.bit_length() >> 3)
        return allocate((size // step + 1) * step)

    def give(self, kind: str, buffer: memoryview) -> None:
        """Keeps a buffer from `take` for reuse, as far as `cache_limit` allows."""
        with self.lock:
            self._free.append((kind, buffer))
            self._free_bytes += len(buffer)
        self._drop_buffers(self.cache_limit)
        if self._parse_bytes + self._free_bytes > self.cache_limit:
            self._trim_parses(self.cache_limit)

    def keep_parses(self, batch: _core.Batch) -> None:
        """Marks this batch's parses as the newest, and frees old ones to make room."""
        room = max(self.cache_limit - self._free_bytes, 0)
        self._parse_bytes = self._parses.touch(batch, room)

    def cached_bytes(self) -> int:
        kept = self._trim_parses(self.cache_limit) + self._free_bytes
        return kept + self.trim_coefficients()

    def trim_coefficients(self) -> int:
        """The CPU's working memory has the room that the other caches leave."""
        self._coefficient_bytes = self.coefficients.trim(self._room())
        return self._coefficient_bytes

    def limit_tables(self) -> None:
        """Gives plans' idle tables the room that the coefficient buffers leave.

        All sessions share those tables, so the latest call sets their limit.
        """
        _core.limit_idle_tables(max(self._room() - self._coefficient_bytes, 0))

    def trim(self) -> None:
        """Frees all that is idle."""
        with self.lock:
            flights = list(self.flights)
        for flight in flights:
            flight.land()
        self._drop_buffers(0)
        self._trim_parses(0)
        self._coefficient_bytes = self.coefficients.trim(0)
        _core.limit_idle_tables(0)

    def close(self) -> None:
        """Ends the threads. A later `wait` does any work on its caller's thread."""
        self.background.close(stop=False)
        self.pool = _core.ThreadPool(1, 0)
        self.cache_limit = 0
        self.trim()
        self.kernels.clear()

    def _room(self) -> int:
        return max(self.cache_limit - self._free_bytes - self._parse_bytes, 0)

    def _trim_parses(self, limit: int) -> int:
        kept = self._parses.trim(max(limit - self._free_bytes, 0))
        self._parse_bytes = kept
        return kept

    def _drop_buffers(self, limit: int) -> None:
        with self.lock:
            while self._free_bytes > limit:
                self._free_bytes -= len(self._free.pop(0)[1])
