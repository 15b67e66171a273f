"""Keeps the open slides' tables of tiles from filling the memory.

A thousand slides have some 2 GB of them. A shuffled batch needs a few entries of
hundreds of tables, and parsing one again costs more than decoding dozens of patches.
So beyond a budget they move to a temporary file, which is mapped into memory.

A large table in a local TIFF never comes here, since the planner can read its entries
from the slide's own file: see `TileTable`. That does not suit a store, where it would
cost every batch a round, or DICOM, whose tables we work out ourselves.
"""

import mmap
import os
import tempfile
import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._placements import Sheet, StoredLevel

BUDGET = 64 << 20  # bytes of tables that stay in memory
_SMALL = 1 << 12  # a table of fewer bytes is not worth moving
_FILE_BYTES = 256 << 20  # each file is deleted when the last of its tables is


class _Tables:
    def __init__(self) -> None:
        self.in_memory = 0
        self.maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self.start_afresh()

    def start_afresh(self) -> None:
        self.lock = threading.RLock()
        self.latest: mmap.mmap | None = None
        self.end = 0

    def keep(self, table: NDArray[Any]) -> NDArray[Any]:
        with self.lock:
            if self.in_memory + table.nbytes > BUDGET:
                try:
                    return self.spill(np.ascontiguousarray(table))
                except OSError:  # with no room on the disk, memory has to do
                    pass
            self.count(table.nbytes)
            weakref.finalize(table, self.count, -table.nbytes)
            return table

    def count(self, size: int) -> None:
        self.in_memory += size

    def spill(self, table: NDArray[Any]) -> NDArray[Any]:
        if self.latest is None or self.end + table.nbytes > len(self.latest):
            with tempfile.TemporaryFile(prefix="mlx-j2k-") as file:
                file.truncate(max(_FILE_BYTES, table.nbytes))
                self.latest = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                self.file, self.end = open(os.dup(file.fileno()), "wb", 0), 0
            self.maps.add(self.latest)
        # Not through the map, where a full disk would be a signal and not an error.
        if os.pwrite(self.file.fileno(), table.data, self.end) < table.nbytes:
            raise OSError("The disk is full.")
        kept = np.frombuffer(self.latest, table.dtype, table.size, self.end)
        self.end += -(-table.nbytes // 8) * 8
        return kept.reshape(table.shape)


_tables = _Tables()
os.register_at_fork(after_in_child=_tables.start_afresh)


def within_budget(level: StoredLevel) -> StoredLevel:
    """The same level, whose large tables may now lie in a temporary file."""

    def kept(field: Any) -> Any:
        is_table = isinstance(field, np.ndarray) and field.nbytes >= _SMALL
        return _tables.keep(field) if is_table else field

    sheets = (Sheet(*map(kept, sheet)) for sheet in level.sheets)
    return level._replace(sheets=tuple(sheets))


def release_pages() -> None:
    """Leaves it to the system whether the entries read so far stay in memory."""
    with _tables.lock:
        maps = list(_tables.maps)
    for each in maps:
        each.madvise(mmap.MADV_DONTNEED)
