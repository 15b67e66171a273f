"""Samples that need more than 32 bits of arithmetic, which only the cores have."""

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from support import damage, encoders, features
from support.batches import crop, mlx_dtype
from support.samples import assert_close
from support.writer.spec import HT, Component


def noise(dtype, shape=(40, 50, 1)):
    limits = np.iinfo(dtype)
    rng = np.random.default_rng(0)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def test_every_feature_is_exact(decoder):
    for sample in features.deep():
        image = decoder.decode(sample.data)
        sample.check(image)
        assert image.dtype == j2k.open(sample.data).dtype == mlx_dtype(sample.dtype)
        reduce = min(sample.levels, 1)
        sample.check(decoder.decode(sample.data, reduce=reduce, layers=1), reduce, 1)
        components = decoder.decode_components(sample.data)
        for got, expected in zip(components, sample.components(), strict=True):
            assert_close(got, expected, 0, sample.name)


@pytest.mark.parametrize("dtype", ["u4", "i4"])
@pytest.mark.parametrize("channels", [1, 3])
def test_what_openjph_writes_is_exact(decoder, dtype, channels):
    full, limits = noise(dtype, (70, 90, channels)), np.iinfo(dtype)
    extremes = np.where(full % 2, limits.max, limits.min).astype(dtype)
    images = [full, extremes, full % 5, full * (full % 61 == 0)]
    got = np.array(decoder.decode([encoders.ht(image) for image in images]))
    assert got.dtype == dtype
    assert_close(got, images, 0)


def test_ringing_below_zero_is_clamped_and_never_wraps(decoder, make_decoder):
    mask = (noise("u4") % 7 == 0) * np.uint32(1000)
    data = encoders.ht(mask)
    expected = decoder.decode(encoders.ht(mask.astype("u2")), reduce=1)
    assert_close(decoder.decode(data, reduce=1), expected, 0)
    cut = make_decoder(strict=False).submit([data[: len(data) // 2]]).wait()
    assert cut.warnings and 0 < cut.array.max().item() < 2000


@pytest.mark.parametrize("style", [0, HT])
@pytest.mark.parametrize("depth", [25, 28, 32])
def test_lossy_files_have_the_accuracy_of_float32(decoder, depth, style):
    components = (Component(depth),) * 3
    spec = features.spec(
        size=(11, 9),
        components=components,
        reversible=False,
        mct=True,
        guard=4,
        style=style,
    )
    sample = features.Written("lossy", spec)
    assert_close(decoder.decode(sample.data), sample.image, 2 ** (depth - 20))


def test_options_apply_as_to_any_image(decoder):
    image, region = noise("u4"), (-3, 7, 20, 50)
    data = encoders.ht(image)
    got = decoder.decode(data, region=region, flip=(True, False), fill=2**32 - 1)
    assert_close(got, crop(image, region, fill=2**32 - 1)[::-1], 0)
    assert_close(decoder.decode(data, signed=True), image.view("i4"), 0)
    assert_close(decoder.decode(data, dtype=mx.int64), image, 0)
    assert_close(decoder.decode(data, scale=2**-32), image / 2**32, 1e-7)
    assert_close(decoder.decode(data, size=(40, 50)), image, 128)
    small = decoder.decode(data, size=(5, 5))
    assert_close(decoder.decode(data, size=(5, 5), reduce="auto"), small, 0)
    with pytest.raises(j2k.UnsupportedError, match="dtype cannot hold"):
        decoder.decode(data, dtype=mx.int32)


def test_the_batch_runs_on_the_cores_and_stats_say_so(decoder):
    images = [noise("u1"), noise("u4"), noise("u2")]
    prepared = decoder.prepare([encoders.ht(image) for image in images])
    assert_close(decoder.decode(prepared), images, 0)
    assert {name: n for name, n in decoder.stats()["images"].items() if n} == {"cpu": 3}


def test_a_corrupt_block_fails_its_image_alone(decoder):
    images = [noise("u4"), noise("u1")]
    deep, usual = (bytes(encoders.ht(image)) for image in images)
    damaged = deep[:-4] + b"\0\0" + deep[-2:]  # the length of the last VLC bytes
    result = decoder.submit([damaged, usual]).wait()
    assert isinstance(result.errors[0], j2k.CorruptError)
    assert result.array.dtype == mx.uint8
    assert_close(result.array[1], images[1], 0)


@pytest.mark.fastest
@pytest.mark.parametrize("strict", [True, False])
def test_damaged_files_give_pixels_or_a_typed_error(make_decoder, strict):
    rng, good = np.random.default_rng(0), features.written("ht_plain")
    files = [damage.mutate(sample.data, rng) for sample in features.deep() * 30]
    decoder = make_decoder(strict=strict, max_samples=2**16)
    result = decoder.submit([good.data, *files], scale=1.0).wait()
    assert all(isinstance(error, j2k.DecodeError) for error in result.errors.values())
    assert 0 < len(result.errors) < len(files)
    good.check(result.images[0])


@pytest.mark.parametrize("dtype", [None, mx.int64])
def test_uint32_beside_signed_samples_is_refused_and_never_wrapped(decoder, dtype):
    images = [noise("u4"), noise("i2")]
    files = [encoders.ht(image) for image in images]
    result = decoder.submit(files, dtype=dtype).wait()
    assert isinstance(result.errors[0], j2k.UnsupportedError)
    assert "signed" in str(result.errors[0])
    assert_close(result.array[1], images[1], 0)
    assert_close(decoder.decode(files, scale=1.0), images, 128)

    spec = features.spec(size=(4, 4), components=(Component(32), Component(8, True)))
    with pytest.raises(j2k.UnsupportedError, match="signed"):
        decoder.decode(features.Written("both", spec).data, dtype=dtype)
