"""`values=`, against pydicom's own steps from stored values to brightness."""

import pickle

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from support import encoders
from support.batches import crop
from support.containers import dicom, picture, save
from support.samples import assert_close
from support.scans import OTHER_SYNTAXES, item, lut, scan
from test_nearest import nearest
from test_resize import upsample

pydicom = pytest.importorskip("pydicom")
pytestmark = pytest.mark.fastest

EVERY_VALUE = np.arange(4096, dtype=np.uint16).reshape(1, 64, 64, 1)
SIGNED = EVERY_VALUE.astype(np.int16) - 2048
CURVE = 4095 * np.linspace(0, 1, 3000) ** 2


def rescale(slope, intercept):
    return dict(RescaleSlope=slope, RescaleIntercept=intercept)


def window(center, width, function=None):
    named = dict(VOILUTFunction=function) if function else {}
    return dict(WindowCenter=center, WindowWidth=width) | named


MODALITY_TABLE = dict(ModalityLUTSequence=[lut(CURVE * 15, 500, 16)])
MODALITIES = {
    "none": (EVERY_VALUE, {}),
    "hounsfield": (EVERY_VALUE, rescale(1, -1024)),
    "signed": (SIGNED, rescale(2, -3)),
    "falling": (EVERY_VALUE, rescale(-0.5, 1000)),
    "table": (EVERY_VALUE, MODALITY_TABLE),
    "signed_table": (SIGNED, dict(ModalityLUTSequence=[lut(CURVE, -900, 16, "US")])),
}
WINDOWS = {
    "linear": window([40, 900], [400, 10]),
    "narrow": window(900.25, 3),
    "threshold": window(700, 1),
    "exact": window(500, 777.5, "LINEAR_EXACT"),
    "sigmoid": window(600, 500, "SIGMOID"),
    "table": dict(VOILUTSequence=[lut(CURVE, 100, 12), lut([0, 9], 0, 12)]),
    "table_first": dict(VOILUTSequence=[lut(CURVE, -700, 12, "US")]) | window(5, 9),
}


def display_by_pydicom(stored, dataset):
    """pydicom's range depends on the file, so its own black and white scale it."""
    from pydicom.pixels import apply_modality_lut, apply_voi_lut

    values = apply_modality_lut(stored.astype(np.int64), dataset).astype(float)
    if "VOILUTSequence" in dataset:
        black, white = 0, 2 ** dataset.VOILUTSequence[0].LUTDescriptor[2] - 1
        values = np.floor(values).astype(np.int64)
    else:
        with np.errstate(over="ignore"):
            black, white = apply_voi_lut(np.array([-1e9, 1e9]), dataset)
    with np.errstate(over="ignore"):
        shown = (apply_voi_lut(values, dataset) - black) / (white - black)
    return 1 - shown if dataset.PhotometricInterpretation == "MONOCHROME1" else shown


def frames_of(datasets, values):
    return [j2k.dicom.Frames(dataset, values=values)[0] for dataset in datasets]


def test_modality_equals_pydicom(decoder):
    datasets = [scan(stored, 12, **more) for stored, more in MODALITIES.values()]
    images = frames_of(datasets, "modality")
    got = decoder.decode(images)
    assert got.dtype == images[0].dtype == mx.float32
    for i, (name, (stored, _)) in enumerate(MODALITIES.items()):
        expected = pydicom.pixels.apply_modality_lut(stored[0], datasets[i])
        assert_close(got[i], expected, 0, name)


def test_a_fractional_slope_has_the_accuracy_of_float32(decoder):
    dataset = scan(EVERY_VALUE, 12, **rescale("0.123456789", 0))
    expected = EVERY_VALUE * 0.123456789
    got = decoder.decode(j2k.dicom.Frames(dataset, values="modality"))
    assert_close(got, expected, expected * 2**-23)


@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
@pytest.mark.parametrize("modality", MODALITIES)
def test_display_equals_pydicom(decoder, modality, photometric):
    stored, more = MODALITIES[modality]
    more = more | dict(PhotometricInterpretation=photometric)
    datasets = [scan(stored, 12, **more, **each) for each in WINDOWS.values()]
    got = np.array(decoder.decode(frames_of(datasets, "display")))
    assert got.min() == 0 and got.max() == 1
    for name, image, dataset in zip(WINDOWS, got, datasets, strict=True):
        assert_close(image, display_by_pydicom(stored[0], dataset), 2e-6, name)


@pytest.mark.parametrize("name", ["none", "hounsfield", "signed", "falling"])
def test_with_no_window_all_that_can_be_stored_is_shown(decoder, name):
    stored, more = MODALITIES[name]
    dataset = scan(stored, 12, WindowCenter=None, WindowWidth=None, **more)
    expected = EVERY_VALUE / 4095
    got = decoder.decode(j2k.dicom.Frames(dataset, values="display"))
    assert_close(got, 1 - expected if name == "falling" else expected, 2e-7)


