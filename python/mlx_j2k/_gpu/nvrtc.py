"""Compiles CUDA source with MLX's own NVRTC, and keeps the cubins on disk."""

import contextlib
import ctypes
import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path

import mlx.core as mx


@cache
def _library() -> ctypes.CDLL:
    # Symbols are also looked up in a library's dependencies.
    library = ctypes.CDLL(mx.__file__)
    if not hasattr(library, "nvrtcCompileProgram"):
        raise RuntimeError("[decode] This build of MLX is not linked to NVRTC.")
    return library


def _compile(source: str, architecture: str) -> bytes:
    nvrtc, program = _library(), ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, data)
        return data.raw

    flags = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17"]
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), source.encode(), b"j2k.cu", 0, None, None
    )
    try:
        array = (ctypes.c_char_p * len(flags))(*flags)
        if status := nvrtc.nvrtcCompileProgram(program, len(flags), array):
            log = fetch("ProgramLog").decode(errors="replace").rstrip("\0")
            raise RuntimeError(f"[decode] NVRTC failed with error {status}:\n{log}")
        return fetch("CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def cubin(source: str, architecture: str) -> bytes:
    """The cache is only a convenience: it may be missing, read-only or damaged."""
    major, minor = ctypes.c_int(), ctypes.c_int()
    _library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    key = f"{major.value}.{minor.value} {architecture}\n{source}"
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = Path(base, "mlx-j2k", hashlib.sha256(key.encode()).hexdigest())
    with contextlib.suppress(OSError):
        kept = path.read_bytes()
        if hashlib.sha256(kept[32:]).digest() == kept[:32]:
            return kept[32:]
    compiled = _compile(source, architecture)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(compiled).digest() + compiled)
        os.replace(file.name, path)
    return compiled
