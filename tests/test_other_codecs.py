"""TIFF and DICOM that is not JPEG 2000, against the libraries that read it."""

import pickle
import threading
from unittest import mock

import imagecodecs
import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pydicom
import pytest
import tifffile
from pydicom import uid
from support import corpus as corpora
from support.batches import crop
from support.containers import cut, dicom, picture, save, tiff
from support.encoders import classic
from support.range_server import RangeServer
from support.samples import assert_close, from_ycbcr

Tiles, Frames = j2k.tiff.Tiles, j2k.dicom.Frames
SLIDE, TILE = picture((100, 130, 3)), (32, 48)
DEEP = picture((100, 130, 1), depth=12)
SIGNED = (DEEP.astype(np.int16) - 2048).astype(np.int16)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "slide.tif"


def jpeg(image, space="YCbCr", marked=True):
    """Without its JFIF or Adobe marker, it says nothing of its colour."""
    data = bytes(
        imagecodecs.jpeg8_encode(
            image, 95, colorspace="RGB", outcolorspace=space, subsampling="444"
        )
    )
    if marked:
        return data
    data = data[:2] + data[4 + int.from_bytes(data[4:6]) :]
    frame, scan = data.index(b"\xff\xc0"), data.index(b"\xff\xda")
    data = bytearray(data)
    data[frame + 10 : frame + 19 : 3] = data[scan + 5 : scan + 11 : 2] = b"\1\2\3"
    return bytes(data)


def jpeg_tiff(path, encode=jpeg, photometric=6, **settings):
    with tifffile.TiffFile(
        tiff(path, [SLIDE], encode=encode, **settings), mode="r+b"
    ) as file:
        file.pages.first.tags["Compression"].overwrite(7)
        file.pages.first.tags["PhotometricInterpretation"].overwrite(photometric)
    return path


@pytest.mark.parametrize("layout", [{"tile": TILE}, {"rowsperstrip": 32}], ids=str)
@pytest.mark.parametrize(
    "pixels, settings",
    [
        (SLIDE, {}),
        (SLIDE, {"compression": "lzw", "predictor": True}),
        (SLIDE, {"compression": "jpeg"}),
        (SLIDE, {"compression": "png"}),
        (SLIDE, {"compression": "packbits", "planarconfig": "separate"}),
        (DEEP, {"byteorder": ">"}),
        (DEEP, {"compression": "jpeg", "bitspersample": 12}),
        (SIGNED, {"compression": "zlib", "predictor": True, "byteorder": ">"}),
        (SIGNED.astype(np.int32) << 20, {"compression": "zstd"}),
        (DEEP.astype(np.uint32) << 20, {}),
        (DEEP > 2000, {"compression": "zlib"}),
    ],
    ids=lambda x: str(getattr(x, "dtype", x)),
)
def test_tiff_equals_tifffile(path, pixels, settings, layout):
    planar = "planarconfig" in settings
    stored = np.moveaxis(pixels, 2, 0) if planar else pixels.squeeze()
    photometric = "rgb" if pixels.shape[2] == 3 else "minisblack"
    tifffile.imwrite(path, stored, photometric=photometric, **settings, **layout)
    expected = tifffile.imread(path)
    expected = np.moveaxis(expected, 0, 2) if planar else np.atleast_3d(expected)
    expected = expected.astype("u1") if expected.dtype == bool else expected
    tiles = pickle.loads(pickle.dumps(Tiles(path)))
    image = pickle.loads(pickle.dumps(tiles.image))
    got = np.asarray(j2k.decode(image))
    assert got.dtype == expected.dtype and np.array_equal(got, expected)
    assert (image.shape, image.levels) == (expected.shape, 0)
    region = (60, -7, 50, 70)
    assert np.array_equal(j2k.decode(image, region=region), crop(expected, region))
    last = np.asarray(j2k.decode(tiles[-1]))
    left = 96 if "tile" in layout else 0
    assert len(last) == (32 if left else 4)
    assert np.array_equal(
        last[:4, : 130 - left], expected[96:, left:, -last.shape[2] :]
    )


