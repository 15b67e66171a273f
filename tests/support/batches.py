"""Decoding that must succeed, into NumPy."""

import mlx.core as mx
import numpy as np


def to_numpy(array):
    return np.array(array.astype(mx.float32) if array.dtype == mx.bfloat16 else array)


def mlx_dtype(dtype):
    return getattr(mx, np.dtype(dtype).name)


def decode_all(decoder, samples, **options):
    """Decodes samples of any shapes as one batch."""
    result = decoder.submit([sample.data for sample in samples], **options).wait()
    failed = {samples[i].name: str(error) for i, error in result.errors.items()}
    assert not failed and not result.warnings
    return [to_numpy(image) for image in result.images]


def crop(image, region, reduce=0, fill=0):
    """What `region` means, given the whole image at that reduction."""
    y, x, h, w = region
    ys = np.arange(-(-h >> reduce)) + (y >> reduce)
    xs = np.arange(-(-w >> reduce)) + (x >> reduce)
    inside = np.outer((ys >= 0) & (ys < len(image)), (xs >= 0) & (xs < image.shape[1]))
    nearest = image.take(ys, 0, mode="clip").take(xs, 1, mode="clip")
    return np.where(inside[..., None], nearest, fill)
