import os
import pickle
import tracemalloc
from functools import partial

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
import tifffile
from support import corpus as corpora
from support import features
from support.containers import cut, picture, tiff
from support.encoders import classic, ht
from support.features import YCC_420
from support.samples import assert_close, from_ycbcr

Tiles = j2k.tiff.Tiles

CONTAINERS = corpora.cases("field/containers.json", "reports/containers.json")
CASES = [case for case in CONTAINERS if case.path.suffix != ".dcm"]
SLIDE, TILE = picture((100, 130, 3)), (32, 48)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "slide.tif"


@pytest.mark.filterwarnings("ignore:.*Taking its tiles for YCbCr")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_corpus(case, decoder):
    tiles = Tiles(case.path)
    pixels = np.asarray(decoder.decode(tiles.image))
    assert pixels.dtype == case.entry["dtype"]
    corpora.check_image(case, pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    height, width, channels = tiles[0].shape
    assert_close(decoder.decode(tiles)[0], pixels[:height, :width, :channels], 0)


@pytest.mark.parametrize("compression", [33003, 33004, 33005, 34712])
@pytest.mark.parametrize("encode", [classic, ht, partial(classic, codecformat="jp2")])
def test_tiles_and_mosaic(path, compression, encode):
    tiles = Tiles(tiff(path, [SLIDE], encode=encode, compression=compression))
    assert (tiles.image.shape, tiles.image.dtype) == (SLIDE.shape, mx.uint8)
    assert_close(j2k.decode(tiles.image), SLIDE, 0)
    assert_close(j2k.decode(tiles), cut(SLIDE, TILE), 0)


@pytest.mark.filterwarnings("ignore:.*Taking its tiles for YCbCr")
@pytest.mark.parametrize(
    "settings, converted",
    [
        ({"compression": 33003}, True),
        ({"compression": 33005}, False),
        ({"compression": 33004, "photometric": "ycbcr", "subsampling": (1, 1)}, True),
    ],
)
def test_ycbcr(path, settings, converted):
    image = Tiles(
        tiff(path, [SLIDE], encode=partial(classic, mct=False), **settings)
    ).image
    expected = from_ycbcr(SLIDE, 8) if converted else SLIDE
    assert_close(j2k.decode(image), expected, int(converted))
    assert_close(j2k.decode(image, color="raw"), SLIDE, 0)


def no_mct(tile):
    return classic(tile, mct=False)


def as_bio_formats(tile):
    return no_mct(tile).replace(b"OpenJPEG", b" JJ2000 ")


APERIO = {"description": "Aperio Image Library"}
BIO_FORMATS = {"software": "OME Bio-Formats 7.3.1"}
NAMELESS = {"software": False}


@pytest.mark.parametrize(
    "compression, encode, tags, holds, is_guess",
    [
        (33003, no_mct, APERIO, "ycbcr", False),
        (33005, no_mct, APERIO, "rgb", False),
        (33003, no_mct, BIO_FORMATS, "rgb", False),
        (33004, no_mct, BIO_FORMATS, "rgb", False),
        (33003, as_bio_formats, NAMELESS, "rgb", False),
        (33003, no_mct, NAMELESS, "ycbcr", True),
        (33003, classic, NAMELESS, "rgb", False),
        (33004, classic, NAMELESS, "ycbcr", True),  # as libvips writes
        (33004, classic, NAMELESS | APERIO, "ycbcr", True),  # it copies descriptions
        (33004, no_mct, NAMELESS, "rgb", False),
        (33004, classic, {}, "rgb", False),
    ],
)
def test_colour_follows_the_writer(
    path, recwarn, compression, encode, tags, holds, is_guess
):
    # To tifffile, the second page of an Aperio file is its thumbnail.
    levels = [SLIDE] if "description" in tags else [SLIDE, SLIDE[::2, ::2]]
    tiff(path, levels, encode=encode, compression=compression, missing=[0], **tags)
    for level, stored in enumerate(levels):
        expected = {"rgb": stored[32:], "ycbcr": from_ycbcr(stored, 8)[32:]}
        for color in None, "rgb", "ycbcr":
            recwarn.clear()
            image = pickle.loads(pickle.dumps(Tiles(path, level, color=color).image))
            warned = [(w.filename, "color=" in str(w.message)) for w in recwarn]
            assert warned == [(__file__, True)] * (is_guess and not color)
            meant = color or holds
            assert_close(j2k.decode(image)[32:], expected[meant], meant == "ycbcr")
            assert_close(j2k.decode(image, color="raw")[32:], expected["rgb"], 0)
            if meant == "ycbcr":
                assert_close(j2k.decode(image, color="ycbcr")[32:], expected[meant], 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tags", [BIO_FORMATS, NAMELESS])
def test_subsampled_tiles_are_ycbcr_whoever_copied_them(path, tags):
    tile = features.Written("420", features.spec(size=(16, 16), components=YCC_420))
    blank = np.zeros((16, 16, 3), np.uint8)
    tiff(path, [blank], (16, 16), lambda _: tile.data, compression=33003, **tags)
    tile.check(j2k.decode(Tiles(path).image))
    assert_close(j2k.decode(Tiles(path, color="rgb").image), tile.raw(), 0)


def test_a_wrong_colour_is_named(path):
    with pytest.raises(ValueError, match="color.*'bgr'"):
        Tiles(tiff(path, [SLIDE]), color="bgr")


@pytest.mark.parametrize("signed", [False, True])
def test_grey_16_bits_in_bigtiff(path, signed):
    grey = picture((70, 50, 1), depth=16, signed=signed)
    got = np.asarray(
        j2k.decode(Tiles(tiff(path, [grey], compression=33003, bigtiff=True)).image)
    )
    assert got.dtype == grey.dtype
    assert_close(got, grey, 0)


def test_pyramid(path):
    levels = [SLIDE, SLIDE[::2, ::2], SLIDE[::4, ::4]]
    tiff(path, levels)
    for level in (0, 1, 2, -1):
        assert_close(j2k.decode(Tiles(path, level).image), levels[level], 0)
    with pytest.raises(ValueError, match="Expected a level below 3, got 3"):
        Tiles(path, level=3)


def test_strips(path):
    tifffile.imwrite(path, SLIDE, compression="jpeg2000", rowsperstrip=32)
    tiles = Tiles(path)
    assert_close(j2k.decode(tiles.image), SLIDE, 0)
    assert_close(mx.concatenate(j2k.submit(tiles).wait().images), SLIDE, 0)


@pytest.mark.parametrize("height", [65, 69, 89, 100, 128])
def test_every_level_is_valid_though_the_last_strip_is_short(path, height):
    grey = picture((height, 194, 1))[..., 0]
    tifffile.imwrite(path, grey, compression="jpeg2000", rowsperstrip=64)
    image = Tiles(path).image
    assert image.levels == min(strip.levels for strip in Tiles(path))
    assert j2k.decode(image, reduce=image.levels).shape[0] == -(-height >> image.levels)


def test_separate_planes_are_one_image(path):
    planes = np.moveaxis(SLIDE, 2, 0)
    settings = {"photometric": "rgb", "planarconfig": "separate", "tile": TILE}
    tifffile.imwrite(path, planes, compression="jpeg2000", **settings)
    tiles = Tiles(path)
    expected = [tile for plane in planes for tile in cut(plane[..., None], TILE)]
    assert_close(j2k.decode(tiles), expected, 0)
    assert_close(j2k.decode(tiles.image, layout="NCHW"), planes, 0)
    got = j2k.decode(tiles.image, region=(9, 99, 50, 50), channels=[2, 0], fill=(1, 2))
    assert_close(got[:, :31], SLIDE[9:59, 99:, ::-2], 0)
    assert (np.asarray(got[:, 31:]) == (1, 2)).all()
    assert_close(mx.stack(j2k.decode_components(tiles.image)), planes, 0)
    assert j2k.decode(tiles.image, reduce=1).shape == (50, 65, 3)


def test_pages_that_are_left_out_give_a_warning(path, recwarn):
    planes = np.moveaxis(SLIDE, 2, 0)
    Tiles(tiff(path, [SLIDE, SLIDE[::2, ::2]]))
    assert not recwarn
    tifffile.imwrite(path, planes, photometric="minisblack", tile=TILE, ome=True)
    with pytest.warns(UserWarning, match="first of 3 pages.*Slide") as caught:
        assert_close(j2k.decode(Tiles(path).image), SLIDE[..., :1], 0)
    assert caught[0].filename == __file__


@pytest.mark.fastest
def test_missing_tiles(path, decoder):
    tiles = Tiles(tiff(path, [SLIDE], missing=[0, 4]))
    expected = SLIDE.copy()
    expected[:32, :48] = expected[32:64, 48:96] = 255
    assert_close(decoder.decode(tiles.image, fill=255), expected, 0)
    assert_close(decoder.decode(tiles, fill=255), cut(expected, TILE), 0)
    assert_close(decoder.decode(tiles[4], fill=7), np.full((*TILE, 3), 7), 0)


@pytest.mark.fastest
def test_patches_across_tiles_enter_a_loader(path, decoder):
    image = Tiles(tiff(path, [SLIDE])).image
    corners = np.random.default_rng(0).integers(60, size=(12, 2)).tolist()
    samples = [
        {"image": image, "options": {"region": (y, x, 40, 70)}} for y, x in corners
    ]
    got = [batch["image"] for batch in j2k.Loader(samples, 5, decoder=decoder)]
    assert_close(
        mx.concatenate(got), [SLIDE[y : y + 40, x : x + 70] for y, x in corners], 0
    )


def test_path_keeps_no_file_and_loads_no_pixels(path):
    tiff(path, [SLIDE], (64, 128), lambda tile: classic(tile) + bytes(1 << 20))
    files = len(os.listdir("/dev/fd"))
    tracemalloc.start()
    tiles = Tiles(path)
    _ = tiles.image
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20
    assert_close(j2k.decode(pickle.loads(pickle.dumps(tiles)).image), SLIDE, 0)
    assert len(os.listdir("/dev/fd")) == files


@pytest.mark.parametrize("bad", [0, 5])
def test_bad_tile_fails_only_what_needs_it(path, bad):
    with tifffile.TiffFile(tiff(path, [SLIDE])) as file:
        offset = file.pages.first.dataoffsets[bad]
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(b"junk")
    tiles = Tiles(path)
    errors = j2k.submit(tiles).wait().errors
    assert list(errors) == [bad] and f"slide.tif, tile {bad}" in str(errors[bad])
    regions = [(64, 10, 36, 100), (20, 10, 36, 100)]
    result = j2k.submit([tiles.image] * 2, region=regions).wait()
    assert list(result.errors) == [1]
    assert_close(result.array[0], SLIDE[64:, 10:110], 0)


def test_bad_files_name_the_cause(path):
    with pytest.raises(j2k.ReadError, match="slide.tif: No such file"):
        Tiles(path)
    path.write_bytes(classic(SLIDE))
    with pytest.raises(j2k.CorruptError, match="slide.tif: Not valid TIFF"):
        Tiles(path)
    with tifffile.TiffFile(tiff(path, [SLIDE]), mode="r+b") as file:
        file.pages.first.tags["Compression"].overwrite(6)
    with pytest.raises(j2k.UnsupportedError, match=r"OJPEG \(6\)"):
        Tiles(path)
    with pytest.raises(TypeError, match="Expected a path, got bytes"):
        Tiles(path.read_bytes())


@pytest.mark.parametrize("pages", [1, 120])
def test_directories_that_form_a_loop(path, pages):
    with tifffile.TiffFile(tiff(path, [SLIDE[:9, :9]] * pages)) as file:
        first, link = file.pages.first.offset, file.pages.next_page_offset
    data = bytearray(path.read_bytes())
    data[link : link + 4] = first.to_bytes(4, "little")
    path.write_bytes(data)
    with pytest.raises(j2k.CorruptError, match="slide.tif.*loop"):
        Tiles(path)
