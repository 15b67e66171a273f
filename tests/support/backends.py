"""Decoders by the name of a back end: a SIMD level, "metal" or "cuda"."""

import os
from unittest import mock

import mlx.core as mx
import mlx_j2k as j2k

GPUS = ("metal", "cuda")


def names():
    """Every back end of this machine, the reference first and any GPU last."""
    gpus = [name for name in GPUS if getattr(mx, name).is_available()]
    return [*j2k._core.simd_levels(), *gpus]


def fastest():
    """The back ends that users get: the best SIMD level, and any GPU."""
    return names()[len(j2k._core.simd_levels()) - 1 :]


def make_decoder(name, **settings):
    if name in GPUS:
        return j2k.Decoder(backend=name, **settings)
    with mock.patch.dict(os.environ, MLX_J2K_SIMD=name):
        return j2k.Decoder(backend="cpu", **settings)
