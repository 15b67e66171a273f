"""A crop or a reduction reads little more of a file than it needs."""

from functools import cache
from io import BytesIO
from pathlib import Path

import mlx_j2k as j2k
import numpy as np
import PIL.Image
import pytest
from support import encoders, features
from support.batches import crop
from support.samples import assert_close

pytestmark = [pytest.mark.fastest, pytest.mark.slow_on_gpu]
IO = Path("/proc/self/io")


@cache
def noise():
    return np.random.default_rng(0).integers(256, size=(2048, 2048, 1), dtype="u1")


@cache
def with_plt(**settings):
    file = BytesIO()
    settings |= dict(plt=True, precinct_size=(128, 128), num_resolutions=4)
    PIL.Image.fromarray(noise()[:1536, :1536, 0]).save(file, "JPEG2000", **settings)
    return file.getvalue()


@pytest.fixture
def share_read(decoder, tmp_path):
    def measure(data, **options):
        path = tmp_path / "scene.jp2"
        path.write_bytes(data)
        before = decoder.stats()["bytes_read"]
        got = decoder.decode(path, **options)
        read = decoder.stats()["bytes_read"] - before
        assert_close(got, decoder.decode(data, **options), 0)
        return read / len(data)

    return measure


@pytest.mark.parametrize("tlm", [True, False])
def test_a_crop_reads_only_its_tile(share_read, tlm):
    data = encoders.ht(noise(), tile=(256, 256), tlm=tlm)
    assert 1 / 100 < share_read(data, region=(1800, 1800, 200, 200)) < 1 / 10
    assert 0.99 < share_read(data) < 1.1


@pytest.mark.parametrize("progression", ["LRCP", "RPCL"])
def test_a_crop_reads_only_its_packets(share_read, progression):
    data = with_plt(progression=progression)
    assert 1 / 1000 < share_read(data, region=(1300, 1300, 64, 64)) < 1 / 6


def test_a_reduction_reads_only_its_resolutions(share_read):
    assert share_read(with_plt(progression="LRCP"), reduce=2) < 1 / 6
    assert share_read(encoders.ht(noise()), reduce=2) < 1 / 6


def test_fewer_layers_read_less(share_read):
    assert share_read(with_plt(quality_layers=(20, 0)), layers=1) < 1 / 6


@pytest.mark.skipif(not IO.exists(), reason="needs /proc/self/io")
def test_opening_reads_only_the_headers(tmp_path):
    path = tmp_path / "scene.j2c"
    size = path.write_bytes(encoders.ht(noise()))
    before = int(IO.read_text().split()[1])
    assert j2k.open(path).shape == noise().shape
    assert 0 < int(IO.read_text().split()[1]) - before < size / 50


def test_files_give_what_buffers_give(decoder, tmp_path):
    """Reading by range is a path of its own through every kind of stream."""
    samples = features.named() + features.mixtures()
    paths = [tmp_path / sample.name for sample in samples]
    for path, sample in zip(paths, samples, strict=True):
        path.write_bytes(sample.data)
    images = [decoder.open(path) for path in paths]
    # The same Images again, so that what one decode learnt serves the next.
    for options in dict(region=(9, 11, 5, 4), layers=1), dict(region=(2, 1, 6, 6)), {}:
        got = decoder.submit(images, **options).wait()
        expected = decoder.submit([s.data for s in samples], **options).wait()
        assert not got.errors
        for sample, a, b in zip(samples, got.images, expected.images, strict=True):
            assert_close(a, b, 0, sample.name)


def test_other_channels_are_not_read(share_read):
    data = encoders.ht(noise()[:900, :900].repeat(3, axis=2), rgb=False)
    assert 0.3 < share_read(data, channels=[1]) < 0.4


@pytest.mark.parametrize("marker, size", [(b"\xff\x55", 6), (b"\xff\x58", 1)])
def test_a_wrong_tlm_or_plt_changes_nothing(decoder, tmp_path, marker, size):
    sample, region = features.written("classic_TLM_PLT"), (3, 2, 4, 25)
    start, paths = sample.data.index(marker) + 5, []
    for at in range(start, start + 7 * size):
        for change in 1, 128:
            data = bytearray(sample.data)
            data[at] ^= change
            paths.append(tmp_path / f"{at}-{change}")
            paths[-1].write_bytes(data)
    for image in decoder.decode(paths, region=region):
        assert_close(image, crop(sample.image, region), 0)
