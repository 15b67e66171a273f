"""Ready pixels, stacks, levels and shared tiles, on every back end."""

import pickle
import shutil
from unittest import mock

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from mlx_j2k._codecs import Codec
from mlx_j2k._gpu.launches import BUDGETS, Budget
from mlx_j2k._image import placed
from mlx_j2k._placements import Sheet, StoredLevel, joined
from mlx_j2k._read.place import Place
from support import backends
from support.bands import compress
from support.batches import crop
from support.containers import cut, picture, tiff
from support.encoders import classic, ht
from support.gpu import working_gpu
from support.samples import assert_close

RGB = picture((60, 84, 3))
BANDS = [picture((60 // f, 84 // f, 1), f, depth=12) for f in (1, 2, 6)]
for band in BANDS:
    band[band == 0] = 1
    band[: len(band) // 5, : len(band) // 2] = 0
OPTIONS = [
    {},
    {"region": (-3, 50, 41, 45), "flip": (True, True), "fill": (1, 2, 3)},
    {"region": (7, 5, 30, 31), "layout": "NCHW", "channels": [2, 0, 0]},
    {"scale": (0.1, 0.2, 0.3), "offset": -1.0, "dtype": mx.float16, "fill": 9},
    {"region": (-9, 3, 50, 60), "size": (17, 23), "dtype": mx.float32, "fill": 5},
    {"size": (70, 31), "resample": "nearest", "fill": (4, 5, 6)},
]


def enlarged(band, factor):
    return band.repeat(factor, 0).repeat(factor, 1)


def interpolated(band, factor):
    for axis in 0, 1:
        count = band.shape[axis]
        at = (np.arange(count * factor) + 0.5) / factor - 0.5
        band = np.apply_along_axis(
            lambda line, at=at: np.interp(at, np.arange(len(line)), line), axis, band
        )
    return band


def sheet_of(tiles, shape, corners=None, encode=classic):
    data = [tile.tobytes() if encode is None else encode(tile) for tile in tiles]
    sizes = np.array([len(each) for each in data])
    extents = np.stack([np.cumsum(sizes) - sizes, sizes], 1)
    height, width, channels = tiles[0].shape
    codec = Codec((height, width), channels, tiles[0].dtype, 8 * tiles[0].itemsize)
    files = (Place(b"".join(data)),)
    sheet = Sheet(shape, (height, width), files, extents, corners=corners)
    return sheet if encode else sheet._replace(codec=codec)


# Ready pixels


@pytest.mark.parametrize("options", OPTIONS, ids=range(len(OPTIONS)))
def test_ready_pixels_decode_as_a_codestream_does(decoder, options):
    for pixels in RGB, picture(RGB.shape, depth=16, signed=True):
        ready, coded = decoder.decode(
            [j2k.from_array(pixels), classic(pixels)], **options
        )
        assert mx.array_equal(ready, coded)


@pytest.mark.parametrize("dtype", "bool u1 i1 u2 i2 >u2 u4 i4 i8 u8".split())
def test_from_array_keeps_every_value(decoder, dtype):
    kept = np.dtype("u1" if dtype == "bool" else dtype.replace("8", "4").strip(">"))
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(kept).min, np.iinfo(kept).max)
    for values in [low, high, 0, 1] * 5, [0, 1] * 10:
        array = np.array(values, dtype).reshape(4, 5).T
        image = pickle.loads(pickle.dumps(j2k.from_array(array)))
        got = np.asarray(decoder.decode(image))
        assert got.dtype == kept and image.shape == (5, 4, 1)
        assert np.array_equal(got[..., 0], array)


def test_from_array_copies_and_names_what_is_wrong():
    array = RGB.copy()
    image = j2k.from_array(array)
    array[:] = 0
    assert_close(j2k.decode([image, j2k.from_array(mx.array(RGB))]), [RGB, RGB], 0)
    with pytest.raises(TypeError, match="integers, got float32"):
        j2k.from_array(RGB.astype("f4"))
    for shape in (5,), (0, 3), (1, 2, 3, 4):
        with pytest.raises(ValueError, match="shape"):
            j2k.from_array(np.zeros(shape, "u1"))
    with pytest.raises(ValueError, match="32 bits"):
        j2k.from_array([[2**31]])


# Placements


@pytest.mark.parametrize("encode", [classic, None], ids=["coded", "ready"])
def test_cells_anywhere(encode):
    rng = np.random.default_rng(0)
    for _ in range(20):
        tiles = [picture((9, 13, 3), seed) for seed in range(rng.integers(1, 30))]
        corners = (
            rng.integers(-12, 60, (len(tiles), 2))
            // (step := rng.choice([1, 9]))
            * step
        )
        canvas = np.full((120, 120, 3), 7, np.uint8)
        # The leftmost shows, then the topmost, then the first.
        for i in np.lexsort(corners.T)[::-1]:
            y, x = corners[i] + 20
            canvas[y : y + 9, x : x + 13] = tiles[i]
        expected = canvas[20:70, 20:75]
        image = placed(
            [StoredLevel((50, 55), (sheet_of(tiles, (50, 55), corners, encode),))], "a"
        )
        regions = [(*rng.integers(-9, 50, 2), 20, 25) for _ in range(5)]
        assert_close(j2k.decode(image, fill=7), expected, 0)
        got = j2k.decode([image] * 5, region=regions, fill=7)
        assert_close(got, [crop(expected, r, fill=7) for r in regions], 0)


def test_a_region_among_very_many_cells_reads_only_its_own():
    tiles = [picture((16, 16, 1), seed) for seed in range(2)]
    corners = np.stack(np.divmod(np.arange(250_000), 500), 1) * 20 + 3
    sheet = sheet_of(tiles, (10_000, 10_000))
    extents = np.full((len(corners), 2), 5)  # which no decoder would take
    extents[[123_456, 123_457]] = sheet.extents
    like = j2k.open(classic(tiles[0]))
    sheet = sheet._replace(extents=extents[::-1], corners=corners[::-1], model=like)
    got = j2k.decode(
        placed([StoredLevel(sheet.shape, (sheet,))], "a"),
        region=(*corners[123_456], 16, 36),
    )
    assert_close(got, np.hstack([tiles[0], np.zeros((16, 4, 1)), tiles[1]]), 0)


def test_a_level_from_several_files():
    tiles, shape = cut(RGB, (32, 32)), RGB.shape[:2]
    first = sheet_of(tiles[:4], shape)
    rest = sheet_of(tiles[4:], shape, np.array([(32, 32), (32, 64)]))
    level = joined([StoredLevel(shape, (first,)), StoredLevel(shape, (rest,))])
    assert_close(j2k.decode(pickle.loads(pickle.dumps(placed([level], "a")))), RGB, 0)


def ramp_level(side, downsample, encode):
    """Each pixel holds 16 times the y and x of its centre, and its level's mark."""
    count = int(side / downsample)
    y, x = (np.indices((count, count)) + 0.5) * downsample * 16
    pixels = np.stack([y, x, np.full_like(y, downsample * 100)], 2).round().astype("u2")
    sheet = sheet_of(cut(pixels, (96, 96)), (count, count), encode=encode)
    return StoredLevel((count, count), (sheet,), (downsample, downsample))


def plain_wavelet(tile):
    return classic(tile, mct=False)


@pytest.mark.parametrize("encode", [plain_wavelet, None], ids=["coded", "ready"])
@pytest.mark.parametrize("downsamples", [(1, 4, 16), (1, 2.5, 7.3)])
def test_a_patch_lies_in_its_true_place_at_every_level(downsamples, encode):
    levels = [ramp_level(768, d, encode) for d in downsamples]
    image, rng = placed(levels, "a", 0.05), np.random.default_rng(0)
    for step in 1, 1.9, 2.4, 3.7, 3.85, 4, 7, 8.3, 15.3, 16:
        side = round(16 * step)
        corners = rng.integers(20, 480, (8, 2))
        regions = [(y, x, side, side) for y, x in corners]
        got = np.asarray(
            j2k.decode(
                [image] * 8,
                region=regions,
                size=(16, 16),
                reduce="auto",
                dtype=mx.float32,
            )
        )
        stored = max(d for d in downsamples if side / d >= 0.95 * 16)
        assert_close(got[..., 2], np.full((8, 16, 16), round(stored * 100)), 0.01)
        centres = (np.indices((16, 16)).transpose(1, 2, 0) + 0.5) * side / 16
        error = got[..., :2] / 16 - (corners[:, None, None] + centres)
        assert abs(error.mean((1, 2))).max() < 0.25
        # Where it shrinks by no whole number, the filter itself ripples a little.
        is_even = (side / 16 / stored) in (1, 2, 4) or side / stored < 16
        most = 0.5 if is_even else 0.1 * step + 0.1
        # And a wavelet bends a ramp at each tile's edge, where it is mirrored.
        most += stored / 4 if encode and side / stored >= 30 and stored > 1 else 0
        assert abs(error[:, 1:-1, 1:-1]).max() < most
    for options in {}, {"reduce": "auto", "resample": "nearest"}:
        assert (j2k.decode(image, size=(9, 9), **options)[..., 2] == 100).all()


def test_a_level_that_was_rounded_down_brings_in_no_fill():
    image = placed([ramp_level(399, d, None) for d in (1, 16)], "a", 0.05)
    options = {"size": (8, 8), "reduce": "auto", "channels": [2], "fill": 9}
    for region in None, (271, 271, 128, 128), (0, 0, 128, 128):
        assert (j2k.decode(image, region=region, **options) == 1600).all()
    for region in (399, 0, 128, 128), (0, -128, 128, 128):
        assert (j2k.decode(image, region=region, **options) == 9).all()


# Tiles that several samples need


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    path, pixels = tmp_path_factory.mktemp("slide") / "a.tif", picture((300, 430, 3))
    return j2k.tiff.Tiles(tiff(path, [pixels], (144, 160))).image, pixels


GRID = [(y, x, 100, 86) for y in range(0, 300, 100) for x in range(0, 430, 86)]


def test_a_shared_tile_is_decoded_once(slide, decoder):
    image, pixels = slide
    prepared = decoder.prepare([image] * len(GRID), region=GRID)
    assert prepared._plan.workload[1] == decoder.prepare([image])._plan.workload[1]
    assert_close(decoder.decode(prepared), [crop(pixels, region) for region in GRID], 0)


@pytest.mark.fastest
@pytest.mark.parametrize("lossless", [True, False])
def test_crops_that_share_blocks_equal_those_decoded_alone(decoder, lossless):
    rng = np.random.default_rng(0)
    pixels = [picture((400, 500, 3), seed) for seed in range(2)]
    images = [j2k.open(classic(pixels[0], lossless)), j2k.open(ht(pixels[1], lossless))]
    images.append(j2k.open(classic(pixels[1], lossless)))
    for options in {}, {"size": (20, 30), "reduce": "auto"}, {"channels": [1]}:
        batch = [images[i] for i in rng.integers(3, size=24)]
        sides = rng.integers(30, 200, (24, 2)) if "size" in options else [(70, 90)] * 24
        regions = np.hstack([rng.integers(-20, 380, (24, 2)), sides])
        got = decoder.decode(batch, region=regions, **options)
        for image, region, each in zip(batch, regions, got, strict=True):
            assert mx.array_equal(each, decoder.decode(image, region=region, **options))


# Stacks


def bands_stack(**settings):
    sources = [classic(BANDS[0]), ht(BANDS[1]), j2k.from_array(BANDS[2])]
    return j2k.stack(sources, **settings)


@pytest.mark.parametrize("options", OPTIONS, ids=range(len(OPTIONS)))
def test_a_stack_decodes_as_its_enlarged_bands_do(decoder, options):
    whole = np.dstack([enlarged(b, f) for b, f in zip(BANDS, (1, 2, 6), strict=True)])
    image = pickle.loads(pickle.dumps(bands_stack()))
    assert (image.shape, image.dtype, image.precision) == (whole.shape, mx.uint16, 16)
    assert mx.array_equal(*decoder.decode([image, classic(whole)], **options))


def test_linear_bands(decoder, tmp_path):
    expected = np.dstack(
        [interpolated(b, f) for b, f in zip(BANDS, (1, 2, 6), strict=True)]
    )
    assert (
        abs(np.asarray(decoder.decode(bands_stack(resample="linear"))) - expected).max()
        <= 0.501
    )
    # Nor does a source's own tiling leave seams.
    tiled = j2k.tiff.Tiles(tiff(tmp_path / "a.tif", [RGB], (16, 16))).image
    got = decoder.decode(j2k.stack([tiled], factors=[3], resample="linear"))
    assert abs(np.asarray(got) - interpolated(RGB, 3)).max() <= 0.501


@pytest.mark.parametrize("nodata", [None, 0])
@pytest.mark.parametrize("resample", ["nearest", "linear"])
def test_a_crop_equals_that_window_of_the_whole(decoder, resample, nodata):
    image, rng = bands_stack(resample=resample, nodata=nodata), np.random.default_rng(0)
    whole = np.asarray(decoder.decode(image, fill=9))
    regions = [(*rng.integers(-9, 70, 2), 13, 17) for _ in range(40)]
    got = decoder.decode([image] * 40, region=regions, fill=9)
    assert_close(got, [crop(whole, region, fill=9) for region in regions], 0)


@pytest.mark.parametrize("resample", ["nearest", "linear"])
def test_nodata_becomes_the_fill_and_is_never_blended(decoder, resample):
    flat = [np.where(band, 3000, 0).astype("u2") for band in BANDS]
    image = j2k.stack(map(classic, flat), resample=resample, nodata=0)
    has_data = np.dstack([enlarged(b, f) for b, f in zip(flat, (1, 2, 6), strict=True)])
    options = {"scale": 1e-4, "offset": -0.1, "fill": (-1, -2, -3)}
    expected = np.where(has_data, 0.2, options["fill"])
    assert abs(np.asarray(decoder.decode(image, **options)) - expected).max() < 1e-6
    for size in (25, 31), (130, 99):
        got = np.asarray(decoder.decode(image, size=size, reduce="auto", **options))
        is_fill = got == options["fill"]
        assert (is_fill | (abs(got - 0.2) < 1e-6)).all()
        assert abs(is_fill.mean() - (has_data == 0).mean()) < 0.02
    with pytest.raises(j2k.UnsupportedError, match="nodata.*reduce"):
        decoder.decode(image, reduce=1)


def test_data_between_the_extremes_is_not_taken_for_nodata(decoder):
    band = j2k.from_array(np.array([[0, 8], [0, 8]], "u1"))
    image = j2k.stack([band], factors=[2], resample="linear", nodata=2)
    assert decoder.decode(image, fill=99)[0, :, 0].tolist() == [0, 1, 6, 8]


def test_a_missing_tile_of_an_enlarged_source_is_filled(decoder, tmp_path):
    tiles = j2k.tiff.Tiles(tiff(tmp_path / "a.tif", [RGB], (32, 32), missing=[1]))
    expected = RGB.copy()
    expected[:32, 32:64] = 1, 2, 3
    got = decoder.decode(j2k.stack([tiles.image], factors=[2]), fill=(1, 2, 3))
    assert_close(got, enlarged(expected, 2), 0)


@pytest.mark.fastest
def test_a_stack_of_many_blocks_is_planned_in_strips(decoder, tmp_path):
    if not shutil.which("opj_compress"):
        pytest.skip("There is no opj_compress.")
    fine, coarse = picture((900, 480, 1)), picture((450, 240, 1), 1)
    paths = [
        compress(tmp_path / f"{len(band)}.j2k", band, "-t", "200,200", "-b", "4,4")
        for band in (coarse, fine)
    ]
    image, expected = j2k.stack(paths), np.dstack([enlarged(coarse, 2), fine])
    for _ in range(2):  # and again from what it has kept
        assert_close(decoder.decode(image, flip=(True, False)), expected[::-1], 0)
    region = (-3, 7, 890, 470)
    assert_close(decoder.decode(image, region=region), crop(expected, region), 0)


def test_a_large_stack_of_many_bands():
    bands = [
        picture((700, 900, 1), seed, depth=12, signed=seed == 1) for seed in range(2)
    ]
    image = j2k.stack([ht(band) for band in bands] * 4)
    assert np.array_equal(j2k.decode(image), np.dstack(bands * 4))


def test_reduce_keeps_the_bands_in_step():
    sources = [classic(band) for band in BANDS]
    image = j2k.stack(sources)
    got = np.asarray(j2k.decode(image, reduce=1))
    assert_close(got[..., :1], j2k.decode(sources[0], reduce=1), 0)
    assert_close(got[..., 1:], np.asarray(j2k.decode(image))[::2, ::2, 1:], 0)
    got = np.asarray(j2k.decode(image, reduce=2))
    assert_close(got[..., 1:2], j2k.decode(sources[1], reduce=1), 0)
    assert_close(got[..., 2:], enlarged(BANDS[2], 6)[::4, ::4], 0)
    for plane, band in zip(j2k.decode_components(image), BANDS, strict=True):
        assert_close(plane, band[..., 0], 0)


def test_stacks_of_stacks_and_of_shapes_that_do_not_divide():
    fine, coarse = RGB[:59, :83], BANDS[2]
    inner = j2k.stack([j2k.from_array(BANDS[1]), classic(coarse)])
    got = j2k.decode(j2k.stack([inner, classic(fine)]), channels=[4, 1, 0, 2])
    big = [enlarged(coarse, 6)[:59, :83], enlarged(BANDS[1], 2)[:59, :83]]
    assert_close(got, np.dstack([fine[..., 2], *big, fine[..., 0]]), 0)


def test_a_stack_names_what_is_wrong(tmp_path):
    sources = [classic(band) for band in BANDS]
    for arguments, kind, message in [
        ({"factors": [1, 2]}, ValueError, "each of 3 sources"),
        ({"factors": [1, 2, 3]}, ValueError, "Source 2 .* a factor of 3"),
        ({"factors": [1, 2, 6.5]}, TypeError, "factors"),
        ({"resample": "cubic"}, ValueError, "cubic"),
        ({"nodata": float("nan")}, TypeError, "nodata"),
    ]:
        with pytest.raises(kind, match=message):
            j2k.stack(sources, **arguments)
    with pytest.raises(ValueError, match="Source 1 .* any whole factor"):
        j2k.stack([sources[0], classic(RGB[:40, :50])])
    with pytest.raises(ValueError, match="at least one"):
        j2k.stack([])
    with pytest.raises(TypeError, match="sequence of sources"):
        j2k.stack("a.jp2")
    with pytest.raises(j2k.ReadError, match="b.jp2"):
        j2k.stack([sources[0], tmp_path / "b.jp2"])
    (tmp_path / "b.jp2").write_bytes(sources[1][:-200])
    result = j2k.submit([j2k.stack([sources[0], tmp_path / "b.jp2"]), RGB_CODED]).wait()
    assert list(result.errors) == [0] and "b.jp2" in str(result.errors[0])


RGB_CODED = classic(RGB)


def test_the_kernels_give_the_cpus_very_bits(slide):
    images = [
        j2k.from_array(RGB),
        j2k.from_array(picture(RGB.shape, depth=16, signed=True)),
        bands_stack(),
        bands_stack(resample="linear", nodata=0),
        RGB_CODED,
    ]
    cpu = backends.make_decoder("reference")
    with working_gpu() as name:
        gpu = j2k.Decoder(name)
        for options in OPTIONS:
            assert mx.array_equal(
                gpu.decode(images, **options), cpu.decode(images, **options)
            )
        image, pixels = slide
        got = gpu.decode([image] * len(GRID), region=GRID)
        assert_close(got, [crop(pixels, region) for region in GRID], 0)


def test_a_gpu_cuts_a_batch_between_the_crops_that_share(slide):
    image, pixels = slide
    regions = GRID[:6] * 2
    batch = [image] * 11 + [j2k.from_array(pixels)]
    with working_gpu() as name:
        gpu = j2k.Decoder(name)
        gpu.decode(batch, region=regions)
        launches = gpu.stats()["launches"]
        with mock.patch.dict(BUDGETS, {name: Budget(90_000, 1, 2**20, 2**20)}):
            got = gpu.decode(batch, region=regions)
    assert gpu.stats()["launches"] > 3 * launches
    assert_close(got, [crop(pixels, region) for region in regions], 0)
