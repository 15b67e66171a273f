"""Tells a file's format from its first bytes, or else from its name."""

import os
from typing import Literal

Format = Literal["j2k", "dicom", "tiff", "archive"]

HEAD_BYTES = 512
J2K_SIGNATURES = (b"\xff\x4f\xff\x51", b"\x00\x00\x00\x0cjP  ")  # codestream, JP2

_SIGNATURES: list[tuple[int, tuple[bytes, ...], Format]] = [
    (0, J2K_SIGNATURES, "j2k"),
    (128, (b"DICM",), "dicom"),  # before TIFF, which its preamble may also be
    (0, (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), "tiff"),
    (0, (b"PK\3\4", b"PK\5\6"), "archive"),  # a zip, and an empty one
    (257, (b"ustar",), "archive"),
]
_SUFFIXES: dict[Format, str] = {
    "j2k": ".j2c .j2k .jhc .jp2 .jpc .jpf .jph .jpx",
    "dicom": ".dcm",
    "tiff": ".svs .tif .tiff",
    "archive": ".tar .zip",
}


def format_of(head: bytes, name: str = "") -> Format | None:
    """`head` is the file's first `HEAD_BYTES`. A damaged file goes by its `name`."""
    for offset, signatures, found in _SIGNATURES:
        if head.startswith(signatures, offset):
            return found
    # With no preamble, DICOM starts with group 2, which names a transfer syntax.
    if head.startswith(b"\2\0") and b"1.2.840.10008.1.2" in head:
        return "dicom"
    suffix = os.path.splitext(name)[1].lower()
    return next((f for f, known in _SUFFIXES.items() if suffix in known.split()), None)
