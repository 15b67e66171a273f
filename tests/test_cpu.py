"""The CPU back end's own concerns: how work is cut up, and what memory it takes."""

import io
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from unittest import mock

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from mlx_j2k import _cpu
from mlx_j2k._empty import empty, empty_arrays
from mlx_j2k._types import DTYPES
from PIL import Image
from support import backends, encoders, features, isolated

each_level = pytest.mark.parametrize("level", j2k._core.simd_levels()[1:])


def picture(*shape, depth=8):
    return encoders.pixels(np.random.default_rng(shape), shape, depth)


def with_offset(image, **settings):
    file = io.BytesIO()
    Image.fromarray(image).save(
        file, "JPEG2000", offset=(3, 5), tile_size=(4096, 4096), **settings
    )
    return file.getvalue()


@cache
def large_batch():
    """Each is cut into several parts, across or down, or has several tiles."""
    wide, tall = picture(150, 4300, 1), picture(900, 200, 3)
    return [
        encoders.ht(wide),
        encoders.ht(wide, lossless=False),
        encoders.ht(tall, lossless=False),
        encoders.ht(tall, tile=(128, 192)),
        encoders.ht(picture(500, 500, 1, depth=16)),
        encoders.classic(picture(400, 300, 4), lossless=False),
        with_offset(tall),
        with_offset(wide[:9, :, 0], irreversible=True, num_resolutions=3),
        *[features.written("ht_422_tiles").data] * 20,
    ]


def images(decoder, batch, **options):
    result = decoder.submit(batch, **options).wait()
    assert not result.errors
    return [np.array(image) for image in result.images]


def assert_same(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@each_level
@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(flip=(True, True), layout="NCHW", scale=0.25, dtype=mx.float16),
        dict(region=(-70, 3, 400, 2500), fill=7),
        dict(region=(-9, -9, 600, 900), size=(70, 2100), dtype=mx.float32),
    ],
    ids=["plain", "fused", "padded", "resized"],
)
def test_any_number_of_threads_gives_the_reference(reference, level, options):
    batch = large_batch()[: 9 if options else None]
    expected = images(reference, batch, **options)
    for threads in (1, 3, 16):
        with backends.make_decoder(level, threads=threads) as decoder:
            assert_same(images(decoder, batch, **options), expected)


@cache
def narrow_batch():
    """Rows a little short of a vector, or past one, with and without fine detail."""
    batch = []
    for i, width in enumerate([1, 2, 7, 15, 16, 17, 31, 33, 63, 65]):
        image = picture(70 - 7 * i, width, 3)
        ramp = np.indices(image.shape, np.uint8).sum(0, np.uint8)
        batch += [encoders.ht(image), encoders.ht(image, lossless=False)]
        batch += [encoders.ht(ramp, lossless=False)]
    return batch


@each_level
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("flip", [(False, False), (True, True)])
@pytest.mark.parametrize(
    "options",
    [{}, dict(channels=[2, 1, 0], dtype=mx.uint16), dict(scale=0.5, dtype=mx.float32)],
    ids=["plain", "bgr", "scaled"],
)
def test_narrow_images_give_the_reference(reference, level, layout, flip, options):
    options = dict(options, layout=layout, flip=flip)
    expected = images(reference, narrow_batch(), **options)
    with backends.make_decoder(level) as decoder:
        assert_same(images(decoder, narrow_batch(), **options), expected)


def test_callers_share_a_decoders_threads(reference):
    batch = large_batch()[:8]
    expected = [np.array(reference.decode(data)) for data in batch]
    with j2k.Decoder("cpu", threads=4) as decoder, ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda data: np.array(decoder.decode(data)), batch * 4)
        assert_same(list(results), expected * 4)


@each_level
@pytest.mark.parametrize("channels, depth", [(1, 12), (3, 10)])
def test_samples_far_out_of_range_are_clamped(level, channels, depth):
    """They overflow the 16-bit lanes that their declared depth would choose."""
    rng = np.random.default_rng(0)
    top = 2**14 - 1
    image = np.repeat(rng.choice([0, top], (40, 70, 1)), channels, -1).astype(np.uint16)
    data = bytearray(encoders.classic(image, bitspersample=14, resolutions=2))
    data[42 : 42 + 3 * channels : 3] = [depth - 1] * channels  # in SIZ
    with backends.make_decoder(level) as decoder:
        np.testing.assert_array_equal(decoder.decode(data), image >> 14 - depth)


