"""The command line on slides, series, products and other codecs."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from mlx_j2k._cli.main import main
from support import scenes, slides
from support.containers import dicom, picture, save
from support.encoders import HAS_OPENJPEG_TOOLS, classic
from support.samples import assert_close

pytest.importorskip("pydicom")
SLICES = picture((12, 10, 4), depth=12).transpose(2, 0, 1)[..., None].copy()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    slides.svs(folder / "jpeg.svs", 7)
    slides.ome(folder / "five.ome.tif", "lzw", Channel={"Name": ["a\x9b2J", *"bcde"]})
    slides.dicom_folder(folder / "wsi")
    shutil.make_archive(folder / "wsi", "zip", folder / "wsi")
    shutil.make_archive(folder / "wsi", "tar", folder / "wsi")
    (folder / "photo.j2k").write_bytes(classic(slides.level(4)))
    for name, uids in ("ct", "1111"), ("mixed", "1122"):
        (folder / name).mkdir()
        for i, (pixels, uid) in enumerate(zip(SLICES, uids, strict=True)):
            geometry = {
                "SeriesInstanceUID": f"2.25.{uid}",
                "ImagePositionPatient": [0, 0, 2.5 * i * (uid == "1")],
                "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
                "PixelSpacing": [0.5, 0.75],
            }
            save(
                dicom([classic(pixels)], pixels, **geometry),
                folder / name / f"{-i % 4}",
            )
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    return lambda *words: (main(list(map(str, words))), *capsys.readouterr())


def record(run, path):
    status, out, _ = run("info", "--json", path)
    assert status == 0, out
    return json.loads(out)[0]


@pytest.mark.parametrize("path", ["jpeg.svs", "wsi", "wsi.zip", "wsi.tar"])
def test_info_of_a_slide(run, path):
    got = record(run, path)
    assert (got["shape"], got["mpp"]) == ([*slides.SHAPE, 3], [slides.MPP] * 2)
    assert got["pyramid"] == [[803, 1007], [200, 251], [50, 62]]
    assert (got["downsamples"], got["channels"][0]) == ([1, 4, 16], "red")
    assert got["icc_bytes"] == len(slides.ICC)


@pytest.mark.filterwarnings("error")
def test_info_names_the_channels_as_text(run):
    assert record(run, "five.ome.tif")["shape"][2] == 5
    out = run("info", "five.ome.tif")[1]
    assert re.search(r"channels +\('a\\x9b2J', 'b'", out) and "\x9b" not in out


def test_info_of_one_dicom_file_is_of_that_level(run):
    got = record(run, "wsi/a")
    assert (got["shape"], got["frames"], got["mpp"][0]) == ([200, 251, 3], 6, 1.0108)


def test_info_of_series(run, tmp_path):
    good, bad = sorted(record(run, "mixed")["series"], key=lambda each: each["uid"])
    assert (good["slices"], good["spacing"]) == (2, [2.5, 0.5, 0.75])
    assert bad["uid"] == "2.25.2" and "repeat a position" in bad["error"]
    assert run("info", "absent.dcm")[2].startswith("mlx-j2k: absent.dcm: No such")
    assert re.match(r"ct\n  series +2.25.1\n    slices +4\n", run("info", "ct")[1])
    status, _, errors = run("info", tmp_path)
    assert status == 1 and "holds no DICOM slide" in errors


@pytest.mark.skipif(not HAS_OPENJPEG_TOOLS, reason="needs opj_compress")
def test_a_product(run, tmp_path):
    safe, archive, *_ = scenes.write_product(tmp_path)
    for path in safe, archive, safe / "MTD_MSIL2A.xml":
        got = record(run, path)
        assert got["shape"] == [scenes.SIDE, scenes.SIDE, 12]
        assert (got["bands"][8], got["transform"][0]) == ("B8A", 10)
        assert got["crs"].startswith("EPSG:32")
    assert run("decode", archive, tmp_path / "a.npy", "--region", 7, 9, 20, 30)[0] == 0
    expected = scenes.truth("B04", (7, 9, 20, 30))
    assert np.array_equal(np.load(tmp_path / "a.npy")[..., 3], np.squeeze(expected))


@pytest.mark.parametrize(
    "arguments, expected",
    [
        ("five.ome.tif --level 2", slides.planes(4)),
        ("wsi --level 1 --region 5 6 70 80", slides.level(4)[5:75, 6:86]),
        ("ct", SLICES),
    ],
)
def test_decode(run, tmp_path, arguments, expected):
    source, *options = arguments.split()
    assert run("decode", source, tmp_path / "a.npy", *options) == (0, "", "")
    assert_close(np.load(tmp_path / "a.npy"), expected, 0)


@pytest.mark.parametrize("path", ["jpeg.svs", "wsi", "wsi/c0.dcm", "photo.j2k"])
def test_thumbnail(run, tmp_path, path):
    assert run("decode", path, tmp_path / "a.npy", "--thumbnail", 100)[0] == 0
    pixels = np.load(tmp_path / "a.npy")
    assert pixels.shape == (80, 100, 3)
    whole = (800, 1004) if path == "photo.j2k" else slides.SHAPE
    assert np.abs(slides.misplacement(pixels, (0, 0, *whole))).max() < 0.5


@pytest.mark.parametrize("options", ["--thumbnail 0", "--thumbnail --reduce 1"])
def test_bad_usage_of_thumbnail(run, options):
    assert run("decode", "jpeg.svs", "a.png", *options.split())[0] == 2


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_check_searches_an_archive(run, tmp_path, kind):
    shutil.copytree("wsi", tmp_path / "all/wsi")
    (tmp_path / "all/cut.j2k").write_bytes(Path("photo.j2k").read_bytes()[:-999])
    archive = shutil.make_archive(tmp_path / "all", kind, tmp_path / "all")
    status, out, errors = run("check", "--all", archive)
    assert status == 1 and "1 bad of 7 files" in errors
    assert re.fullmatch(rf"TruncatedError: '.*all.{kind}/(\./)?cut.j2k'.*\n", out)


def test_check_all_decodes_other_codecs(run, tmp_path):
    for name in "jpeg.svs", "wsi/d.dcm", "photo.j2k":
        shutil.copy(name, tmp_path)
    os.chdir(tmp_path)
    assert "0 bad of 1 files; skipped 2" in run("check", ".")[2]
    status, _, errors = run("check", "--all", ".")
    assert status == 0 and errors.endswith("0 bad of 3 files\n")

    with tifffile.TiffFile("jpeg.svs") as file:
        start = file.pages[2].dataoffsets[1]
    data = Path("jpeg.svs").read_bytes()
    Path("jpeg.svs").write_bytes(data[:start] + bytes(30) + data[start + 30 :])
    assert run("check", ".")[0] == 0
    status, out, errors = run("check", "--all", ".")
    assert status == 1 and "1 bad of 3" in errors
    assert re.fullmatch(
        "CorruptError: 'jpeg.svs, level 1, tile 1'.*\n", out.replace("./", "")
    )
