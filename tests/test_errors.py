"""What goes wrong is named: the kind, the image, its path and the cause."""

import io
import pickle
from struct import pack

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import PIL.Image
import pytest
from support import features
from support.containers import tiff
from support.samples import assert_close
from support.writer import markers as m
from support.writer.boxes import box

pytestmark = pytest.mark.fastest


@pytest.fixture
def good():
    return features.written("classic_plain")


def patched(marker, offset, replacement, name="classic_plain"):
    """`offset` counts from the start of the marker's payload."""
    data = features.written(name).data
    at = data.index(marker if isinstance(marker, bytes) else bytes([0xFF, marker]))
    at += 4 + offset
    return data[:at] + replacement + data[at + len(replacement) :]


def with_segment(code, payload):
    data = features.written("classic_plain").data
    at = data.index(b"\xff\x90")
    return data[:at] + m.segment(code, payload) + data[at:]


def branded(brand):
    return patched(b"ftyp", 0, brand + bytes(4) + brand, "classic_grey")


def foreign(kind):
    file = io.BytesIO()
    PIL.Image.new("L", (8, 8)).save(file, kind)
    return file.getvalue()


BAD = {
    j2k.TruncatedError: {
        "empty": lambda: b"",
        "main header": lambda: features.written("classic_plain").data[:50],
        "inside a packet": lambda: features.written("ht_plain").data[:-20],
        "jp2c": lambda: features.written("classic_grey").data[:60],
    },
    j2k.CorruptError: {
        "not a JPEG 2000": lambda: b"<html>404</html>",
        "PNG": lambda: foreign("PNG"),
        "it is a JPEG": lambda: foreign("JPEG"),
        "tiff.Tiles": lambda: foreign("TIFF"),
        "dicom.Frames": lambda: bytes(128) + b"DICM" + bytes(99),
        "mlx_j2k.Slide": lambda: foreign("TIFF"),
        "sentinel2.Product": lambda: b"PK\3\4" + bytes(99),
        "empty image": lambda: patched(m.SIZ, 2, bytes(4)),
        "first tile": lambda: patched(m.SIZ, 18, bytes(4)),
        "sub-sampling of 0": lambda: patched(m.SIZ, 37, b"\0"),
        "progression order": lambda: patched(m.COD, 1, b"\5"),
        "no layers": lambda: patched(m.COD, 2, bytes(2)),
        "33 levels": lambda: patched(m.COD, 5, b"\x21"),
        "code-blocks of": lambda: patched(m.COD, 6, b"\5\5"),
        "too few bands": lambda: with_segment(m.QCD, b"\x40\x48"),
        "more passes": lambda: with_segment(m.QCD, b"\x40" + b"\x08" * 7),
        "component 9": lambda: with_segment(m.RGN, b"\x09\0\1"),
        "EPH": lambda: patched(m.COD, 0, b"\4"),
        "cmap": lambda: patched(b"cmap", 0, b"\0\7", "classic_palette"),
        "cdef": lambda: patched(b"cdef", 2, b"\0\7", "classic_rgba"),
    },
    j2k.UnsupportedError: {
        "DC offset.*Part 2": lambda: with_segment(0x70, bytes(2)),
        "decomposition.*Part 2": lambda: with_segment(0x72, bytes(4)),
        "multi-component.*Part 2": lambda: with_segment(0x74, bytes(6)),
        "non-linear.*Part 2": lambda: with_segment(0x76, bytes(4)),
        "custom wavelet.*Part 2": lambda: patched(m.COD, 9, b"\2"),
        "trellis.*Part 2": lambda: patched(m.QCD, 0, b"\x43"),
        "Rsiz.*Part 2": lambda: patched(m.SIZ, 0, b"\x80\x01"),
        "fragmented.*Part 2": lambda: (
            features.written("classic_grey").data[:32] + box(b"ftbl")
        ),
        "JPX.*Part 2": lambda: patched(b"jp2h", -4, b"jpch", "classic_grey"),
        "JPM": lambda: branded(b"jpm "),
        "Motion JPEG 2000": lambda: branded(b"mjp2"),
        "38 bits": lambda: patched(m.SIZ, 36, b"\x25"),
        "33 bits": lambda: patched(m.SIZ, 36, b"\x20"),
        "60 is the most": lambda: with_segment(m.RGN, b"\0\0\x40"),
    },
    j2k.LimitError: {
        "max_samples": lambda: patched(m.SIZ, 2, pack(">2I", 10**6, 10**6))
    },
}


