"""Packet headers, and the order of packets."""

from .bits import Bits


class _TagTree:
    def __init__(self, leaves):
        self.depth = max(max(leaf) for leaf in leaves).bit_length()
        self.values, self.sent, self.known = {}, {}, set()
        for (y, x), value in leaves.items():
            for node in self._path(y, x):
                self.values[node] = min(value, self.values.get(node, value))

    def _path(self, y, x):
        return [(n, y >> n, x >> n) for n in range(self.depth, -1, -1)]

    def put(self, bits, leaf, threshold):
        low = 0
        for node in self._path(*leaf):
            low = max(low, self.sent.get(node, 0))
            while low < threshold and node not in self.known:
                bits.put(low >= self.values[node])
                if low >= self.values[node]:
                    self.known.add(node)
                else:
                    low += 1
            self.sent[node] = low


def _put_passes(bits, count):
    rest = count - 1
    for width in (1, 1, 2, 5, 7):
        escape = (1 << width) - 1
        bits.put(min(rest, escape), width)
        if rest < escape:
            return
        rest -= escape


class _BandHeader:
    def __init__(self, grid):
        self.blocks = {
            (y, x): block for y, row in enumerate(grid) for x, block in enumerate(row)
        }
        self.first = {
            at: next((n for n, fields in enumerate(b.fields) if fields), len(b.fields))
            for at, b in self.blocks.items()
        }
        self.inclusion = _TagTree(self.first)
        self.missing = _TagTree({at: b.missing for at, b in self.blocks.items()})
        self.lblock = dict.fromkeys(self.blocks, 3)

    def put(self, bits, layer):
        for at, block in self.blocks.items():
            fields = block.fields[layer]
            if layer > self.first[at]:
                bits.put(bool(fields))
            else:
                self.inclusion.put(bits, at, layer + 1)
            if not fields:
                continue
            if layer == self.first[at]:
                self.missing.put(bits, at, block.missing + 1)
            _put_passes(bits, sum(passes for passes, _ in fields))
            extras = [(passes.bit_length() - 1, len(data)) for passes, data in fields]
            # A spare bit and an Lblock above 3 tell HT from classic blocks.
            needed = max(3, *(size.bit_length() - extra for extra, size in extras))
            while self.lblock[at] < needed + block.mixed_ht:
                bits.put(1)
                self.lblock[at] += 1
            bits.put(0)
            for extra, size in extras:
                bits.put(size, self.lblock[at] + extra)


class Precinct:
    def __init__(self, component, resolution, position, grids):
        self.key = {"C": component, "R": resolution, "P": position}
        self.bands = [_BandHeader(grid) for grid in grids if grid]
        self.layer = 0

    def next_packet(self):
        """Its header and its body."""
        blocks = [block for band in self.bands for block in band.blocks.values()]
        fields = [field for block in blocks for field in block.fields[self.layer]]
        bits = Bits()
        # A packet without data may be flagged empty, or may spell that out.
        spelt_out = bool(fields) or self.layer % 2
        bits.put(spelt_out)
        for band in self.bands if spelt_out else ():
            band.put(bits, self.layer)
        self.layer += 1
        return bits.finish(), b"".join(data for _, data in fields)


def packets(precincts, layers, progressions):
    for r0, c0, last_layer, r1, c1, order in progressions:
        due = [
            ([(p.key | {"L": layer})[letter] for letter in order], p)
            for p in precincts
            if r0 <= p.key["R"] < r1 and c0 <= p.key["C"] < c1
            for layer in range(p.layer, min(last_layer, layers))
        ]
        for _, precinct in sorted(due, key=lambda pair: pair[0]):
            yield precinct.next_packet()
