"""Files from our own writer: one for each feature, and random mixtures."""

from dataclasses import fields, replace
from functools import cache

import numpy as np

from . import encoders
from .samples import Written, pick
from .writer.boxes import ESYCC, GREY, SYCC, Boxes
from .writer.spec import (
    BYPASS,
    CAUSAL,
    HT,
    MIXED,
    ORDERS,
    TERMINATE,
    Coding,
    Component,
    Spec,
    Tile,
)

BYTE = Component()
RGB = (BYTE,) * 3
ICC = bytes(range(128))  # a decoder hands the profile on without reading it


def spec(**settings):
    """A Spec from the fields of Spec, of its main Tile and of that Tile's Coding."""

    def take(kind):
        return {
            f.name: settings.pop(f.name) for f in fields(kind) if f.name in settings
        }

    tile = {"codings": (Coding(**take(Coding)),)} | take(Tile)
    return Spec(main=Tile(**tile), **settings)


def sampled(*steps):
    return tuple(Component(sampling=step) for step in steps)


YCC_420 = sampled((1, 1), (2, 2), (2, 2))
_TILED = dict(size=(29, 23), origin=(5, 3), tile_size=(13, 11), tile_origin=(2, 1))
_SMALL_PRECINCTS = dict(precincts=((2, 1), (2, 3), (3, 3)), layers=3)
_BLOCK_SIZES = [(1 << w, 1 << h) for w in range(2, 11) for h in range(2, 13 - w)]


def _for_both_coders():
    yield "plain", {}
    yield "lossy", dict(reversible=False)
    yield "derived_steps", dict(reversible=False, derived=True)
    for reversible, wavelet in (True, "53"), (False, "97"):
        base = dict(reversible=reversible)
        yield f"colour_{wavelet}", base | dict(components=RGB, mct=True)
        yield f"tiles_{wavelet}", base | _TILED
        yield f"truncated_{wavelet}", base | dict(truncate=True, layers=4, block=(8, 8))
        yield f"roi_{wavelet}", base | dict(roi=7, truncate=True, layers=2)
        yield f"wide_roi_{wavelet}", base | dict(roi=13, layers=3, block=(8, 8))
        yield f"no_levels_{wavelet}", base | dict(levels=0)
        yield f"many_levels_{wavelet}", base | dict(levels=9, origin=(7, 6))
        yield f"one_pixel_tiles_{wavelet}", base | dict(size=(4, 3), tile_size=(1, 1))
        for w, h in (1, 1), (1, 9), (9, 1), (2, 2), (3, 2):
            yield (
                f"odd_origin_{w}x{h}_{wavelet}",
                base | dict(size=(w, h), origin=(3, 1)),
            )
        yield f"far_origin_{wavelet}", base | dict(origin=(2**32 - 23, 2**31 - 9))
    yield "32_levels", dict(levels=32, size=(9, 7))
    for depth in 1, 2, 7, 9, 12, 15, 16, 17, 20, 24:
        for signed in False, True:
            name = f"{'signed' if signed else 'unsigned'}_{depth}_bits"
            yield name, dict(components=(Component(depth, signed),), size=(11, 9))
    yield "colour_24_bits", dict(components=(Component(24),) * 3, mct=True, size=(9, 9))
    yield "26_bits", dict(components=(Component(26),), size=(9, 9))
    yield "30_bits", dict(components=(Component(30),), size=(9, 9), levels=0, guard=0)
    yield "lossy_16_bits", dict(components=(Component(16),), reversible=False)
    yield (
        "mixed_depths",
        dict(components=(Component(5), Component(16), Component(3, True))),
    )
    yield (
        "many_components",
        dict(
            components=(BYTE,) * 258,
            size=(3, 2),
            mct=True,
            codings=(Coding(1),) * 257 + (Coding(0, roi=9),),
        ),
    )
    for guard in 0, 7:
        yield f"{guard}_guard_bits", dict(guard=guard)
    for w, h in _BLOCK_SIZES:
        # Two bits a sample keep the writer quick where the blocks are large.
        yield (
            f"block_{w}x{h}",
            dict(
                block=(w, h), size=(w + 1, h + 1), levels=0, components=(Component(2),)
            ),
        )
    for order in ORDERS:
        unequal = dict(components=sampled((1, 1), (1, 1), (3, 2)), size=(17, 15))
        yield order, _TILED | _SMALL_PRECINCTS | unequal | dict(order=order)
    yield (
        "POC",
        _SMALL_PRECINCTS
        | dict(
            components=RGB,
            poc=(
                (0, 1, 2, 2, 3, "CPRL"),
                (1, 0, 1, 3, 2, "RPCL"),
                (0, 0, 9, 33, 255, "RLCP"),
            ),
        ),
    )
    yield "420", dict(components=YCC_420)
    yield "422_tiles", _TILED | dict(components=sampled((1, 1), (2, 1), (2, 1)))
    yield (
        "all_subsampled",
        dict(components=sampled((2, 3)) * 3, mct=True, origin=(1, 4)),
    )
    yield "crossed_sampling", dict(components=sampled((2, 1), (1, 2)))
    yield (
        "empty_tile_components",
        dict(components=sampled((1, 1), (5, 5)), size=(12, 12), tile_size=(3, 4)),
    )
    yield "SOP_EPH", _SMALL_PRECINCTS | dict(sop=True, eph=True)
    yield "interleaved_tile_parts", _TILED | dict(parts=4, interleave=True, layers=2)
    for markers in (), ("TLM", "PLT"), ("PPM",), ("PPT",):
        yield (
            "_".join(["shuffled_tile_parts", *markers]),
            _TILED | dict(parts=4, shuffle=True, layers=2, markers=markers),
        )
    for markers in (
        "TLM",
        "PLT",
        "PLM",
        "PPM",
        "PPT",
        "Psot=0",
        "TLM PLT",
        "TLM PLT PPT",
    ):
        yield (
            markers.replace(" ", "_"),
            _TILED
            | _SMALL_PRECINCTS
            | dict(
                markers=tuple(markers.split()),
                parts=2,
                interleave=True,
                sop=True,
                eph=True,
            ),
        )
    yield (
        "COC",
        dict(
            components=(BYTE,) * 2,
            codings=(Coding(3), Coding(1, (4, 32), reversible=False)),
        ),
    )
    yield (
        "unequal_levels_under_MCT",
        dict(components=RGB, mct=True, codings=(Coding(3), Coding(1), Coding(2))),
    )
    yield (
        "tile_headers",
        _TILED
        | dict(
            components=(BYTE,) * 2,
            codings=(Coding(), Coding(1, (8, 4), roi=3)),
            overrides={
                1: Tile((Coding(3, (4, 4)),), "RPCL", 2),
                2: Tile((Coding(), Coding(2, (32, 8), guard=4, roi=11))),
                4: Tile((Coding(1, reversible=False), Coding(2)), sop=True),
                5: Tile(poc=((0, 1, 1, 3, 2, "PCRL"), (0, 0, 1, 3, 2, "LRCP"))),
            },
        ),
    )
    yield "one_partial_layer", dict(truncate=True, block=(8, 8), reversible=False)
    yield "causal", dict(style=CAUSAL, truncate=True, block=(8, 16))


