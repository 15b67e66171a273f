"""OpenJPEG's encoder, with the settings that imagecodecs does not pass on."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, byref, c_byte, c_float, c_int, c_void_p
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from imagecodecs import _jpeg2k

BYPASS, TERMINATE = 1, 4  # code-block styles
SRGB, GREY, SYCC = 1, 2, 3

# Symbols are also looked up in the libopenjp2 that this extension links.
LIBRARY = _jpeg2k.__file__


def _ints(names: str) -> list[tuple[str, type]]:
    return [(name, c_int) for name in names.split()]


class _Parameters(ctypes.Structure):
    """opj_cparameters_t on 64-bit machines, with what we leave alone as padding."""

    _fields_ = [
        *_ints("tiled tile_x tile_y tile_width tile_height by_rate"),
        ("_progression", c_byte * 4772),
        ("layers", c_int),
        ("rates", c_float * 100),
        ("_distortions", c_float * 100),
        *_ints("resolutions block_width block_height style irreversible"),
        ("_files", c_byte * 13078),
        ("mct", c_byte),
        ("_profile", c_byte * 21),
    ]


class _Component(ctypes.Structure):
    _fields_ = [("_sizes", c_int * 11), ("data", c_void_p), ("_alpha", c_int)]


class _Image(ctypes.Structure):
    _fields_ = [*_ints("x0 y0 x1 y1 count space"), ("planes", POINTER(_Component))]


_opj = ctypes.CDLL(LIBRARY)
_opj.opj_image_create.restype = POINTER(_Image)
_opj.opj_create_compress.restype = c_void_p
_opj.opj_stream_create_default_file_stream.restype = c_void_p


def encode(
    planes: Sequence[np.ndarray],
    *,
    space: int = SRGB,
    precision: int = 8,
    ratios: Sequence[float] = (),
    block: int = 64,
    levels: int = 5,
    style: int = 0,
    tile: int = 0,
    threads: int = 0,
) -> bytes:
    """A JP2 file: 9/7 with a layer for each compression ratio, else lossless."""
    height, width = planes[0].shape
    sizes = np.int32(
        [
            (width // w, height // h, w, h, 0, 0, precision, precision, 0)
            for h, w in map(np.shape, planes)
        ]
    )
    image = _opj.opj_image_create(len(planes), sizes.ctypes, space)
    image.contents.x1, image.contents.y1 = width, height
    for i, plane in enumerate(planes):
        samples = ctypes.cast(image.contents.planes[i].data, POINTER(c_int))
        np.ctypeslib.as_array(samples, plane.shape)[:] = plane

    p = _Parameters()
    _opj.opj_set_default_encoder_parameters(byref(p))
    p.tiled, p.tile_width, p.tile_height = tile > 0, tile, tile
    p.by_rate, p.layers, p.rates = True, max(len(ratios), 1), tuple(ratios)
    p.block_width, p.block_height, p.style = block, block, style
    p.resolutions = levels + 1
    p.irreversible, p.mct = bool(ratios), space == SRGB

    with TemporaryDirectory() as folder:
        path = Path(folder, "image.jp2")
        codec = c_void_p(_opj.opj_create_compress(2))  # OPJ_CODEC_JP2
        stream = c_void_p(_opj.opj_stream_create_default_file_stream(bytes(path), 0))
        done = (
            _opj.opj_setup_encoder(codec, byref(p), image)
            and _opj.opj_codec_set_threads(codec, threads)
            and _opj.opj_start_compress(codec, image, stream)
            and _opj.opj_encode(codec, stream)
            and _opj.opj_end_compress(codec, stream)
        )
        _opj.opj_stream_destroy(stream)
        _opj.opj_destroy_codec(codec)
        _opj.opj_image_destroy(image)
        if not done:
            raise RuntimeError("[bench] OpenJPEG could not encode an image.")
        return path.read_bytes()
