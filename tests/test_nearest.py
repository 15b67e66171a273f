"""The option `resample="nearest"`, and a `fill` for each channel."""

from contextlib import ExitStack
from unittest import mock

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from mlx_j2k._gpu.launches import BUDGETS
from support import encoders, features
from support.batches import crop, decode_all, to_numpy
from support.samples import assert_close
from support.writer.codestream import Codestream
from support.writer.spec import HT, Component

NAMES = "ht_colour_97 classic_422_tiles ht_palette classic_RPCL ht_sycc_lossy".split()
LAYOUTS = ["NHWC", "NCHW"]
BEYOND = (-3, 4, 31, 45)
FILL = (7, 99, 250)


def nearest(images, size):
    """Of arrays that end in (H, W, C)."""
    for axis, n in zip((-3, -2), size, strict=True):
        indices = (2 * np.arange(n) + 1) * images.shape[axis] // (2 * n)
        images = images.take(indices, axis)
    return images


def channels_last(array, layout):
    array = to_numpy(array)
    return np.moveaxis(array, -3, -1) if layout == "NCHW" else array


def write(planes, depth, **settings):
    components = (Component(depth),) * len(planes)
    spec = features.spec(size=planes.shape[:0:-1], components=components, **settings)
    return Codestream(spec, planes, np.random.default_rng(0)).data


@pytest.mark.parametrize("size", [(1, 1), (7, 5), (8, 50), (64, 67)])
def test_nearest_picks_whole_pixels(decoder, size):
    samples = [*map(features.written, NAMES), *map(encoders.pillow, range(2))]
    got = decode_all(decoder, samples, size=size, resample="nearest", reduce="auto")
    for image, plain in zip(got, decode_all(decoder, samples), strict=True):
        assert image.dtype == plain.dtype
        assert_close(image, nearest(plain, size), 0)


def test_indices_are_exact_where_floats_are_not(decoder):
    """Many of these outputs lie on the border between two inputs, or very near it."""
    # One row would get no wavelet level, and OpenJPH 0.33 then loses the value 0.
    rows = np.tile(np.arange(40_000, dtype="u2"), (2, 1))
    data = encoders.ht(rows[..., None], resolutions=1)
    for length, outputs in (40_000, 39_999), (39_998, 2_857), (14, 49):
        options = dict(region=(0, 0, 1, length), size=(1, outputs), resample="nearest")
        expected = (2 * np.arange(outputs) + 1) * length // (2 * outputs)
        assert_close(decoder.decode(data, **options)[0, :, 0], expected, 0)


@pytest.mark.parametrize("dtype", [None, mx.int64, mx.float64])
@pytest.mark.parametrize("depth", [26, 32])
def test_labels_too_large_for_a_float_survive(decoder, depth, dtype):
    labels = 2**depth - 1 - np.random.default_rng(0).integers(0, 9, (1, 9, 11))
    options = dict(size=(5, 20), resample="nearest", dtype=dtype, fill=2**32 - 1)
    # Only the cores decode 32 bits, so the fewer are for the GPU's kernels.
    data = (
        write(labels, depth)
        if depth < 32
        else encoders.ht(labels.astype("u4").reshape(9, 11, 1))
    )
    got = decoder.decode(data, region=(0, 0, 9, 14), **options)
    padded = crop(labels[0, ..., None], (0, 0, 9, 14), fill=2**32 - 1)
    assert_close(got, nearest(padded, (5, 20)), 0)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "options",
    [
        dict(fill=FILL),
        dict(scale=[3, -1, 0.5], offset=9, dtype=mx.int8, fill=(-1, 0, 1)),
        dict(scale=0.3, clip=(9, 50), dtype=mx.bfloat16, channels=[2, 0], fill=0.1),
        dict(dtype=mx.float32, fill=(np.nan, 1, np.inf)),
    ],
    ids=["uint8", "int8", "bfloat16", "float32"],
)
def test_nearest_only_moves_what_the_other_options_make(decoder, options, layout):
    files = [features.written(name).data for name in NAMES]
    flips = [(i % 2, i // 2 % 2) for i in range(len(files))]
    options = options | dict(region=BEYOND)
    got = decoder.decode(
        files, size=(13, 50), resample="nearest", flip=flips, layout=layout, **options
    )
    plain = nearest(to_numpy(decoder.decode(files, **options)), (13, 50))
    expected = [
        np.flip(x, np.flatnonzero(f)) for x, f in zip(plain, flips, strict=True)
    ]
    np.testing.assert_array_equal(channels_last(got, layout), expected)


@pytest.mark.parametrize("origin", [(0, 0), (5, 3)])
@pytest.mark.parametrize("region", [(0, 0, 96, 96), (7, 13, 83, 90)])
def test_after_a_reduce_it_picks_the_sample_nearest_the_centre(decoder, origin, region):
    """Each pixel holds its own position, so the result says where it came from."""
    positions = 256 * np.indices((101, 115))
    data = write(positions, 16, origin=origin, levels=3, style=HT)
    steps = np.moveaxis(np.indices((11, 11)), 0, -1) + 0.5
    centres = region[:2] + steps * region[2:] / 11 - 0.5
    for reduce in 0, 1, 2:
        got = decoder.decode(
            data, region=region, reduce=reduce, size=(11, 11), resample="nearest"
        )
        assert_close(np.array(got) / 256, centres, 2**reduce / 2 + 1e-9)


def test_without_a_size_it_changes_nothing(decoder):
    sample = features.written("ht_colour_53")
    sample.check(decoder.decode(sample.data, resample="nearest"))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "options",
    [{}, dict(size=(9, 50)), *(dict(size=(n, 9), resample="nearest") for n in (6, 77))],
    ids=["plain", "linear", "fewer_rows", "more_rows"],
)
def test_an_image_cut_into_pieces_is_the_same(decoder, options, layout):
    batch = [features.written("ht_colour_53").data] * 2 + [b"junk"]
    flips = [(False, True), (True, False), (False, False)]
    options = options | dict(region=BEYOND, fill=FILL, flip=flips, layout=layout)
    whole = decoder.submit(batch, **options).wait().array
    with ExitStack() as stack:
        small = {k: v._replace(piece_samples=1500) for k, v in BUDGETS.items()}
        stack.enter_context(mock.patch.dict(BUDGETS, small))
        stack.enter_context(mock.patch("mlx_j2k._decoder._NO_LIMIT", 1500))
        cut = decoder.submit(batch, **options).wait().array
    assert_close(cut, np.array(whole), 0)
    assert (channels_last(cut, layout)[2] == FILL).all()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [mx.uint8, mx.float16, mx.int32, mx.int64])
