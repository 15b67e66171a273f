"""The frames of DICOM files, through pydicom."""

from __future__ import annotations

import io
import os
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from . import _core
from ._codecs import Codec
from ._containers.base import Container, OtherCompressionError
from ._containers.dicom_series import Series
from ._containers.dicom_values import ValuesName, check_values, values_of
from ._containers.tiff_color import GIVEN_COLORS
from ._errors import CorruptError, DecodeError, TruncatedError, UnsupportedError
from ._extras import require
from ._fork import unlocked_cached_property
from ._image import Image, Recipe, placed
from ._placements import Hints, StoredLevel
from ._read.blobs import Blob
from ._read.file import Location, place_of
from ._read.place import Place

if TYPE_CHECKING:
    from pydicom import Dataset

__all__ = ["Frames", "Series", "register"]

_SYNTAXES = tuple(f"1.2.840.10008.1.2.4.{n}" for n in (90, 91, 201, 202, 203))
_PART_2_SYNTAXES = tuple(f"1.2.840.10008.1.2.4.{n}" for n in (92, 93))
_BIG_ENDIAN, _DEFLATED = "1.2.840.10008.1.2.2", "1.2.840.10008.1.2.1.99"
_READ_WHOLE = (_BIG_ENDIAN, _DEFLATED)  # their pixels may not lie in order
_PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
_PIXEL_DATA_VRS = (b"OB", b"OW", b"UN")


