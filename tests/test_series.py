"""`dicom.Series`, against known volumes and SimpleITK."""

import io
import pickle
import zipfile

import mlx_j2k as j2k
import numpy as np
import pytest
from support.containers import picture, save
from support.range_server import RangeServer
from support.samples import assert_close
from support.scans import (
    AXIAL,
    OTHER_SYNTAXES,
    ct_folder,
    ct_slice,
    decimals,
    item,
    scan,
)

pydicom = pytest.importorskip("pydicom")
Series = j2k.dicom.Series

VOLUME = 2 * np.stack([picture((20, 24, 1), k, depth=10) for k in range(6)]).astype(int)
VOLUME -= 1000
STORED = np.zeros((20, 24, 1), np.uint16)
OBLIQUE = (0.6, 0.8, 0, 0.48, -0.36, -0.8)
ORIENTATIONS = {
    "axial": AXIAL,
    "coronal": (1, 0, 0, 0, 0, -1),
    "sagittal": (0, 1, 0, 0, 0, -1),
    "oblique": OBLIQUE,
}


def along(orientation, heights):
    normal = np.cross(orientation[:3], orientation[3:])
    return np.add((-180, 20, 7.5), np.outer(heights, normal))


def hounsfield(source, **settings):
    return j2k.decode(Series(source, values="modality", **settings))


def assert_geometry_equals(series, image):
    """SimpleITK counts (x, y, z)."""
    assert np.allclose(series.spacing, image.GetSpacing()[::-1])
    for index in (0, 0, 0), (5, 0, 0), (0, 19, 0), (3, 7, 23):
        expected = image.TransformIndexToPhysicalPoint(index[::-1])
        assert np.allclose(series.affine @ (*index, 1), (*expected, 1), atol=1e-4)


@pytest.mark.parametrize("orientation", ORIENTATIONS.values(), ids=ORIENTATIONS)
def test_values_and_geometry_equal_simpleitk(tmp_path, orientation):
    import SimpleITK as sitk

    positions = along(orientation, 1.25 * np.arange(6))
    ct_folder(tmp_path, VOLUME, positions, orientation=orientation)
    series = Series(tmp_path, values="modality")
    names = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path))
    image = sitk.ReadImage(names)
    assert_close(j2k.decode(series), VOLUME, 0)
    assert_close(j2k.decode(series)[..., 0], sitk.GetArrayFromImage(image), 0)
    assert np.allclose(series.spacing, (1.25, 0.7, 0.8))
    assert np.allclose(series.positions, positions)
    assert_geometry_equals(series, image)


@pytest.mark.fastest
def test_a_slab_is_one_batch(decoder, tmp_path):
    ct_folder(tmp_path, VOLUME)
    series = pickle.loads(pickle.dumps(Series(tmp_path, values="modality")))
    assert len(series) == 6 and series[-1].shape == (20, 24, 1)
    got = decoder.decode(series[1:5], region=(2, 3, 8, 9))
    assert_close(got, VOLUME[1:5, 2:10, 3:12], 0)
    shown = decoder.decode(Series(tmp_path, values="display"))
    assert_close(shown, ((VOLUME - 39.5) / 399 + 0.5).clip(0, 1), 1e-6)
    assert_close(decoder.decode(Series(tmp_path)[0]), VOLUME[0] + 1024, 0)


def test_each_slice_may_have_its_own_codec(tmp_path):
    paths = [
        ct_folder(tmp_path / syntax, VOLUME, syntax=syntax)[k]
        for k, syntax in enumerate(OTHER_SYNTAXES)
    ]
    assert_close(hounsfield(paths[::-1]), VOLUME, 0)


def enhanced(order):
    positions = along(OBLIQUE, 2.0 * np.arange(6))
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=decimals(OBLIQUE))],
        PixelMeasuresSequence=[item(PixelSpacing=[0.5, 0.25], SliceThickness=3)],
    )
    groups = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=decimals(positions[k]))],
            PixelValueTransformationSequence=[
                item(RescaleSlope=1, RescaleIntercept=-1000 - k)
            ],
        )
        for k in order
    ]
    return scan(
        np.stack([VOLUME[k] + 1000 + k for k in order]).astype(np.uint16),
        SOPClassUID=pydicom.uid.EnhancedCTImageStorage,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=groups,
    )


