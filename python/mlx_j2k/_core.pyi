from collections.abc import Callable, Sequence
from typing import Any, TypedDict, TypeVar

import numpy as np
from numpy.typing import NDArray

_T = TypeVar("_T")
_Integers = NDArray[np.int64]
_Floats = NDArray[np.float32]
_Stamp = Sequence[int] | None

class Failure(Exception):
    args: tuple[int, str]

class ThreadPool:
    def __init__(self, threads: int, main_thread: int, /) -> None: ...

class Flag:
    def set(self) -> None: ...

class Hints:
    def __init__(self, color: int, signed: bool | None, bytes: int) -> None: ...

class _Description(TypedDict):
    shape: tuple[int, int, int]
    tile_shape: tuple[int, int]
    type: int
    precision: int
    levels: int
    layers: int
    is_ht: bool
    mct: bool
    icc: bytes | None

class Image:
    def __init__(
        self,
        source: bytes | str,
        stamp: _Stamp,
        extents: _Integers | None,
        hints: Hints,
    ) -> None: ...
    @staticmethod
    def mosaic(
        source: bytes | str,
        stamp: _Stamp,
        extents: _Integers,
        starts: _Integers,
        places: _Integers,
        shape: Sequence[int],
        cell: Sequence[int],
        hints: Hints,
        like: Image | None,
    ) -> Image: ...
    @staticmethod
    def unreadable(cause: str, /) -> Image: ...
    @property
    def is_mosaic(self) -> bool: ...
    def describe(self) -> _Description: ...
    def components(self, reduce: int, /) -> list[list[int]]: ...

class Batch:
    sources: list[Any]
    has_images: bool
    def __init__(
        self, items: list[Any], image_type: type, convert: Callable[[Any, int], Any], /
    ) -> None: ...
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
        type: int | None = None,
        fill: float = 0,
        planar: bool = False,
        components: bool = False,
    ) -> None: ...

class Plan:
    type: int
    parses: int
    bytes_read: int
    def discard(self, pool: ThreadPool, /) -> None:
        """Frees the tables of a plan that no one can run again."""
    def errors(self) -> dict[int, tuple[int, str]]: ...
    def warnings(self) -> dict[int, tuple[int, str]]: ...
    def shapes(self) -> list[tuple[int, int, int, int]]: ...
    def indices(self, group: int, /) -> list[int]: ...

class MemoryCache:
    def trim(self, limit: int, /) -> int: ...

class Part:
    quads: int
    done_offset: int
    status_offset: int
    status_bytes: int
    def runs(self) -> list[list[int]]: ...
    def stage(
        self,
        buffer: Any,
        pool: ThreadPool,
        overlap: bool,
        launch: Callable[[list[tuple[int, int, int, int, int]], int], _T],
        /,
    ) -> _T: ...
    def await_signal(self, buffer: Any, /) -> None: ...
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
) -> Plan: ...
def split(
    plan: Plan,
    pool: ThreadPool,
    part_bytes: int,
    part_coded_bytes: int,
    schedulers: int,
    columns: int,
    narrow: bool,
    /,
) -> list[Part]: ...
def simd_levels() -> list[str]: ...
def decode_cpu(
    plan: Plan,
    arrays: list[Any],
    pool: ThreadPool,
    simd_level: str,
    cache: MemoryCache,
    stop: Flag,
    /,
) -> list[int] | None: ...