@pytest.mark.parametrize(
    "kind, cause", [(kind, cause) for kind, files in BAD.items() for cause in files]
)
def test_a_bad_file_is_named_with_its_cause(decoder, good, tmp_path, kind, cause):
    path = tmp_path / "bad.jp2"
    path.write_bytes(BAD[kind][cause]())
    batch = [good.data] * 17 + [path, path.read_bytes(), good.data]
    with pytest.raises(kind, match=r"^\[decode\].*\b17\b.*bad\.jp2") as caught:
        decoder.decode(batch)
    assert list(caught.value.errors) == [17, 18]

    result = decoder.submit(batch, fill=9).wait()
    assert result.ok.tolist() == [True] * 17 + [False, False, True]
    filled = np.full_like(good.image, 9)
    assert_close(result.array[16:], [good.image, filled, filled, good.image], 0)
    with pytest.raises(kind, match=rf"\b18\b.*{cause}"):
        raise result.errors[18]


def test_another_brand_decodes_if_it_is_also_jp2(decoder):
    data = patched(b"ftyp", 0, b"jpm ", "classic_grey")
    features.written("classic_grey").check(decoder.decode(data))


def test_errors_are_value_errors_that_pickle(decoder):
    with pytest.raises(ValueError) as caught:
        decoder.decode([b"junk", b""])
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (j2k.CorruptError, str(caught.value))
    assert isinstance(copy, j2k.DecodeError)
    assert isinstance(copy.errors[1], j2k.TruncatedError)


def test_a_failed_image_has_no_say_in_shape_or_type(decoder, good):
    wide = features.written("ht_signed_24_bits").data[:-9]
    result = decoder.submit([wide, good.data]).wait()
    assert (result.array.shape, result.array.dtype) == ((2, 19, 21, 1), mx.uint8)


def test_a_batch_of_only_bad_files(decoder):
    result = decoder.submit([b"junk"] * 2).wait()
    assert result.ok.tolist() == [False, False]
    with pytest.raises(ValueError):
        _ = result.array
    known = decoder.submit([b"junk"] * 2, size=(3, 4), channels=[0], fill=6).wait()
    assert_close(known.array, np.full((2, 3, 4, 1), 6), 0)


def test_mixed_shapes_name_the_remedies(decoder, good):
    batch = [good.data, good.data, features.written("ht_tiles_53").data]
    with pytest.raises(ValueError, match=r"\b2\b") as caught:
        decoder.decode(batch)
    assert all(word in str(caught.value) for word in ("size", "region", "submit"))
    groups = decoder.submit(batch).wait().groups
    assert [list(group.indices) for group in groups] == [[0, 1], [2]]


def test_a_newcomers_mistakes_name_the_remedy(tmp_path):
    for call in j2k.decode, j2k.Slide, j2k.dicom.Series, j2k.sentinel2.Product:
        with pytest.raises(j2k.ReadError, match=r"for a URL, use mlx_j2k\.File"):
            call("s3://bucket/key")
    with pytest.raises(TypeError, match="For decoded pixels, use from_array"):
        j2k.decode(np.zeros((8, 8, 3), np.uint8))
    slide = j2k.Slide(tiff(tmp_path / "slide.tif", [np.zeros((32, 48, 3), np.uint8)]))
    for wrong in slide, [slide]:
        with pytest.raises(TypeError, match="got Slide. Give its image instead"):
            j2k.decode(wrong)


def test_an_empty_batch(decoder):
    for call in decoder.decode, decoder.submit, decoder.prepare:
        with pytest.raises(ValueError, match="empty|at least one"):
            call([])


WRONG = {
    "region": [
        (0, 0, 4),
        (0, 0, 0, 4),
        (0, 0, 4, -1),
        (0.5, 0, 4, 4),
        [(0, 0, 4, 4)] * 3,
    ]
    + ["all", (2**70, 0, 4, 4), (0, 0, np.nan, 4)],
    "reduce": [-1, 0.5, "half", "auto", [0, 0, 0], 3, 2**40],
    "layers": [0, -1, 1.5, "all"],
    "color": ["rgb", 3, ["raw"] * 3],
    "signed": ["yes", [True] * 3],
    "channels": [[], [1], [0.5], "r", [[0]], [2**40]],
    "size": [(0, 4), (4,), (4, 4, 4), (2.5, 4), "big", (2**40, 1)],
    "flip": [(True,), "horizontal", [(True, True)] * 3],
    "scale": ["1", np.nan, np.inf, [1, 2], [[1]] * 3, [], 1e60],
    "offset": [np.nan, np.zeros((2, 1, 1)), 1j],
    "clip": [(2, 1), (0,), (np.nan, 1), 5],
    "dtype": [mx.int8, mx.bool_, mx.complex64, "float"],
    "fill": [-1, 256, 0.5, np.nan, "black", [0, 0]],
    "layout": ["CHWN", 1],
    "kernel": [3],
    "regoin": [(0, 0, 4, 4)],
}


@pytest.mark.parametrize(
    "name, value",
    [(name, v) for name, values in WRONG.items() for v in values],
    ids=str,
)
def test_a_wrong_option_is_named(decoder, good, name, value):
    with pytest.raises((ValueError, TypeError), match=rf"(?s)^\[\w+\].*{name}"):
        decoder.decode([good.data] * 2, **{name: value})
