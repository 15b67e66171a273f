"""A batch whose host work is done."""

import os
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple, NoReturn

from . import _core
from ._errors import DecodeError, error_of
from ._image import Image, Recipe, Source, advice_for, is_source, name_of
from ._read.file import File, borrowed
from ._read.place import Place
from ._sequence import LazySequence

CORRUPT_BLOCK = "an HT code-block is corrupt"


class Settings(NamedTuple):
    """What a plan takes from its session."""

    strict: bool
    max_samples: int
    piece_samples: int


class PlanInputs(NamedTuple):
    """All that a plan is made from."""

    batch: _core.Batch
    options: dict[str, Any]  # as `_options.check` returns them
    settings: Settings
    components: bool = False  # for `decode_components`
    corrupt: tuple[int, ...] = ()  # images that a back end has found to be
    keep_cells: bool = True  # see csrc/plan/passing_cells.h


class Prepared(LazySequence[Image]):
    """A parsed and planned batch, which decodes any number of times.

    It is a sequence of its `Image`s, and they regroup with no second parse.
    """

    def __init__(self, inputs: PlanInputs, plan: _core.Plan) -> None:
        self._inputs = inputs
        self._batch = inputs.batch
        self._plan = plan
        self._images: dict[int, Image] = {}
        self._errors: dict[int, DecodeError] = {
            i: error_of(fault, self._message(i, cause))
            for i, (fault, cause) in plan.errors().items()
        }

    def _message(self, index: int, cause: str) -> str:
        return f"[decode] {name_of(self._batch.sources, index)}: {cause}."

    def __len__(self) -> int:
        return len(self._batch.sources)

    def _item(self, index: int) -> Image:
        if index not in self._images:
            source, native = self._batch.sources[index], self._batch.image(index)
            if isinstance(source, str | os.PathLike):  # in the folder of that time
                path = os.fsdecode(self._batch.path(index))
                source = File._at(Place(path, os.fsdecode(source)))
            image = Image._of(source, native)
            self._images.setdefault(index, image)
        return self._images[index]

    def __reduce__(self) -> NoReturn:
        raise TypeError("[Prepared] It does not pickle, but list(prepared) does.")

    def __repr__(self) -> str:
        return f"Prepared({len(self)} images, {len(self._errors)} failed)"


BatchLike = Source | Iterable[Source]


def _convert(item: Any, index: int) -> Image | File:
    if isinstance(item, File) and item._index is None:
        return item
    try:
        return Image._of(item)
    except TypeError as error:
        raise TypeError(f"[decode] Image {index}: {error}") from None


def _borrow(item: Any, index: int) -> Image | File:
    return _convert(borrowed(item) or item, index)


def _row(row: Any, index: int) -> Image:
    place = Image._of(_convert(row, index))._recipe.place
    return Image(Recipe(place._replace(name=f"row {index} of a 2-D buffer")))


def gather(batch: Any, borrow: bool = False) -> _core.Batch:
    """Takes hold of a batch's sources. Only file objects are read.

    A call that will be over before its caller can close one may `borrow` it instead.
    """
    if isinstance(batch, list):
        items = batch
    elif isinstance(batch, _core.Batch):  # a Loader has gathered it already
        return batch
    elif is_source(batch):
        items = [batch]
    elif getattr(batch, "ndim", 0) == 2:
        # Padded files, or else a mistake, which the rows' errors then point to.
        items = [_row(row, i) for i, row in enumerate(batch)]
    elif isinstance(batch, Iterable) and not isinstance(batch, Mapping | Set):
        items = list(batch)
    else:
        raise TypeError(
            "[decode] Expected a source or a sequence of sources, "
            f"got {type(batch).__name__}.{advice_for(batch)}"
        )
    if not items:
        raise ValueError("[decode] Expected at least one image, got an empty batch.")
    return _core.Batch(items, Image, _borrow if borrow else _convert)
