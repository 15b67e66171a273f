"""Sections on crops and on the options that are fused into the store."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import imagecodecs
import mlx.core as mx
import numpy as np

from . import encoder, fresh, workloads
from .session import OURS, Row, Session, decode, decoder_for, label
from .speed import TILES
from .workloads import CORES, Workload

CROP, CROPS = 256, 16
IMAGE_SIDE, BAND_SIDE = 4096, 10980


def _random_crops(name: str, pixels: np.ndarray) -> tuple[list[fresh.Box], Workload]:
    corners = np.random.default_rng(0).integers(len(pixels) - CROP, size=(CROPS, 2))
    boxes = [(y, x, CROP, CROP) for y, x in corners.tolist()]
    expected = [pixels[y : y + h, x : x + w, None] for y, x, h, w in boxes]
    return boxes, Workload(name, [], expected, tolerance=0)


def crop(session: Session) -> Iterator[Row]:
    """A 256×256 crop of an untiled, lossless 4096×4096 image, on one CPU thread.

    The mean of 16 crops at random places, each a call of its own from `bytes`.
    """
    if "cpu" not in session.backends:
        return
    decoder = decoder_for("cpu", 1)
    pixels = workloads.grey(0, IMAGE_SIDE, gain=5, precision=12)
    boxes, crops = _random_crops("the crops", pixels)
    for coder, encode in {
        "classic": lambda: workloads.classic(pixels, precision=12, threads=CORES),
        "ht": lambda: imagecodecs.htj2k_encode(pixels, reversible=True),
    }.items():
        files = [bytes(encode())]
        whole = Workload(coder, files, [pixels[..., None]], tolerance=0)
        whole_ms = session.time(whole, "cpu", 1)[OURS]
        ms, got = session.timer(
            lambda files=files: [decode(decoder, files, region=box) for box in boxes]
        )
        crops.check([np.asarray(batch)[0] for batch in got])
        ms /= CROPS
        yield {
            "coder": coder,
            "whole ms": whole_ms,
            "crop ms": ms,
            "ratio": whole_ms / ms,
        }


def band(session: Session) -> Iterator[Row]:
    """16 crops of 256×256 from a file of 10,980×10,980 15-bit samples, on the CPU.

    The tiles are 1024×1024, and there is no TLM or PLT. Opening the file is timed.
    Memory is the rise in a new process's resident peak.
    """
    if "cpu" not in session.backends:
        return
    file, pixels = workloads.scene(0, BAND_SIDE, CORES)
    boxes, crops = _random_crops("the band", pixels)
    with TemporaryDirectory() as folder:
        path = Path(folder, "band.jp2")
        path.write_bytes(file)
        for threads in session.threads:
            arguments = path, boxes, threads, session.timer
            ms, peak, got = fresh.run(fresh.our_crops, *arguments)
            crops.check(got)
            row = {"threads": threads, OURS: ms, "mlx-j2k MiB": peak / 2**20}
            if "glymur" in session.peers and find_spec("glymur"):
                ms, peak, got = fresh.run(
                    fresh.glymur_crops, *arguments, encoder.LIBRARY
                )
                crops.check(got)
                row |= {"glymur ms": ms, "glymur MiB": peak / 2**20}
                row["ratio"] = ms / row[OURS]
            yield row


def fused(session: Session) -> Iterator[Row]:
    """Flip, scale, offset, float16 and NCHW, against a plain decode to uint16."""
    # Exact in float16, so that the check can compare bits.
    scale, offset = 1 / 256, -0.5
    for backend in session.backends:
        decoder = decoder_for(backend, session.most_threads)
        for workload in session.load(TILES):
            flips = np.random.default_rng(0).random((len(workload.files), 2)) < 0.5
            run = partial(decode, decoder, workload.files)
            plain_ms, plain = session.timer(partial(run, dtype=mx.uint16))
            stored = np.asarray(plain).astype(np.uint8)
            workload.check(stored)
            ms, batch = session.timer(
                partial(
                    run,
                    flip=flips,
                    scale=scale,
                    offset=offset,
                    dtype=mx.float16,
                    layout="NCHW",
                )
            )
            table = (np.arange(256) * scale + offset).astype(np.float16).view(np.uint16)
            expected = [
                table[np.flip(image, tuple(np.flatnonzero(flip))).transpose(2, 0, 1)]
                for image, flip in zip(stored, flips, strict=True)
            ]
            Workload("the fused batch", [], expected, tolerance=0).check(
                np.asarray(batch).view(np.uint16)
            )
            yield label(workload, backend, session.most_threads) | {
                "plain ms": plain_ms,
                "fused ms": ms,
                "added %": 100 * (ms / plain_ms - 1),
            }
