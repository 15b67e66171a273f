"""What holds for DICOM and TIFF files alike."""

import os
import pickle
import subprocess
import sys
import warnings

import mlx_j2k as j2k
import numpy as np
import pytest
from support.containers import cut, dicom, picture, save, tiff
from support.encoders import classic
from support.samples import assert_close

pytest.importorskip("pydicom")

SLIDE, TILE = picture((40, 60, 3)), (32, 48)


def write_dicom(path, image):
    tiles = cut(image, TILE)
    height, width, _ = image.shape
    size = dict(TotalPixelMatrixRows=height, TotalPixelMatrixColumns=width)
    return save(dicom(list(map(classic, tiles)), tiles[0], **size), path)


def write_tiff(path, image):
    return tiff(path, [image], TILE)


each_kind = pytest.mark.parametrize(
    "read, write", [(j2k.dicom.Frames, write_dicom), (j2k.tiff.Tiles, write_tiff)]
)


@each_kind
@pytest.mark.filterwarnings("ignore")
def test_damaged_files_give_pixels_or_a_typed_error(read, write, tmp_path):
    path = write(tmp_path / "slide", SLIDE)
    whole, rng, outcomes = path.read_bytes(), np.random.default_rng(0), set()
    header = whole.index(b"\xff\x4f\xff\x51") + 64
    for _ in range(300):
        data = bytearray(whole[: rng.integers(2 * len(whole))].ljust(header))
        data[rng.integers(header)] = rng.integers(256)
        path.write_bytes(data)
        try:
            j2k.decode(read(path).image, region=(0, 0, 40, 60))
            outcomes.add("pixels")
        except j2k.DecodeError:
            outcomes.add("error")
    assert outcomes == {"pixels", "error"}


@each_kind
def test_a_file_that_changes_after_its_directory_is_read(read, write, tmp_path):
    path = write(tmp_path / "slide", SLIDE)
    tiles = read(path)
    images = [tiles[0], tiles[2], tiles.image]
    copies = pickle.loads(pickle.dumps(images))
    write(path, SLIDE // 3)
    for image in *images, *copies, tiles[1]:
        with pytest.raises(j2k.ReadError, match="slide.*has changed"):
            j2k.decode(image)
    assert_close(j2k.decode(read(path).image), SLIDE // 3, 0)


@pytest.mark.parametrize("read", [j2k.dicom.Frames, j2k.tiff.Tiles])
def test_what_is_no_file_is_not_read(read, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    causes = {
        "pipe": "regular file",
        "": "directory",
        "absent": "No such file",
        "a\0": "null",
    }
    for name, cause in causes.items():
        with pytest.raises(j2k.ReadError, match=cause):
            read(tmp_path / name)


@each_kind
def test_a_path_through_a_link_means_what_the_system_says(read, write, tmp_path):
    (tmp_path / "data/labels").mkdir(parents=True)
    (tmp_path / "link").symlink_to("data/labels")
    write(tmp_path / "data/slide", SLIDE)
    write(tmp_path / "slide", SLIDE // 3)
    assert_close(j2k.decode(read(tmp_path / "link/../slide").image), SLIDE, 0)


@pytest.mark.parametrize(
    "caller, call",
    [
        ("Series", lambda folder: j2k.dicom.Series(folder / "cut.dcm")),
        ("Series", lambda folder: j2k.dicom.Series(folder / "cut.zip")),
        ("Series", lambda folder: j2k.dicom.Series([7])),
        ("Slide", lambda folder: j2k.Slide(folder / "cut.zip")),
        ("Slide", lambda folder: j2k.Slide(folder / "cut.dcm")),
        ("Slide", lambda folder: j2k.Slide(folder / "floats.tif")),
        ("Product", lambda folder: j2k.sentinel2.Product(folder / "cut.zip")),
        ("stack", lambda folder: j2k.stack([folder / "cut.zip"])),
        ("open", lambda folder: j2k.open(folder / "cut.zip")),
    ],
)
def test_an_error_names_the_call_that_was_made(caller, call, tmp_path):
    import tifffile

    path = write_dicom(tmp_path / "cut.dcm", SLIDE)
    path.write_bytes(path.read_bytes().partition(b"\xe0\x7f\x10\x00")[0])
    (tmp_path / "cut.zip").write_bytes(b"PK\3\4" + bytes(99))
    tifffile.imwrite(tmp_path / "floats.tif", np.zeros((4, 5), np.float32))
    with pytest.raises((j2k.DecodeError, TypeError), match=rf"^\[{caller}\] [^[]*$"):
        call(tmp_path)


@pytest.mark.parametrize("read", [j2k.Slide, j2k.tiff.Tiles])
def test_a_warning_names_the_call_and_points_at_it(read, tmp_path):
    path = tiff(tmp_path / "a.tif", [SLIDE], compression=33004, software="")
    with pytest.warns(UserWarning, match=rf"^\[{read.__name__}\] .*YCbCr") as caught:
        read(path)
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        read(path)


def test_extras_are_imported_on_first_use():
    code = """
import sys, mlx_j2k
assert not {"pydicom", "tifffile", "tqdm", "imagecodecs"} & set(sys.modules)
sys.modules.update(pydicom=None, tifffile=None)
dicom, tiff = mlx_j2k.dicom, mlx_j2k.tiff
for use in (dicom.Frames, tiff.Tiles, lambda _: dicom.register()):
    try:
        use("a")
    except ImportError as error:
        print(str(error).rpartition(": ")[2])
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    packages = ["pydicom", "tifffile", "pydicom"]
    assert printed.splitlines() == [f"pip install {name}" for name in packages]
