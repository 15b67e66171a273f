"""Every feature of the format, against our writer and other people's encoders."""

from collections import defaultdict
from functools import partial

import mlx_j2k as j2k
import numpy as np
import pytest
from support import encoders, features
from support.batches import decode_all, mlx_dtype
from support.samples import assert_close, narrowest
from support.writer.spec import HT

needs_openjpeg = pytest.mark.skipif(
    not encoders.HAS_OPENJPEG_TOOLS, reason="needs opj_compress and opj_decompress"
)


def written():
    return features.named() + features.mixtures()


@pytest.mark.parametrize("family", ["named", "mixtures", "portable"])
def test_alone(decoder, family):
    for sample in getattr(encoders if family == "portable" else features, family)():
        image = decoder.decode(sample.data)
        sample.check(image)
        assert image.dtype == mlx_dtype(sample.dtype), sample.name


def test_all_in_one_batch_and_held_to_the_reference(decoder, reference):
    samples = features.everything()
    pairs = zip(
        decode_all(decoder, samples), decode_all(reference, samples), strict=True
    )
    for sample, (image, expected) in zip(samples, pairs, strict=True):
        sample.check(image)
        assert_close(image, expected, 1 - sample.reversible, sample.name)


def test_batches_of_one_shape_and_type(decoder):
    batches = defaultdict(list)
    for sample in written():
        batches[sample.image.shape, sample.dtype].append(sample)
    for (shape, dtype), samples in batches.items():
        array = decoder.decode([sample.data for sample in samples])
        assert (array.shape, array.dtype) == ((len(samples), *shape), mlx_dtype(dtype))
        for sample, image in zip(samples, np.array(array), strict=True):
            sample.check(image)


def test_every_reduction_and_number_of_layers(decoder):
    jobs = [
        (sample, reduce, layers)
        for sample in written()
        for reduce in range(min(sample.levels, 5) + 1)
        for layers in range(1, sample.layers + 1)
        if all(plane.size for plane in sample.components(reduce, layers))
    ]
    samples, reduce, layers = zip(*jobs, strict=True)
    images = decode_all(decoder, samples, reduce=reduce, layers=layers)
    for (sample, *part), image in zip(jobs, images, strict=True):
        sample.check(image, *part)


def test_components_come_at_their_own_size_and_type(decoder):
    names = "ht_mixed_depths", "classic_crossed_sampling", "ht_palette_alpha"
    for sample in *map(features.written, names), *features.mixtures(20):
        for part in (0, None), (min(sample.levels, 1), 1):
            expected = sample.components(*part)
            got = decoder.decode_components(sample.data, reduce=part[0], layers=part[1])
            for a, b, c in zip(got, expected, sample.spec.components, strict=True):
                assert_close(a, b, 1 - sample.reversible, sample.name)
                assert a.dtype == mlx_dtype(narrowest([c.range]))


@pytest.mark.parametrize("name", ["ht_interleaved_tile_parts", "classic_TLM"])
@pytest.mark.parametrize("numbers", [(0, 0, 0, 0), (0, 160, 2, 3), (4, 3, 2, 1)])
def test_tile_parts_with_wrong_numbers_keep_their_order(
    decoder, tmp_path, name, numbers
):
    sample = features.written(name)
    data, at = bytearray(sample.data), sample.data.index(b"\xff\x90\0\x0a")
    while data[at : at + 2] == b"\xff\x90":
        data[at + 10] = numbers[data[at + 10]]
        at += int.from_bytes(data[at + 6 : at + 10])
    (tmp_path / "a.j2k").write_bytes(data)
    for image in decoder.decode([bytes(data), tmp_path / "a.j2k"]):
        sample.check(image)


def test_shuffled_tile_parts_under_tlm(decoder, tmp_path):
    """TLM is used only for a file, and does not number the parts."""
    sample = features.written("classic_shuffled_tile_parts_TLM_PLT")
    (tmp_path / "a.j2k").write_bytes(sample.data)
    sample.check(decoder.decode(tmp_path / "a.j2k"))


def test_headers():
    for sample in features.named():
        image, spec = j2k.open(sample.data), sample.spec
        assert image.shape == sample.image.shape, sample.name
        assert image.dtype == mlx_dtype(sample.dtype), sample.name
        assert image.is_ht == any(c.style & HT for c in spec.main.codings), sample.name
        assert (image.levels, image.layers) == (sample.levels, sample.layers), (
            sample.name
        )
        assert image.icc == (features.ICC if sample.name.endswith("icc") else None)
    assert j2k.open(features.written("ht_tiles_53").data).tile_shape == (11, 13)


@pytest.mark.parametrize("encode", [encoders.classic, encoders.ht])
@pytest.mark.parametrize(
    "shape", [(1, 4099, 1), (4099, 1, 1), (3, 70001, 1), (517, 771, 3)]
)
def test_long_and_large_images(decoder, reference, encode, shape):
    image = encoders.pixels(np.random.default_rng(0), shape)
    files = [encode(image, lossless) for lossless in (True, False)]
    lossless, lossy = np.array(decoder.decode(files))
    assert_close(lossless, image, 0)
    assert_close(lossy, encoders.openjpeg_decode(files[1]), 1)
    assert_close(lossy, reference.decode(files[1]), 1)


@pytest.mark.parametrize("encode", [encoders.classic, encoders.ht])
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2"])
def test_the_largest_coefficients(decoder, encode, dtype):
    """Extreme samples in random places and in patterns overflow narrow sums."""
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    y, x, c = np.indices((70, 90, 3))
    masks = [rng.random(y.shape) < 0.5, y < 0, y >= 0]
    masks += [((y >> n) + (x >> n) + c) % 2 for n in range(5)]
    if encode is encoders.classic:  # with colour, its own guard bits overflow
        encode = partial(encode, mct=False)
    images = np.where(masks, limits.max, limits.min).astype(dtype)
    assert_close(decoder.decode([encode(image) for image in images]), images, 0)
    files = [
        encode(image, lossless=False) for image in images[: 8 * (limits.bits == 8)]
    ]
    for file in files:
        assert_close(decoder.decode(file), encoders.openjpeg_decode(file), 1)


@needs_openjpeg
@pytest.mark.parametrize("reduce, layers", [(0, None), (1, None), (0, 1), (2, 2)])
def test_every_block_style_from_opj_compress(decoder, reduce, layers):
    for seed in range(64):
        data, original = encoders.opj_compress(seed)
        expected = encoders.opj_decompress(data, reduce, layers)
        if original and (reduce, layers) == (0, None):
            expected = original
        got = decoder.decode_components(data, reduce=reduce, layers=layers)
        for a, b in zip(got, expected, strict=True):
            assert_close(a, b, original is None, f"seed {seed}")


@needs_openjpeg
def test_reduced_ht_equals_openjpeg(decoder):
    for sample in map(encoders.openjph, range(24)):
        reduce = min(decoder.open(sample.data).levels, 2)
        expected = np.dstack(encoders.opj_decompress(sample.data, reduce))
        got = decoder.decode(sample.data, reduce=reduce)
        assert_close(got, expected, sample.tolerance, sample.name)
