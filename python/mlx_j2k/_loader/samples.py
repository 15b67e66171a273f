"""A Loader's samples on their way to the loop, and how skipping regroups them."""

from __future__ import annotations

from dataclasses import dataclass, field

import mlx.core as mx

from .._errors import DecodeError
from .._types import Shape
from .collate import Sample


@dataclass
class Samples:
    indices: list[int] = field(default_factory=list)  # in the data set
    items: list[Sample] = field(default_factory=list)
    image: mx.array | None = None  # until decoded, or if none was good
    errors: dict[int, DecodeError] = field(default_factory=dict)  # by position

    def __len__(self) -> int:
        return len(self.indices)

    def failure(self, preface: str = "") -> DecodeError:
        """The first error, with `errors` by index in the data set."""
        errors = {self.indices[i]: self.errors[i] for i in sorted(self.errors)}
        index, first = next(iter(errors.items()))
        failure = type(first)(f"[Loader] {preface}Sample {index}: {first}")
        failure.errors = errors
        return failure

    def unlike(self, shapes: list[tuple[Shape, int]]) -> ValueError:
        """The error for these shapes, each with a position that has it."""
        found = (f"{shape} at sample {self.indices[i]}" for shape, i in shapes[:4])
        return ValueError(
            f"[Loader] Expected images of one shape, got {', '.join(found)}. "
            "Give size or region (and channels)."
        )

    def good(self) -> Samples:
        if not self.errors:
            return self
        kept = [i for i in range(len(self)) if i not in self.errors]
        return Samples(
            [self.indices[i] for i in kept],
            [self.items[i] for i in kept],
            None if self.image is None else self.image[mx.array(kept)],
        )

    def joined(self, other: Samples) -> Samples:
        if self.image is None or other.image is None:
            return other if self.image is None else self
        indices, items = self.indices + other.indices, self.items + other.items
        ours, theirs = self.image.shape[1:], other.image.shape[1:]
        if ours != theirs:
            raise Samples(indices).unlike([(ours, 0), (theirs, len(self))])
        image = mx.concatenate([self.image, other.image])
        return Samples(indices, items, image)

    def split(self, at: int) -> tuple[Samples, Samples]:
        if self.image is None or at == len(self):
            return self, Samples()
        return (
            Samples(self.indices[:at], self.items[:at], self.image[:at]),
            Samples(self.indices[at:], self.items[at:], self.image[at:]),
        )