def _in_boxes():
    rng = np.random.default_rng(0)
    index, columns = (Component(4),), ((0, 0), (0, 1), (0, 2))
    palette = Boxes(
        palette=rng.integers(256, size=(16, 3)), columns=RGB, mapping=columns
    )
    yield "grey", {}, Boxes(GREY)
    yield "icc", dict(components=RGB, mct=True), Boxes(ICC)
    yield "grey_alpha", dict(components=(BYTE,) * 2), Boxes(GREY, roles=(1, 0))
    yield (
        "alpha_first",
        dict(components=(Component(1), *RGB)),
        Boxes(roles=(0, 3, 2, 1)),
    )
    yield "rgba", dict(components=(BYTE,) * 4, mct=True), Boxes(roles=(1, 2, 3, 0))
    yield "sycc", dict(components=RGB), Boxes(SYCC)
    yield "extended_sycc", dict(components=RGB), Boxes(ESYCC)
    yield "sycc_reversed", dict(components=RGB), Boxes(SYCC, roles=(3, 2, 1))
    yield (
        "sycc_420_alpha",
        _TILED | dict(components=(*YCC_420, BYTE)),
        Boxes(SYCC, roles=(1, 2, 3, 0)),
    )
    yield "sycc_lossy", dict(components=YCC_420, reversible=False), Boxes(SYCC)
    yield "subsampled_rgb", dict(components=YCC_420), Boxes()
    yield "palette", _TILED | dict(components=index), palette
    yield "short_palette", dict(components=(Component(5),)), palette
    yield (
        "palette_alpha",
        dict(components=(*index, BYTE)),
        replace(palette, mapping=((1, None), *columns), roles=(0, 2, 3, 1)),
    )
    yield (
        "deep_palette",
        dict(components=index),
        replace(palette, palette=palette.palette * 13, columns=(Component(12),) * 3),
    )


def _as_ht(spec):
    def convert(tile):
        codings = tuple(replace(c, style=c.style | HT) for c in tile.codings)
        return replace(tile, codings=codings)

    overrides = {i: convert(tile) for i, tile in spec.overrides.items()}
    return replace(spec, main=convert(spec.main), overrides=overrides)


