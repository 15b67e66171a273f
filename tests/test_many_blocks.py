"""A tiled image with many code-blocks is planned in strips, on several threads."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from support import encoders
from support.batches import crop
from support.gpu import working_gpu

from bench import encoder

pytestmark = pytest.mark.fastest


@cache
def sample():
    """About 70,000 blocks of 4 x 4, of which those in the flat part are empty."""
    image = encoders.pixels(np.random.default_rng(0), (700, 530, 3))
    image[100:400, 50:450] = 77
    return encoder.encode(image.transpose(2, 0, 1), block=4, tile=96, levels=3), image


def check_options(decoder):
    data, image = sample()
    region = (-7, 33, 690, 520)
    got = decoder.submit([data, b"", data], region=region, flip=(True, False)).wait()
    assert np.array_equal(got.array[2], crop(image, region, 0)[::-1])
    planar = decoder.decode(data, layout="NCHW", dtype=mx.int16)
    assert np.array_equal(planar, image.transpose(2, 0, 1))


def test_options_apply_across_the_strips(decoder):
    check_options(decoder)


def test_a_batch_with_more_blocks_than_a_gpu_takes_at_once(decoder):
    data, image = sample()
    assert np.array_equal(decoder.decode([data] * 11), [image] * 11)


@pytest.mark.slow
def test_so_they_do_on_metals_source():
    with working_gpu() as gpu:
        check_options(j2k.Decoder(gpu))


def test_a_file_is_parsed_once_however_many_threads_want_it(decoder, tmp_path):
    data, image = sample()
    (tmp_path / "a.jp2").write_bytes(data)
    opened = j2k.open(tmp_path / "a.jp2")
    regions = [None, (90, 5, 300, 300), None, (0, 0, 9, 9)] * 2
    with ThreadPoolExecutor(4) as pool:
        decoded = pool.map(lambda r: decoder.decode(opened, region=r), regions)
    for got, region in zip(decoded, regions, strict=True):
        assert np.array_equal(got, crop(image, region, 0) if region else image)
    parses = decoder.stats()["parses"]
    assert np.array_equal(decoder.decode([opened] * 2), [image] * 2)
    assert decoder.stats()["parses"] == parses


def test_damage_in_a_late_strip_is_that_images_alone(make_decoder):
    data, image = sample()
    start = data.index(b"\xff\x93", data.rindex(b"\xff\x90\x00\x0a")) + 2
    bad = data[:start] + b"\xff\x7f" * 20 + data[start + 40 :]
    result = make_decoder().submit([data, bad]).wait()
    assert list(result.errors) == [1] and "in tile 47" in str(result.errors[1])
    assert np.array_equal(result.array, [image, 0 * image])
    lenient = make_decoder(strict=False).submit([bad]).wait()
    assert "in tile 47" in lenient.warnings[0]
    assert np.array_equal(lenient.array[0, :672], image[:672])
