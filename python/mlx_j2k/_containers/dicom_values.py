"""What a DICOM frame's stored values stand for (PS3.3 C.11.1 and C.11.2).

The standard maps them in three steps: to the modality's units, through a window or
a table to a brightness, and for MONOCHROME1 to its opposite. Where all three are
straight lines they make one, which costs nothing to apply. Otherwise they are worked
out here for every stored value, and the decoder looks them up.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from .._errors import CorruptError, DecodeError, UnsupportedError, check_choice
from .._placements import Values

if TYPE_CHECKING:
    from pydicom import Dataset

ValuesName = Literal["stored", "modality", "display"]

_Floats = NDArray[np.float64]
# Tables hold integers. Brightness is in these steps, which float32 holds exactly.
_STEPS = 2**24
# A straight line with a greater offset would lose too many of float32's digits.
_GREATEST_OFFSET = 32


class _Lut(NamedTuple):
    first: int  # the input that gives the first entry
    bits: int
    entries: bytes  # of uint16, so that equal tables compare equal

    def __call__(self, x: _Floats) -> _Floats:
        entries = np.frombuffer(self.entries, np.uint16).astype(np.float64)
        return np.take(
            entries, np.clip(x - self.first, 0, len(entries) - 1).astype(np.intp)
        )

    @property
    def greatest(self) -> int:
        return (1 << self.bits) - 1


class _Rescale(NamedTuple):
    slope: float
    intercept: float

    def __call__(self, x: _Floats) -> _Floats:
        return x * self.slope + self.intercept


class _Window(NamedTuple):
    """As LINEAR_EXACT or SIGMOID define it. With no width, it is a threshold."""

    center: float
    width: float
    sigmoid: bool = False

    def __call__(self, x: _Floats) -> _Floats:
        if not self.width:
            return (x > self.center).astype(np.float64)
        x = (x - self.center) / self.width
        return (1 + np.tanh(2 * x)) / 2 if self.sigmoid else np.clip(x + 0.5, 0, 1)


def frame_part(dataset: Dataset, index: int, sequence: str) -> Dataset:
    """Where a frame's attributes of one functional group are (PS3.3 C.7.6.16).

    That is among its own groups, the shared ones, or else in the data set itself.
    """
    own = dataset.get("PerFrameFunctionalGroupsSequence") or []
    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    for groups in (*own[index : index + 1], *shared[:1]):
        if items := groups.get(sequence):
            part: Dataset = items[0]
            return part
    return dataset


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """An attribute's values, of which there are none if it is absent or empty."""
    if keyword not in dataset or not (element := dataset[keyword]).VM:
        return []
    found = [float(v) for v in (element.value if element.VM > 1 else [element.value])]
    if not all(map(math.isfinite, found)):
        raise ValueError(f"{element.name} is {element.value}")
    return found


def check_values(caller: str, kind: ValuesName) -> None:
    check_choice(caller, "values", kind, get_args(ValuesName))


def values_of(dataset: Dataset, index: int, kind: ValuesName) -> Values | None:
    """How one frame's stored values are mapped. An error holds only its cause."""
    try:
        return None if kind == "stored" else _values_of(dataset, index, kind)
    except DecodeError:
        raise
    except Exception as error:  # pydicom parses each element as it is asked for
        raise CorruptError(f"its rescale or window is not valid: {error}") from error


