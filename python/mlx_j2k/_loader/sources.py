"""A batch's sources: the image and masks of each sample, which fail together."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._decoder import Decoder
from .._errors import DecodeError, UnsupportedError
from .._image import _SOURCE_TYPES, Image
from .._prepared import gather
from .keys import ABSENT
from .options import Indices


class Sources:
    """For each key a flat list of sources: `depth` for each sample, or else one."""

    def __init__(
        self,
        given: Mapping[str, list[Any]],
        indices: Indices,
        errors: Mapping[int, DecodeError],
        depth: int | None,
    ) -> None:
        self.count = len(indices)
        self.errors = dict(errors)  # by slot
        self.depth = depth
        # By key: the batch whose shapes have been read.
        self._opened: dict[str, _core.Batch] = {}
        kinds = set(map(type, chain.from_iterable(given.values())))
        if depth or type(ABSENT) in kinds or any(map(_is_stack, kinds)):
            given = self._flattened(given, indices)
            kinds = set(map(type, chain.from_iterable(given.values())))
        self.lists = {key: list(sources) for key, sources in given.items()}
        # A batch may be planned more than once, but a file object reads only once.
        if any(hasattr(kind, "read") for kind in kinds):
            for sources in self.lists.values():
                sources[:] = [
                    Image._of(s) if hasattr(s, "read") else s for s in sources
                ]

    def live(self, key: str) -> list[Any]:
        """With nothing to read in place of the bad samples."""
        sources, each = self.lists[key], self.depth or 1
        for slot in self.errors:
            sources[slot * each : (slot + 1) * each] = [b""] * each
        return sources

    def to_plan(self, key: str) -> Any:
        """The same as `live`, but it reuses any bytes that `shapes` has read."""
        opened = self._opened.pop(key, None)
        return self.live(key) if self.errors or opened is None else opened

    def fail(self, key: str, errors: Mapping[int, DecodeError]) -> None:
        """Marks the samples of these sources as bad. A sample's first error stays."""
        for at, error in sorted(errors.items()):
            slot, part = divmod(at, self.depth or 1)
            where = [] if key == "image" else [repr(key)]
            where += [f"slice {part}"] if self.depth else []
            if where:
                error = type(error)(f"In {', '.join(where)}: {error}")
            self.errors.setdefault(slot, error)

    def shapes(self, decoder: Decoder, key: str) -> NDArray[np.int64]:
        """Each source's height and width, by its headers. Those unread fail."""
        sources, errors = self.live(key), {}
        batch = gather(self.to_plan(key))
        shapes = batch.shapes(decoder._resources.pool, decoder._connections)
        if shapes.all():
            self._opened[key] = batch
        for at in np.flatnonzero(shapes[:, 0] == 0).tolist():
            try:
                shapes[at] = Image._of(sources[at]).shape[:2]
            except DecodeError as error:
                errors[at] = error
        self.fail(key, errors)
        return shapes

    def match_masks(self, decoder: Decoder) -> None:
        """`region` or `size` would hide that a mask lies on another grid."""
        wanted = self.shapes(decoder, "image")
        for key in list(self.lists)[1:]:
            shapes = self.shapes(decoder, key)
            errors = {
                at: UnsupportedError(
                    f"its height and width are {shapes[at].tolist()}, but the image's "
                    f"are {wanted[at].tolist()}."
                )
                for at in np.flatnonzero((shapes != wanted).any(axis=1)).tolist()
            }
            self.fail(key, errors)

    def _flattened(
        self, given: Mapping[str, list[Any]], indices: Indices
    ) -> dict[str, list[Any]]:
        fixed, first = self.depth is not None, None
        for slot in range(self.count):
            for key in given if slot not in self.errors else ():
                value, where = given[key][slot], f"{key!r} of sample {indices[slot]}"
                if value is ABSENT:
                    raise ValueError(
                        f"[Loader] Expected sample {indices[slot]} to have the mask "
                        f"{key!r}."
                    )
                depth = len(value) if _is_stack(type(value)) else None
                if not fixed and first is None:
                    self.depth, first = depth, where
                if depth == self.depth and depth != 0:
                    continue
                if fixed:
                    self.errors[slot] = UnsupportedError(
                        f"{key!r} has {_amount(depth)}, but shape has {self.depth}."
                    )
                elif depth == 0:
                    raise ValueError(f"[Loader] Expected slices in {where}, got none.")
                else:
                    raise ValueError(
                        f"[Loader] Expected samples of one depth, but {first} has "
                        f"{_amount(self.depth)} and {where} has {_amount(depth)}. "
                        "Loader(shape=(D, H, W, C)) makes any other a bad sample."
                    )
        if self.depth is None:
            return dict(given)
        nothing = [b""] * self.depth
        return {
            key: [
                source
                for slot, slices in enumerate(column)
                for source in (nothing if slot in self.errors else slices)
            ]
            for key, column in given.items()
        }


def _is_stack(kind: type) -> bool:
    """Whether it is a sequence of sources, and not of one source's bytes."""
    return issubclass(kind, Sequence) and not issubclass(kind, _SOURCE_TYPES)


def _amount(depth: int | None) -> str:
    return "a single source" if depth is None else f"{depth} slices"