@pytest.mark.parametrize("syntax", OTHER_SYNTAXES)
def test_other_codecs_give_the_same_bits(decoder, syntax, tmp_path):
    cases = [
        (MODALITIES[modality][0], MODALITIES[modality][1] | WINDOWS[voi])
        for modality, voi in [
            ("hounsfield", "linear"),
            ("hounsfield", "table_first"),
            ("signed", "sigmoid"),
            ("signed_table", "exact"),
        ]
    ]
    ours = [scan(stored, 12, **more) for stored, more in cases]
    others = [
        save(scan(stored, 12, syntax, **more), tmp_path / f"{i}.dcm")
        for i, (stored, more) in enumerate(cases)
    ]
    beyond = dict(region=(-2, 5, 30, 70), fill=-9, scale=2)
    for values in "modality", "display":
        images = frames_of(ours + others, values)
        assert images[-1].dtype == mx.float32
        for options in {}, dict(size=(9, 7)), dict(size=(9, 7), resample="nearest"):
            got = np.array(decoder.decode(images, **beyond, **options))
            assert_close(got[4:], got[:4], 0, f"{values}, {options}")


def test_tables_as_writers_store_them(decoder):
    stored = EVERY_VALUE % 256
    packed = lut([], 0, 8)  # a byte for each entry
    packed.LUTDescriptor, packed.LUTData = [256, 0, 8], bytes(range(255, -1, -1))
    # -100 with no VR to give its sign, which only the rescale can reach.
    unsigned = lut(np.arange(256), 2**16 - 100, 8)
    datasets = [
        scan(stored, 12, VOILUTSequence=[packed]),
        scan(stored, 12, VOILUTSequence=[unsigned], **rescale(1, -100)),
        scan(stored, 12, VOILUTSequence=[lut(np.arange(2**16), 0, 16)]),
    ]
    expected = np.concatenate([1 - stored / 255, stored / 255, stored / 65535])
    assert_close(decoder.decode(frames_of(datasets, "display")), expected, 1e-7)


def test_a_table_sees_the_sign_that_the_data_set_gives(decoder):
    """The codestream says that these samples are unsigned."""
    frame = encoders.classic((SIGNED[0] & 4095).astype("u2"), bitspersample=12)
    dataset = dicom([frame], SIGNED[0], BitsStored=12, **WINDOWS["sigmoid"])
    got = decoder.decode(j2k.dicom.Frames(dataset, values="display"))
    assert_close(got, display_by_pydicom(SIGNED, dataset), 2e-6)


def test_each_frame_has_its_own_groups_or_else_the_shared_ones(decoder, tmp_path):
    stored = EVERY_VALUE.repeat(3, 0)
    own = [rescale(2, -5), None, rescale(1, 9)]
    dataset = scan(
        stored,
        12,
        SharedFunctionalGroupsSequence=[
            item(
                PixelValueTransformationSequence=[item(**rescale(3, 0))],
                FrameVOILUTSequence=[item(**window(2000, 4000, "LINEAR_EXACT"))],
            )
        ],
        PerFrameFunctionalGroupsSequence=[
            item(PixelValueTransformationSequence=[item(**r)] if r else []) for r in own
        ],
    )
    path = save(dataset, tmp_path / "enhanced.dcm")
    expected = stored * np.c_[[2.0, 3, 1]][..., None, None]
    expected += np.c_[[-5, 0, 9]][..., None, None]
    assert_close(decoder.decode(j2k.dicom.Frames(path, values="modality")), expected, 0)
    shown = decoder.decode(j2k.dicom.Frames(path, values="display"))
    assert_close(shown, (expected / 4000).clip(0, 1), 2e-7)


@pytest.fixture(params=["linear", "sigmoid"])
def shown(request):
    """An Image, and the brightness that it decodes to."""
    stored = picture((40, 50, 1), depth=12)[None]
    attributes = window(1000, 1500, request.param.upper()) | rescale(1, -1024)
    dataset = scan(stored, 12, PhotometricInterpretation="MONOCHROME1", **attributes)
    return frames_of([dataset], "display")[0], display_by_pydicom(stored[0], dataset)


def test_values_come_before_scale_clip_and_dtype_but_spare_the_fill(decoder, shown):
    image, expected = shown
    region = (-2, 5, 30, 60)
    for scale, offset in (3, -1), (-2, 1.5), (0, 0.25):
        options = dict(scale=scale, offset=offset, clip=(-0.75, 1.25), fill=-9)
        scaled = (expected * scale + offset).clip(-0.75, 1.25)
        got = decoder.decode(image, region=region, **options)
        assert_close(got, crop(scaled, region, fill=-9), 2e-6)
    for dtype in mx.uint8, mx.int64:
        got = decoder.decode(image, scale=255, dtype=dtype)
        assert_close(got, expected * 255, 0.501)
    assert_close(decoder.decode(image, dtype=mx.float64), expected, 2e-6)
    assert_close(decoder.decode(image, channels=[0] * 4), expected.repeat(4, 2), 2e-6)