@each_level
def test_a_corrupt_block_is_laid_to_its_own_image(level):
    good = bytes(encoders.ht(picture(64, 64, 1)))
    bad = good[:-4] + b"\x00\x00" + good[-2:]  # Scup of the last block
    with backends.make_decoder(level) as decoder:
        result = decoder.submit([good] * 11 + [bad] + [good] * 5).wait()
    assert list(result.errors) == [11]


def growth_mib(path, count, threads):
    """The peak memory of a decode, less its input and output."""
    data = Path(path).read_bytes()
    decoder = j2k.Decoder("cpu", stream=mx.cpu, threads=threads)
    mx.eval(mx.zeros(1, stream=mx.cpu))
    before = isolated.peak_mib()
    array = decoder.decode([data] * count)
    return isolated.peak_mib() - before - array.nbytes / 2**20


@pytest.mark.parametrize(
    "encode, shape, count",
    [
        (encoders.ht, (256, 256, 3), 2560),
        (encoders.classic, (256, 256, 3), 640),
        (encoders.ht, (2048, 2048, 3), 24),
    ],
)
def test_peak_memory_does_not_follow_the_batch(tmp_path, encode, shape, count):
    path, threads = tmp_path / "image", 2
    path.write_bytes(encode(picture(*shape), lossless=False))
    coefficients = 4 * np.prod(shape) / 2**20
    growth = isolated.run(growth_mib, str(path), count, threads)
    assert growth < 32 * threads + coefficients


@pytest.mark.parametrize("threads", [1, 4])
def test_an_output_that_is_allocated_late_may_be_slow_or_fail(threads, monkeypatch):
    image = picture(512, 512, 3)
    data, allocate = encoders.classic(image), _cpu.empty_arrays

    def slowly(*arguments):
        time.sleep(0.1)  # so that the other threads run out of blocks, and give up
        return allocate(*arguments)

    with j2k.Decoder("cpu", mx.cpu, threads) as decoder:
        monkeypatch.setattr(_cpu, "empty_arrays", mock.Mock(side_effect=MemoryError))
        with pytest.raises(j2k.LimitError):
            decoder.decode(data)
        monkeypatch.setattr(_cpu, "empty_arrays", slowly)
        assert np.array_equal(decoder.decode(data), image)


def test_working_memory_is_kept_within_the_cache_limit():
    data = large_batch()[0]
    with j2k.Decoder("cpu", threads=1) as decoder:
        decoder.decode(data)
        kept = decoder.stats()["cached_bytes"]
        assert kept > 150 * 4300
        decoder.decode(data)
        assert decoder.stats()["cached_bytes"] == kept
        decoder.trim()
        assert decoder.stats()["cached_bytes"] == 0
    with j2k.Decoder("cpu", cache_limit=1000) as decoder:
        decoder.decode(data)
        assert decoder.stats()["cached_bytes"] <= 1000


@pytest.mark.parametrize("dtype", [d for d in DTYPES.values() if d.size < 8], ids=str)
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (3, 1025, 1024, 2)])
def test_outputs_are_ordinary_arrays(shape, dtype):
    first, second = empty(shape, dtype), empty(shape, dtype)
    assert (first.shape, first.dtype) == (shape, dtype)
    for array, byte in ((first, 1), (second, 2)):
        np.asarray(array.view(mx.uint8))[...] = byte
    assert mx.all(first.view(mx.uint8) == 1) and mx.all(second.view(mx.uint8) == 2)


def test_the_arrays_of_a_ragged_batch_do_not_overlap():
    shapes = [(1, 3, 5, 1), (2, 700, 999, 3), (1, 0, 4, 1), (1, 1, 1, 1)]
    arrays = empty_arrays(shapes, mx.uint16)
    for value, array in enumerate(arrays):
        np.asarray(array)[...] = value
    for value, array in enumerate(arrays):
        assert array.shape == shapes[value] and mx.all(array == value)
