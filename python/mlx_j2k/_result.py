"""Work in flight, and what comes of it."""

import math
import threading
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from ._errors import DecodeError, first_of
from ._fork import refuse_fork
from ._prepared import Prepared
from ._types import Shape


class Group(NamedTuple):
    """The images of one shape: `array[k]` is image `indices[k]` of the batch."""

    array: mx.array
    indices: list[int]


def image_of(array: mx.array, slot: int) -> mx.array:
    if array.dtype == mx.float64:  # which no GPU will even index
        start = slot * math.prod(array.shape[1:])
        return mx.as_strided(array, array.shape[1:], offset=start, stream=mx.cpu)
    return array[slot]


def ragged(shapes: list[Shape], indices: Callable[[int], list[int]]) -> ValueError:
    """The error for a batch that was to be one array."""
    parts = []
    for group, shape in enumerate(shapes[:4]):
        some = indices(group)
        more = ", ..." if len(some) > 4 else ""
        parts.append(f"{shape[1:]} at [{', '.join(map(str, some[:4]))}{more}]")
    return ValueError(
        f"[decode] Expected images of one shape, got {len(shapes)} shapes: "
        f"{'; '.join(parts)}. Give size or region (and channels), or use submit and "
        "its result's groups or images."
    )


class Result:
    """The outcome of a batch. A failed image affects no other.

    `errors` maps the indices of failed images to their `DecodeError`s, and
    `warnings` those of images that `strict=False` let through to messages.
    """

    def __init__(
        self,
        prepared: Prepared,
        arrays: list[mx.array],
        errors: dict[int, DecodeError],
        warnings: dict[int, str],
    ) -> None:
        self._count = len(prepared)
        self.groups = [
            Group(array, prepared._plan.indices(i)) for i, array in enumerate(arrays)
        ]
        self.errors = errors
        self.warnings = warnings

    @property
    def array(self) -> mx.array:
        """The whole batch in input order, with `fill` for a failed image."""
        if not self.groups:
            raise first_of(self.errors)
        if len(self.groups) > 1:
            shapes = [group.array.shape for group in self.groups]
            raise ragged(shapes, lambda i: self.groups[i].indices)
        return self.groups[0].array

    @cached_property
    def images(self) -> list[mx.array | None]:
        """Each image. A failed one is None unless the batch has one shape."""
        refuse_fork()
        images: list[mx.array | None] = [None] * self._count
        for array, indices in self.groups:
            for slot, index in enumerate(indices):
                images[index] = image_of(array, slot)
        mx.eval(images)  # else they would belong to this thread
        return images

    @cached_property
    def ok(self) -> mx.array:
        """Whether each image was decoded, as `(N,)` booleans."""
        ok = np.ones(self._count, bool)
        ok[list(self.errors)] = False
        return mx.array(ok)

    def __repr__(self) -> str:
        shapes = [group.array.shape for group in self.groups]
        return f"Result(shapes={shapes}, failed={sorted(self.errors)})"


class Pending:
    """A batch that is being decoded. Dropping it is safe."""

    def __init__(self, finish: Callable[[], Result]) -> None:
        self._state: Callable[[], Result] | Result = finish
        self._lock = threading.Lock()

    def wait(self) -> Result:
        """Blocks until the pixels are done. Any thread may call it, repeatedly."""
        refuse_fork()
        with self._lock:
            if not isinstance(self._state, Result):
                self._state = self._state()
            return self._state


class Staged(NamedTuple):
    """A batch whose host work is done, and whose back end is chosen."""

    prepared: Prepared
    start: Callable[[], Pending]
