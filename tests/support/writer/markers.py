"""The marker segments that describe a Spec."""

from struct import pack

from .spec import HT, MIXED, ORDERS
from .tile import quantisation

SOC, SOD, EOC, EPH = b"\xff\x4f", b"\xff\x93", b"\xff\xd9", b"\xff\x92"
CAP, SIZ, COD, COC, TLM, PLM, PLT = 0x50, 0x51, 0x52, 0x53, 0x55, 0x57, 0x58
QCD, QCC, RGN, POC, PPM, PPT = 0x5C, 0x5D, 0x5E, 0x5F, 0x60, 0x61
SOT, SOP = 0x90, 0x91


def segment(code, payload):
    return pack(">BBH", 0xFF, code, len(payload) + 2) + payload


def series(code, items, size):
    """Numbered segments, each of which has `size` of the items, or more."""
    size = max(size, len(items) // 200 + 1)
    return b"".join(
        segment(code, bytes([z]) + b"".join(items[i : i + size]))
        for z, i in enumerate(range(0, len(items), size))
    )


def tile_part(index, content, part=0, parts=1, open_ended=False):
    """`content` is all that follows SOT."""
    length = 0 if open_ended else 12 + len(content)
    return segment(SOT, pack(">HIBB", index, length, part, parts)) + content


def depth_byte(component):
    return component.depth - 1 | component.signed << 7


def _coding(coding):
    w, h = (side.bit_length() - 3 for side in coding.block)
    fixed = [coding.levels, w, h, coding.style, coding.reversible]
    return bytes(fixed + [x | y << 4 for x, y in coding.precincts])


def _quantisation(coding, component):
    steps = quantisation(coding, component.depth)
    if coding.reversible:
        return bytes([coding.guard << 5] + [exponent << 3 for exponent, _ in steps])
    words = [pack(">H", exponent << 11 | mantissa) for exponent, mantissa in steps]
    kind = bytes([coding.guard << 5 | 2 - coding.derived])
    return kind + b"".join(words[:1] if coding.derived else words)


def _cod(tile):
    flags = bool(tile.coding(0).precincts) | tile.sop << 1 | tile.eph << 2
    fixed = pack(">BBHB", flags, ORDERS.index(tile.order), tile.layers, tile.mct)
    return segment(COD, fixed + _coding(tile.coding(0)))


def parameters(spec, tile, main=None):
    """For the main header, or for the header of a tile that differs from `main`."""
    index = "H" if len(spec.components) > 256 else "B"
    out, defaults = b"", main is None or _cod(tile) != _cod(main)
    for c, component in enumerate(spec.components):
        coding, prefix = tile.coding(c), pack(">" + index, c)
        base, base_component = (
            (tile.coding(0), spec.components[0])
            if defaults
            else (main.coding(c), component)
        )
        if _coding(coding) != _coding(base):
            out += segment(
                COC, prefix + bytes([bool(coding.precincts)]) + _coding(coding)
            )
        if _quantisation(coding, component) != _quantisation(base, base_component):
            out += segment(QCC, prefix + _quantisation(coding, component))
        if coding.roi != (main.coding(c).roi if main else 0):
            out += segment(RGN, prefix + bytes([0, coding.roi]))
    if defaults:
        first = _quantisation(tile.coding(0), spec.components[0])
        out = _cod(tile) + segment(QCD, first) + out
    entries = [
        pack(f">B{index}HB{index}B", *bounds, ORDERS.index(order))
        for *bounds, order in tile.poc
    ]
    return out + (segment(POC, b"".join(entries)) if entries else b"")


def main_header(spec):
    """It looks at no tile but the overrides, so `spec` may be of any size."""
    codings = [c for t in (spec.main, *spec.overrides.values()) for c in t.codings]
    kinds = {coding.style & MIXED for coding in codings}
    area, has_ht = spec.area, kinds != {0}
    siz = pack(">H8I", has_ht << 14, area.x1, area.y1, *spec.origin, *spec.tiling)
    siz += pack(">H", len(spec.components))
    siz += b"".join(bytes([depth_byte(c), *c.sampling]) for c in spec.components)
    mixing = 0 if kinds == {HT} else 3 if MIXED in kinds else 2
    flags = (
        spec.sets << 13 | any(c.roi for c in codings) << 12 | bool(spec.overrides) << 11
    )
    cap = segment(CAP, pack(">IH", 0x20000, mixing << 14 | flags | 0x20 | 20))
    return SOC + segment(SIZ, siz) + cap * has_ht + parameters(spec, spec.main)
