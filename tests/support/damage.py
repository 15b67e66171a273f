"""Seeded truncations and byte changes, and headers with no data to match."""

import mlx_j2k as j2k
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


def scrambled(file, rng):
    """Replaces coded bytes, but not the header of the first packet."""
    data = np.frombuffer(file, np.uint8).copy()
    # An HT block is refused unread if its last two bytes are wrong.
    coded = data[data.tobytes().index(b"\xff\x93") + 10 : -rng.choice([2, 4, 4, 4])]
    alphabet = rng.choice([0, 0x7F, 0x8F, 0x90, 0xFF, 0xFF], rng.integers(1, 4))
    noise = rng.choice(alphabet if rng.integers(2) else 256, len(coded))
    np.copyto(coded, noise, "unsafe", rng.random(len(coded)) < rng.choice([0.01, 1]))
    return data.tobytes()


def damaged(count, seed=0):
    """None claims to be deep, which would take its whole batch off the GPU."""
    rng, sources, files = np.random.default_rng(seed), features.everything(), []
    with j2k.Decoder("cpu", threads=1, strict=False, max_samples=2**18) as decoder:
        while len(files) < count:
            data = mutate(sources[rng.integers(len(sources))].data, rng)
            if not decoder.prepare([data])._plan.needs_cores:
                files.append(data)
    return files


def claim(body=bytes(64), tiles=1, **settings):
    """Each zero byte of a tile's body is an empty packet."""
    parts = [m.tile_part(i, m.SOD + body) for i in range(tiles)]
    return m.main_header(features.spec(**settings)) + b"".join(parts) + m.EOC
