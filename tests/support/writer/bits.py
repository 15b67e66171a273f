"""The bit writers, and what a block coder returns."""

import csv
from dataclasses import dataclass
from pathlib import Path


def table(name):
    """The rows of one of the standard's code tables."""
    with open(Path(__file__).parents[2] / "data" / name) as file:
        return [[int(x, 0) for x in row] for row in list(csv.reader(file))[1:]]


@dataclass
class Block:
    missing: int  # top bit-planes
    fields: list  # by layer: (passes, bytes) for each length field
    states: list  # by layer: the magnitudes q, and the plane t of their last bits
    mixed_ht: bool = False


def layer_ends(passes, layers, rng):
    """How many of the passes each layer completes. Some layers bring none."""
    return sorted(rng.integers(passes + 1, size=layers - 1).tolist()) + [passes]


class Bits:
    """A stream whose bytes hold seven bits after FF."""

    def __init__(self, lsb_first=False):
        self.lsb_first, self.data = lsb_first, bytearray()
        self.byte, self.used, self.room = 0, 0, 8

    def put(self, value, count=1):
        for i in range(count) if self.lsb_first else reversed(range(count)):
            position = self.used if self.lsb_first else self.room - 1 - self.used
            self.byte |= (value >> i & 1) << position
            self.used += 1
            if self.used == self.room:
                self.data.append(self.byte)
                self.byte, self.used, self.room = 0, 0, 7 if self.byte == 0xFF else 8

    def finish(self, pad=0):
        while self.used or self.room == 7:
            self.put(pad)
        return bytes(self.data)


class ReverseBits:
    """HT's VLC and MagRef streams, which are read from their last byte."""

    def __init__(self):
        self.data, self.byte, self.used = bytearray(), 0, 0

    def put(self, value, count=1):
        for i in range(count):
            self.byte |= (value >> i & 1) << self.used
            self.used += 1
            stuffed = self.byte == 0x7F and (not self.data or self.data[-1] > 0x8F)
            if self.used == 8 or stuffed:
                self.data.append(self.byte)
                self.byte = self.used = 0

    def finish(self):
        while self.used:
            self.put(0)
        return self.data[::-1]
