"""Tiles and frames that are not JPEG 2000, which other libraries decode for us."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._errors import DecodeError
from ._threads import Threads

_Failure = tuple[_core.Fault, str]


@dataclass(frozen=True)
class Codec:
    """The shape and type that a cell decodes to, and how to decode it.

    This base class stands for uncompressed cells, which the extension reads itself.
    """

    cell: tuple[int, int]
    channels: int
    dtype: np.dtype[Any]
    bits: int

    name = "uncompressed"

    @property
    def converts_color(self) -> bool:
        """Whether it undoes YCbCr by itself, as a codestream's MCT is undone."""
        return False

    def decode(self, data: bytes) -> NDArray[Any]:
        """`(h, w)` or `(h, w, channels)`. It may be smaller than the cell."""
        raise NotImplementedError

    def build(self) -> _core.Foreign:
        signed = self.dtype.kind == "i"
        codec = None if type(self) is Codec else self
        return _core.Foreign(
            self.dtype.itemsize,
            signed,
            self.bits,
            self.channels,
            self.converts_color,
            codec,
        )


class HostDecoder(Threads):
    """Decodes the cells of a batch, for the planner: see csrc/plan/foreign.h."""

    def __init__(self, threads: int) -> None:
        super().__init__(threads, "mlx-j2k-codec")

    def __call__(
        self, cells: list[tuple[Codec, bytes]]
    ) -> list[NDArray[Any] | _Failure]:
        return self.map(_decode, cells, (_core.Fault["ReadError"], "it was abandoned"))


def _decode(cell: tuple[Codec, bytes]) -> NDArray[Any] | _Failure:
    codec, data = cell
    try:
        pixels = np.atleast_3d(codec.decode(data))
    except DecodeError as error:
        return _core.Fault[type(error).__name__], str(error)
    except MemoryError:
        return _core.Fault["LimitError"], f"its {codec.name} data is too large"
    except Exception as error:  # each library has kinds of its own
        return _core.Fault.CorruptError, f"its {codec.name} data is damaged: {error}"
    if pixels.shape[2:] != (codec.channels,) or not np.can_cast(
        pixels.dtype, codec.dtype
    ):
        return _core.Fault.CorruptError, (
            f"its {codec.name} data has shape {pixels.shape} of {pixels.dtype}, but "
            f"the container says {codec.channels} channels of {codec.dtype}"
        )
    return np.ascontiguousarray(pixels, codec.dtype)