def _values_of(dataset: Dataset, index: int, kind: ValuesName) -> Values:
    photometric, bits = dataset.PhotometricInterpretation, dataset.BitsStored
    if photometric == "PALETTE COLOR" and kind == "display":
        raise UnsupportedError('values="display" does not apply PALETTE COLOR')
    if not photometric.startswith("MONOCHROME"):  # colour has none of the three steps
        return Values(1 / (2**bits - 1), 0, 0, 1) if kind == "display" else Values()

    least = -(2 ** (bits - 1)) if dataset.PixelRepresentation else 0
    part = frame_part(dataset, index, "PixelValueTransformationSequence")
    modality: _Lut | _Rescale
    if items := part.get("ModalityLUTSequence"):
        modality = _lut(dataset, items[0], signed=least < 0)
        low, high = 0, modality.greatest
    else:
        slope = _first(part, "RescaleSlope", 1)
        modality = _Rescale(slope, _first(part, "RescaleIntercept", 0))
        low, high = sorted(modality(np.array([least, least + 2.0**bits - 1])).tolist())
    if kind == "modality":
        if isinstance(modality, _Rescale):
            return Values(*modality)
        entries = np.frombuffer(modality.entries, np.uint16).astype(np.int32)
        return Values(table=entries, first=modality.first)

    part = frame_part(dataset, index, "FrameVOILUTSequence")
    # With neither a table nor a window, all that could be stored is shown.
    voi = _voi(dataset, part, low < 0) or _Window((low + high) / 2, high - low)
    inverted = photometric == "MONOCHROME1"
    line = _as_line(modality, voi, inverted)
    if line and (abs(line.offset) <= _GREATEST_OFFSET or bits > 16):
        return line
    if bits > 16:
        raise UnsupportedError(
            f"it has {bits} bits, but only a linear window goes past 16"
        )
    return _tabulated(modality, voi, inverted)


def _first(dataset: Dataset, keyword: str, default: Any = None) -> Any:
    return next(iter(numbers(dataset, keyword)), default)


def _voi(dataset: Dataset, part: Dataset, signed: bool) -> _Lut | _Window | None:
    """The first table, or else the first window: the "values of interest"."""
    items = part.get("VOILUTSequence")
    if items and items[0].get("LUTData") is not None:
        return _lut(dataset, items[0], signed)
    center, width = _first(part, "WindowCenter"), _first(part, "WindowWidth")
    if center is None or width is None:
        return None
    function = (part.get("VOILUTFunction") or "LINEAR").upper()
    if function not in ("LINEAR", "LINEAR_EXACT", "SIGMOID"):
        raise UnsupportedError(f"its VOI LUT Function is {function}")
    if width <= 0 or (function == "LINEAR" and width < 1):
        raise CorruptError(f"its Window Width of {width:g} is too small for {function}")
    if function == "LINEAR":  # C.11.2.1.2.1
        return _Window(center - 0.5, width - 1)
    return _Window(center, width, function == "SIGMOID")


def _lut(dataset: Dataset, item: Dataset, signed: bool) -> _Lut:
    """`signed` is whether its input may be negative (C.11.1.1.1, C.11.2.1.1)."""
    count, first, bits = item.LUTDescriptor
    count = count % 2**16 or 2**16
    # A file with implicit VRs does not say which sign was meant.
    first -= 2**16 if signed and first >= 2**15 else 0
    data = item.LUTData
    if isinstance(data, bytes):
        order = "<" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
        packed = bits <= 8 and len(data) < 2 * count
        data = np.frombuffer(data, "u1" if packed else order + "u2")
    entries = np.array(data, ndmin=1)[:count].astype(np.uint16)
    if len(entries) < count or not 0 < bits <= 16:
        cause = f"its LUT has {len(entries)} entries, and claims {count} of {bits} bits"
        raise CorruptError(cause)
    return _Lut(first, max(bits, int(entries.max()).bit_length()), entries.tobytes())


def _as_line(
    modality: _Lut | _Rescale, voi: _Lut | _Window, inverted: bool
) -> Values | None:
    if isinstance(modality, _Lut) or isinstance(voi, _Lut):
        return None
    if voi.sigmoid or not voi.width:
        return None
    width = -voi.width if inverted else voi.width
    offset = (modality.intercept - voi.center) / width + 0.5
    return Values(modality.slope / width, offset, 0, 1)


@lru_cache(32)  # a series' slices mostly share one
def _tabulated(
    modality: _Lut | _Rescale, voi: _Lut | _Window, inverted: bool
) -> Values:
    # Every value of 16 bits, since a codestream may not match Bits Stored or its sign.
    stored = np.arange(-(2.0**15), 2.0**16)
    shown = voi(modality(stored)) / (voi.greatest if isinstance(voi, _Lut) else 1)
    table = np.rint((1 - shown if inverted else shown) * _STEPS).astype(np.int32)
    # The ends of a table serve for all that lies beyond them.
    changes = np.flatnonzero(np.diff(table))
    start, stop = (changes[0], changes[-1] + 2) if len(changes) else (0, 1)
    return Values(1 / _STEPS, table=table[start:stop].copy(), first=int(stored[start]))