def test_values_come_before_size(decoder, shown):
    image, expected = shown
    region = (-2, 5, 30, 60)
    options = dict(region=region, size=(13, 17), scale=2, offset=-1, fill=5)
    plain = crop(2 * expected - 1, region, fill=5)
    assert_close(decoder.decode(image, **options), upsample(plain, (13, 17)), 1e-4)
    got = decoder.decode(image, resample="nearest", **options)
    assert_close(got, nearest(plain, (13, 17)), 2e-6)


def test_values_come_after_reduce(decoder):
    dataset = scan(picture((64, 64, 1), depth=12)[None], 12, **WINDOWS["table"])
    stored = np.array(decoder.decode(j2k.dicom.Frames(dataset), reduce=1))
    got = decoder.decode(j2k.dicom.Frames(dataset, values="display"), reduce=1)
    assert_close(got, display_by_pydicom(stored, dataset), 1e-7)


def test_an_integer_type_rounds_and_saturates(decoder):
    images = frames_of([scan(EVERY_VALUE, 12, **rescale(10.25, -1024))], "modality")
    expected = np.rint(EVERY_VALUE * 10.25 - 1024)
    assert_close(decoder.decode(images, dtype=mx.int16), expected.clip(max=32767), 0)
    assert_close(decoder.decode(images, dtype=mx.int64), expected, 0)


def test_they_share_a_batch_with_stored_values_and_pickle(decoder):
    dataset = scan(EVERY_VALUE, 12, **MODALITY_TABLE)
    images = [frames_of([dataset], values)[0] for values in ("stored", "modality")]
    got = decoder.decode(pickle.loads(pickle.dumps(images)))
    mapped = pydicom.pixels.apply_modality_lut(EVERY_VALUE, dataset)
    assert got.dtype == mx.float32
    assert_close(got, np.concatenate([EVERY_VALUE, mapped]), 0)


def test_a_loader_never_rounds_them_unasked():
    dataset = scan(EVERY_VALUE, 12, **rescale(0.5, -1024))
    images = [frames_of([dataset], values)[0] for values in ("stored", "modality")]
    with pytest.raises(ValueError, match="Give the Loader a dtype"):
        list(j2k.Loader(images, 1))
    batches = list(j2k.Loader(images[::-1], 1))
    assert_close(batches[0]["image"], EVERY_VALUE / 2 - 1024, 0)
    assert_close(batches[1]["image"], EVERY_VALUE, 0)


def test_colour_has_no_window(decoder):
    rgb = picture((9, 11, 3))
    dataset = dicom([encoders.classic(rgb)], rgb, **window(3, 5), **rescale(2, 1))
    got = decoder.decode([frames_of([dataset], v)[0] for v in ("modality", "display")])
    assert_close(got, [rgb, rgb / 255], 1e-7)


@pytest.mark.parametrize(
    "attributes, kind, cause",
    [
        (window(40, 0), j2k.CorruptError, "Window Width of 0 is too small"),
        (window(40, 9, "CUBIC"), j2k.UnsupportedError, "VOI LUT Function is CUBIC"),
        (rescale("1e999", 0), j2k.CorruptError, "Rescale Slope is"),
        (dict(VOILUTSequence=[lut([1], 0, 40)]), j2k.CorruptError, "of 40 bits"),
        (dict(ModalityLUTSequence=[item()]), j2k.CorruptError, "LUTDescriptor"),
        (
            dict(PhotometricInterpretation="PALETTE COLOR"),
            j2k.UnsupportedError,
            "PALETTE COLOR",
        ),
    ],
)
def test_a_frame_whose_values_make_no_sense_fails_alone(attributes, kind, cause):
    datasets = [scan(EVERY_VALUE, 12), scan(EVERY_VALUE, 12, **attributes)]
    result = j2k.submit(frames_of(datasets, "display")).wait()
    assert list(result.errors) == [1]
    assert isinstance(result.errors[1], kind)
    assert cause in str(result.errors[1]) and "frame 0" in str(result.errors[1])
    assert_close(j2k.decode(frames_of(datasets, "stored")[1]), EVERY_VALUE[0], 0)


@pytest.mark.parametrize("container", [j2k.dicom.Frames, j2k.dicom.Series])
def test_an_unknown_kind_is_refused(container):
    with pytest.raises(ValueError, match=f"{container.__name__}.*Expected values to"):
        container(scan(EVERY_VALUE), values="hounsfield")


def test_files_from_scanners(decoder, corpus):
    from pydicom.pixels import apply_modality_lut

    paths = {c.path for c in corpus("field/containers.json") if c.path.suffix == ".dcm"}
    headers = {p: pydicom.dcmread(p, stop_before_pixels=True) for p in paths}
    windowed = {p: h for p, h in headers.items() if h.get("WindowWidth")}
    assert len(windowed) >= 3
    for path, header in windowed.items():
        stored, modality, display = (
            np.array(decoder.decode(j2k.dicom.Frames(path, values=values)[0]))
            for values in ("stored", "modality", "display")
        )
        assert_close(modality, apply_modality_lut(stored, header), 0, path.name)
        if header.SamplesPerPixel == 1:
            assert_close(display, display_by_pydicom(stored, header), 4e-6, path.name)
