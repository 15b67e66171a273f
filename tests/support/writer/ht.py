"""The block coder of Part 15, with refinement, placeholders and several sets."""

from collections import defaultdict
from itertools import groupby

import numpy as np

from .bits import Bits, Block, ReverseBits, layer_ends, table
from .spec import CAUSAL, MIXED

CODEWORDS = defaultdict(list)
for _row in table("ht_cxtvlc.csv"):
    CODEWORDS[tuple(_row[:4])].append(_row[4:])


class _Mel(Bits):
    EXPONENTS = (0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5)
    state = run = 0

    def symbol(self, one):
        exponent = self.EXPONENTS[self.state]
        if one:
            self.put(self.run, 1 + exponent)
            self.state, self.run = max(self.state - 1, 0), 0
            return
        self.run += 1
        if self.run == 1 << exponent:
            self.put(1)
            self.state, self.run = min(self.state + 1, 12), 0


def _residual(u):
    """The prefix, the suffix and the extension of u, each as (bits, length)."""
    if u < 3:
        return (u, u), (0, 0), (0, 0)
    if u < 5:
        return (4, 3), (u - 3, 1), (0, 0)
    if u < 33:
        return (0, 3), (u - 5, 5), (0, 0)
    return (0, 3), (28 + (u - 33) % 4, 5), ((u - 33) // 4, 4)


def _cleanup(magnitudes, negative):
    height, width = magnitudes.shape
    coded = np.where(magnitudes, 2 * magnitudes - 2 + negative, -1)
    coded = np.pad(coded, 2, constant_values=-1).tolist()
    exponents = [[(v | 1).bit_length() * (v >= 0) for v in row] for row in coded]
    magsgn, mel, vlc = Bits(lsb_first=True), _Mel(), ReverseBits()
    vlc.put(0xF, 4)

    def quad(x, y):
        above, top, bottom = (row[x - 2 : x + 3] for row in exponents[y - 1 : y + 2])
        own = [top[2], bottom[2], top[3], bottom[3]]
        if y == 2:
            flags = top[0] | bottom[0], top[1], bottom[1]
        else:
            flags = above[1] | above[2], top[1] | bottom[1], above[3] | above[4]
        context = sum(bool(flag) << i for i, flag in enumerate(flags))
        rho = sum(bool(e) << j for j, e in enumerate(own))
        kappa = max(1, max(above[1:]) - 1) if rho & rho - 1 else 1
        bound = max(kappa, *own)
        if not context:
            mel.symbol(rho)
        if context or rho:
            at_bound = sum((e == bound) << j for j, e in enumerate(own))
            rows = CODEWORDS[y > 2, context, rho, bound > kappa]
            known, _, *codeword = next(r for r in rows if at_bound & r[0] == r[1])
            vlc.put(*codeword)
            for j in range(4):
                if own[j]:
                    magsgn.put(coded[y + j % 2][x + j // 2], bound - (known >> j & 1))
        return bound - kappa

    for y in range(2, height + 2, 2):
        for x in range(2, width + 2, 4):
            a, b = quad(x, y), quad(x + 2, y) if x < width else 0
            first, second = _residual(a), _residual(b)
            if y == 2 and a and b:
                mel.symbol(min(a, b) > 2)
                if min(a, b) > 2:
                    first, second = _residual(a - 2), _residual(b - 2)
                elif a > 2:
                    second = (b - 1, 1), (0, 0), (0, 0)
            for own, other in zip(first, second, strict=True):
                vlc.put(*own)
                vlc.put(*other)

    if mel.run:
        mel.put(1)
    suffix = bytearray(mel.finish() + vlc.finish() + b"\0")
    suffix[-2:] = suffix[-2] & 0xF0 | len(suffix) & 0xF, len(suffix) >> 4
    while magsgn.used:
        magsgn.put(1)
    return bytes(magsgn.data.removesuffix(b"\xff") + suffix)


def _refinement(magnitudes, negative, causal):
    """Codes the last bit of `magnitudes`. Also returns what SigProp found."""
    height, width = magnitudes.shape
    old = magnitudes > 1
    active = np.pad(old, 1)
    sigprop, magref = Bits(lsb_first=True), ReverseBits()
    for top in range(0, height, 4):
        for left in range(0, width, 4):
            signs = []
            for x in range(left, min(left + 4, width)):
                for y in range(top, min(top + 4, height)):
                    bit = int(magnitudes[y, x]) & 1
                    rows = 2 if causal and y % 4 == 3 else 3
                    if old[y, x]:
                        magref.put(bit)
                    elif active[y : y + rows, x : x + 3].any():
                        sigprop.put(bit)
                        active[y + 1, x + 1] = bit
                        signs += [int(negative[y, x])] * bit
            for sign in signs:
                sigprop.put(sign)
    return sigprop.finish(), bytes(magref.finish()), active[1:-1, 1:-1] & ~old


def _encode_set(values, plane, passes, causal):
    """The bytes of each pass, and the state after it."""
    magnitudes, negative = np.abs(values), values < 0
    coarse = magnitudes >> plane
    result = [(_cleanup(coarse, negative), (coarse, plane))]
    if passes > 1:
        fine = magnitudes >> plane - 1
        sigprop, magref, found = _refinement(fine, negative, causal)
        result.append((sigprop, (coarse + found, plane - found)))
        result.append((magref, (np.where(coarse, fine, found), plane - 1)))
    return result[:passes]


def encode(values, planes, orientation, style, layers, spec, rng):
    if not values.any():
        return Block(planes, [[]] * layers, [(values, 0)] * layers)
    low = min(int(rng.integers(4)), planes - 1) if spec.truncate else 0
    last_set = int(rng.integers(min(planes - low, 4))) if layers > 1 else 0
    count = 3 * last_set + 1 + (int(rng.integers(3)) if low else 0)
    ends = layer_ends(count, layers, rng)

    # The first real set must hold the last cleanup pass of some packet.
    starts = [(end - 1) // 3 for end in ends if end]
    first_set = starts[rng.integers(len(starts))] if spec.sets else last_set
    passes = [(b"", None)] * count
    for k in range(first_set, last_set + 1):
        if k in (first_set, last_set) or rng.integers(2):
            size = min(count - 3 * k, 3)
            coded = _encode_set(values, low + last_set - k, size, style & CAUSAL)
            passes[3 * k : 3 * k + size] = coded

    def field_of(i):
        return 3 * first_set if i <= 3 * first_set else i - (i % 3 == 2)

    block = Block(planes - 1 - low - last_set, [], [], style & MIXED == MIXED)
    for start, end in zip([0, *ends], ends, strict=False):
        pieces = groupby(range(start, end), field_of)
        pieces = [[passes[i][0] for i in indices] for _, indices in pieces]
        block.fields.append([(len(piece), b"".join(piece)) for piece in pieces])
        states = [(values * 0, 0)] + [state for _, state in passes[:end] if state]
        block.states.append(states[-1])
    return block
