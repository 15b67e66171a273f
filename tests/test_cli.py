import json
import os
import re
import subprocess
import sys
from pathlib import Path

import imagecodecs
import mlx_j2k as j2k
import numpy as np
import PIL.Image
import pytest
import tifffile
from mlx_j2k._cli.main import main
from support.containers import dicom, picture, save, tiff
from support.encoders import classic, ht
from support.samples import assert_close

RGB, GREY = picture((70, 90, 3)), picture((40, 30, 1), depth=12)
needs_png = pytest.mark.skipif(
    not imagecodecs.PNG.available, reason="needs a PNG codec"
)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command among sample files; returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    Path("rgb.jp2").write_bytes(classic(RGB, codecformat="jp2", resolutions=3))
    Path("grey.j2c").write_bytes(ht(GREY))
    tiff("slide.svs", [RGB, RGB[::2, ::2]])

    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run


def test_info(run):
    status, out, _ = run("info", "rgb.jp2", "grey.j2c")
    assert status == 0
    assert re.match(r"rgb.jp2\n  shape +\(70, 90, 3\)\n  dtype +uint8\n", out)
    assert re.search(r"grey.j2c\n.*is_ht +True", out, re.DOTALL)


def test_info_as_json_goes_on_after_a_bad_file(run):
    status, out, _ = run("info", "--json", "absent.jp2", "rgb.jp2", "slide.svs")
    absent, rgb, slide = json.loads(out)
    assert status == 1 and "absent.jp2" in absent["error"]
    assert (rgb["file"], rgb["shape"], rgb["levels"]) == ("rgb.jp2", [70, 90, 3], 2)
    assert (slide["tiles"], slide["pyramid"]) == (6, [[70, 90], [35, 45]])


@pytest.mark.parametrize("source, image", [("rgb.jp2", RGB), ("grey.j2c", GREY)])
@pytest.mark.parametrize(
    "output, read",
    [
        ("a.npy", np.load),
        pytest.param("a.PNG", PIL.Image.open, marks=needs_png),
        ("a.tif", tifffile.imread),
    ],
)
def test_decode(run, source, image, output, read):
    assert run("decode", source, output) == (0, "", "")
    got = np.atleast_3d(np.asarray(read(output)))
    assert got.dtype == image.dtype
    assert_close(got, image, 0)


@pytest.mark.parametrize(
    "arguments, expected",
    [
        ("rgb.jp2 --region 5 8 20 30", lambda: RGB[5:25, 8:38]),
        ("rgb.jp2 --reduce 2 --backend cpu", lambda: j2k.decode("rgb.jp2", reduce=2)),
        ("slide.svs --region 20 40 30 30", lambda: RGB[20:50, 40:70]),
        ("slide.svs --level 1", lambda: RGB[::2, ::2]),
        ("slide.svs --frame 2", lambda: RGB[32:64, :48]),
    ],
)
def test_decode_options(run, arguments, expected):
    source, *options = arguments.split()
    assert run("decode", source, "a.npy", *options)[0] == 0
    assert_close(np.load("a.npy"), expected(), 0)


@needs_png
def test_dicom_without_a_suffix(run):
    pytest.importorskip("pydicom")
    stack = np.stack([GREY, GREY[::-1], GREY[:, ::-1]])
    save(dicom([classic(frame.copy()) for frame in stack], GREY), "IM0001")
    assert json.loads(run("info", "--json", "IM0001")[1])[0]["frames"] == 3
    assert run("decode", "IM0001", "a.tif")[0] == 0
    assert_close(tifffile.imread("a.tif"), stack[..., 0], 0)
    assert run("decode", "IM0001", "a.png", "--frame", 1)[0] == 0
    assert_close(PIL.Image.open("a.png"), stack[1, ..., 0], 0)
    assert "PNG holds one image" in run("decode", "IM0001", "b.png")[2]
    assert "0 bad of 4 files; skipped 1" in run("check", ".")[2]