@pytest.mark.parametrize(
    "holds, marked, photometric, color",
    [
        ("RGB", False, 2, None),  # as Aperio writes, and libjpeg gets wrong
        ("YCbCr", False, 6, None),
        ("RGB", True, 6, None),  # the tile's own marker wins
        ("YCbCr", True, 2, None),
        ("RGB", False, 6, "rgb"),
        ("YCbCr", False, 2, "ycbcr"),
    ],
)
def test_the_colour_of_jpeg(path, holds, marked, photometric, color):
    jpeg_tiff(path, lambda tile: jpeg(tile, holds, marked), photometric)
    expected = [imagecodecs.jpeg8_decode(jpeg(t, holds)) for t in cut(SLIDE, TILE)]
    assert_close(j2k.decode(Tiles(path, color=color)), expected, 0)


def test_real_files():
    real = corpora.ROOT / "real"
    if not real.is_dir():
        pytest.skip("There are no real files: set MLX_J2K_CORPUS.")
    expected = tifffile.imread(real / "cmu.svs")  # RGB, with its tables in a tag
    assert np.array_equal(j2k.decode(Tiles(real / "cmu.svs").image), expected)
    images = [Frames(path).image for path in (real / "cmu-dicom").iterdir()]
    (same,) = (image for image in images if image.shape == expected.shape)
    assert np.array_equal(j2k.decode(same), expected)
    lzw = real / "bioformats_lzw.ome.tiff"
    got = np.asarray(j2k.decode(Tiles(lzw).image))
    assert np.array_equal(got.squeeze(), tifffile.imread(lzw, key=0))


def native(frames, bits=None, syntax=uid.ExplicitVRLittleEndian, **attributes):
    dataset = dicom([b"\xff\x4f"] * len(frames), frames[0], **attributes)
    dataset.BitsStored = bits or dataset.BitsAllocated
    dataset.HighBit = dataset.BitsStored - 1
    dataset.file_meta.TransferSyntaxUID = syntax
    del dataset.PixelData
    order = "<" if syntax.is_little_endian else ">"
    if dataset.get("PlanarConfiguration"):
        frames = np.moveaxis(frames, 3, 1)
    data = np.asarray(frames).astype(frames[0].dtype.newbyteorder(order)).tobytes()
    dataset.add_new("PixelData", "OW" if frames[0].itemsize > 1 else "OB", data)
    return dataset


def frames_of(image):
    return np.stack([image[:31, :45], image[50:81, 60:105]])


@pytest.mark.parametrize(
    "syntax", uid.UncompressedTransferSyntaxes, ids=lambda s: s.name
)
@pytest.mark.parametrize(
    "image, bits, more",
    [
        (SLIDE, 8, {}),
        (SLIDE, 8, {"PlanarConfiguration": 1}),
        (SIGNED, 16, {}),
        (SIGNED, 12, {}),
        (DEEP, 12, {}),
    ],
    ids=["rgb", "planar", "signed", "signed 12", "unsigned 12"],
)
def test_uncompressed_dicom(tmp_path, syntax, image, bits, more):
    frames = stored = frames_of(image)
    if bits == 12:  # an overlay, say, in the bits that are not the pixel's
        stored = frames & 0x0FFF | 0x5000
    dataset = native(stored, bits, syntax, **more)
    for source in dataset, save(dataset, tmp_path / "a.dcm"):
        got = np.asarray(j2k.decode(Frames(source)))
        assert got.dtype == frames.dtype and np.array_equal(got, frames)


def test_bytes_in_big_endian_words():
    frames = frames_of(SLIDE)
    dataset = native(frames, syntax=uid.ExplicitVRBigEndian)
    dataset.add_new("PixelData", "OW", frames.ravel().view("u2").byteswap().tobytes())
    assert_close(dataset.pixel_array, frames, 0)
    assert_close(j2k.decode(Frames(dataset)), frames, 0)