def test_enhanced_frames_are_sorted_too(tmp_path):
    import SimpleITK as sitk

    image = sitk.ReadImage(save(enhanced(range(6)), tmp_path / "in_order.dcm"))
    shuffled = save(enhanced([3, 5, 0, 1, 4, 2]), tmp_path / "shuffled.dcm")
    for source in shuffled, [enhanced([5, 1, 3]), enhanced([0, 4, 2])]:
        assert_close(hounsfield(source), VOLUME, 0)
        assert_geometry_equals(Series(source), image)
    with pytest.raises(j2k.UnsupportedError, match=r"\(frame 0\) and .*\(frame 2\)"):
        Series(enhanced([0, 1, 0, 1]))


def test_frames_with_no_positions_keep_their_order():
    stored = (VOLUME + 1000).astype(np.uint16)
    place = dict(ImagePositionPatient=[0, 0, 0], ImageOrientationPatient=list(AXIAL))
    series = Series(scan(stored, PixelSpacing=[2, 3], **place))
    assert_close(j2k.decode(series), stored, 0)
    assert series.spacing == (None, 2, 3)
    assert series.affine is None and series.positions is None


def test_one_slice():
    series = Series(ct_slice(STORED, (1, 2, 3)))
    assert len(series) == 1 and series.spacing == (5, 0.7, 0.8)
    assert np.allclose(series.affine @ (0, 10, 10, 1), (9, 9, 3, 1))
    radiograph = Series(scan(STORED[None], ImagerPixelSpacing=[0.1, 0.2]))
    assert radiograph.spacing == (None, 0.1, 0.2) and radiograph.affine is None


def test_only_positions_say_whether_slices_are_even():
    def at(positions):
        return Series([ct_slice(STORED, position) for position in positions])

    for heights in [0, 1, 3, 4], [0, 1, 2.1, 3], [0, 0.005, 0.015, 0.02]:
        uneven = at(along(AXIAL, heights))
        assert uneven.spacing == (None, 0.7, 0.8) and uneven.affine is None
        assert np.allclose(uneven.positions, along(AXIAL, heights))
    rounded = at(along(AXIAL, 0.625 * np.arange(9)).round(2))
    assert rounded.spacing[0] == pytest.approx(0.625)
    tilted = at([(0, 0.5 * k, 2 * k) for k in range(4)])
    assert tilted.spacing[0] == pytest.approx(2)
    assert np.allclose(tilted.affine @ (3, 0, 0, 1), (0, 1.5, 6, 1))


def test_a_folder_as_users_have_it(tmp_path):
    ct_folder(tmp_path, VOLUME)
    (tmp_path / "notes.txt").write_text("Left lung.\n" * 99)
    (tmp_path / "._IM0.dcm").write_bytes(b"\0\5\26\7" + bytes(4092))
    (tmp_path / "DONE").touch()
    ct_folder(tmp_path / "earlier", VOLUME[:2])
    report = ct_slice(STORED, (0, 0, 0), uid="2.25.9")
    report.SOPClassUID = pydicom.uid.BasicTextSRStorage
    del report.PixelData, report.Rows
    report.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    save(report, tmp_path / "report.dcm")
    assert_close(hounsfield(tmp_path), VOLUME, 0)
    with pytest.raises(j2k.CorruptError, match="notes.txt"):
        Series([tmp_path / "IM0", tmp_path / "notes.txt"])


def test_several_series_are_listed(tmp_path):
    ct_folder(tmp_path, VOLUME)
    scout = ct_slice(STORED, (0, 0, 0), uid="2.25.5", SeriesDescription="Scout")
    scout.file_meta.TransferSyntaxUID = pydicom.uid.MPEG2MPML  # which we never read
    save(scout, tmp_path / "scout")
    listing = "\n  '2.25.4': 6 files, CT\n  '2.25.5': 1 file, CT, Scout"
    with pytest.raises(j2k.UnsupportedError, match=f"several series.*uid:{listing}"):
        Series(tmp_path)
    with pytest.raises(j2k.UnsupportedError, match=f"no series 2.25.6.*{listing}"):
        Series(tmp_path, uid="2.25.6")
    assert_close(hounsfield(tmp_path, uid="2.25.4"), VOLUME, 0)
    with pytest.raises(j2k.UnsupportedError, match="scout.*MPEG2"):
        Series(tmp_path, uid="2.25.5")


