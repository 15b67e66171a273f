"""Seeded truncations and byte changes, and headers with no data to match."""

import numpy as np

from . import features
from .writer import markers as m

_TELLING = (0x00, 0x01, 0x7F, 0x80, 0x90, 0xFE, 0xFF)


def mutate(data, rng):
    data, kind = bytearray(data), rng.integers(8)
    if kind < 2:
        return bytes(data[: rng.integers(len(data))])
    # Headers are short, and would otherwise be hit too seldom.
    header = data.find(b"\xff\x93") + 8
    for _ in range(rng.integers(1, 5)):
        at = int(rng.integers(min(header, len(data)) if kind < 4 else len(data)))
        if kind == 7:
            data[at : at + rng.integers(4)] = rng.bytes(rng.integers(1, 40))
        else:
            flipped = data[at] ^ 1 << rng.integers(8)
            data[at] = rng.choice([flipped, rng.integers(256), rng.choice(_TELLING)])
    return bytes(data)


def damaged(count, seed=0):
    rng = np.random.default_rng(seed)
    sources = features.everything()
    return [
        mutate(sources[i].data, rng) for i in rng.integers(len(sources), size=count)
    ]


def claim(body=bytes(64), tiles=1, **settings):
    """Each zero byte of a tile's body is an empty packet."""
    parts = [m.tile_part(i, m.SOD + body) for i in range(tiles)]
    return m.main_header(features.spec(**settings)) + b"".join(parts) + m.EOC
