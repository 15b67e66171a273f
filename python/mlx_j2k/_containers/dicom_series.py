"""The slices of a DICOM series, in order, and where they lie in the patient."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import CorruptError, DecodeError, ReadError, UnsupportedError, called_as
from .._extras import require
from .._image import Image
from .._read.file import File, Location, place_of
from .._read.folder import files_in_archive, files_in_folder, name_of_files
from .._read.formats import HEAD_BYTES, format_of
from .._read.place import Place
from .base import HEADER_READERS, Container
from .dicom_values import ValuesName, check_values, frame_part, numbers

if TYPE_CHECKING:
    from pydicom import Dataset

_Floats = NDArray[np.float64]
_SAME_PLACE = 1e-3  # mm


class _Slice(NamedTuple):
    image: Image
    name: str
    shape: tuple[int, int, int]
    # As the file has them (PS3.3 C.7.6.2.1.1). Each may be empty.
    position: list[float]
    orientation: list[float]
    pixel_spacing: list[float]
    stated_step: list[float]


class _Instance(NamedTuple):
    """One file, with the UID and description of its series."""

    uid: str
    description: str
    slices: list[_Slice]
    error: DecodeError | None = None  # which matters only if its series is chosen


class Series(Container):
    """The slices of a scan as a sequence of `Image`s, sorted along their normal.

    `decode(series[a:b])` is a volume of shape `(D, H, W, 1)`. Only headers are read
    until then. The frames of one file that gives no positions keep their order.

    Args:
        folder_or_paths: A folder, a zip or a tar, an `archive.Members`, one file,
            or a list of files. A file is whatever `Frames` takes. In a folder or an
            archive, those that are not DICOM are passed over.
        uid: The Series Instance UID to take, if there are several.
        values: As for `Frames`.

    Attributes:
        spacing: The `(z, y, x)` distances between pixels, in mm. Any that is unknown
            or uneven is None.
        affine: The 4 x 4 matrix from an index `(z, y, x, 1)` to the centre of that
            pixel in the patient: in mm to the left, the back and the head (LPS).
            None if the positions are unknown or uneven.
        positions: That point for each slice's first pixel, as `(D, 3)`, or None.
    """

    spacing: tuple[float | None, float | None, float | None]
    affine: _Floats | None
    positions: _Floats | None

    def __init__(
        self,
        folder_or_paths: Location
        | Dataset
        | Iterable[Location | Dataset]
        | Mapping[str, Location],
        *,
        uid: str | None = None,
        values: ValuesName = "stored",
    ) -> None:
        check_values("Series", values)
        with called_as("Series"):
            self._take(self._read_all(folder_or_paths, values), uid)

    @classmethod
    def _each_in(cls, folder: Any) -> Iterator[tuple[str, Series | DecodeError]]:
        """Every series by its UID, or what is wrong with it."""
        whole = cls.__new__(cls)
        files = whole._read_all(folder, "stored")
        for uid in dict.fromkeys(file.uid for file in files):
            series = copy.copy(whole)
            try:
                series._take(files, uid)
            except DecodeError as error:
                yield uid, error
            else:
                yield uid, series

    def _read_all(self, given: Any, values: ValuesName) -> list[_Instance]:
        sources, sift = self._list(given)
        with ThreadPoolExecutor(HEADER_READERS) as pool:
            files = pool.map(lambda source: self._read(source, values, sift), sources)
            return [file for file in files if file]

    def _take(self, files: list[_Instance], uid: str | None) -> None:
        slices = self._choose(files, uid)
        self._check_alike(slices)
        self._images = [each.image for each in self._arrange(slices)]

    def __len__(self) -> int:
        return len(self._images)

    def _item(self, index: int) -> Image:
        return self._images[index]

    def _list(self, given: Any) -> tuple[list[Any], bool]:
        """The files, and whether to pass over those that are not DICOM."""
        require("pydicom")
        from pydicom import Dataset

        self._name = name_of_files(given)
        if isinstance(given, Dataset):
            return [given], False
        if place := place_of(given):
            self._name = place.name or self._name
            with self._reading("Not valid DICOM"):
                found = self._files_in(place)
            if found is None:
                return [File._at(place)], False
            return [*map(File._at, found)], True
        if isinstance(given, Mapping):
            return list(given.values()), True
        if isinstance(given, bytes) or not isinstance(given, Iterable):
            raise TypeError(
                "[Series] Expected a folder, a file or a list of files, "
                f"got {type(given).__name__}."
            )
        return list(given), False

    def _files_in(self, place: Place) -> list[Place] | None:
        """None unless the place is a folder or an archive."""
        try:
            with self._opened(place, "Not valid DICOM") as file:
                found = format_of(file.read(HEAD_BYTES), self._name)
        except ReadError as error:
            return files_in_folder(place, error)
        return files_in_archive(place) if found == "archive" else None

    def _read(self, source: Any, values: ValuesName, sift: bool) -> _Instance | None:
        """The slices of one file, or None if it holds no image."""
        from ..dicom import Frames
        from .dicom_header import header_if_dicom

        place = place_of(source)  # before a file object has moved
        try:
            frames = Frames(source, values=values)
            if frames._is_slide:
                cause = "It is a slide, not a scan. Open it with mlx_j2k.Slide."
                raise UnsupportedError(frames._about(cause))
            with frames._reading("Not valid DICOM"):
                slices = [
                    _slice(frames._dataset, i, frames) for i in range(len(frames))
                ]
            return _Instance(*_identity(frames._dataset), slices)
        except ReadError:
            raise
        except DecodeError as error:
            try:
                dataset = header_if_dicom(place) if place else source
            except DecodeError:
                raise error from None
            if dataset is None and sift:
                return None
            if dataset is None:
                raise
            if not _is_image(dataset):
                return None
            if "Rows" not in dataset:  # it is cut too short to tell its series
                raise
            return _Instance(*_identity(dataset), [], error)

    def _choose(self, files: list[_Instance], uid: str | None) -> list[_Slice]:
        """The slices of the series with this UID, or of the only series."""
        if not files:
            cause = (
                "Found no DICOM image. The folders within a folder are not searched."
            )
            raise UnsupportedError(self._about(cause))
        counts = Counter(file.uid for file in files)
        if uid not in counts and (uid is not None or len(counts) > 1):
            descriptions = {file.uid: file.description for file in files}
            cause = (
                "Found several series." if uid is None else f"Found no series {uid}."
            )
            lines = [f"{cause} Give one of these as uid:"] + [
                f"  {found!r}: {count} file{'s' * (count > 1)}{descriptions[found]}"
                for found, count in counts.most_common()
            ]
            raise UnsupportedError(self._about("\n".join(lines)))
        files = [file for file in files if uid in (None, file.uid)]
        for file in files:
            if file.error:
                raise file.error
        slices = [each for file in files for each in file.slices]
        for each in slices if len(files) > 1 else ():
            if not (each.position and each.orientation):
                raise UnsupportedError(
                    self._about(
                        f"{each.name} has no Image Position and Orientation (Patient) "
                        "to sort it by. Open such files one by one."
                    )
                )
        return slices

    def _check_alike(self, slices: list[_Slice]) -> None:
        # Shapes must be equal. The rest are decimals, which writers round differently.
        for field, rtol, atol in (
            ("shape", 0, 0),
            ("orientation", 0, 1e-3),
            ("pixel_spacing", 1e-3, 0),
        ):
            firsts: dict[tuple[float, ...], str] = {}
            for each in slices:
                firsts.setdefault(tuple(getattr(each, field)), each.name)
            (a, a_name), *others = firsts.items()
            for b, b_name in others:
                if len(a) != len(b) or not np.allclose(a, b, rtol, atol):
                    raise UnsupportedError(
                        self._about(
                            f"The slices differ in {field.replace('_', ' ')}: "
                            f"{a_name} has {a}, and {b_name} has {b}. "
                            "Give only the files of one volume."
                        )
                    )

    def _arrange(self, slices: list[_Slice]) -> list[_Slice]:
        """Sorts the slices, and sets `spacing`, `affine` and `positions`."""
        first = slices[0]
        dy, dx = first.pixel_spacing or (None, None)
        dz = abs(first.stated_step[0]) or None if first.stated_step else None
        self.spacing, self.affine, self.positions = (dz, dy, dx), None, None
        if not all(each.position and each.orientation for each in slices):
            return slices

        along_row, down_column = np.reshape(first.orientation, (2, 3))
        normal = np.cross(along_row, down_column)
        if abs(np.linalg.norm(normal) - 1) > 0.01:
            cause = f"{first.name} has the impossible orientation {first.orientation}."
            raise CorruptError(self._about(cause))
        normal /= np.linalg.norm(normal)
        slices = sorted(slices, key=lambda each: normal @ each.position)
        self.positions = positions = np.array([each.position for each in slices])
        self._refuse_repeats(slices, positions @ normal)

        step, is_regular = normal * (dz or 1), True
        if len(slices) > 1:
            # Under a tilted gantry, the step is not along the normal.
            step = (positions[-1] - positions[0]) / (len(slices) - 1)
            dz = float(step @ normal)
            errors = positions - np.linspace(positions[0], positions[-1], len(slices))
            # Files round positions, often to two decimals.
            allowed = min(0.01 + dz / 100, dz / 10)
            is_regular = bool(abs(errors).max() <= allowed)
            is_even = abs(errors @ normal).max() <= allowed
            self.spacing = (dz if is_regular or is_even else None, dy, dx)
        if is_regular and dy and dx:
            columns = [step, down_column * dy, along_row * dx, positions[0]]
            self.affine = np.vstack([np.transpose(columns), (0, 0, 0, 1)])
        return slices

    def _refuse_repeats(self, slices: list[_Slice], heights: _Floats) -> None:
        repeats = np.flatnonzero(np.diff(heights) < _SAME_PLACE)
        if len(repeats):
            lines = [
                f"{len(repeats)} of its {len(slices)} slices repeat a position, as "
                "copies, phases and echoes do. Give only the files of one volume, or "
                "choose among a file's Frames."
            ] + [
                f"  at {heights[i]:g} mm: {slices[i].name} and {slices[i + 1].name}"
                for i in repeats[:5]
            ]
            raise UnsupportedError(
                self._about("\n".join(lines + ["  ..."] * (len(repeats) > 5)))
            )


def _slice(dataset: Dataset, index: int, frames: Container) -> _Slice:
    def get(sequence: str, keyword: str, count: int) -> list[float]:
        found = numbers(frame_part(dataset, index, sequence), keyword)
        if found and len(found) != count:
            raise ValueError(f"{keyword} is {found}")
        return found

    measures = "PixelMeasuresSequence"
    position = get("PlanePositionSequence", "ImagePositionPatient", 3)
    orientation = get("PlaneOrientationSequence", "ImageOrientationPatient", 6)
    step = get(measures, "SpacingBetweenSlices", 1)
    name = frames._name
    if len(frames) == 1:
        step = step or get(measures, "SliceThickness", 1)
    else:
        name += f" (frame {index})"
        if not dataset.get("PerFrameFunctionalGroupsSequence"):
            position = []  # one for the whole file says nothing of its frames
    return _Slice(
        frames[index],
        name,
        (dataset.Rows, dataset.Columns, dataset.SamplesPerPixel),
        position,
        orientation,
        get(measures, "PixelSpacing", 2) or get(measures, "ImagerPixelSpacing", 2),
        step,
    )


def _identity(dataset: Dataset) -> tuple[str, str]:
    about = (dataset.get(keyword) for keyword in ("Modality", "SeriesDescription"))
    uid = str(dataset.get("SeriesInstanceUID") or "")
    return uid, "".join(f", {text}" for text in about if text)


def _is_image(dataset: Dataset) -> bool:
    """False for a DICOMDIR, a report or the like. True if the header does not say."""
    meta = getattr(dataset, "file_meta", {})
    kind = meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
    if not (kind and meta.get("TransferSyntaxUID")):
        return True
    return "Rows" in dataset or "Image Storage" in kind.name
