"""DICOM slides: a series with an instance or more for each level (PS3.3 A.32.8)."""

from __future__ import annotations

from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, BinaryIO

from pydicom import Dataset
from pydicom.filereader import read_partial
from pydicom.uid import VLWholeSlideMicroscopyImageStorage

from .._containers.base import HEADER_READERS
from .._containers.dicom_header import header_if_dicom, positions_of
from .._errors import CorruptError, DecodeError, TruncatedError, UnsupportedError, warn
from .._placements import StoredLevel, joined
from .._read.file import File
from .._read.folder import is_hidden
from .._read.place import Place
from ..dicom import Frames
from .contents import (
    Contents,
    NoSlideError,
    Pair,
    microns,
    several_planes,
    side_by_side,
    unpadded,
    with_downsamples,
)

_MATRIX_ROWS = 0x00480007
_FIRST_PLANE = "dicom.Frames(...).image"


def read_dicom(places: list[Place], named: Place | None, color: str | None) -> Contents:
    """The slide among these files: the only one, or else that of the `named` file."""
    with ThreadPoolExecutor(HEADER_READERS) as pool:
        volumes = _volumes(places, list(pool.map(_header, places)), named)
        instances = list(pool.map(Frames, map(File._at, volumes)))
    by_size = defaultdict(list)
    for frames in instances:
        dataset = frames._dataset
        size = dataset.TotalPixelMatrixRows, dataset.TotalPixelMatrixColumns
        by_size[size].append(frames)
    groups = [by_size[size] for size in sorted(by_size, key=lambda s: -s[0] * s[1])]
    paths = [_optical_paths(group, color) for group in groups]

    # A level that lacks some channel is of no use.
    kept = [i for i, found in enumerate(paths) if found.keys() >= paths[0].keys()]
    levels = with_downsamples(
        side_by_side([paths[i][name][0] for name in paths[0]]) for i in kept
    )
    mpp, *others = (mpp_of(groups[i][0]._dataset) for i in kept)
    for i, own in enumerate(others, 1):
        # Some converters pad a level. Its spacing then tells what its size cannot.
        step = own[1] / mpp[1] if own and mpp else 0.5
        if levels[i].downsample[1] % 1 and abs(step / max(round(step), 1) - 1) < 1e-4:
            levels[i] = unpadded(levels[i], levels[0], round(step))

    items = [item for _, item in paths[0].values()]
    samples = groups[0][0]._dataset.SamplesPerPixel
    names = [
        item.get("OpticalPathDescription") or item.get("OpticalPathIdentifier")
        for item in (items if samples == 1 else ())
    ]
    is_rgb = samples == 3 and len(items) == 1
    return Contents(levels, mpp, items[0].get("ICCProfile") or None, is_rgb, names)


def _header(place: Place) -> Dataset | DecodeError:
    """Enough of a header to tell its slide and level. It is empty if there is none."""

    def read(file: BinaryIO) -> Dataset:
        return read_partial(file, lambda tag, *_: tag > _MATRIX_ROWS, force=True)

    try:
        dataset = None if is_hidden(place) else header_if_dicom(place, read)
    except DecodeError as error:
        return type(error)(f"{place.name}: {error}")
    if dataset is None:
        return Dataset()
    kind = getattr(dataset, "file_meta", {}).get("MediaStorageSOPClassUID")
    may_be_level = kind in (None, VLWholeSlideMicroscopyImageStorage)
    if may_be_level and _is_volume(dataset) and not dataset.get("TotalPixelMatrixRows"):
        return CorruptError(f"The header of {place.name} is damaged or cut short")
    return dataset


def _is_volume(dataset: Dataset) -> bool:
    """False for a LABEL, an OVERVIEW or a THUMBNAIL (PS3.3 C.8.12.4.1.1)."""
    return "ImageType" not in dataset or dataset.ImageType[2:3] == ["VOLUME"]