def test_uncompressed_dicom_in_ycbcr_and_in_single_bits():
    frames = frames_of(SLIDE)[:, :30, :44]
    dataset = native(frames, PhotometricInterpretation="YBR_FULL")
    assert_close(j2k.decode(Frames(dataset))[1], from_ycbcr(frames[1], 8), 1)
    assert_close(j2k.decode(Frames(dataset), color="raw"), frames, 0)
    dataset.PhotometricInterpretation = "YBR_FULL_422"
    dataset.PixelData = dataset.PixelData[: frames.size * 2 // 3]
    assert_close(j2k.decode(Frames(dataset)), dataset.pixel_array, 1)

    mask = (frames[..., :1] > 128).astype(np.uint8)
    dataset = native(mask, 1, BitsAllocated=1)
    dataset.PixelData = pydicom.pixels.pack_bits(mask.ravel())
    assert_close(j2k.decode(Frames(dataset)), mask, 0)


def unsigned(frame):
    return frame.squeeze().view(f"u{frame.itemsize}") & (
        0xFFF if frame.itemsize > 1 else 0xFF
    )


def jpeg_lossless(frame):
    space = "RGB" if frame.shape[2] == 3 else None
    bits = 8 if frame.itemsize == 1 else 12
    settings = {"colorspace": space, "outcolorspace": space, "bitspersample": bits}
    return imagecodecs.jpeg8_encode(unsigned(frame), lossless=True, **settings)


def rle(frame):
    label = "RGB" if frame.shape[2] == 3 else "MONOCHROME2"
    dataset = native(frame[None], PhotometricInterpretation=label)
    dataset.compress(uid.RLELossless, encoding_plugin="pydicom")
    return pydicom.encaps.get_frame(dataset.PixelData, 0, number_of_frames=1)


@pytest.mark.parametrize("image", [SLIDE, DEEP, SIGNED], ids=["rgb", "deep", "signed"])
@pytest.mark.parametrize(
    "syntax, encode, layout",
    [
        (uid.JPEGLosslessSV1, jpeg_lossless, {"fragments": 2, "table": "basic"}),
        (uid.JPEGLosslessSV1, jpeg_lossless, {"fragments": 3, "table": None}),
        (uid.JPEGLSLossless, lambda f: imagecodecs.jpegls_encode(unsigned(f)), {}),
        (uid.RLELossless, rle, {}),
    ],
    ids=["lossless", "fragments", "ls", "rle"],
)
def test_compressed_dicom(tmp_path, syntax, encode, layout, image):
    frames = np.concatenate([frames_of(image)] * 4)  # enough to go by the table
    dataset = dicom([bytes(encode(frame)) for frame in frames], frames[0], **layout)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.BitsStored = 8 if image is SLIDE else 12
    got = np.asarray(j2k.decode(Frames(save(dataset, tmp_path / "a.dcm"))))
    assert got.dtype == frames.dtype and np.array_equal(got, frames)


@pytest.mark.parametrize("threads", [1, 3])
def test_each_tile_is_decoded_once_on_the_sessions_threads(path, threads):
    image, decode, calls = Tiles(jpeg_tiff(path)).image, imagecodecs.jpeg_decode, []
    meeting = threading.Barrier(threads, timeout=20)

    def counted(data, **settings):
        calls.append(threading.get_ident())
        if len(calls) <= threads:
            meeting.wait()
        return decode(data, **settings)

    regions = [(y, x, 25, 26) for y in range(0, 100, 25) for x in range(0, 130, 26)]
    decoder = j2k.Decoder(threads=threads)
    with mock.patch.object(imagecodecs, "jpeg_decode", counted):
        got = decoder.decode([image] * len(regions), region=regions)
    assert len(calls) == 12 and len(set(calls)) == threads
    whole = np.asarray(decoder.decode(image))
    assert_close(got, [crop(whole, region) for region in regions], 0)


def test_a_store_takes_one_round(path):
    expected = j2k.decode(Tiles(jpeg_tiff(path)).image)
    with RangeServer(path.parent) as server:
        image = Tiles(j2k.File(path.name, store=server.store())).image
        decoder = j2k.Decoder()
        assert_close(decoder.decode(image), expected, 0)
    assert decoder.stats()["rounds"] == 1


@pytest.mark.parametrize(
    "spoil, kind, message",
    [
        (lambda data: data[: len(data) * 3 // 4], j2k.TruncatedError, "ends early"),
        (lambda data: data[:40], j2k.TruncatedError, "ends early"),
        (lambda data: b"junk" + data, j2k.CorruptError, "not the JPEG"),
        (
            lambda data: data.replace(b"\xff\xdb", b"\xff\xfe"),
            j2k.CorruptError,
            "damaged",
        ),
        (lambda _: jpeg(SLIDE), j2k.CorruptError, "claims 100 x 130"),
        (lambda _: jpeg(SLIDE[:8, :8]), j2k.CorruptError, "smaller"),
        (
            lambda _: imagecodecs.jpeg8_encode(SLIDE[:32, :48, 0].copy()),
            j2k.CorruptError,
            "3 channels",
        ),
    ],
)
def test_a_bad_tile_fails_only_what_needs_it(path, spoil, kind, message):
    good = np.asarray(j2k.decode(Tiles(jpeg_tiff(path)).image))
    turns = iter(range(12))
    image = Tiles(
        jpeg_tiff(
            path, lambda t: bytes(spoil(jpeg(t))) if next(turns) == 4 else jpeg(t)
        )
    ).image
    regions = [(0, 0, 30, 60), (20, 20, 30, 60), (20, 20, 30, 60)]
    result = j2k.submit([image, image, classic(SLIDE)], region=regions).wait()
    assert list(result.errors) == [1] and isinstance(result.errors[1], kind)
    assert all(
        word in str(result.errors[1]) for word in ("slide.tif", "cell 4", message)
    )
    assert_close(result.array[::2], [good[:30, :60], SLIDE[20:50, 20:80]], 0)
    with pytest.warns(UserWarning, match=message):
        got = j2k.Decoder(strict=False).decode(image, fill=7)
    expected = good.copy()
    expected[32:64, 48:96] = 7
    assert_close(got, expected, 0)


@pytest.mark.parametrize("compression", [None, "lzw"])
def test_a_file_that_is_cut_short(path, compression):
    tifffile.imwrite(path, SLIDE, tile=TILE, compression=compression)
    with tifffile.TiffFile(path) as file:
        end = file.pages.first.dataoffsets[-1] + 9
    path.write_bytes(path.read_bytes()[:end])
    image = Tiles(path).image
    assert_close(j2k.decode(image, region=(0, 0, 96, 130)), SLIDE[:96], 0)
    with pytest.raises(j2k.TruncatedError, match="cell 11"):
        j2k.decode(image)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [None, "lzw", "jpeg", "dicom"])
def test_damage_gives_pixels_or_a_typed_error(path, kind):
    if kind == "dicom":
        save(native(frames_of(SIGNED), 12), path)
    else:
        tifffile.imwrite(path, SLIDE[:40, :60], tile=TILE, compression=kind)
    whole, rng, outcomes = path.read_bytes(), np.random.default_rng(0), set()
    for turn in range(150):
        data = bytearray(whole)
        data[rng.integers(500 if turn % 4 else len(data))] = rng.choice([0, 99, 255])
        path.write_bytes(data)
        try:
            image = Frames(path)[0] if kind == "dicom" else Tiles(path).image
            j2k.decode(image, region=(0, 0, 40, 60))
            outcomes.add("pixels")
        except j2k.DecodeError:
            outcomes.add("error")
    assert outcomes == {"pixels", "error"}


def test_what_makes_no_sense_is_refused(path):
    image = Tiles(jpeg_tiff(path)).image
    with pytest.raises(j2k.UnsupportedError, match="only 0 levels"):
        j2k.decode(image, reduce=1)
    assert mx.array_equal(
        j2k.decode(image, size=(9, 9), reduce="auto", layers=1),
        j2k.decode(image, size=(9, 9)),
    )
    with pytest.raises(j2k.CorruptError, match="JPEG.*from_array"):
        j2k.decode(jpeg(SLIDE))
    tifffile.imwrite(path, SLIDE.astype(np.float32), photometric="rgb")
    with pytest.raises(j2k.UnsupportedError, match="float32"):
        Tiles(path)
    dataset = dicom([b"\xff\x4f"], SLIDE)
    dataset.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    with pytest.raises(j2k.UnsupportedError, match="MPEG2"):
        Frames(dataset)
