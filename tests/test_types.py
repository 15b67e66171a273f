"""The result's type holds every sample and the fill, or the call is refused."""

import resource
import sys
from unittest import mock

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from mlx_j2k import _empty
from support import encoders, features, isolated

pytestmark = pytest.mark.fastest

IMAGE = encoders.pixels(np.random.default_rng(0), (20, 24, 3))
GOOD = bytes(encoders.ht(IMAGE))
OUTSIDE = (-1, 0, 1, 1)
WAYS = [{}, {"size": (4, 4)}, {"scale": 1.0}, {"clip": (0, 9)}]


def with_corrupt_block(image):
    """The last two bytes of a cleanup segment give the length of its suffix."""
    data = bytes(encoders.ht(image))
    return data[:-4] + b"\xff\xff" + data[-2:]


@pytest.mark.parametrize("dtype", [mx.uint32, mx.uint64], ids=str)
@pytest.mark.parametrize("options", WAYS[:2], ids=str)
def test_an_unsigned_type_refuses_signed_samples(decoder, dtype, options):
    signed = encoders.classic(np.full((8, 8, 1), -5, np.int16))
    with pytest.raises(j2k.UnsupportedError, match="dtype"):
        decoder.decode(signed, dtype=dtype, **options)
    assert np.all(np.array(decoder.decode(signed, dtype=mx.int64, **options)) == -5)


@pytest.mark.parametrize("options", WAYS, ids=str)
@pytest.mark.parametrize(
    "dtype, fill",
    [
        (mx.int64, np.nan),
        (mx.int64, 0.5),
        (mx.int64, 2**63),
        (mx.int64, 2**40 + 1),
        (mx.uint64, -1),
        (mx.float16, 65535),
        (mx.bfloat16, 3.4e38),
        (mx.float32, 1e39),
        (mx.float64, 1e39),
    ],
    ids=str,
)
def test_a_fill_that_the_type_cannot_hold_is_refused(dtype, fill, options):
    with pytest.raises(ValueError, match="fill"):
        j2k.prepare(GOOD, region=OUTSIDE, dtype=dtype, fill=fill, **options)


@pytest.mark.parametrize("options", WAYS, ids=str)
@pytest.mark.parametrize(
    "dtype, fill",
    [
        (mx.int64, -(2**31)),
        (mx.uint64, 2**31),
        (mx.float16, 65504),
        (mx.float16, -np.inf),
        (mx.float64, 0.5),
        (mx.float64, np.nan),
    ],
    ids=str,
)
def test_a_fill_that_it_can_hold_comes_out_exactly(decoder, dtype, fill, options):
    got = decoder.decode(GOOD, region=OUTSIDE, dtype=dtype, fill=fill, **options)
    assert got.dtype == dtype
    assert np.array_equal(got, np.full(got.shape, fill), equal_nan=True)


@pytest.mark.parametrize("dtype", [mx.uint8, mx.float64], ids=str)
def test_an_image_that_reduce_leaves_empty(decoder, dtype):
    column = features.Written("column", features.spec(size=(1, 2), origin=(1, 0))).data
    result = decoder.submit([GOOD, column], reduce=1, dtype=dtype).wait()
    assert [image.shape for image in result.images] == [(10, 12, 3), (1, 0, 1)]


@pytest.mark.parametrize(
    "options", [{"fill": 9}, {"fill": 0.3, "dtype": mx.bfloat16, "layout": "NCHW"}]
)
def test_a_corrupt_block_does_not_decode_the_batch_again(decoder, options):
    batch = [GOOD, with_corrupt_block(IMAGE), GOOD]
    result = decoder.submit(batch, **options).wait()
    assert decoder.stats()["parses"] == 3
    assert isinstance(result.errors[1], j2k.CorruptError) and len(result.errors) == 1
    expected = decoder.submit([GOOD, b"", GOOD], **options).wait().array
    assert result.array.dtype == expected.dtype
    assert mx.array_equal(result.array, expected)


@pytest.mark.parametrize("odd", [IMAGE.astype(np.uint16) * 257, IMAGE[1:]])
def test_a_corrupt_block_leaves_its_image_no_say_in_the_type_or_shape(decoder, odd):
    result = decoder.submit([with_corrupt_block(odd), GOOD]).wait()
    assert list(result.errors) == [0] and result.array.dtype == mx.uint8
    assert np.array_equal(result.array, [0 * IMAGE, IMAGE])


def decode_without_room(dtype):
    decoder = j2k.Decoder("cpu", mx.cpu, threads=2)
    decoder.warmup([GOOD] * 8, region=(0, 0, 1000, 1000))
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
    side = 15000 if dtype == "uint8" else 3500  # 32 bits fit, but not the cast to 64
    with pytest.raises(j2k.LimitError, match="GiB"):
        decoder.decode(GOOD, region=(0, 0, side, side), dtype=getattr(mx, dtype))
    return decoder.decode(GOOD).shape


@pytest.mark.skipif(sys.platform != "linux", reason="It uses Linux's limits.")
@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_an_output_that_cannot_be_allocated_is_an_error(dtype):
    assert isolated.run(decode_without_room, dtype) == [20, 24, 3]


@pytest.mark.parametrize(
    "load", [{"side_effect": RuntimeError("cut short")}, {"return_value": mx.zeros(1)}]
)
def test_an_mlx_that_loads_files_otherwise_still_decodes(load):
    _empty._can_load.cache_clear()
    with mock.patch.object(mx, "load", **load):
        got = j2k.Decoder("cpu", mx.cpu).decode(GOOD, region=(0, 0, 1300, 1300))
    _empty._can_load.cache_clear()
    assert np.array_equal(got[:20, :24], IMAGE) and not got[20:].any()
