"""clang, and a cache on disk of what it has made."""

import functools
import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / "build" / "metal"
STAND_IN = ["-I", HERE / "include", "-include", "metal_stdlib"]


class KernelFault(AssertionError):
    """A kernel broke a rule. Not a RuntimeError, which a decoder may catch."""


@functools.cache
def find_clang():
    """Returns None on a Mac, where the tests use Metal itself."""
    names = [f"clang++-{version}" for version in range(30, 14, -1)] + ["clang++"]
    found = filter(None, map(shutil.which, names))
    return next(found, None) if sys.platform == "linux" else None


def clang(*arguments):
    done = subprocess.run([find_clang(), *arguments], capture_output=True, text=True)
    if done.returncode:
        raise KernelFault(done.stderr)
    return done.stdout


@functools.cache
def _tools_digest():
    tools = [*HERE.glob("include/*"), HERE / "fibers.cpp"]
    tools += [HERE / name for name in ("language.py", "toolchain.py", "worker.py")]
    texts = [clang("--version"), *(path.read_text() for path in sorted(tools))]
    return hashlib.sha256("".join(texts).encode()).digest()


def cached(text, suffix, make):
    """The file that `make(path)` writes, made once for each text and suffix."""
    digest = hashlib.sha256(_tools_digest() + text.encode()).hexdigest()
    path = CACHE / f"{digest[:16]}.{suffix}"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            make(Path(folder, path.name))
            Path(folder, path.name).replace(path)
    return path


def saved(text, suffix):
    """A lasting file of `text`, for compilers' and sanitizers' reports to cite."""
    return cached(text, suffix, lambda path: path.write_text(text))
