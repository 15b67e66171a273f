"""The block coder of Part 1, in every style."""

from itertools import groupby

import numpy as np

from .bits import Bits, Block, layer_ends, table
from .spec import BYPASS, CAUSAL, RESET, SEGMENTATION, TERMINATE

STATES = [row[1:] for row in table("mq_states.csv")]
RUN, UNIFORM = 17, 18


def _fresh_contexts():
    return [(4, 0)] + [(0, 0)] * 16 + [(3, 0), (46, 0)]


class _Arithmetic:
    def __init__(self, contexts):
        self.contexts, self.data = contexts, [0]
        self.a, self.c, self.count = 0x8000, 0, 12

    def put(self, bit, context):
        state, mps = self.contexts[context]
        qe, next_mps, next_lps, switch = STATES[state]
        self.a -= qe
        if (bit == mps) == (self.a >= qe):
            self.c += qe
        else:
            self.a = qe
        if self.a < 0x8000:
            moved = (next_mps, mps) if bit == mps else (next_lps, mps ^ switch)
            self.contexts[context] = moved
        while self.a < 0x8000:
            self.a, self.c, self.count = self.a << 1, self.c << 1, self.count - 1
            if not self.count:
                self._emit()

    def _emit(self):
        if self.data[-1] != 0xFF and self.c >> 27:
            self.data[-1] += 1
            self.c &= 0x7FFFFFF
        self.count = 7 if self.data[-1] == 0xFF else 8
        byte, self.c = divmod(self.c, 1 << 27 - self.count)
        self.data.append(byte)

    def enough(self):
        """A length from which all that was put so far can be decoded."""
        return len(self.data) + 3

    def finish(self):
        top = self.c + self.a
        self.c |= 0xFFFF
        self.c -= 0x8000 * (self.c >= top)
        for _ in range(2):
            self.c <<= self.count
            self._emit()
        return bytes(self.data[1:]).removesuffix(b"\xff")


class _Raw(Bits):
    def put(self, bit, context=None):
        super().put(bit)

    def enough(self):
        return len(self.data) + 1


def _zero_context(h, v, d, orientation):
    if orientation == 3:
        return 8 if d > 2 else 6 + min(h + v, 1) if d == 2 else 3 * d + min(h + v, 2)
    if orientation == 1:
        h, v = v, h
    if h:
        return 8 if h == 2 else 7 if v else 6 if d else 5
    return 2 + v if v else min(d, 2)


class _Passes:
    """Samples are numbered in an array with a border of one."""

    def __init__(self, values, orientation, causal):
        height, width = values.shape
        self.orientation, self.pitch = orientation, width + 2
        self.values = np.pad(values, 1).ravel().tolist()
        self.signs = [0] * len(self.values)  # 0 while insignificant
        self.since = {}  # the pass that found a sample significant
        self.refined, self.visited = set(), set()
        self.columns = [
            [(y + 1) * self.pitch + x + 1 for y in range(top, min(top + 4, height))]
            for top in range(0, height, 4)
            for x in range(width)
        ]
        self.blind_below = {column[-1] for column in self.columns if causal}

    def _neighbours(self, i):
        s, p = self.signs, self.pitch
        below = (0, 0, 0) if i in self.blind_below else s[i + p - 1 : i + p + 2]
        return s[i - 1], s[i + 1], *s[i - p - 1 : i - p + 2], *below

    def _bit(self, i):
        return abs(self.values[i]) >> self.plane & 1

    def _sign(self, i):
        w, e, _, n, _, _, s, _ = self._neighbours(i)
        k = 3 * max(-1, min(w + e, 1)) + max(-1, min(n + s, 1))
        negative = self.values[i] < 0
        inverted = k < 0 and isinstance(self.coder, _Arithmetic)
        self.coder.put(negative ^ inverted, 9 + abs(k))
        self.signs[i], self.since[i] = -1 if negative else 1, self.index

    def _significance(self, i):
        w, e, nw, n, ne, sw, s, se = map(abs, self._neighbours(i))
        context = _zero_context(w + e, n + s, nw + ne + sw + se, self.orientation)
        self.coder.put(self._bit(i), context)
        if self._bit(i):
            self._sign(i)

    def _propagate(self, column):
        for i in column:
            if not self.signs[i] and any(self._neighbours(i)):
                self.visited.add(i)
                self._significance(i)

    def _refine(self, column):
        for i in column:
            if self.signs[i] and i not in self.visited:
                context = 16 if i in self.refined else 14 + any(self._neighbours(i))
                self.coder.put(self._bit(i), context)
                self.refined.add(i)

    def _clean_up(self, column):
        left = [i for i in column if not self.signs[i] and i not in self.visited]
        self.visited.difference_update(column)
        if len(left) == 4 and not any(any(self._neighbours(i)) for i in left):
            bits = [self._bit(i) for i in left]
            self.coder.put(any(bits), RUN)
            if not any(bits):
                return
            first = bits.index(1)
            self.coder.put(first >> 1, UNIFORM)
            self.coder.put(first & 1, UNIFORM)
            self._sign(left[first])
            left = left[first + 1 :]
        for i in left:
            self._significance(i)

    def run(self, index, plane, coder):
        self.index, self.plane, self.coder = index, plane, coder
        step = (self._clean_up, self._propagate, self._refine)[index % 3]
        for column in self.columns:
            step(column)


def _segment(index, style):
    if style & TERMINATE:
        return index
    return index - (index % 3 == 2) if style & BYPASS and index >= 10 else 0


def encode(values, planes, orientation, style, layers, spec, rng):
    magnitudes = np.abs(values)
    used = int(magnitudes.max()).bit_length()
    count = max(3 * used - 2, 0)
    if spec.truncate:
        count = int(rng.integers(count // 2, count + 1))

    passes = _Passes(values, orientation, style & CAUSAL)
    contexts, coded = _fresh_contexts(), []
    for first, indices in groupby(range(count), lambda i: _segment(i, style)):
        raw = style & BYPASS and first >= 10 and first % 3
        coder, ends = _Raw() if raw else _Arithmetic(contexts), [0]
        for i in indices:
            passes.run(i, used - 1 - (i + 2) // 3, coder)
            for bit in (1, 0, 1, 0) if style & SEGMENTATION and i % 3 == 0 else ():
                coder.put(bit, UNIFORM)
            if style & RESET:
                contexts[:] = _fresh_contexts()
            ends.append(coder.enough())
        data = coder.finish()
        ends = [end + (data[end - 1 : end] == b"\xff") for end in ends[:-1]]
        coded += [data[a:b] for a, b in zip(ends, [*ends[1:], None], strict=True)]

    since = np.full(len(passes.values), count)
    since[list(passes.since)] = list(passes.since.values())
    since = since.reshape(-1, passes.pitch)[1:-1, 1:-1]
    block, start = Block(planes - used, [], []), 0
    for end in layer_ends(count, layers, rng):
        pieces = groupby(range(start, end), lambda i: _segment(i, style))
        pieces = [[coded[i] for i in indices] for _, indices in pieces]
        block.fields.append([(len(piece), b"".join(piece)) for piece in pieces])
        last, start = end - 1, end
        t = max(used - 1 - (last + 2) // 3, 0) + (last % 3 == 1) * (since < last)
        block.states.append((np.where(since <= last, magnitudes >> t, 0), t))
    return block
