"""JP2 and JPH files."""

from dataclasses import dataclass
from struct import pack

import numpy as np

from .markers import depth_byte

SRGB, GREY, SYCC, ESYCC = 16, 17, 18, 24


@dataclass(frozen=True)
class Boxes:
    colour: int | bytes = SRGB  # an enumerated space, or an ICC profile
    brand: bytes = b"jp2 "
    palette: np.ndarray | None = None  # entries by columns
    columns: tuple = ()  # the palette's, as Components
    mapping: tuple = ()  # by channel: (component, palette column or None)
    roles: tuple = ()  # by channel: its colour, from 1, or 0 for alpha


def box(kind, *payload):
    return pack(">I", 8 + sum(map(len, payload))) + kind + b"".join(payload)


def _palette(boxes):
    sizes = [(column.depth + 7) // 8 for column in boxes.columns]
    entries = [
        (value % (1 << column.depth)).to_bytes(size)
        for row in boxes.palette.tolist()
        for value, column, size in zip(row, boxes.columns, sizes, strict=True)
    ]
    depths = bytes(map(depth_byte, boxes.columns))
    channels = [
        pack(">HBB", component, column is not None, column or 0)
        for component, column in boxes.mapping
    ]
    pclr = box(b"pclr", pack(">HB", *boxes.palette.shape), depths, *entries)
    return pclr + box(b"cmap", *channels)


def wrap(codestream, spec, boxes):
    depths = bytes(map(depth_byte, spec.components))
    varied = len(set(depths)) > 1
    fields = *spec.area.shape, len(depths), 255 if varied else depths[0], 7, 0, 0
    header = [box(b"ihdr", pack(">IIH4B", *fields)), box(b"bpcc", depths) * varied]
    if isinstance(boxes.colour, bytes):
        header.append(box(b"colr", b"\2\0\0", boxes.colour))
    else:
        header.append(box(b"colr", b"\1\0\0", pack(">I", boxes.colour)))
    if boxes.palette is not None:
        header.append(_palette(boxes))
    if boxes.roles:
        entries = [pack(">3H", c, not role, role) for c, role in enumerate(boxes.roles)]
        header.append(box(b"cdef", pack(">H", len(entries)), *entries))
    return (
        box(b"jP  ", b"\r\n\x87\n")
        + box(b"ftyp", boxes.brand, bytes(4), boxes.brand)
        + box(b"jp2h", *header)
        + box(b"jp2c", codestream)
    )
