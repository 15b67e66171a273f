"""Each option is held to the same operation on a plain decode."""

from functools import cache

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from support import encoders, features
from support.batches import crop, decode_all, to_numpy
from support.samples import assert_close, from_ycbcr
from support.writer.spec import ceil_div


@cache
def varied():
    """Offsets, tiles, precincts, sub-sampling and palettes, in both coders."""
    words = "tiles", "origin", "PCRL", "RPCL", "PLT", "PLM", "PP", "42", "sampl"
    words += "palette", "sycc", "alpha", "colour_9", "colour_5", "headers", "levels"
    named = [s for s in features.named() if any(word in s.name for word in words)]
    return named + features.mixtures()


def with_channels(count):
    return [sample for sample in varied() if len(sample.channels) == count]


def reductions(sample):
    """Those that leave something of every component."""
    levels = range(min(sample.levels, 3) + 1)
    return [r for r in levels if all(plane.size for plane in sample.components(r))]


def random_region(rng, shape):
    """Mostly inside, but also across and beyond any edge."""
    y, x = (int(rng.integers(-3, side + 2)) for side in shape[:2])
    return y, x, *(int(rng.integers(1, side // 2 + 4)) for side in shape[:2])


@pytest.mark.parametrize("seed", range(4))
def test_region_with_reduce_layers_and_flip(decoder, seed):
    rng, samples = np.random.default_rng(seed), varied()
    partial = dict(
        reduce=[int(rng.choice(reductions(s))) for s in samples],
        layers=[int(rng.integers(s.layers)) + 1 for s in samples],
    )
    regions = [random_region(rng, s.image.shape) for s in samples]
    flips = rng.integers(2, size=(len(samples), 2)).astype(bool)
    plain = decode_all(decoder, samples, **partial)
    crops = decode_all(decoder, samples, region=regions, flip=flips, fill=3, **partial)
    for i, sample in enumerate(samples):
        expected = crop(plain[i], regions[i], partial["reduce"][i], fill=3)
        expected = np.flip(expected, np.flatnonzero(flips[i]))
        assert_close(crops[i], expected, 0, f"{sample.name}, {regions[i]}")


@pytest.mark.parametrize("encode", [encoders.classic, encoders.ht])
@pytest.mark.parametrize("lossless", [True, False])
def test_many_crops_of_a_larger_image(decoder, encode, lossless):
    rng = np.random.default_rng(0)
    image = j2k.open(
        encode(encoders.pixels(rng, (411, 523, 3)), lossless, resolutions=5)
    )
    for reduce, shape in (0, (1, 1)), (0, (67, 130)), (1, (64, 64)), (3, (90, 41)):
        regions = [(*rng.integers(-20, 430, size=2), *shape) for _ in range(12)]
        plain = np.array(decoder.decode(image, reduce=reduce))
        crops = decoder.decode([image] * 12, region=regions, reduce=reduce)
        assert_close(crops, [crop(plain, region, reduce) for region in regions], 0)


def test_more_layers_than_there_are_means_all(decoder):
    sample = features.written("classic_truncated_53")
    sample.check(decoder.decode(sample.data, layers=1000))


@pytest.mark.parametrize(
    "size, region, reduce",
    [
        ((64, 96), None, 1),
        ((65, 96), None, 0),
        ((32, 48), None, 2),
        ((32, 49), None, 1),
        ((1, 1), None, 3),
        ((300, 300), None, 0),
        ((16, 16), (8, 8, 32, 64), 1),
    ],
)
def test_automatic_reduce_keeps_at_least_the_size(decoder, size, region, reduce):
    image = encoders.pixels(np.random.default_rng(0), (128, 192, 1))
    data, options = encoders.ht(image, resolutions=3), dict(size=size, region=region)
    assert decoder.open(data).levels == 3
    expected = decoder.decode(data, reduce=reduce, **options)
    assert_close(decoder.decode(data, reduce="auto", **options), expected, 0)


@pytest.mark.parametrize(
    "name, options", [("ht_palette", {}), ("classic_plain", {"signed": True})]
)
def test_indices_and_reinterpreted_signs_are_not_reduced(decoder, name, options):
    data = features.written(name).data
    with pytest.raises(j2k.UnsupportedError, match="reduce"):
        decoder.decode(data, reduce=1, **options)
    automatic = decoder.decode(data, reduce="auto", size=(4, 4), **options)
    assert_close(automatic, decoder.decode(data, size=(4, 4), **options), 0)


def test_too_large_a_reduce_fails_only_that_image(decoder):
    few, many = map(features.written, ["ht_plain", "ht_many_levels_53"])
    result = decoder.submit([few.data, many.data], reduce=3).wait()
    assert list(result.errors) == [0] and "reduce" in str(result.errors[0])
    many.check(result.array[1], reduce=3)


def test_raw_colour_is_the_components(decoder):
    images = decode_all(decoder, varied(), color="raw")
    for sample, image in zip(varied(), images, strict=True):
        assert_close(image, sample.raw(), 1 - sample.reversible, sample.name)


def test_ycbcr_converts_exactly_once(decoder):
    names = (
        "ht_subsampled_rgb",
        "classic_RPCL",
        "ht_420",
        "ht_sycc",
        "classic_colour_53",
    )
    samples = list(map(features.written, names))
    images = decode_all(decoder, samples, color="ycbcr")
    for sample, image in zip(samples, images, strict=True):
        expected = sample.raw() if sample.mct else from_ycbcr(sample.raw(), 8)
        assert_close(image, expected, not sample.mct, sample.name)


@pytest.mark.parametrize("signed", [False, True])
def test_signed_reinterprets_the_bits(decoder, signed):
    samples = [s for s in features.named() if "signed_" in s.name or "depths" in s.name]
    images = decode_all(decoder, samples, signed=signed)
    for sample, image in zip(samples, images, strict=True):
        span = np.array([1 << channel.depth for channel in sample.channels])
        low = -span // 2 * signed
        assert_close(image, (sample.image - low) % span + low, 0, sample.name)


@pytest.mark.parametrize("channels", [[0], [2], [2, 0], [1, 1, 0, 2, 1], [2, 1, 0]])
def test_channels(decoder, channels):
    samples = with_channels(3) + with_channels(4)
    plain, chosen = (decode_all(decoder, samples, channels=c) for c in (None, channels))
    for sample, whole, image in zip(samples, plain, chosen, strict=True):
        assert_close(image, whole[..., channels], 0, sample.name)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    "dtype", "float32 float16 bfloat16 uint8 int8 uint16 int16 uint32 int32".split()
)
def test_everything_after_the_decode(decoder, dtype, layout):
    rng, files = np.random.default_rng(1), [s.data for s in with_channels(3)]
    count, region = len(files), (1, 2, 17, 19)
    scale = rng.uniform(-3, 3, (count, 3)).astype("f4")
    offset = rng.uniform(-99, 99, (count, 1)).astype("f4")
    clip = np.sort(rng.uniform(-900, 900, (count, 2))).astype("f4")
    flips = rng.integers(2, size=(count, 2)).astype(bool)
    got = decoder.decode(
        files,
        **dict(region=region, flip=flips, scale=scale, offset=offset, clip=clip),
        **dict(dtype=getattr(mx, dtype), layout=layout, fill=5),
    )
    plain = np.array(
        decoder.decode(files, region=region, dtype=mx.float32, fill=np.nan)
    )
    x = plain * scale[:, None, None] + offset[:, None, None]
    x = np.nan_to_num(x.clip(*clip.T[..., None, None, None]), nan=5)
    if "int" in dtype:
        x = np.rint(x).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = np.stack([np.flip(a, np.flatnonzero(f)) for a, f in zip(x, flips, strict=True)])
    x = x.transpose(0, 3, 1, 2) if layout == "NCHW" else x
    assert got.dtype == getattr(mx, dtype)
    assert_close(to_numpy(got), to_numpy(mx.array(x).astype(got.dtype)), 0)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("dtype", [None, mx.uint16, mx.int32, mx.bfloat16, mx.float32])
def test_flips_and_casts_of_whole_rows(decoder, dtype, layout):
    """Wide enough for the vector loops, with something left over."""
    for channels in 1, 3, 4:
        image = encoders.pixels(np.random.default_rng(channels), (9, 149, channels))
        flips = [(False, False), (False, True), (True, False), (True, True)]
        got = decoder.decode(
            [encoders.ht(image)] * 4, flip=flips, dtype=dtype, layout=layout
        )
        x = np.stack([np.flip(image, np.flatnonzero(flip)) for flip in flips])
        assert got.dtype == (dtype or mx.uint8)
        assert_close(
            to_numpy(got), x.transpose(0, 3, 1, 2) if layout == "NCHW" else x, 0
        )


def test_the_forms_of_scale_offset_and_clip(decoder):
    sample = features.written("ht_colour_53")
    x, files = np.stack([sample.image] * 3), [sample.data] * 3
    weights = np.array([1, 2, 4])
    for options, expected in [
        (dict(scale=0.5), x / 2),
        (dict(offset=-1), x - 1),
        (dict(scale=[1, 2, 4]), x * weights),  # by channel, though N is 3 too
        (dict(scale=[[1], [2], [4]]), x * weights[:, None, None, None]),
        (
            dict(scale=2, offset=[1, 2, 4], clip=(10, 300)),
            (2 * x + weights).clip(10, 300),
        ),
    ]:
        got = decoder.decode(files, **options)
        assert got.dtype == mx.float32
        assert_close(got, expected, 0, str(options))
    clipped = decoder.decode(files, clip=(10, 200))
    assert clipped.dtype == mx.uint8
    assert_close(clipped, x.clip(10, 200), 0)


@pytest.mark.parametrize("dtype", [mx.int32, mx.uint32])
def test_wide_integers_saturate(decoder, dtype):
    sample = features.written("ht_signed_16_bits")
    got = np.array(decoder.decode(sample.data, scale=2.0**20, dtype=dtype))
    limits = np.iinfo(got.dtype)
    assert_close(got, (sample.image << 20).clip(limits.min, limits.max), 0)


@pytest.mark.parametrize(
    "kinds, dtype",
    [
        (["unsigned_7", "signed_7"], mx.int8),
        (["unsigned_7", "unsigned_12"], mx.uint16),
        (["unsigned_15", "signed_2"], mx.int16),
        (["unsigned_16", "signed_2"], mx.int32),
        (["unsigned_1", "unsigned_24"], mx.uint32),
    ],
)
def test_the_default_type_is_the_narrowest_that_holds_the_batch(decoder, kinds, dtype):
    samples = [features.written(f"ht_{kind}_bits") for kind in kinds]
    array = decoder.decode([sample.data for sample in samples])
    assert array.dtype == dtype
    assert_close(array, [sample.image for sample in samples], 0)


@pytest.mark.parametrize("convert", [np.array, mx.array, tuple])
def test_options_may_be_arrays(decoder, convert):
    files = [features.written("classic_POC").data] * 2
    options = dict(
        region=[[0, 1, 8, 12], [3, 4, 16, 24]],
        reduce=[0, 1],
        layers=[3, 1],
        signed=[False, False],
        channels=[2, 0],
        size=[5, 6],
        flip=[[True, False], [False, True]],
        scale=[[1.0, 2.0], [0.5, 0.25]],
        offset=[[1], [2]],
        clip=[[0, 300], [9, 90]],
    )
    got = decoder.decode(files, **{k: convert(v) for k, v in options.items()})
    for i, file in enumerate(files):
        own = {k: v if k in ("channels", "size") else v[i] for k, v in options.items()}
        assert_close(got[i], decoder.decode(file, **own), 0)


@pytest.mark.parametrize("dtype", [mx.int64, mx.uint64, mx.float64])
def test_64_bit_types_hold_deep_samples_exactly(decoder, dtype):
    sample = features.written("classic_30_bits")
    options = dict(dtype=dtype, region=(0, 0, 10, 9), fill=7)
    result = decoder.submit([sample.data] * 2, **options).wait()
    for array in decoder.decode(sample.data, **options), *result.images:
        assert array.dtype == dtype
        assert np.array_equal(array, crop(sample.image, (0, 0, 10, 9), fill=7))


def test_a_region_shape_never_depends_on_its_offset(decoder):
    data = features.written("ht_tiles_97").data
    regions = [(y, y + 1, 9, 10) for y in range(-12, 40)]
    array = decoder.decode([data] * len(regions), region=regions, reduce=2)
    assert array.shape == (len(regions), ceil_div(9, 4), ceil_div(10, 4), 1)