def test_decode_overwrites_only_when_asked(run):
    Path("a.npy").write_text("mine")
    status, _, errors = run("decode", "rgb.jp2", "a.npy")
    assert status == 1 and "--force" in errors
    assert run("decode", "absent.jp2", "a.npy", "--force")[0] == 1
    assert Path("a.npy").read_text() == "mine"
    assert run("decode", "rgb.jp2", "a.npy", "--force")[0] == 0
    assert_close(np.load("a.npy"), RGB, 0)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("absent.jp2 a.npy", "absent.jp2"),
        ("rgb.jp2 absent/a.npy", "absent/a.npy"),
        ("rgb.jp2 a.npy --reduce 9", "reduce"),
        ("rgb.jp2 a.npy --level 1", "Only a TIFF"),
        ("rgb.jp2 a.npy --frame 1", "frame below 1"),
        ("rgb.jp2 a.npy --max-samples 100", "max_samples"),
        ("signed.j2k a.png", "of int16"),
    ],
)
def test_decode_names_the_cause_and_writes_nothing(run, arguments, message):
    Path("signed.j2k").write_bytes(classic(GREY.astype(np.int16)))
    status, out, errors = run("decode", *arguments.split())
    assert (status, out) == (1, "") and message in errors
    assert not list(Path().glob("a.*"))


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("decode rgb.jp2 a.jpg", "Expected an output in .npy"),
        ("decode rgb.jp2 a.npy --reduce -1", "reduce"),
        ("decode absent.jp2 a.npy --region 0 0 0 0", "region"),
        (f"decode rgb.jp2 a.npy --region {2**70} 0 1 1", "region"),
        ("decode rgb.jp2 a.npy --frame -1", "frame"),
        ("decode rgb.jp2 a.npy --max-samples 0", "max_samples"),
        ("check rgb.jp2 --max-samples -1", "max_samples"),
    ],
)
def test_bad_usage_exits_with_2(run, arguments, message):
    status, out, errors = run(*arguments.split())
    assert (status, out) == (2, "") and message in errors
    assert not list(Path().glob("a.*"))


@pytest.mark.parametrize("output", ["old.npy", "new.npy"])
def test_a_failed_write_changes_nothing(run, output):
    Path("old.npy").write_text("mine")
    before = sorted(os.listdir())
    code = (
        "import resource, sys; from mlx_j2k._cli.main import main; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024)); sys.exit(main())"
    )
    command = [sys.executable, "-c", code, "decode", "rgb.jp2", output, "--force"]
    done = subprocess.run([*command, "--backend=cpu"], capture_output=True, text=True)
    assert done.returncode == 1 and f"Cannot write {output}" in done.stderr
    assert sorted(os.listdir()) == before and Path("old.npy").read_text() == "mine"


def test_overwriting_keeps_links_and_permissions(run):
    Path("real.npy").touch(0o600)
    os.symlink("real.npy", "link.npy")
    assert run("decode", "rgb.jp2", "link.npy", "--force")[0] == 0
    assert os.path.islink("link.npy") and os.stat("real.npy").st_mode & 0o777 == 0o600
    assert_close(np.load("real.npy"), RGB, 0)


def test_dicom_without_a_preamble_or_a_suffix(run):
    pytest.importorskip("pydicom")
    os.mkdir("scans")
    path = save(dicom([classic(GREY)], GREY), Path("scans/IM0001"))
    path.write_bytes(path.read_bytes()[132:])
    np.arange(2, 99, dtype="<i4").tofile("scans/labels")  # starts as that file does
    assert run("decode", path, "a.npy")[0] == 0
    assert_close(np.load("a.npy"), GREY, 0)
    assert "0 bad of 1 files" in run("check", "scans")[2]


@pytest.fixture(params=["channels", "pyramids", "series", "after a label"])
def pages(request, run):
    """Writes pages.tif, and gives each of its JPEG 2000 pages in the file's order."""
    planes = RGB.transpose(2, 0, 1)
    coding = {"compression": "jpeg2000", "tile": (48, 48), "photometric": "minisblack"}
    with tifffile.TiffWriter("pages.tif", ome=request.param == "pyramids") as file:
        if request.param == "after a label":
            file.write(GREY[..., 0])
        file.write(planes, subifds=2 if request.param == "pyramids" else 0, **coding)
        for step in (2, 4) if request.param == "pyramids" else ():
            file.write(planes[:, ::step, ::step], subfiletype=1, **coding)
        if request.param == "series":
            file.write(GREY[..., 0], **coding)
    with tifffile.TiffFile("pages.tif") as file:
        found = [each for page in file.pages for each in (page, *(page.pages or ()))]
    return sorted((p for p in found if p.compression != 1), key=lambda p: p.offset)


def test_check_reads_every_page_and_level(run, pages):
    sound, reports = Path("pages.tif").read_bytes(), set()
    assert run("check", "pages.tif")[:2] == (0, "")
    for page in pages:
        start = page.dataoffsets[-1]
        Path("pages.tif").write_bytes(sound[:start] + bytes(8) + sound[start + 8 :])
        status, out, errors = run("check", "pages.tif")
        assert (status, out.count("\n")) == (1, 1) and "1 bad of 1" in errors
        assert f"tile {len(page.dataoffsets) - 1}'" in out
        reports.add(out)
    assert len(reports) == len(pages) >= 3


