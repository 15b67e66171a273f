"""Bands that are coded as Sentinel-2's are, by OpenJPEG."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

# By metres a pixel: the sides of a tile, a precinct and a code-block.
CODING = {10: (1024, 256, 64), 20: (640, 128, 8), 60: (192, 64, 4)}
# The noise that gives about as many bits a pixel as a real band has.
NOISE = {10: 128, 20: 340, 60: 1270}
METRES = [60, 10, 10, 10, 20, 20, 20, 10, 20, 60, 20, 20]  # of an L2A product's bands


def compress(path, pixels, *arguments):
    """Losslessly, with these further arguments of `opj_compress`."""
    height, width, channels = pixels.shape
    most = 255 if pixels.itemsize == 1 else 2**15 - 1
    header = f"P{5 if channels == 1 else 6}\n{width} {height}\n{most}\n"
    with tempfile.TemporaryDirectory() as folder:
        raw = Path(folder, "raw.pgm" if channels == 1 else "raw.ppm")
        with raw.open("wb") as file:
            file.write(header.encode())
            file.write(pixels.astype(pixels.dtype.newbyteorder(">")))
        command = ["opj_compress", "-i", raw, "-o", path, *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return path


def write_band(path, metres, side, tlm=True, plt=True):
    """Returns its pixels. `side` is the scene's, in pixels of 10 m."""
    shape = (side * 10 // metres, side * 10 // metres, 1)
    rng = np.random.default_rng(metres)
    pixels = rng.integers(1200, 1200 + NOISE[metres], shape, np.uint16)
    compress_band(path, pixels, metres, tlm, plt)
    return pixels


def compress_band(path, pixels, metres, tlm=True, plt=True):
    tile, precinct, block = CODING[metres]
    return compress(
        path,
        pixels,
        *("-n", "5", "-t", f"{tile},{tile}", "-b", f"{block},{block}"),
        *("-c", ",".join([f"[{precinct},{precinct}]"] * 5)),
        *["-TLM"] * tlm + ["-PLT"] * plt,
    )


def regions(side, count, seed=0):
    """Random crops of 2,560 m: for each, a region in each band's own pixels."""
    corners = np.random.default_rng(seed).integers((side - 258) // 6, size=(count, 2))
    return [
        [(y * 60 // m, x * 60 // m, -(-2560 // m), -(-2560 // m)) for m in METRES]
        for y, x in corners.tolist()
    ]
