"""Reads a batch of a data set into columns: sources, options and other keys."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from .. import _option_checks as checks
from .._decoder import Decoder
from .._errors import DecodeError
from .keys import ABSENT, Keys, columns_of
from .options import (
    Indices,
    OptionTable,
    check_names,
    holds_mlx,
    on_host,
    rows_of,
    take,
    with_own,
    without_refused,
)
from .sources import Sources

Shapes = NDArray[np.int64]  # (N, 2): heights and widths
Regions = NDArray[np.int64]  # (N, 4)
Transform = Callable[[Any, np.random.Generator], Any]
BatchTransform = Callable[[Indices, Shapes, np.random.Generator], Mapping[str, Any]]


class Dataset(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


@dataclass
class Columns:
    """Some samples of a data set, with an entry for each in every list and array."""

    # A source, or a sequence of slices. For a sample in `errors`, anything.
    images: list[Any]
    # Per-image options, which replace the Loader's.
    options: dict[str, Any] = field(default_factory=dict)
    # What else a batch carries: NumPy arrays, or lists. Masks are among them.
    keys: Keys = field(default_factory=dict)
    errors: dict[int, DecodeError] = field(default_factory=dict)  # by slot


class ColumnDataset(Dataset, Protocol):
    """A data set that gives whole batches, so that no Python runs for each sample.

    Indexing it must give the same samples: a `transform` gets those instead.
    To `batch_transform`, such a sample is just its `region`: that gives its
    shape, and a chosen region counts from its corner.
    """

    # Options such as `size`, for wherever the Loader's caller gives none.
    _loader_options: Mapping[str, Any]

    def _columns(self, indices: Indices, stop: threading.Event, /) -> Columns:
        """Workers call it at once. It must not call MLX, and may give up on `stop`."""


@dataclass
class Reading:
    """What a `Reader` has found to decode for one batch."""

    sources: Sources
    options: dict[str, Any]  # for the image's sources
    keys: Keys


@dataclass
class Reader:
    samples: Dataset
    table: OptionTable
    transform: Transform | None
    batch_transform: BatchTransform | None
    masks: tuple[str, ...]
    depth: int | None  # that each sample must have
    survives: bool  # whether no one file may end an epoch
    decoder: Decoder

    def read(
        self, indices: Indices, seed: list[int], stop: threading.Event
    ) -> Reading | Callable[[], Reading]:
        """Calls no MLX. If the samples need it, the rest is left to be called."""
        options = self.table.of(indices)
        finish = partial(self._reading, indices, seed)
        if self.of_patches and not self.transform and _gives_columns(self.samples):
            columns = cast(ColumnDataset, self.samples)._columns(indices, stop)
            return finish(columns, options | columns.options, [])
        samples, errors = self._fetch(indices, seed, stop)
        keys = _keys_of(samples, indices)
        images, own = keys.pop("image"), keys.pop("options", [])
        own = [{} if mine is ABSENT else mine or {} for mine in own]
        finish = partial(finish, Columns(images, {}, {**keys}, errors), options, own)
        values = list(chain.from_iterable(map(dict.values, own)))
        read = [images, values, *(keys.get(key, []) for key in self.masks)]
        return finish if any(map(holds_mlx, read)) else finish()

    @property
    def of_patches(self) -> bool:
        return hasattr(self.samples, "_loader_options")

    def _fetch(
        self, indices: Indices, seed: list[int], stop: threading.Event
    ) -> tuple[list[Any], dict[int, DecodeError]]:
        if type(self.samples) in (list, tuple, np.ndarray) and not self.transform:
            return list(take(self.samples, indices)), {}
        samples, errors = [], {}
        for slot, index in enumerate(indices.tolist()):
            if stop.is_set():
                raise InterruptedError  # No one will ask for this batch.
            sample = None
            try:
                sample = self.samples[index]
                if self.transform:
                    rng = np.random.default_rng([*seed, 1, index])
                    sample = self.transform(_copied(sample), rng)
            except DecodeError as error:  # it opened the image, for its shape, say
                errors[slot] = error
                others = sample if isinstance(sample, Mapping) else {}
                sample = {**others, "image": b"", "options": None}
            samples.append(sample)
        return samples, errors

    def _reading(
        self,
        indices: Indices,
        seed: list[int],
        columns: Columns,
        options: dict[str, Any],
        own: list[Mapping[str, Any]],
    ) -> Reading:
        keys = dict(columns.keys)
        given = {"image": columns.images}
        for key in self.masks:
            given[key] = list(keys.pop(key, [ABSENT] * len(indices)))
        sources = Sources(given, indices, columns.errors, self.depth)
        if self.masks:
            sources.match_masks(self.decoder)
        options = with_own(options, own)
        if self.batch_transform:
            frames = self._frames(sources, options)
            if len(sources.errors) < len(indices):
                rng = np.random.default_rng([*seed, 2, int(indices[0])])
                chosen = self.batch_transform(indices.copy(), frames[:, 2:].copy(), rng)
                options |= _checked(chosen, frames if self.of_patches else None)
        if self.survives and (self.transform or self.batch_transform):
            options, refused = without_refused(options, len(indices))
            sources.errors = refused | sources.errors
        if sources.depth:
            slots = np.arange(len(indices)).repeat(sources.depth)
            options = rows_of(options, len(indices), slots)
        return Reading(sources, options, keys)

    def _frames(self, sources: Sources, options: dict[str, Any]) -> Regions:
        """The part of its image that each sample is, for `batch_transform`."""
        frames = np.zeros((sources.count, 4), np.int64)
        if self.of_patches and options.get("region") is not None:
            frames[:] = checks.region(options["region"], sources.count)
        whole = frames[:, 2] == 0  # as is a region of None, once checked
        whole[list(sources.errors)] = False
        if whole.any():
            shapes = sources.shapes(self.decoder, "image")[:: sources.depth or 1]
            frames[whole, 2:] = shapes[whole]
        # A bad sample borrows a good one's, so that it upsets no arithmetic.
        if 0 < len(bad := list(sources.errors)) < sources.count:
            frames[bad] = np.delete(frames, bad, axis=0)[0]
        return frames


def _gives_columns(samples: Dataset) -> bool:
    """Not so a subclass that indexes in its own way."""
    methods = map(vars, type(samples).__mro__)
    return "_columns" in next(m for m in methods if {"_columns", "__getitem__"} & {*m})


def _copied(sample: Any) -> Any:
    """So that a transform may edit the dict that it gets, and its options."""
    if not isinstance(sample, dict):
        return sample
    options = sample.get("options")
    return {**sample, "options": dict(options)} if options is not None else dict(sample)


def _keys_of(samples: list[Any], indices: Indices) -> dict[str, list[Any]]:
    """Samples of one usual kind are checked as a whole, and others one by one."""
    kinds = set(map(type, samples))
    if not any(issubclass(kind, Mapping | tuple | None) for kind in kinds):
        return {"image": samples}
    if kinds == {dict}:
        keys = columns_of(samples)
        usual = set(map(type, keys.get("options", []))) <= {dict}
        if usual and object not in map(type, keys.get("image", [ABSENT])):
            return keys
    return columns_of(list(map(_as_dict, samples, indices.tolist())))


def _as_dict(sample: Any, index: int) -> Mapping[str, Any]:
    if sample is None or isinstance(sample, tuple):
        raise TypeError(
            f"[Loader] Expected sample {index} to be a source or a dict with the key "
            f"'image', got {type(sample).__name__}."
        )
    if not isinstance(sample, Mapping):
        return {"image": sample}
    if "image" not in sample:
        raise ValueError(
            f"[Loader] Expected sample {index} to have the key 'image', "
            f"got {list(sample)}."
        )
    if not isinstance(sample.get("options") or {}, dict):
        raise TypeError(f"[Loader] Expected the options of sample {index} in a dict.")
    return sample


def _checked(chosen: Any, frames: Regions | None) -> dict[str, Any]:
    """What `batch_transform` returned, with regions moved into the `frames`."""
    if not isinstance(chosen, Mapping):
        raise TypeError(
            "[Loader] Expected batch_transform to return a dict of options, "
            f"got {type(chosen).__name__}."
        )
    check_names(chosen, "batch_transform's")
    options = {k: on_host(value) for k, value in chosen.items() if value is not None}
    if frames is not None and "region" in options:
        regions = checks.region(options["region"], len(frames))
        moved = regions + frames * [1, 1, 0, 0]
        options["region"] = np.where(regions[:, 2:3] > 0, moved, frames)
    return options