def test_each_channel_has_its_fill_past_the_edge(decoder, dtype, layout):
    files = [features.written(name).data for name in NAMES]
    options = dict(fill=mx.array(FILL), flip=(True, True), dtype=dtype, layout=layout)
    got = channels_last(decoder.decode(files, region=BEYOND, **options), layout)
    for image, data in zip(got, files, strict=True):
        expected = crop(np.array(decoder.decode(data)), BEYOND, fill=FILL)
        assert_close(image, expected[::-1, ::-1], 0)


def test_each_channel_is_blended_with_its_fill(decoder):
    data = features.written("ht_colour_53").data
    options = dict(region=BEYOND, size=(15, 11), scale=0.5)
    got = decoder.decode(data, fill=FILL, **options)
    for c, fill in enumerate(FILL):
        alone = decoder.decode(data, fill=fill, **options)
        assert_close(got[..., c], np.array(alone[..., c]), 0)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "options",
    [{}, dict(size=(4, 3)), dict(size=(4, 3), resample="nearest")],
    ids=["plain", "linear", "nearest"],
)
def test_each_channel_of_a_failed_image_has_its_fill(decoder, options, layout):
    good = bytes(encoders.ht(encoders.pixels(np.random.default_rng(0), (20, 24, 3))))
    # Only a block's decoder sees this: the length of its suffix is wrong.
    corrupt = good[:-4] + b"\xff\xff" + good[-2:]
    options = options | dict(fill=FILL, layout=layout)
    result = decoder.submit([b"junk", good, corrupt], **options).wait()
    assert list(result.errors) == [0, 2]
    assert (channels_last(result.array, layout)[::2] == FILL).all()
    assert_close(result.array[1], np.array(decoder.decode(good, **options)), 0)


@pytest.mark.parametrize("name", ["ht_tiles_53", "classic_422_tiles"])
def test_each_channel_of_an_absent_tile_has_its_fill(make_decoder, name):
    sample = features.written(name)
    cut = sample.data[: sample.data.index(b"\xff\x90\x00\x0a\x00\x03")]
    top = sample.spec.tiles[0][0].shape[0]
    options = dict(channels=[0, 0, 0], fill=FILL)
    image = make_decoder(strict=False).submit([cut], **options).wait().array[0]
    assert_close(image[:top], sample.image[:top, :, [0, 0, 0]], sample.tolerance)
    assert (np.array(image[top:]) == FILL).all()


@pytest.mark.parametrize(
    "options, message",
    [
        (dict(fill=(0, 256, 0)), "from 0 to 255, got 0, 256, 0"),
        (dict(fill=(0, 0, 1e6), dtype=mx.float16), "within the range of the dtype"),
        (dict(fill=(-1, 0, 2**31), dtype=mx.int64), "within 32 bits"),
        (dict(fill=(1, 2)), "fill has 2 values, but it has 3 channels"),
        (dict(fill=FILL, channels=[0, 1]), "fill to have 1 value or 2"),
        (dict(fill=[FILL]), "fill to be a number, or one for each channel"),
        (dict(fill=[]), "fill to be a number, or one for each channel"),
        (dict(resample="cubic"), 'resample to be "linear" or "nearest"'),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        j2k.decode(features.written("ht_colour_53").data, **options)