@pytest.mark.parametrize(
    "attributes, message",
    [
        (dict(position=(5, 5, -97.5)), "1 of its 7 .* repeat.*\n  at -97.5 mm: "),
        (dict(orientation=ORIENTATIONS["coronal"]), "differ in orientation"),
        (dict(PixelSpacing=[0.7, 0.9]), "differ in pixel spacing"),
        (dict(Rows=19), "differ in shape"),
        (dict(ImagePositionPatient=None), "has no Image Position"),
        (dict(ImagePositionPatient=[1, 2]), r"ImagePositionPatient is \[1.0, 2.0\]"),
    ],
)
def test_a_slice_that_does_not_belong_is_named(tmp_path, attributes, message):
    ct_folder(tmp_path, VOLUME)
    save(ct_slice(STORED, **dict(position=(0, 0, 0)) | attributes), tmp_path / "odd")
    with pytest.raises(j2k.DecodeError, match=message) as caught:
        Series(tmp_path)
    assert "odd" in str(caught.value)


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
def test_a_cut_slice_is_never_passed_over(tmp_path):
    last = ct_folder(tmp_path, VOLUME[:2])[-1]
    data, last = last.read_bytes(), last.rename(tmp_path / "last.dcm")
    for size in range(0, len(data) - 20, 17):
        last.write_bytes(data[:size])
        with pytest.raises(j2k.DecodeError, match="last.dcm"):
            hounsfield(tmp_path)


def test_refusals(tmp_path):
    with pytest.raises(j2k.UnsupportedError, match="no DICOM image"):
        Series(tmp_path)
    with pytest.raises(j2k.ReadError, match="absent"):
        Series(tmp_path / "absent")
    with pytest.raises(TypeError, match="Expected a folder"):
        Series(7)
    with pytest.raises(j2k.CorruptError, match="impossible orientation"):
        Series(ct_slice(STORED, (0, 0, 0), (0,) * 6))
    with pytest.raises(j2k.UnsupportedError, match="It is a slide"):
        Series(scan(STORED[None], TotalPixelMatrixRows=20))


def test_every_source_that_frames_takes(tmp_path):
    from obstore.store import HTTPStore, LocalStore

    paths = sorted(ct_folder(tmp_path, VOLUME))
    with zipfile.ZipFile(tmp_path / "ct.zip", "w") as archive:
        archive.writestr("LICENSE", "CC BY 4.0")
        for i, path in enumerate(paths):
            method = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)[i % 2]
            archive.write(path, f"ct/{path.name}", method)
    with RangeServer(tmp_path) as server:
        store = HTTPStore.from_url(server.url(), client_options={"allow_http": True})
        for source in (
            tmp_path.glob("IM*"),
            [pydicom.dcmread(path) for path in paths],
            [io.BytesIO(path.read_bytes()) for path in paths],
            [j2k.File(path.name, store=store) for path in paths],
            tmp_path / "ct.zip",
            io.BytesIO((tmp_path / "ct.zip").read_bytes()),
            j2k.File(tmp_path.name, store=LocalStore(tmp_path.parent)),
            j2k.File("ct.zip", store=store),
            j2k.archive.Members(tmp_path / "ct.zip"),
            j2k.archive.Members(j2k.File("ct.zip", store=store)),
        ):
            assert_close(hounsfield(source), VOLUME, 0)


def test_a_loader_crops_volumes_with_their_masks(tmp_path):
    ct_folder(tmp_path, VOLUME)
    series = Series(tmp_path, values="modality")
    labels = (VOLUME > 0).astype(np.uint8) * 7
    masks = j2k.dicom.Frames(scan(labels))
    samples = [{"image": series[z : z + 3], "mask": masks[z : z + 3]} for z in (0, 3)]
    options = dict(region=(4, 8, 16, 20), scale=0.5, fill=-500)
    (batch,) = j2k.Loader(samples, 2, masks=("mask",), **options)
    for key, volume, fill in ("image", VOLUME / 2, -500), ("mask", labels, 0):
        padded = np.pad(volume, [(0, 0), (0, 0), (0, 4), (0, 0)], constant_values=fill)
        assert_close(batch[key], padded[:, 4:, 8:].reshape(2, 3, 16, 20, 1), 0)
