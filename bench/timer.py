import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Timer:
    rounds: int
    seconds: float

    def __call__(self, work: Callable[[], Any]) -> tuple[float, Any]:
        """The median milliseconds after a warm-up, and the last round's result."""
        result = work()
        times: list[float] = []
        while len(times) < self.rounds or sum(times) < self.seconds:
            del result
            start = time.perf_counter()
            result = work()
            times.append(time.perf_counter() - start)
        return 1e3 * statistics.median(times), result