def _specs():
    for name, settings, boxes in [
        *((*x, None) for x in _for_both_coders()),
        *_in_boxes(),
    ]:
        yield f"classic_{name}", spec(**settings), boxes
        yield (
            f"ht_{name}",
            _as_ht(spec(**settings)),
            boxes and replace(boxes, brand=b"jph "),
        )
    deep = dict(components=(Component(12),), size=(10, 11), levels=1, layers=3)
    for style in range(1, 64):
        yield f"classic_style_{style}", spec(style=style, **deep), None
    for name, style in ("", 0), ("_bypass", BYPASS), ("_terminated", TERMINATE):
        wide = deep | dict(components=(Component(20),), roi=24, style=style)
        yield f"classic_roi_past_31_planes{name}", spec(**wide), None
    partial = dict(truncate=True, layers=5, block=(8, 8))
    yield "ht_several_sets", spec(style=HT, sets=True, **partial), None
    yield "mixed_blocks", spec(style=MIXED, **partial), None
    yield (
        "mixed_components",
        spec(components=(BYTE,) * 2, codings=(Coding(), Coding(style=HT))),
        None,
    )


SPECS = {name: (spec, boxes) for name, spec, boxes in _specs()}


@cache
def written(name):
    return Written(name, *SPECS[name])


def named():
    return [written(name) for name in SPECS]


def _beyond_32_bit_arithmetic():
    word = Component(32)
    for depth in 27, 29, 31, 32:
        for signed in False, True:
            name = f"{'signed' if signed else 'unsigned'}_{depth}_bits"
            yield name, dict(components=(Component(depth, signed),))
    yield "colour", dict(components=(word,) * 3, mct=True)
    yield "no_levels", dict(levels=0)
    yield "tiles", _TILED
    yield "truncated", dict(truncate=True, layers=3, block=(8, 8))
    yield "roi", dict(roi=20, truncate=True, layers=2)
    yield "subsampled", dict(components=(word, replace(word, sampling=(2, 3))))
    yield "beside_8_bits", dict(components=(BYTE, word))


@cache
def deep():
    """Lossless files for the 64-bit path. One takes its whole batch off the GPU, so
    they are kept apart from the rest."""
    common = dict(size=(11, 9), components=(Component(32),), guard=6)
    return [
        Written(f"deep_{coder}_{name}", spec(**common | settings, style=style))
        for name, settings in _beyond_32_bit_arithmetic()
        for coder, style in (("classic", 0), ("ht", HT))
    ]


def _random_tile(rng, count, mct):
    def coding():
        levels = pick(rng, 0, 1, 2, 2, 3, 5)
        sizes = [
            tuple(rng.integers(r > 0, 6, size=2).tolist()) for r in range(levels + 1)
        ]
        return Coding(
            levels,
            block=pick(rng, (4, 4), (8, 4), (4, 32), (16, 16), (64, 64)),
            style=pick(rng, 0, int(rng.integers(64)), HT, HT | CAUSAL, MIXED),
            reversible=pick(rng, True, False),
            precincts=pick(rng, (), tuple(sizes)),
            derived=pick(rng, False, True),
            guard=pick(rng, 2, 3),
            roi=pick(rng, 0, 0, 0, 5),
        )

    codings = [coding() for _ in range(pick(rng, 1, count))]
    if mct:
        codings[:3] = [
            replace(c, reversible=codings[0].reversible) for c in codings[:3]
        ]
    flags = [pick(rng, False, True) for _ in range(2)]
    return Tile(tuple(codings), pick(rng, *ORDERS), pick(rng, 1, 2, 4), mct, *flags)


@cache
def mixture(seed):
    rng = np.random.default_rng(seed)

    def pair(low, high):
        return tuple(rng.integers(low, high, size=2).tolist())

    count = int(rng.choice([1, 1, 2, 3, 3, 4]))
    mct = bool(count > 2 and rng.integers(2))
    components = [
        Component(int(rng.choice([4, 8, 8, 12])), bool(rng.integers(2)))
    ] * count
    if not mct and rng.integers(2):
        steps = [(1, 1), *(pair(1, 4) for _ in range(count - 1))]
        components = [Component(components[0].depth, False, step) for step in steps]
    origin = pair(0, 9) if rng.integers(2) else (0, 0)
    tiling = dict(tile_size=pair(9, 24), tile_origin=(origin[0] // 2, origin[1] // 3))
    choices = ("TLM",), ("PLT", "PLM"), ("PPM", "PPT"), ("Psot=0",)
    result = Spec(
        size=pair(3, 36),
        origin=origin,
        components=tuple(components),
        main=_random_tile(rng, count, mct),
        overrides={int(rng.integers(4)): _random_tile(rng, count, mct)},
        truncate=bool(rng.integers(2)),
        sets=bool(rng.integers(2)),
        parts=int(rng.integers(1, 4)),
        interleave=True,
        markers=tuple(str(rng.choice(c)) for c in choices if rng.random() < 0.3),
        **(tiling if rng.integers(2) else {}),
    )
    return Written(f"mixture_{seed}", result)


def mixtures(count=60):
    return [mixture(seed) for seed in range(count)]


def everything():
    """Some hundred small files. Each has `name`, `data`, `image` and `check`."""
    return [*named(), *mixtures(), *encoders.portable()]
