"""Seeded files from other people's encoders, and OpenJPEG as an oracle."""

import io
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image

from .samples import Sample, narrowest, pick, picture
from .writer.spec import ORDERS, Component, Rect

HAS_OPENJPEG_TOOLS = all(map(shutil.which, ["opj_compress", "opj_decompress"]))


def pixels(rng, shape, depth=8, signed=False):
    limits = Component(depth, signed).range
    planes = [picture(rng, shape[:2], *limits) for _ in range(shape[2])]
    return np.dstack(planes).astype(narrowest([limits]))


def openjpeg_decode(data):
    """Also for HT, since OpenJPH's decoder wraps around where it should clamp."""
    return np.atleast_3d(imagecodecs.jpeg2k_decode(data))


def _sample(name, data, original, lossless):
    data = bytes(data)
    if lossless:
        return Sample(name, data, original, 0)
    return Sample(name, data, openjpeg_decode(data), 1)


def classic(image, lossless=True, **settings):
    settings = {"codecformat": "j2k", "numthreads": 1, "planar": False} | settings
    level = 0 if lossless else 40
    return imagecodecs.jpeg2k_encode(image, level, reversible=lossless, **settings)


@cache
def _levels_left_out():
    """Newer versions of imagecodecs make one level fewer than `resolutions`."""
    data = imagecodecs.htj2k_encode(np.zeros((64, 64), np.uint8), resolutions=3)
    coding_style = data.index(b"\xff\x52")
    return 3 - data[coding_style + 9]


def ht(image, lossless=True, resolutions=0, **settings):
    """`resolutions` is the number of wavelet levels, or 0 for OpenJPH's default."""
    settings = {"rgb": image.shape[2] == 3, "planar": False} | settings
    if resolutions:
        settings["resolutions"] = resolutions + _levels_left_out()
    level = None if lossless else 0.02
    return imagecodecs.htj2k_encode(image, level, reversible=lossless, **settings)


@cache
def openjpeg(seed):
    rng = np.random.default_rng([1, seed])
    lossless = pick(rng, True, False)
    depth = pick(rng, 1, 5, 8, 11, 16, 19, 23) if lossless else pick(rng, 8, 12)
    shape = (*rng.integers(5, 200, size=2), pick(rng, 1, 2, 3, 3, 4))
    image = pixels(rng, shape, depth, depth > 1 and pick(rng, False, True))
    data = classic(
        image,
        lossless,
        bitspersample=depth,
        codecformat=pick(rng, "j2k", "jp2"),
        resolutions=int(rng.integers(1, 7)),
        mct=pick(rng, True, False),
    )
    return _sample(f"openjpeg_{seed}", data, image, lossless)


@cache
def openjph(seed):
    rng = np.random.default_rng([2, seed])
    lossless = pick(rng, True, False)
    shape = (*rng.integers(5, 300, size=2), pick(rng, 1, 3, 3, 4))
    depth = pick(rng, 8, 16) if lossless else 8
    image = pixels(rng, shape, depth, pick(rng, False, True))
    data = ht(
        image,
        lossless,
        resolutions=int(rng.integers(1, 7)),
        tile=pick(rng, None, (64, 128), (53, 97)),
        tlm=pick(rng, False, True),
        tilepart=pick(rng, None, 1, 2, 3),
    )
    return _sample(f"openjph_{seed}", data, image, lossless)


@cache
def pillow(seed):
    rng = np.random.default_rng([3, seed])
    lossless, channels = pick(rng, True, False), pick(rng, 1, 3, 4)
    image = pixels(rng, (*rng.integers(40, 200, size=2), channels))
    file = io.BytesIO()
    PIL.Image.fromarray(image.squeeze()).save(
        file,
        "JPEG2000",
        no_jp2=pick(rng, False, True),
        irreversible=not lossless,
        mct=int(channels == 3),
        tile_size=pick(rng, None, (64, 64), (96, 48)),
        num_resolutions=pick(rng, 1, 3, 4),
        quality_layers=pick(rng, [0], [40, 10, 0]),
        codeblock_size=pick(rng, (4, 4), (64, 64), (32, 8), (1024, 4), (4, 1024)),
        precinct_size=pick(rng, None, (64, 64), (32, 128)),
        progression=ORDERS[seed % 5],
        plt=pick(rng, False, True),
    )
    return _sample(f"pillow_{seed}", file.getvalue(), image, lossless)


def portable(count=24):
    """From the encoders that come as Python packages."""
    return [make(seed) for make in (openjpeg, openjph, pillow) for seed in range(count)]


def _run(tool, source, data, target, arguments):
    """The contents of the files that the tool writes, in their numerical order."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, source).write_bytes(data)
        command = [tool, "-i", source, "-o", target, *map(str, arguments)]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        written = sorted(Path(folder).glob("out*"), key=lambda p: (len(p.name), p.name))
        return [path.read_bytes() for path in written]


@cache
def opj_compress(seed):
    """A codestream with two levels and three layers, and its planes if lossless."""
    rng = np.random.default_rng([4, seed])
    lossless, count = pick(rng, True, False), pick(rng, 1, 2, 3)
    component = Component(pick(rng, 8, 12), pick(rng, False, True))
    w, h = (2 * rng.integers(20, 70, size=2)).tolist()
    # opj_decompress would convert three sub-sampled components to RGB.
    step = (1, 1) if count == 3 else pick(rng, (1, 1), (2, 1), (2, 2))
    steps = [(1, 1), *[step] * (count - 1)]
    subsampled = steps[-1] != (1, 1)
    shapes = [Rect(0, 0, w, h).sampled(*step).shape for step in steps]
    # With more contrast, opj_compress runs out of room for small precincts.
    planes = [picture(rng, shape, *component.range) // 8 for shape in shapes]
    raw = np.concatenate(planes, axis=None).astype(narrowest([component.range]))
    layout = f"{w},{h},{count},{component.depth},{'us'[component.signed]}@"
    arguments = ["-F", layout + ":".join(f"{x}x{y}" for x, y in steps)]
    arguments += ["-n", 3, "-r", "30,8,1", "-p", ORDERS[seed % 5], "-M", seed * 7 % 64]
    arguments += ["-b", pick(rng, "16,4", "64,64", "16,32", "1024,4", "8,512")]
    arguments += ["-mct", int(count == 3), *["-I"] * (not lossless)]
    optional = [["-c", "[32,16]"], ["-t", "48,56"], ["-SOP"], ["-EPH"], ["-PLT"]]
    optional += [["-TLM"], *([] if subsampled else [["-TP", "R"], ["-d", "5,3"]])]
    for option in optional:
        arguments += option * int(rng.integers(2))
    (data,) = _run("opj_compress", "in.rawl", raw.tobytes(), "out.j2k", arguments)
    return data, planes if lossless else None


@cache
def opj_decompress(data, reduce=0, layers=None):
    """The components of a raw codestream."""
    arguments = ["-r", reduce, "-l", layers or 0]
    planes = []
    for pgx in _run("opj_decompress", "in.j2k", data, "out.pgx", arguments):
        header = re.match(rb"PG ML ([+-]) (\d+) (\d+) (\d+)\n", pgx)
        depth, width, height = map(int, header.groups()[1:])
        dtype = narrowest([Component(depth, header[1] == b"-").range]).newbyteorder(">")
        planes.append(np.frombuffer(pgx[header.end() :], dtype).reshape(height, width))
    return planes
