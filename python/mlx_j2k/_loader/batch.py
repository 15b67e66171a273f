"""A batch on its way to the loop, and how skipping regroups batches."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from .._errors import DecodeError
from .._types import Shape
from .keys import ABSENT, Column, Keys
from .options import Indices, take


def stream_for(dtype: mx.Dtype) -> mx.Device | None:
    """No GPU will even index float64."""
    return mx.Device(mx.cpu) if dtype == mx.float64 else None


@dataclass
class Batch:
    """Whatever has an entry for each sample. A *slot* is a place in a batch."""

    indices: Indices  # in the data set
    positions: Indices  # in this rank's order for the epoch
    keys: Keys = field(default_factory=dict)
    errors: dict[int, DecodeError] = field(default_factory=dict)  # by slot
    # The image and the masks, once decoded, unless every sample is bad.
    pixels: dict[str, mx.array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.indices)

    def ok(self) -> NDArray[Any]:
        ok = np.ones(len(self), bool)
        ok[list(self.errors)] = False
        return ok

    def failure(self, preface: str = "") -> DecodeError:
        """The first error, with `errors` by index in the data set."""
        errors = {int(self.indices[i]): self.errors[i] for i in sorted(self.errors)}
        index, first = next(iter(errors.items()))
        failure = type(first)(f"[Loader] {preface}Sample {index}: {first}")
        failure.errors = errors
        return failure

    def good(self) -> Batch:
        """Its arrays may be lazy, as may those of `joined`. `split` evaluates them."""
        if not self.errors:
            return self
        slots = np.flatnonzero(self.ok())
        pixels = {
            key: mx.take(array, mx.array(slots), 0, stream=stream_for(array.dtype))
            for key, array in self.pixels.items()
        }
        return self._part(slots, pixels)

    def joined(self, other: Batch) -> Batch:
        """Two batches of good samples as one."""
        pixels = {}
        for key, ours in self.pixels.items():
            both = [ours, other.pixels[key]]
            shapes = [array.shape[1:] for array in both]
            if shapes[0] != shapes[1]:
                raise unlike(shapes, [self.indices[0], other.indices[0]])
            pixels[key] = mx.concatenate(both, stream=stream_for(ours.dtype))
        return Batch(
            np.concatenate([self.indices, other.indices]),
            np.concatenate([self.positions, other.positions]),
            {k: [*self._column(k), *other._column(k)] for k in self.keys | other.keys},
            pixels=pixels,
        )

    def split(self, size: int) -> list[Batch]:
        """The first `size` of these good samples, and the rest if there are any."""
        parts = [self]
        if len(self) > size:
            halves = {
                key: mx.split(array, [size], stream=stream_for(array.dtype))
                for key, array in self.pixels.items()
            }
            parts = [
                self._part(slots, {key: pair[i] for key, pair in halves.items()})
                for i, slots in enumerate(np.split(np.arange(len(self)), [size]))
            ]
        mx.eval([part.pixels for part in parts])  # else they belong to this thread
        return parts

    def _column(self, key: str) -> Column:
        return self.keys.get(key, [ABSENT] * len(self))

    def _part(self, slots: Indices, pixels: dict[str, mx.array]) -> Batch:
        keys = {key: take(column, slots) for key, column in self.keys.items()}
        return Batch(self.indices[slots], self.positions[slots], keys, pixels=pixels)


def unlike(shapes: list[Shape], indices: list[int]) -> ValueError:
    """The error for these shapes, each with a sample that has it."""
    found = [f"{s} at sample {i}" for s, i in zip(shapes, indices, strict=True)]
    return ValueError(
        f"[Loader] Expected images of one shape, got {', '.join(found[:4])}. Give size "
        "or region (and channels), or Loader(shape=), which makes any other shape a "
        "bad sample."
    )
