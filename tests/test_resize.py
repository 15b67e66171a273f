"""The option `size`."""

import mlx.core as mx
import mlx.nn as nn
import mlx_j2k as j2k
import numpy as np
import pytest
from support import encoders, features
from support.batches import crop, decode_all
from support.containers import picture
from support.gpu import working_gpu
from support.samples import assert_close
from support.writer.codestream import Codestream
from support.writer.spec import HT, Component

NAMES = "ht_colour_97 classic_422_tiles ht_palette classic_RPCL ht_sycc_lossy".split()


def upsample(image, size):
    # The layer rounds scale * length down, so the scale must not fall short.
    scale = [(n + 1e-9) / length for n, length in zip(size, image.shape, strict=False)]
    layer = nn.Upsample(tuple(scale), mode="linear", antialias=True)
    with mx.stream(mx.cpu):
        return np.array(layer(mx.array(image.astype("f4"))[None])[0])


@pytest.mark.parametrize("size", [(1, 1), (7, 5), (19, 21), (8, 50), (64, 67)])
def test_size_equals_upsample(decoder, size):
    samples = [*map(features.written, NAMES), *map(encoders.pillow, range(3))]
    resized = decode_all(decoder, samples, size=size, dtype=mx.float32)
    for sample, plain, got in zip(
        samples, decode_all(decoder, samples), resized, strict=True
    ):
        assert_close(got, upsample(plain, size), 0.01, sample.name)


def test_integers_are_rounded(decoder):
    sample = features.written("classic_signed_12_bits")
    got = decoder.decode(sample.data, size=(5, 20))
    assert got.dtype == mx.int16
    assert_close(got, upsample(sample.image, (5, 20)), 0.51)


def test_size_comes_after_region_and_before_the_rest(decoder):
    samples = list(map(features.written, NAMES))
    regions = [(i, 2 * i, 6 + i, 9) for i in range(len(samples))]
    got = decoder.decode(
        [sample.data for sample in samples],
        **dict(region=regions, channels=[2, 0], size=(5, 13), flip=(False, True)),
        **dict(scale=[0.5, -1], offset=3, clip=(-99, 99), layout="NCHW"),
    )
    for image, plain, region in zip(
        got, decode_all(decoder, samples), regions, strict=True
    ):
        x = upsample(crop(plain, region)[..., [2, 0]], (5, 13))[:, ::-1]
        assert_close(image, (x * [0.5, -1] + 3).clip(-99, 99).transpose(2, 0, 1), 0.01)


def test_the_fill_is_blended_but_never_scaled(decoder):
    sample, region = features.written("ht_colour_53"), (-9, 8, 40, 30)
    got = decoder.decode(sample.data, region=region, size=(15, 11), scale=0.5, fill=-7)
    assert_close(got, upsample(crop(sample.image / 2, region, fill=-7), (15, 11)), 0.01)


@pytest.mark.parametrize("origin", [(0, 0), (5, 3)])
@pytest.mark.parametrize("region", [None, (0, 0, 96, 96), (7, 13, 83, 90)])
def test_a_mask_stays_aligned_after_a_reduce(decoder, origin, region):
    """Each pixel holds its own position, so the result says where it came from."""
    spec = features.spec(
        size=(115, 101),
        origin=origin,
        components=(Component(16),) * 2,
        levels=3,
        style=HT,
    )
    data = Codestream(spec, 256 * np.indices((101, 115)), np.random.default_rng(0)).data
    options = dict(region=region, size=(10, 10), scale=1 / 256)
    mask = np.array(decoder.decode(data, **options))
    for reduce in 1, 2, 3:
        # Uncorrected, it would be off by (2^reduce - 1) / 2 pixels or more.
        got = np.array(decoder.decode(data, reduce=reduce, **options))
        assert_close(got[2:-2, 2:-2], mask[2:-2, 2:-2], 2**reduce / 10, f"{reduce=}")


def test_reduce_keeps_the_far_edge_of_an_unaligned_region(decoder):
    pixels = np.zeros((528, 528, 1), np.uint8)
    pixels[512:] = pixels[:, 512:] = 255  # the last 15 of the region's 512
    options = dict(region=(15, 15, 512, 512), size=(32, 32), reduce=4)
    got = np.array(decoder.decode(encoders.ht(pixels, resolutions=5), **options))
    assert got[-1].min() > 100 and got[:, -1].min() > 100
    assert got[:-2, :-2].max() < 50


@pytest.mark.parametrize("origin", [(0, 0), (5, 3)])
def test_any_reduced_region_shows_the_same_place_up_to_its_edges(decoder, origin):
    """Each pixel holds its own position, and the fill is far from any."""
    rng, shape = np.random.default_rng(0), np.array([101, 115])
    components = (Component(16),) * 2
    spec = features.spec(
        size=(115, 101), origin=origin, components=components, levels=3, style=HT
    )
    data = Codestream(spec, 256 * np.indices(shape), rng).data
    for reduce in 1, 2, 3:
        unit = 2**reduce
        for size in (3, 5), (6, 4):
            sides = rng.integers(np.multiply(size, unit), [64, 64], (100, 2))
            corners = rng.integers(-10, shape - sides + 10).clip(0, shape - sides)
            options = dict(region=np.hstack([corners, sides]), size=size, fill=9999)
            full, got = (
                np.array(
                    decoder.decode([data] * 100, reduce=r, scale=1 / 256, **options)
                )
                for r in (0, reduce)
            )
            assert_close(got, full, unit / 2, f"{reduce=}")


def test_a_reduced_region_outside_the_image_is_all_fill(decoder):
    data = encoders.ht(np.zeros((35, 35, 1), np.uint8), resolutions=3)
    regions = [(35, 0, 16, 16), (0, 35, 16, 16), (-17, 0, 16, 16), (0, -16, 16, 16)]
    got = decoder.decode([data] * 4, region=regions, reduce=2, size=(4, 4), fill=200)
    assert_close(got, np.full((4, 4, 4, 1), 200), 0)


@pytest.mark.parametrize(
    "options",
    [
        {"reduce": "auto"},
        {"scale": [0.1, 0.2, 0.3], "fill": [1, 2, 3], "flip": (True, True)},
        {"scale": 0.37, "dtype": mx.uint8, "fill": 7, "layout": "NCHW"},
        {"resample": "nearest", "fill": 3},
    ],
)
def test_regions_that_have_the_size_are_the_same_in_any_company(options):
    """A batch of only such regions leaves out the resize."""
    data = encoders.classic(picture((70, 90, 3)), lossless=False)
    regions = [(3, 5, 40, 50), (-9, 60, 40, 50), (0, 0, 41, 50)]
    with working_gpu() as name:
        for decoder in j2k.Decoder("cpu"), j2k.Decoder(name):
            alone, mixed = (
                decoder.decode([data] * n, region=regions[:n], size=(40, 50), **options)
                for n in (2, 3)
            )
            assert_close(alone, np.asarray(mixed)[:2], 0)
