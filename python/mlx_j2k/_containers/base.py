"""What DICOM and TIFF files have in common."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._codecs import Codec
from .._errors import CorruptError, DecodeError, UnsupportedError
from .._image import Image, Recipe, placed
from .._image import open as open_image
from .._placements import Hints, Sheet, StoredLevel
from .._read.opener import Opener
from .._sequence import LazySequence

HEADER_READERS = 16  # threads, to hide the delays of a store or a network disk


class OtherCompressionError(UnsupportedError):
    """A sound container whose pixels neither we nor a library can decode."""


class Container(Opener, LazySequence[Image]):
    """A sequence that makes each `Image` on demand: a slide has very many."""

    _wrapping = _core.Wrapping.none  # the headers around each image's bytes
    _codec: Codec | None = None  # None for JPEG 2000
    _hints: Hints

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self)} in {self._name!r}>"

    def _image(
        self,
        extents: NDArray[np.int64],
        name: str,
        hints: Hints,
        shape: tuple[int, int],
    ) -> Image:
        """One tile or frame, from these (offset, length) rows of the source."""
        extents = extents.copy()  # a view would keep the whole table alive
        if self._codec:
            starts = np.array([0, len(extents)], np.uint32)
            sheet = self._sheet(shape, shape, extents, hints, starts=starts)
            return placed([StoredLevel(shape, (sheet,))], name)
        place = self._place.part(extents, name)._replace(wrapping=self._wrapping)
        return Image(Recipe(place, hints=hints))

    def _sheet(
        self,
        shape: tuple[int, int],
        cell: tuple[int, int],
        extents: NDArray[np.int64],
        hints: Hints,
        **columns: Any,
    ) -> Sheet:
        """The cells in these (offset, length) rows of the source."""
        if not all(0 < side < 2**31 for side in shape + cell):
            cause = f"It claims {shape} pixels in tiles of {cell}."
            raise CorruptError(self._about(cause))
        place = self._place.part(extents, None)
        file = place._replace(extents=None, wrapping=self._wrapping)
        extents = extents if place.extents is None else place.extents
        return Sheet(
            shape, cell, (file,), extents, hints=hints, codec=self._codec, **columns
        )

    def _find_model(self, present: NDArray[np.int64]) -> Image | None:
        """The first of these tiles that opens. It tells a sheet its channels."""
        for index in () if self._codec else present[:16].tolist():
            with suppress(DecodeError):
                return open_image(self._item(index))
        return None
