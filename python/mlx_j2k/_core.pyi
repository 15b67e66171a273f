from collections.abc import Callable, Sequence
from enum import Enum, IntEnum
from typing import Any, TypedDict, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

_T = TypeVar("_T")
_Integers = NDArray[np.int64]
_Floats = NDArray[np.float32]
_Stamp = Sequence[int] | None
_Fetch = Callable[[list[tuple[Any, int, int]]], list[Any]]

# Only some members are listed here: csrc/bindings/enums.cpp has them all.
class Type(Enum):
    uint8 = ...

class Color(Enum):
    auto = ...

class Fault(Enum):
    CorruptError = ...

class Kernel(IntEnum):
    classic = ...
    ht = ...
    coefficients = ...
    wavelet = ...
    resize = ...

class ClassicKind(IntEnum):
    USUAL_CLASSIC = ...

class BlockKind(IntEnum):
    MAGSGN_WIDE = ...
    MAGSGN_SLIM = ...
    ASSEMBLE = ...
    CLEAR = ...

class LevelKind(IntEnum):
    FILL = ...

class Failure(Exception):
    args: tuple[Fault, str]

class ThreadPool:
    def __init__(self, threads: int, main_thread: int, /) -> None: ...

class Flag:
    def set(self) -> None: ...

class Hints:
    def __init__(
        self,
        color: Color,
        signed: bool | None,
        bytes: int,
        values: tuple[Any, ...] | None,
    ) -> None: ...

class _Description(TypedDict):
    shape: tuple[int, int, int]
    tile_shape: tuple[int, int]
    type: Type
    precision: int
    levels: int
    layers: int
    is_ht: bool
    mct: bool
    icc: bytes | None

class Medium(Enum):
    store = 1
    compressed = 2

class Wrapping(Enum):
    none = 0
    zip_entry = 1
    dicom_items = 2

class Source:
    def __init__(
        self,
        blob: Any,
        stamp: _Stamp,
        extents: _Integers | None,
        wrapping: Wrapping,
        crc: int | None,
    ) -> None: ...
    @staticmethod
    def unreadable(fault: Fault, cause: str, /) -> Source: ...

def same_version(a: Sequence[int], b: Sequence[int], /) -> bool: ...

class Foreign:
    def __init__(
        self,
        bytes: int,
        signed: bool,
        bits: int,
        channels: int,
        converts: bool,
        codec: Any,
    ) -> None: ...

class Sheet:
    def __init__(
        self,
        sides: Sequence[int],
        files: list[Source],
        extents: _Integers | tuple[Any, ...],
        starts: NDArray[np.uint32] | None,
        file_of: NDArray[np.uint32] | None,
        corners: NDArray[np.int32] | None,
        hints: Hints,
        fit: tuple[int, bool, int | None],
        foreign: Foreign | None,
        model: Image | None,
        name: str,
    ) -> None: ...

class Image:
    def __init__(self, source: Source, hints: Hints, index: bytes | None) -> None: ...
    @staticmethod
    def placed(levels: list[Any], tolerance: float, /) -> Image: ...
    def index_so_far(self, wait: bool) -> bytes | None: ...
    def whole_index(self, fetch: _Fetch, /) -> bytes: ...
    @property
    def is_placed(self) -> bool: ...
    def describe(self, fetch: _Fetch, /) -> _Description: ...
    def components(
        self, reduce: int, fetch: _Fetch, /
    ) -> list[tuple[int, int, Type, int, int]]: ...

class Batch:
    sources: list[Any]
    has_images: bool
    def __init__(
        self, items: list[Any], image_type: type, convert: Callable[[Any, int], Any], /
    ) -> None: ...
    def shapes(self, pool: ThreadPool, fetch: _Fetch, /) -> _Integers:
        """Each image's height and width, or zeros if it cannot be opened."""
    def path(self, index: int, /) -> bytes: ...
    def image(self, index: int, /) -> Image: ...

class Options:
    def __init__(
        self,
        region: _Integers | None = None,
        reduce: _Integers | None = None,
        layers: _Integers | None = None,
        color: _Integers | None = None,
        signed: _Integers | None = None,
        flip: _Integers | None = None,
        scale: _Floats | None = None,
        offset: _Floats | None = None,
        clip: _Floats | None = None,
        channels: Sequence[int] = (),
        size: Sequence[int] | None = None,
        resample: bool = False,
        dtype: Type | None = None,
        fill: Sequence[float] = (),
        layout: bool = False,
        components: bool = False,
    ) -> None: ...

class Plan:
    type: Type
    written_type: Type
    is_mapped: bool
    planar: bool
    needs_cores: bool  # no GPU can run it
    discarded: bool
    workload: tuple[int, int, int]  # samples, classic bytes and HT bytes
    parses: int
    bytes_read: int
    reads: int
    rounds: int
    def errors(self) -> dict[int, tuple[Fault, str]]: ...
    def warnings(self) -> dict[int, tuple[Fault, str]]: ...
    def unchanged_without(self, failed: list[int], /) -> bool: ...
    def shapes(self) -> list[tuple[int, ...]]: ...
    def indices(self, group: int, /) -> list[int]: ...

class MemoryCache:
    def trim(self, limit: int, /) -> int: ...

class SubBatch:
    vec4s: int
    narrow: bool
    device_bytes: int
    done_offset: int
    status_offset: int
    status_bytes: int
    staging_bytes: int
    def outputs(self) -> list[list[int]]:
        """Each array's group, and its numbers of images and rows."""
    def launches(self) -> list[tuple[Kernel, int, int, int, int]]:
        """Each one's kernel, kinds, header, threads and words of output."""
    @overload
    def fill(self, buffer: Any, pool: ThreadPool, discard: bool) -> None: ...
    @overload
    def fill(
        self,
        buffer: Any,
        pool: ThreadPool,
        discard: bool,
        launch: Callable[[], _T],
        overlap: bool,
    ) -> _T: ...
    def await_signal(self, buffer: Any, /) -> bool: ...
    def corrupt_images(self, status: Any, /) -> list[int]: ...

class ParseCache:
    def touch(self, batch: Batch, limit: int, /) -> int: ...
    def trim(self, limit: int, /) -> int: ...

def plan(
    batch: Batch,
    options: Options,
    pool: ThreadPool,
    strict: bool,
    max_samples: int,
    piece_samples: int,
    keep_parses: bool,
    corrupt: dict[int, str],
    fetch: _Fetch | None = None,
    decode: Callable[[Any], Any] | None = None,
    keep_cells: bool = ...,
) -> Plan: ...
def split(
    plan: Plan,
    pool: ThreadPool,
    most_bytes: int,
    most_coded_bytes: int,
    most_classic_bytes: int,
    schedulers: int,
    columns: int,
    narrow: bool,
    /,
) -> list[SubBatch]: ...
def cuda_capsule(
    address: int, shape: Sequence[int], code: int, bits: int, device: int, owner: Any, /
) -> Any: ...
def limit_idle_tables(bytes: int, /) -> None: ...
def simd_levels() -> list[str]: ...
def decode_cpu(
    plan: Plan,
    arrays: list[Any] | Callable[[], list[Any]],
    pool: ThreadPool,
    simd_level: str,
    cache: MemoryCache,
    stop: Flag,
    discard: bool,
    /,
) -> list[int] | None: ...