def _volumes(
    places: list[Place], headers: list[Dataset | DecodeError], named: Place | None
) -> list[Place]:
    """The files of the slide's levels, without any copies."""
    own = _header(named) if named else None
    if isinstance(own, DecodeError):
        raise own
    volumes = {}
    for place, header in zip(places, headers, strict=True):
        # Without its finest level, a slide would have other coordinates.
        if isinstance(header, DecodeError):
            if own is None:
                raise header
            warn(f"[Slide] Passing over a file. {header}.")
        elif "TotalPixelMatrixRows" in header and _is_volume(header):
            series = header.get("SeriesInstanceUID")
            if own is None or series == own.get("SeriesInstanceUID"):
                volumes[series, header.get("SOPInstanceUID", place.name)] = place
    counts = Counter(series for series, _ in volumes)
    if len(counts) > 1:
        examples = {series: place.name for (series, _), place in volumes.items()}
        raise UnsupportedError(
            f"It holds {len(counts)} slides. Give one file of the slide that you "
            f"want, such as {' or '.join(map(str, [*examples.values()][:3]))}"
        )
    if not volumes:
        raise NoSlideError(
            "Found no level of a DICOM slide. The folders within a folder are not "
            "searched, and dicom.Series reads scans of other kinds"
        )
    return list(volumes.values())


def _optical_paths(
    instances: list[Frames], color: str | None
) -> dict[str, tuple[StoredLevel, Dataset]]:
    """The pixels and description of each optical path of one level, by identifier.

    Each is a channel of a fluorescent slide. A file may hold one of them, or all.
    """
    wholes = defaultdict(list)
    for index, frames in enumerate(instances):
        wholes[frames._dataset.get("ConcatenationUID") or index].append(frames)
    paths = {}
    for parts in sorted(wholes.values(), key=_instance_number):
        parts.sort(key=lambda part: part._dataset.get("InConcatenationNumber") or 1)
        dataset = parts[0]._dataset
        _check_whole(parts)
        for index, item in enumerate(dataset.get("OpticalPathSequence") or [Dataset()]):
            name = item.get("OpticalPathIdentifier", str(index))
            if name in paths:
                kind = "images of one level, such as focal planes"
                raise several_planes(len(wholes), kind, _FIRST_PLANE)
            paths[name] = joined([p._level_of(index, color) for p in parts]), item
    return paths


def _instance_number(parts: list[Frames]) -> int:
    return int(parts[0]._dataset.get("InstanceNumber") or 0)


def _check_whole(parts: list[Frames]) -> None:
    """Refuses a concatenation (PS3.3 C.7.6.16) with a file missing, or a Z-stack."""
    first = parts[0]._dataset
    if first.get("ConcatenationUID"):
        numbers = {p._dataset.get("InConcatenationNumber") or 1 for p in parts}
        total = max(first.get("InConcatenationTotalNumber") or 2, *numbers, len(parts))
        if len(parts) < total or _lacks_frames(first, sum(map(len, parts))):
            raise TruncatedError(
                f"{parts[0]._name} is part of a level whose other files are not all "
                f"there: found {len(parts)} of them"
            )
    planes = first.get("TotalPixelMatrixFocalPlanes") or _sparse_planes(parts)
    if planes > 1:
        raise several_planes(planes, "focal planes (Z)", _FIRST_PLANE)


def _lacks_frames(dataset: Dataset, count: int) -> bool:
    rows = -(-dataset.TotalPixelMatrixRows // dataset.Rows)
    columns = -(-dataset.TotalPixelMatrixColumns // dataset.Columns)
    is_full = dataset.get("DimensionOrganizationType") == "TILED_FULL"
    paths = len(dataset.get("OpticalPathSequence") or [None])
    return is_full and count < int(rows * columns * paths)


def _sparse_planes(parts: list[Frames]) -> int:
    """Counts focal planes by repeated corners, since Z may vary within one plane."""
    frames: set[tuple[Any, ...]] = set()
    for part in parts:
        found = positions_of(part._dataset, len(part))
        if found and len(set(found.depths)) + len(parts) > 2:
            y, x, paths = found.y.tolist(), found.x.tolist(), map(str, found.paths)
            frames.update(zip(y, x, paths, found.depths, strict=True))
    return max(Counter(frame[:3] for frame in frames).values(), default=1)


def mpp_of(dataset: Dataset) -> Pair | None:
    """Pixel Spacing is in mm, between rows and then between columns."""
    with suppress(AttributeError, IndexError, TypeError, ValueError):
        measures = dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
        y, x = measures.PixelSpacing
        return microns(y, x, 1000)
    return None
