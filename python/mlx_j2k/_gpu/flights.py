"""The sub-batches that a GPU is working on, each on a stream of its own."""

import threading
from collections.abc import Callable

import mlx.core as mx

from .. import _core
from .._devices import Stream
from .._resources import Resources

MOST_FLIGHTS = 8


class Flight:
    """A sub-batch whose kernels have been launched.

    On CUDA it has the pinned buffer that they read and report to, and on Metal
    the array of their status bytes.
    """

    def __init__(
        self,
        resources: Resources,
        sub_batch: _core.SubBatch,
        last: mx.array,
        status: mx.array | None,
        pinned: memoryview | None,
    ) -> None:
        self._resources = resources
        self._held: tuple[_core.SubBatch, mx.array, mx.array | None] | None
        self._held = sub_batch, last, status
        self._pinned = pinned
        self._done_offset = sub_batch.done_offset
        self._lock = threading.Lock()
        self._outcome: list[int] | RuntimeError = []
        with resources.lock:
            resources.flights.add(self)

    @property
    def has_landed(self) -> bool:
        return not self._held

    @property
    def is_done(self) -> bool:
        """Whether it would land at once. On Metal, only landing can tell."""
        pinned = self._pinned
        return not self._held or bool(pinned and pinned[self._done_offset])

    def land(self, in_passing: bool = False) -> None:
        """Waits, and gives back its buffer. Any thread may, for any reason.

        With `in_passing`, it waits only for the GPU's signal that the work is done.
        It does not wait for MLX, which learns of that a little later.
        """
        with self._lock:
            if not self._held:
                return
            (sub_batch, last, status), pinned = self._held, self._pinned
            try:
                signalled = pinned and sub_batch.await_signal(pinned)
                if not (signalled and in_passing):
                    mx.eval(last)
                reports = pinned[sub_batch.status_offset :] if pinned else status
                if reports is not None:
                    self._outcome = sub_batch.corrupt_images(reports)
            except RuntimeError as error:  # which is for the batch's owner to hear
                self._outcome, pinned = error, None
            self._held = self._pinned = None
        if pinned:
            self._resources.give("pinned", pinned)

    def corrupt_images(self) -> list[int]:
        self.land()
        if isinstance(self._outcome, RuntimeError):
            raise self._outcome
        return self._outcome


class Flights:
    """At most MOST_FLIGHTS sub-batches, which take at most `budget` bytes between them.

    A decode reads no array, and its result is evaluated, so any stream will do.
    Ours let batches overlap, and keep a failure away from the model's stream.
    """

    def __init__(self, device: mx.Device, budget: int) -> None:
        self.device, self._budget = device, budget
        self._lock = threading.Lock()  # only one thread at a time may use a stream
        self._streams: list[mx.Stream] = []
        self._flying: dict[int, tuple[Flight, int]] = {}  # by stream, oldest first

    @property
    def busy(self) -> bool:
        """Whether any sub-batch has not been waited for, as in a stream of batches."""
        return not all(flight.has_landed for flight, _ in list(self._flying.values()))

    def launch(self, size: int, launch: Callable[[Stream], Flight]) -> Flight:
        """Calls `launch` with an idle stream, once there is room for `size` bytes."""
        with self._lock:
            flying = self._flying
            taken = size + sum(its_size for _, its_size in flying.values())
            for index, (flight, its_size) in list(flying.items()):
                if (
                    len(flying) == MOST_FLIGHTS
                    or taken > self._budget
                    or flight.is_done
                ):
                    flight.land(in_passing=True)
                    del flying[index]
                    taken -= its_size
            index = next(i for i in range(MOST_FLIGHTS) if i not in flying)
            if index == len(self._streams):  # MLX never frees one, so they are kept
                self._streams.append(mx.new_thread_unsafe_stream(self.device))
            flight = launch(self._streams[index])
            flying[index] = flight, size
            return flight