def test_check_notices_pages_that_are_cut_off(run, pages):
    for page in reversed(pages):
        os.truncate("pages.tif", page.offset)
        status, out, _ = run("check", "pages.tif")
        assert status == 1 and "CorruptError: pages.tif: Not valid TIFF" in out


@pytest.mark.parametrize("paths", [". mask.tif", "mask.tif .", "./mask.tif mask.tif ."])
def test_a_named_file_counts_once_and_is_never_skipped(run, paths):
    tifffile.imwrite("mask.tif", GREY)
    status, _, errors = run("check", *paths.split())
    assert status == 1 and errors.endswith("1 bad of 4 files\n")


@pytest.mark.parametrize("name", ["./a.jp2", ".//scan (2): left.jp2", "it's'): .jp2"])
def test_names_are_printed_as_given(run, name):
    os.rename("rgb.jp2", name)
    assert json.loads(run("info", "--json", name)[1])[0]["file"] == name
    os.truncate(name, os.path.getsize(name) - 99)
    assert run("check", name)[1].startswith(f"TruncatedError: {name!r}: ")


def test_check_finds_the_bad_files(run, monkeypatch):
    monkeypatch.setattr("mlx_j2k._cli.check.BATCH_IMAGES", 4)
    os.makedirs("deep/er")
    os.symlink("../..", "deep/er/loop")
    Path("labels.csv").write_text("a,b")
    Path("._rgb.jp2").write_text("metadata")
    tifffile.imwrite("mask.tif", GREY)
    status, out, errors = run("check", ".", "rgb.jp2")
    assert (status, out) == (0, "")
    assert "file/s" in errors and "0 bad of 3 files; skipped 1" in errors

    Path("deep/er/cut.JP2").write_bytes(Path("rgb.jp2").read_bytes()[:-99])
    Path("deep/empty.j2k").touch()
    os.symlink("gone", "deep/link.jp2")
    os.truncate("slide.svs", os.path.getsize("slide.svs") - 99)
    status, out, errors = run("check", ".")
    assert status == 1 and "4 bad of 6 files" in errors
    assert len(out.splitlines()) == 4
    for line in (
        "Truncated.*cut.JP2",
        "empty.j2k",
        "ReadError.*link.jp2",
        "level 1, tile 1",
    ):
        assert re.search(line, out)

    status, out, _ = run("check", "mask.tif", "labels.csv", "absent")
    assert status == 1 and len(out.splitlines()) == 3


def test_check_of_nothing_fails(run):
    os.mkdir("empty")
    status, _, errors = run("check", "empty")
    assert status == 1 and "Found no" in errors


def test_file_names_stay_text(run):
    name = "é\x1b[2J\n%s{0}\u202e.jp2"
    shown = r"é\x1b[2J\n%s{0}\u202e.jp2"
    os.rename("rgb.jp2", name)
    assert run("info", name)[1].startswith(shown + "\n")
    assert json.loads(run("info", "--json", name)[1])[0]["file"] == name
    Path(name).write_text("not an image")
    for printed in (run("check", ".")[1], run("info", name)[2]):
        assert shown in printed and printed[:-1].isprintable()


@pytest.mark.skipif(sys.platform != "linux", reason="needs names that are not UTF-8")
def test_undecodable_file_name(run):
    Path(os.fsdecode(b"caf\xe9.jp2")).write_text("not an image")
    os.rename("rgb.jp2", os.fsdecode(b"th\xe9.jp2"))
    status, out, errors = run("check", ".")
    assert status == 1 and "1 bad of 4" in errors and "caf\\" in out


@pytest.fixture
def small_doctor(monkeypatch):
    monkeypatch.setattr("mlx_j2k._cli.doctor.BATCH", 4)
    monkeypatch.setattr("mlx_j2k._cli.doctor.SIDE", 64)


def test_doctor(run, small_doctor):
    status, out, _ = run("doctor")
    assert status == 0 and "FAILED" not in out
    assert re.search(r"packages .*mlx \d", out) and "max_threadgroup_size" in out
    assert len(re.findall(r"^cpu .* ok .*megapixels/s$", out, re.MULTILINE)) == 4
    assert all(re.search(f"^{name} ", out, re.MULTILINE) for name in ("metal", "cuda"))


def test_doctor_sees_wrong_pixels(run, small_doctor, monkeypatch):
    decode = j2k.Decoder.decode
    monkeypatch.setattr(j2k.Decoder, "decode", lambda *a: decode(*a)[:, ::-1])
    status, out, _ = run("doctor")
    assert status == 1 and " ok " not in out and "Pixels differ" in out


def test_in_a_process_without_the_extra(run):
    code = (
        "import sys; sys.modules['tqdm'] = None; "
        "from mlx_j2k._cli.main import main; sys.exit(main())"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", code, "check", "."]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.endswith("pip install tqdm\n")
