"""Runs the `python` blocks of each page in order, among sample files."""

import io
import re
import shutil
import tarfile
import textwrap
import zipfile
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
import skimage.data
from support import scenes, slides
from support.containers import dicom, picture, save, tiff
from support.encoders import classic, ht
from support.range_server import RangeServer
from support.scans import ct_folder, ct_slice, scan

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]
OPTIONAL = ("pydicom", "mlx.data")


def nitf(codestream):
    """The lengths of MIL-STD-2500C's file header, with its other fields blank."""
    lengths = b"%06d%03d%06d%010d" % (404, 1, 443, len(codestream))
    return (b"NITF02.10".ljust(354) + lengths).ljust(404 + 443) + codestream


def write_scans(folder):
    """Slice k is tissue of 2k Hounsfield units, with a block of air that is label 3."""
    labels = np.zeros((8, 96, 96), np.uint8)
    labels[:, 40:60, 30:50] = 3
    np.save(folder / "labels.npy", labels)
    volume = np.where(labels, -1000, 2 * np.arange(8)[:, None, None])[..., None]
    for name in "ct", "study":
        ct_folder(folder / name, volume)
    stored = picture((128, 96, 1), depth=12)
    scout = ct_slice(stored, (0, 0, 0), uid="2.25.5", SeriesDescription="Scout")
    save(scout, folder / "study" / "scout")
    window = {"WindowCenter": 2400, "WindowWidth": 1200}
    save(scan(stored[None], 12, **window), folder / "mammogram.dcm")


def write_cohort(folder):
    """Two codecs and two formats. The second slide is half glass."""
    folder.mkdir()
    half = slides.level(1)
    half[:, 443:] = 240
    slides.svs(folder / "case-1.svs")
    slides.svs(folder / "case-2.svs", 7, levels=[half])
    slides.dicom_folder(folder / "case-3")
    with zipfile.ZipFile(folder.with_suffix(".zip"), "w") as archive:
        for path in folder.glob("case-3/*"):
            archive.write(path, path.relative_to(folder))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    stain = skimage.data.immunohistochemistry()
    (folder / "tiles").mkdir()
    for i in range(8):
        tile = stain[32 * i :, :256][:256].copy()
        data = classic(tile, lossless=False, codecformat="jp2")
        (folder / "tiles" / f"{i}.jp2").write_bytes(data)
        (folder / f"mask{i}.j2k").write_bytes(classic(tile[..., :1] // 100))
    (folder / "photo.jp2").write_bytes(
        classic(skimage.data.astronaut(), codecformat="jp2")
    )
    (folder / "B04.jp2").write_bytes(
        ht(picture((1024, 1024, 1), depth=15), tile=(512, 512))
    )
    (folder / "scenes").symlink_to(folder)  # as a bucket
    with tarfile.open(folder / "shard-000000.tar", "w") as shard:
        for i in range(8):
            shard.add(folder / "tiles" / f"{i}.jp2", f"{i}.jp2")
            label = tarfile.TarInfo(f"{i}.cls")
            label.size = 1
            shard.addfile(label, io.BytesIO(b"%d" % i))
    (folder / "scene.ntf").write_bytes(nitf(classic(stain)))
    slide = np.tile(stain, (2, 2, 1))
    tiff(folder / "slide.svs", [slide, slide[::4, ::4]], tile=(256, 256), encode=ht)

    # Air, soft tissue and bone in stripes.
    slices = np.resize(np.array([24, 1064, 2024], np.uint16), (4, 96, 96, 1))
    rescale = {"RescaleSlope": 1, "RescaleIntercept": -1024}
    try:
        save(
            dicom([classic(s) for s in slices], slices[0], **rescale), folder / "ct.dcm"
        )
        write_scans(folder)
        write_cohort(folder / "cohort")
    except ModuleNotFoundError:
        pass  # the blocks that read it will lack pydicom too
    return folder


def run(page, folder, server):
    """Returns the names that the page's code leaves."""
    paths = sorted(folder.glob("tiles/*.jp2"))
    names = {
        "paths": paths,
        "files": [path.read_bytes() for path in paths],
        "mask_paths": sorted(folder.glob("mask*.j2k")),
        "labels": list(range(8)),
        "flips": [(i % 2 == 1, i % 3 == 1) for i in range(8)],
        "boxes": [(100 * i, 700 - 100 * i, 128, 128) for i in range(8)],
        "settings": {
            "endpoint": server.url().rstrip("/"),
            "region": "us-east-1",
            "access_key_id": "made",
            "secret_access_key": "up",
            "client_options": {"allow_http": True},
        },
        "train_step": lambda *arrays: mx.eval(arrays),
    }
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        lines_before = "\n" * text.count("\n", 0, block.start(2))
        try:
            exec(compile(lines_before + textwrap.dedent(block[2]), page, "exec"), names)
        except ModuleNotFoundError as error:
            if error.name not in OPTIONAL:
                raise
            pytest.skip(f"The rest of {page.name} needs {error.name}.")
    return names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    if "S2A_MSIL2A.zip" in page.read_text("utf-8"):
        if not shutil.which("opj_compress"):
            pytest.skip("There is no opj_compress to write a product with.")
        scenes.write_product(folder)[1].replace("S2A_MSIL2A.zip")
    with RangeServer(folder) as server:
        names = run(page, folder, server)
    if page.name == "sources.md":
        stain = skimage.data.immunohistochemistry()
        assert np.array_equal(names["crop"], stain[:256, :256])
        assert [sample["label"] for sample in names["samples"]] == list(range(8))
    if page.name == "earth-observation.md":
        red = scenes.truth("B04")
        assert np.array_equal(names["colour"][..., 0], red[101:165, 57:121])
        assert np.array_equal(names["around"][..., 3], red[54:86, 134:166])
        assert not names["has_data"][0, 0] and names["has_data"][-1, -1]
        assert names["batch"]["image"].shape == (4, 64, 64, 12)
        assert names["window"].dtype == mx.int32
    if page.name == "pathology.md":
        assert list(map(len, names["corners"])) == [2, 1, 2]
        assert names["batch"]["image"].shape == (5, 224, 224, 3)
        assert names["remote"].downsamples == names["zipped"].downsamples == (1, 4, 16)
    if page.name == "radiology.md":
        assert names["volume"][:, 0, 0, 0].tolist() == list(range(0, 16, 2))
        image, mask = (np.array(names["batch"][key]) for key in ("image", "mask"))
        assert image.shape[1:] == mask.shape[1:] == (4, 32, 32, 1)
        assert np.unique(mask).tolist() == [0, 3]
        assert image[mask == 3].mean() < 0.05 < 0.35 < image[mask == 0].mean()
    if page.name == "recipes.md":
        windowed = np.asarray(names["windowed"])
        assert windowed.shape == (4, 96, 96, 1)
        assert np.allclose(windowed.reshape(-1, 3), [0, 0.5, 1], atol=1e-6)
        assert np.array_equal(names["hounsfield"].flat[:3], [-1000, 40, 1000])
        assert mx.array_equal(names["images"], names["j2k"].decode(names["files"][4:]))
