"""What the session asks of a back end: stage a job, start it, and finish it."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import mlx.core as mx

from . import _core
from ._devices import Stream
from ._errors import LimitError
from ._kernel_options import KernelOptions
from ._types import DTYPES, Shape


class Job(NamedTuple):
    """A plan, and how its caller wants it run."""

    plan: _core.Plan
    shapes: list[Shape]  # of each group's array; a lone image has no batch axis
    stream: Stream
    kernel: KernelOptions
    background: bool = False  # whether the caller has other work until it finishes
    disposable: bool = False  # whether no one needs the plan's tables afterwards
    # Only a Loader's job has this: the time of a step of the loop that it feeds.
    step_seconds: float | None = None

    @property
    def dtype(self) -> mx.Dtype:
        return DTYPES[self.plan.written_type]

    @property
    def nbytes(self) -> int:
        return sum(map(math.prod, self.shapes)) * self.dtype.size


class Decoded(NamedTuple):
    backend: str  # the one that did the work
    arrays: list[mx.array]  # evaluated, and one for each group
    corrupt: list[int]  # the images that have a corrupt block, in rising order
    seconds: float = 0  # that the cores worked on it


Finish = Callable[[], Decoded]
Start = Callable[[], Finish]


class Backend(Protocol):
    @property
    def name(self) -> str:
        """`"cpu"`, `"metal"` or `"cuda"`."""

    def stage(self, job: Job) -> Start:
        """Does the host work that needs no MLX stream, in any thread."""


def too_large(size: int) -> LimitError:
    return LimitError(
        f"[decode] The batch would take {size / 2**30:.1f} GiB, which is more "
        "than the device has. Decode fewer images, or use region or reduce."
    )
