"""Whole codestreams."""

from struct import pack

import numpy as np

from . import markers as m
from .packets import packets
from .tile import TileComponent
from .transforms import from_rgb, to_rgb


def _length(size):
    """As PLT and PLM write it."""
    groups = range((max(size, 1).bit_length() - 1) // 7, -1, -1)
    return bytes(size >> 7 * i & 0x7F | (i > 0) << 7 for i in groups)


def _each_byte(data):
    return [data[i : i + 1] for i in range(len(data))]


class Codestream:
    """Encodes `planes`, one for each of the Spec's components, into `data`."""

    def __init__(self, spec, planes, rng):
        self.spec, self.tiles = spec, []
        parts = [self._tile(i, planes, rng) for i in range(len(spec.tiles))]
        order = [i for i, own in enumerate(parts) for _ in own]
        if spec.interleave:
            rng.shuffle(order)
        for own in parts if spec.shuffle else ():
            rng.shuffle(own)
        self.data = self._assemble([(i, *parts[i].pop(0)) for i in order])

    def _tile(self, index, planes, rng):
        """For each tile-part: its number, and its packets' (header, body) pairs."""
        spec, (area, tile) = self.spec, self.spec.tiles[index]
        areas = [area.sampled(*c.sampling) for c in spec.components]
        samples = [
            plane[own.within(spec.area.sampled(*c.sampling))] - (sum(c.range) + 1) // 2
            for plane, own, c in zip(planes, areas, spec.components, strict=True)
        ]
        if tile.mct:
            samples[:3] = from_rgb(*samples[:3], tile.coding(0).reversible)
        coded = [
            TileComponent(samples[c], areas[c], tile.coding(c), component.depth)
            for c, component in enumerate(spec.components)
        ]
        self.tiles.append((tile, coded))
        precincts = [
            precinct
            for c, component in enumerate(coded)
            for precinct in component.precincts(c, area, tile.layers, spec, rng)
        ]
        whole = [(0, 0, tile.layers, 33, len(coded), tile.order)]
        pairs = []
        for header, body in packets(
            precincts, tile.layers, tile.poc or spec.main.poc or whole
        ):
            sop = m.segment(m.SOP, pack(">H", len(pairs) % 65536)) * tile.sop
            header += m.EPH * tile.eph
            packed = "PPM" in spec.markers or "PPT" in spec.markers
            pairs.append((header, sop + body) if packed else (b"", sop + header + body))
        cuts = [0, *sorted(rng.integers(len(pairs) + 1, size=spec.parts - 1)), None]
        return [(n, pairs[cuts[n] : cuts[n + 1]]) for n in range(spec.parts)]

    def _assemble(self, parts):
        spec, out, tlm, plm, ppm = self.spec, [], [], [], b""
        for index, number, pairs in parts:
            headers = b"".join(header for header, _ in pairs)
            lengths = [_length(len(body)) for _, body in pairs]
            content = b""
            if number == 0 and index in spec.overrides:
                content += m.parameters(spec, spec.overrides[index], spec.main)
            if "PLT" in spec.markers:
                content += m.series(m.PLT, lengths, 7)
            if "PPT" in spec.markers and headers:
                content += m.segment(m.PPT, bytes([number]) + headers)
            content += m.SOD + b"".join(body for _, body in pairs)
            open_ended = "Psot=0" in spec.markers and len(out) == len(parts) - 1
            out.append(m.tile_part(index, content, number, spec.parts, open_ended))
            tlm.append(pack(">HI", index, len(out[-1])))
            plm.append(b"".join(lengths))
            ppm += pack(">I", len(headers)) + headers

        header = m.main_header(spec)
        if "TLM" in spec.markers:
            for z, i in enumerate(range(0, len(tlm), 50)):
                header += m.segment(m.TLM, bytes([z, 0x60]) + b"".join(tlm[i : i + 50]))
        if "PLM" in spec.markers and max(map(len, plm)) < 256:
            header += m.series(m.PLM, [bytes([len(x)]) + x for x in plm], 3)
        if "PPM" in spec.markers:
            header += m.series(m.PPM, _each_byte(ppm), 37)
        return header + b"".join(out) + m.EOC

    def components(self, reduce=0, layers=None):
        """What a decoder must give, computed in float64."""
        spec = self.spec
        steps = [[step << reduce for step in c.sampling] for c in spec.components]
        areas = [spec.area.sampled(*step) for step in steps]
        planes = [np.zeros(area.shape, np.int64) for area in areas]
        for tile, coded in self.tiles:
            decoded = [component.decoded(reduce, layers) for component in coded]
            samples = [x for x, _ in decoded]
            if tile.mct:
                samples[:3] = to_rgb(*samples[:3], tile.coding(0).reversible)
            for c, component in enumerate(spec.components):
                x = np.rint(samples[c]) + (sum(component.range) + 1) // 2
                planes[c][decoded[c][1].within(areas[c])] = np.clip(x, *component.range)
        return planes
