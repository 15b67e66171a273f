"""JPEG 2000 and HTJ2K frames in DICOM files, through pydicom."""

from __future__ import annotations

import io
import os
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ._containers.base import Container, OtherCompressionError
from ._containers.dicom_series import Series
from ._containers.dicom_values import ValuesName, check_values, values_of
from ._errors import CorruptError, DecodeError, TruncatedError, UnsupportedError
from ._extras import needs
from ._fork import unlocked_cached_property
from ._image import Grid, Image, Recipe
from ._read.file import Location, place_of
from ._read.place import Place

if TYPE_CHECKING:
    from pydicom import Dataset

__all__ = ["Frames", "Series", "register"]

_SYNTAXES = tuple(f"1.2.840.10008.1.2.4.{n}" for n in (90, 91, 201, 202, 203))
_PART_2_SYNTAXES = tuple(f"1.2.840.10008.1.2.4.{n}" for n in (92, 93))
_PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
_PIXEL_DATA_VRS = (b"OB", b"OW", b"UN")


class Frames(Container):
    """The frames of a DICOM file or `pydicom.Dataset`, as a sequence of `Image`s.

    Colour is RGB. From a path, only the header and the frames' positions are read.

    Args:
        values: What the frames decode to, before any `size` or `scale`. `"stored"`
            is the file's own numbers, in the type that Bits Allocated and Pixel
            Representation give. `"modality"` is float32 after each frame's rescale,
            such as Hounsfield units. `"display"` is float32 from 0 for black to 1
            for white, after the file's table or window too.
    """

    def __init__(
        self, path_or_dataset: Location | Dataset, *, values: ValuesName = "stored"
    ) -> None:
        self._values = check_values("Frames", values)
        with needs("dicom"):
            import pydicom

        from ._containers.dicom_header import read_header

        if isinstance(path_or_dataset, pydicom.Dataset):
            dataset = path_or_dataset
            name = getattr(dataset, "filename", None)
            self._name = name if isinstance(name, str) else "dataset"
            with self._reading("DICOM"):
                self._describe(dataset, has_pixels="PixelData" in dataset)
                data = bytes(dataset.PixelData)
                self._place = Place(data)
                self._find_frames(io.BytesIO(data))
        elif place := place_of(path_or_dataset):
            with self._opened(place, "DICOM") as file:
                dataset = read_header(file)
                element = file.read(12)  # tag, VR and length
                self._describe(dataset, has_pixels=element[:4] == _PIXEL_DATA_TAG)
                if element[4:6] not in _PIXEL_DATA_VRS:  # wrongly saved with no VR
                    file.seek(-4, os.SEEK_CUR)
                self._find_frames(file)
        else:
            raise TypeError(
                "[Frames] Expected a path or a pydicom.Dataset, "
                f"got {type(path_or_dataset).__name__}."
            )

    def __len__(self) -> int:
        return len(self._starts) - 1

    @unlocked_cached_property
    def image(self) -> Image:
        """A whole-slide instance as one `Image`; of any other, the only frame.

        It shows the first focal plane and optical path. Tiles that are missing,
        or in another file of a concatenation, decode to `fill`.
        """
        dataset = self._dataset
        if not self._is_slide:
            if len(self) == 1:
                return self[0]
            raise UnsupportedError(
                self._about(
                    f"Its {len(self)} frames are not the tiles of one image: "
                    "it has no Total Pixel Matrix."
                )
            )

        with self._reading("whole-slide DICOM"):
            shape = (dataset.TotalPixelMatrixRows, dataset.TotalPixelMatrixColumns)
            tile = (dataset.Rows, dataset.Columns)
            grid = (-(-shape[0] // tile[0]), -(-shape[1] // tile[1]))
            cells = self._cells(grid, tile)

        # Each cell takes its first frame, and each fragment follows its frame.
        frames = np.flatnonzero(cells >= 0)
        places, firsts = np.unique(cells[frames], return_index=True)
        frames = frames[firsts]
        counts = np.diff(self._starts)[frames]
        starts = np.append(0, np.cumsum(counts))
        moves = np.repeat(self._starts[frames] - starts[:-1], counts)
        extents = self._extents[np.arange(len(moves)) + moves]
        mosaic = Grid(starts, places, shape, tile, self._model(frames))
        return self._with_values(0, extents, self._name, mosaic)

    def _item(self, index: int) -> Image:
        extents = self._extents[self._starts[index] : self._starts[index + 1]]
        return self._with_values(index, extents, f"{self._name}, frame {index}")

    def _with_values(
        self,
        index: int,
        extents: NDArray[np.int64],
        name: str,
        grid: Grid | None = None,
    ) -> Image:
        """An image with this frame's values. If they make no sense, it fails alone."""
        try:
            values = values_of(self._dataset, index, self._values)
        except DecodeError as error:
            return Image(Recipe(Place(b"", name).failing(type(error), str(error))))
        return self._image(extents, name, grid, values)

    def _describe(self, dataset: Dataset, has_pixels: bool) -> None:
        syntax = getattr(dataset, "file_meta", {}).get("TransferSyntaxUID")
        if not syntax:
            raise CorruptError(self._about("Not DICOM: no Transfer Syntax UID."))
        if syntax not in _SYNTAXES + _PART_2_SYNTAXES:
            cause = f"Expected JPEG 2000 Part 1 or HTJ2K, got {syntax.name}."
            raise OtherCompressionError(self._about(cause))
        if not has_pixels:
            raise TruncatedError(self._about("It has no Pixel Data."))

        self._dataset = dataset
        self._is_slide = "TotalPixelMatrixRows" in dataset
        self._color = _color(dataset.PhotometricInterpretation, dataset.SamplesPerPixel)
        self._signed = bool(dataset.PixelRepresentation)
        bits = dataset.BitsAllocated
        self._bytes = 1 if bits <= 8 else 2 if bits <= 16 else 4

    def _find_frames(self, file: BinaryIO) -> None:
        from ._containers.dicom_fragments import find_frames

        count = int(self._dataset.get("NumberOfFrames") or 1)
        self._extents, self._starts, self._wrapping = find_frames(
            file, self._dataset, count
        )
        if len(self) and self._dataset.file_meta.TransferSyntaxUID in _PART_2_SYNTAXES:
            self._refuse_part_2()
        if len(self) < count:
            cause = f"Expected {count} frames, found {len(self)}."
            raise TruncatedError(self._about(cause))

    def _refuse_part_2(self) -> None:
        """Some writers put this label on plain frames, so the first one decides."""
        try:
            channels = self[0].shape[2]
        except UnsupportedError as error:
            raise OtherCompressionError(str(error)) from None
        except DecodeError:
            return  # it fails alone
        if channels > self._dataset.SamplesPerPixel:
            cause = "Its frames are the components of one codestream (Part 2)."
            raise OtherCompressionError(self._about(cause))

    def _cells(self, grid: tuple[int, int], tile: tuple[int, int]) -> NDArray[np.int64]:
        """Each frame's cell in the row-major grid, or -1 if it is not shown."""
        from ._containers.dicom_header import positions_of

        dataset = self._dataset
        is_full = dataset.get("DimensionOrganizationType") == "TILED_FULL"
        positions = None if is_full else positions_of(dataset, len(self))
        if positions is None:
            first = dataset.get("ConcatenationFrameOffsetNumber")
            if first is None and len(self) < grid[0] * grid[1]:
                raise ValueError(f"{len(self)} frames do not fill a grid of {grid}")
            cells = np.arange(len(self)) + int(first or 0)
            return np.where(cells < grid[0] * grid[1], cells, -1)

        y, x, depths, paths = positions
        if (y % tile[0]).any() or (x % tile[1]).any():
            raise UnsupportedError(self._about("Its tiles do not lie on a grid."))
        row, column = y // tile[0], x // tile[1]
        shown = (row >= 0) & (row < grid[0]) & (column >= 0) & (column < grid[1])
        cells = row * grid[1] + column

        shown &= [path == paths[0] for path in paths]
        # Within one plane, Z may follow the tissue; only repeated cells mean more.
        if len(np.unique(cells[shown])) < shown.sum():
            shown &= [depth == depths[0] for depth in depths]
        return np.where(shown, cells, -1)


def register() -> None:
    """Lets pydicom decode with `decoding_plugin="mlx_j2k"`. Repeats do nothing."""
    with needs("dicom"):
        from pydicom.pixels.decoders.base import get_decoder

    for syntax in _SYNTAXES:
        decoder = get_decoder(syntax)
        if "mlx_j2k" not in decoder.available_plugins:
            decoder.add_plugin(
                "mlx_j2k", ("mlx_j2k._containers.pydicom_plugin", "decode_frame")
            )


def _color(photometric: str, samples: int) -> str:
    """The `color` option that gives RGB, or the one stored sample."""
    if samples == 1:
        return "raw"
    return "ycbcr" if photometric.startswith("YBR") else "auto"
