"""How the benchmarks print their figures."""

import inspect
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from .session import Row


def processor() -> str:
    if sys.platform == "darwin":
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"
    return "–" if value is None else str(value)


def table(rows: list[Row]) -> str:
    columns = list(
        dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)
    )
    lines = [columns, ["---"] * len(columns)]
    lines += [[cell(row.get(column)) for column in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def print_part(
    part: Callable[..., Iterable[Row]],
    name: str,
    *inputs: object,
    rows: list[Row] | None = None,
) -> None:
    """Shows each row as it is measured, and then all of them as a table.

    The rows are added to `rows`, and are printed even if the part then fails.
    """
    start, rows = time.perf_counter(), [] if rows is None else rows
    try:
        for row in part(*inputs):
            rows.append(row)
            print(*map(cell, row.values()), sep=" | ", file=sys.stderr)
    finally:
        print(f"\n## {name} ({time.perf_counter() - start:.0f} s)\n")
        print(inspect.getdoc(part), end="\n\n")
        print(table(rows) if rows else "Nothing was measured.", flush=True)
