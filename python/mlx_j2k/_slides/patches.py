"""The patches of a cohort of slides, as samples for the Loader."""

import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._errors import DecodeError, ReadError
from .._image import is_source
from .._loader.options import Indices
from .._loader.reader import Columns
from .._sequence import LazySequence
from .slide import Slide, SlideSource, patch_scale
from .spill import release_pages

# Threads hide the delays of a store. But parsing holds the GIL, so with many of them
# a batch that is ready would wait behind the next one's slides.
_OPENERS_OF_PATHS, _OPENERS_OF_OTHERS = 2, 16
_Sample = dict[str, Any]


class Patches(LazySequence[_Sample]):
    """Square patches of many slides, as a lazy sequence of samples for a `Loader`.

    The Loader takes `size` and `reduce="auto"` from it. Its batches also have
    `"slide"`, an index into `slides`, and `"corner"`. A slide that will not open
    makes each of its patches a bad sample.

    Args:
        slides: `Slide`s, or whatever `Slide` takes. Each is opened when first needed.
        corners: For each slide, an `(n, 2)` array of its patches' level-0 `(y, x)`.
        size: A patch's side, in the pixels of a batch.
        mpp: The microns per pixel of a batch. By default a patch is read from level 0
            as it is, whatever its slide's `mpp`.
    """

    def __init__(
        self,
        slides: Iterable[Slide | SlideSource],
        corners: Iterable[ArrayLike],
        size: int,
        *,
        mpp: float | None = None,
    ) -> None:
        if isinstance(slides, Slide) or is_source(slides):
            raise TypeError("[Patches] Expected a list of slides, got a single one.")
        self._slides = list(slides)
        self._size, self._mpp = patch_scale("Patches", size, mpp)
        each = [_checked(array, index) for index, array in enumerate(corners)]
        if len(each) != len(self._slides):
            raise ValueError(
                f"[Patches] Expected an array of corners for each of "
                f"{len(self._slides)} slides, got {len(each)} arrays."
            )
        self._starts = np.cumsum([0, *map(len, each)])
        self._corners = np.concatenate(
            [np.empty((0, 2), np.int32), *each], dtype=np.int32, casting="unsafe"
        )
        self._loader_options = {"size": self._size, "reduce": "auto"}
        for slide, array in zip(self._slides, each, strict=True):
            if isinstance(slide, Slide) and len(array):
                slide._sides(self._size, self._mpp)  # raises now if its mpp is unknown
        self._forget_opened()

    def _forget_opened(self) -> None:
        self._opening = threading.Lock()
        self._images = np.full(len(self._slides), b"", object)
        self._sides = np.ones((len(self._slides), 2), np.int64)
        self._is_open = np.zeros(len(self._slides), bool)
        self._failures: dict[int, DecodeError] = {}

    def __len__(self) -> int:
        return len(self._corners)

    def _item(self, index: int) -> _Sample:
        columns = self._columns(np.array([index]), threading.Event())
        if columns.errors:
            raise _copy(columns.errors[0])
        return {
            "image": columns.images[0],
            "options": {"region": tuple(columns.options["region"][0].tolist())},
            **{key: column[0] for key, column in columns.keys.items()},
        }

    def __getstate__(self) -> dict[str, Any]:
        opened = {"_opening", "_images", "_sides", "_is_open", "_failures"}
        return {key: value for key, value in vars(self).items() if key not in opened}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_opened()

    def __repr__(self) -> str:
        return f"<Patches: {len(self)} in {len(self._slides)} slides>"

    def _columns(self, indices: Indices, stop: threading.Event, /) -> Columns:
        if (indices % 64 == 0).any():  # in about every batch, but not every sample
            release_pages()
        slides = (np.searchsorted(self._starts, indices, "right") - 1).astype(np.int32)
        failures = self._open(slides, stop)
        bad = np.flatnonzero(np.isin(slides, list(failures))) if failures else ()
        corners = self._corners[indices]
        return Columns(
            self._images[slides].tolist(),
            {"region": np.hstack([corners, self._sides[slides]])},
            {"slide": slides, "corner": corners},
            {int(slot): failures[slides[slot]] for slot in bad},
        )

    def _open(
        self, slides: NDArray[np.int32], stop: threading.Event
    ) -> dict[int, DecodeError]:
        """Opens those that are not yet open, and returns the errors of any bad ones."""
        closed = np.unique(slides[~self._is_open[slides]]).tolist()
        failures = {i: self._failures[i] for i in closed if i in self._failures}
        if new := [i for i in closed if i not in failures]:
            local = all(
                isinstance(self._slides[i], str | PathLike | Slide) for i in new
            )
            threads = _OPENERS_OF_PATHS if local else _OPENERS_OF_OTHERS
            # One batch at a time, or the first would wait for the later ones' slides.
            with self._opening, ThreadPoolExecutor(threads) as pool:
                errors = zip(
                    new, pool.map(self._open_one, new, repeat(stop)), strict=True
                )
                failures |= {index: error for index, error in errors if error}
        return failures

    def _open_one(self, index: int, stop: threading.Event) -> DecodeError | None:
        if stop.is_set():
            raise InterruptedError  # No one will ask for this batch.
        if self._is_open[index] or index in self._failures:
            return self._failures.get(index)
        try:
            slide = self._slides[index]
            slide = slide if isinstance(slide, Slide) else Slide(slide)
            self._sides[index] = slide._sides(self._size, self._mpp)
            self._images[index] = slide.image
            release_pages()  # making the image has read all of its tables
        except ReadError as error:  # it may be temporary, so a later batch retries
            return _copy(error)
        except DecodeError as error:
            return self._failures.setdefault(index, _copy(error))
        self._is_open[index] = True
        return None


def _copy(error: DecodeError) -> DecodeError:
    """The error without its traceback, whose frames hold all that was parsed."""
    return type(error)(*error.args)


def _checked(given: ArrayLike, index: int) -> NDArray[Any]:
    corners = np.asarray(given)
    if not corners.size:
        return np.empty((0, 2), np.int32)
    if corners.shape[1:] != (2,) or corners.dtype.kind not in "iu":
        raise ValueError(
            f"[Patches] Expected the corners of slide {index} to be an (n, 2) array "
            f"of integers, got shape {corners.shape} of {corners.dtype}."
        )
    if not -(2**31) <= int(corners.min()) <= int(corners.max()) < 2**31:
        raise ValueError(f"[Patches] The corners of slide {index} exceed 32 bits.")
    return corners
