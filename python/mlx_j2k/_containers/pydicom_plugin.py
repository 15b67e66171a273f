"""The decoding plugin that `dicom.register()` hands to pydicom."""

from functools import cache
from typing import Any

import mlx.core as mx
import numpy as np

from .._decoder import Decoder
from .._errors import CorruptError
from .._image import Image, Recipe
from .._read.place import Place
from ..dicom import _SYNTAXES, _color

DECODER_DEPENDENCIES = dict.fromkeys(_SYNTAXES, ("mlx-j2k",))


def is_available(uid: str) -> bool:
    return uid in _SYNTAXES


@cache
def _decoder() -> Decoder:
    """On the CPU: one frame at a time, bound for NumPy, gains nothing from a GPU."""
    return Decoder(backend="cpu", stream=mx.cpu)


def _report(runner: Any, name: str, value: object) -> None:
    """Tells pydicom how the decoded frame differs from what the file declares."""
    if hasattr(runner, "set_frame_option"):  # from 3.1 on, each frame has its own
        runner.set_frame_option(runner.index, name, value)
    else:
        runner.set_option(name, value)


def decode_frame(src: bytes, runner: Any) -> bytearray:
    # In pydicom 3.0 the label is RGB from the first converted frame on.
    label = runner.get_option("mlx_j2k_label", runner.photometric_interpretation)
    runner.set_option("mlx_j2k_label", label)
    image = Image(Recipe(Place(bytes(src), "DICOM frame")))

    color: Any = _color(label, runner.samples_per_pixel)
    if color == "ycbcr":
        # pydicom converts these itself, in 8 bits, unless asked for raw values.
        theirs = runner.photometric_interpretation in ("YBR_FULL", "YBR_FULL_422")
        if theirs and runner.bits_allocated == 8 and not image._description["mct"]:
            color = "raw"
        else:
            _report(runner, "photometric_interpretation", "RGB")
    if runner.samples_per_pixel > 1:
        _report(runner, "planar_configuration", 0)
    if runner.bits_allocated == 1:  # we give each bit a byte
        _report(runner, "bits_allocated", 8)

    correct_sign = runner.get_option("apply_j2k_sign_correction", True)
    signed = bool(runner.pixel_representation) if correct_sign else None
    pixels = np.asarray(_decoder().decode(image, color=color, signed=signed))

    shape = (runner.rows, runner.columns, runner.samples_per_pixel)
    if pixels.shape != shape:
        raise CorruptError(f"[dicom] Expected a frame of {shape}, got {pixels.shape}.")
    stored = pixels.astype(runner.pixel_dtype)
    if stored.itemsize < pixels.itemsize and (stored != pixels).any():
        raise CorruptError(
            f"[dicom] The values do not fit Bits Allocated, {runner.bits_allocated}."
        )
    return bytearray(stored.data)  # pydicom works on it in place