class Frames(Container):
    """The frames of a DICOM file or `pydicom.Dataset`, as a sequence of `Image`s.

    Colour is RGB. From a path, only the header and the frames' positions are read.
    Besides JPEG 2000 it takes uncompressed frames and, with imagecodecs, JPEG, JPEG
    Lossless, JPEG-LS and RLE.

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
        check_values("Frames", values)
        self._values = values
        require("pydicom")
        import pydicom

        from ._containers.dicom_header import read_header

        if isinstance(path_or_dataset, pydicom.Dataset):
            dataset = path_or_dataset
            name = getattr(dataset, "filename", None)
            self._name = name if isinstance(name, str) else "dataset"
            with self._reading("Not valid DICOM"):
                self._take(dataset)
        elif place := place_of(path_or_dataset):
            with self._opened(place, "Not valid DICOM") as file:
                dataset = read_header(file)
                if _syntax_of(dataset) in _READ_WHOLE:
                    file.seek(0)
                    self._take(pydicom.dcmread(file, force=True))
                    return
                element = file.read(12)  # tag, VR and length
                self._describe(dataset, has_pixels=element[:4] == _PIXEL_DATA_TAG)
                if element[4:6] not in _PIXEL_DATA_VRS:  # the VR is implicit
                    element = element[:8]
                    file.seek(-4, os.SEEK_CUR)
                self._find_frames(file, int.from_bytes(element[-4:], "little"))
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
        if self._is_slide:
            level = self._level_of()
            try:
                values = values_of(self._dataset, 0, self._values)
            except DecodeError as error:
                return _failing(self._name, error)
            (sheet,) = level.sheets
            sheet = sheet._replace(hints=sheet.hints._replace(values=values))
            return placed([level._replace(sheets=(sheet,))], self._name)
        if len(self) == 1:
            return self[0]
        raise UnsupportedError(
            self._about(
                f"Its {len(self)} frames are not the tiles of one image: "
                "it has no Total Pixel Matrix."
            )
        )

    def _level_of(self, path: int = 0, color: str | None = None) -> StoredLevel:
        """The first focal plane of a slide, for one of its optical paths.

        `color` is what the decoded frames hold, "rgb" or "ycbcr", if the caller knows.
        """
        from ._containers.dicom_header import tiles_of

        dataset = self._dataset
        with self._reading("Not a valid DICOM slide"):
            shape = (dataset.TotalPixelMatrixRows, dataset.TotalPixelMatrixColumns)
            tile = (dataset.Rows, dataset.Columns)
            frames, corners = tiles_of(dataset, len(self), path)
            hints, codec = self._coding(color)

        extents, starts = self._extents[: self._starts[-1]], None
        if len(extents) == len(self):
            extents = extents if len(frames) == len(self) else extents[frames]
        else:  # each fragment follows its frame
            counts = np.diff(self._starts)[frames]
            starts = np.append(0, np.cumsum(counts))
            moves = np.repeat(self._starts[frames] - starts[:-1], counts)
            extents = extents[np.arange(len(moves)) + moves]
            starts = starts.astype(np.uint32)
        sheet = self._sheet(
            shape,
            tile,
            extents,
            hints,
            starts=starts,
            corners=corners,
            model=self._find_model(frames),
        )
        return StoredLevel(shape, (sheet._replace(codec=codec),))

    def _item(self, index: int) -> Image:
        extents = self._extents[self._starts[index] : self._starts[index + 1]]
        name = f"{self._name}, frame {index}"
        shape = self._codec.cell if self._codec else (0, 0)
        try:
            values = values_of(self._dataset, index, self._values)
        except DecodeError as error:
            return _failing(name, error)
        return self._image(extents, name, self._hints._replace(values=values), shape)

    def _describe(self, dataset: Dataset, has_pixels: bool) -> None:
        """Keeps what the header says, or raises why its pixels cannot be decoded."""
        from ._containers.dicom_codecs import SYNTAXES

        syntax = _syntax_of(dataset)
        if not syntax:
            raise CorruptError("Not DICOM: no Transfer Syntax UID")
        self._is_j2k = syntax in _SYNTAXES + _PART_2_SYNTAXES
        if not self._is_j2k and syntax not in SYNTAXES:
            raise OtherCompressionError(f"Cannot decode {syntax.name}")
        bits = dataset.get("BitsAllocated") or 0
        if (
            not self._is_j2k
            and not has_pixels
            and ("Rows" not in dataset or "BitsStored" not in dataset)
        ):
            # It may be a report, or hold floats.
            raise OtherCompressionError("It has no Pixel Data of integers")
        if not has_pixels:
            raise TruncatedError("It has no Pixel Data")
        if not self._is_j2k and bits not in (1, 8, 16, 32):
            cause = f"Expected 1, 8, 16 or 32 bits for each sample, got {bits}"
            raise OtherCompressionError(cause)

        self._dataset = dataset
        self._is_slide = "TotalPixelMatrixRows" in dataset
        self._hints, self._codec = self._coding(None)

    def _coding(self, color: str | None) -> tuple[Hints, Codec | None]:
        """The hints and the codec with which a colour frame decodes to RGB."""
        from ._containers.dicom_codecs import codec_of

        dataset = self._dataset
        bits, signed = dataset.BitsAllocated, bool(dataset.PixelRepresentation)
        size = 1 if bits <= 8 else 2 if bits <= 16 else 4
        codec, label = None, dataset.PhotometricInterpretation
        if not self._is_j2k:
            # Converters decode JPEG 2000's MCT, but may leave its label in the file.
            label = "RGB" if label in ("YBR_RCT", "YBR_ICT") else label
            codec = codec_of(dataset, np.dtype(f"{'ui'[signed]}{size}"), label, color)
        hint = _color(label, dataset.SamplesPerPixel)
        if color and hint != "raw":
            hint = color.replace("rgb", "raw") if codec else GIVEN_COLORS[color]
        return Hints(hint, signed, size), codec

    def _find_frames(self, file: BinaryIO, length: int) -> None:
        """`file` stands at the value of Pixel Data, which claims this length."""
        from ._containers.dicom_codecs import NATIVE
        from ._containers.dicom_fragments import find_frames, find_native_frames

        count = int(self._dataset.get("NumberOfFrames") or 1)
        syntax = _syntax_of(self._dataset)
        # To visit every frame would take a slide too long, and would fetch all of a
        # remote file.
        blob = self._place.blob
        is_remote = isinstance(blob, Blob) and blob.medium == _core.Medium.store
        spot_check = is_remote or (self._is_slide and not isinstance(blob, bytes))
        self._extents, self._starts, self._wrapping = (
            find_native_frames(file, self._dataset, count, length)
            if syntax in NATIVE
            else find_frames(file, self._dataset, count, spot_check)
        )
        if len(self) and syntax in _PART_2_SYNTAXES:
            self._refuse_part_2()
        if len(self) < count:
            raise TruncatedError(f"Expected {count} frames, found {len(self)}")

    def _take(self, dataset: Dataset) -> None:
        """The frames of a data set that is in memory."""
        self._describe(dataset, has_pixels="PixelData" in dataset)
        data = bytes(dataset.PixelData)
        in_words = dataset["PixelData"].VR == "OW" and dataset.BitsAllocated <= 8
        if in_words and _syntax_of(dataset) == _BIG_ENDIAN:  # PS3.5 8.1.1
            data = np.frombuffer(data, np.uint16).byteswap().tobytes()
        self._place = Place(data)
        self._find_frames(io.BytesIO(data), len(data))

    def _refuse_part_2(self) -> None:
        """Some writers put this label on plain frames, so the first one decides."""
        try:
            channels = self[0].shape[2]
        except UnsupportedError as error:
            raise OtherCompressionError(str(error)) from None
        except DecodeError:
            return  # the frame is damaged, which its decode will report
        if channels > self._dataset.SamplesPerPixel:
            cause = "Its frames are the components of one codestream (Part 2)"
            raise OtherCompressionError(cause)


def register() -> None:
    """Lets pydicom decode with `decoding_plugin="mlx_j2k"`. Repeats do nothing."""
    require("pydicom")
    from pydicom.pixels.decoders.base import get_decoder

    for syntax in _SYNTAXES:
        decoder = get_decoder(syntax)
        if "mlx_j2k" not in decoder.available_plugins:
            decoder.add_plugin(
                "mlx_j2k", ("mlx_j2k._containers.pydicom_plugin", "decode_frame")
            )


def _failing(name: str, error: DecodeError) -> Image:
    """An image that raises this when it is decoded, and so spares its batch."""
    return Image(Recipe(Place(b"", name).failing(error)))


def _color(photometric: str, samples: int) -> str:
    """The `color` option that gives RGB, or leaves a single channel as it is."""
    if samples == 1:
        return "raw"
    return "ycbcr" if photometric.startswith("YBR") else "auto"


def _syntax_of(dataset: Dataset) -> Any:
    return getattr(dataset, "file_meta", {}).get("TransferSyntaxUID")
