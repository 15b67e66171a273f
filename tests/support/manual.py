"""The manual's code, and the files that it names."""

import io
import re
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import skimage.data

from . import scenes, slides
from .containers import picture, save
from .encoders import classic, ht
from .scans import ct_folder, ct_slice, scan

ROOT = Path(__file__).parents[2]
PAGES = {p.name: p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PRODUCT = "S2A_MSIL2A.zip"
# Gives every bucket of the manual to a test's own server, with made-up keys.
_LOCAL_BUCKETS = """
import functools, obstore.store
obstore.store.S3Store = functools.partial(
    obstore.store.S3Store, endpoint={!r}, access_key_id="made",
    secret_access_key="up", client_options=dict(allow_http=True),
)
"""


def text_of(page):
    return PAGES[page].read_text("utf-8")


def blocks_of(page, language="python"):
    """Each is padded to start on its own line number, for tracebacks."""
    text = text_of(page)
    found = re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, each.start(1)) + each[1] for each in found]


def program_of(page, server):
    """The blocks to run, in order, in a folder from `write_files`."""
    if PRODUCT in text_of(page) and not shutil.which("opj_compress"):
        pytest.skip("There is no opj_compress to write a product with.")
    blocks = blocks_of(page)
    if any("S3Store" in block for block in blocks):
        blocks.insert(0, _LOCAL_BUCKETS.format(server.url().rstrip("/")))
    return blocks


def write_files(folder):
    _write_images(folder)
    _write_slides(folder)
    _write_scans(folder)
    (folder / "scenes").symlink_to(folder)  # as a bucket
    if shutil.which("opj_compress"):
        scenes.write_product(folder)[1].replace(folder / PRODUCT)
    return folder


def _write_images(folder):
    stain = skimage.data.immunohistochemistry()
    (folder / "tiles").mkdir()
    (folder / "masks").mkdir()
    with tarfile.open(folder / "shard-000000.tar", "w") as shard:
        for i in range(8):
            tile, name = stain[32 * i :, :256][:256].copy(), f"{i}.jp2"
            data = classic(tile, lossless=False, codecformat="jp2")
            (folder / "tiles" / name).write_bytes(data)
            (folder / "masks" / name).write_bytes(classic(tile[..., :1] // 100))
            shard.add(folder / "tiles" / name, name)
            label = tarfile.TarInfo(f"{i}.cls")
            label.size = 1
            shard.addfile(label, io.BytesIO(b"%d" % i))
    photo = classic(skimage.data.astronaut(), codecformat="jp2")
    (folder / "photo.jp2").write_bytes(photo)
    band = ht(picture((1024, 1024, 1), depth=15), tile=(512, 512))
    (folder / "B04.jp2").write_bytes(band)
    (folder / "scene.ntf").write_bytes(_nitf(classic(stain)))


def _nitf(codestream):
    """The lengths of MIL-STD-2500C's file header, with its other fields blank."""
    lengths = b"%06d%03d%06d%010d" % (404, 1, 443, len(codestream))
    return (b"NITF02.10".ljust(354) + lengths).ljust(404 + 443) + codestream


def _write_slides(folder):
    """The cohort has two codecs and two formats. Its second slide is half glass."""
    # OpenSlide takes the ratio of sizes for a downsample, so these divide evenly.
    levels = [slides.level(step, (800, 1600)) for step in (1, 4)]
    slides.svs(folder / "slide.svs", levels=levels)
    cohort = folder / "cohort"
    cohort.mkdir()
    half = slides.level(1)
    half[:, 443:] = 240
    slides.svs(cohort / "case-1.svs")
    slides.svs(cohort / "case-2.svs", 7, levels=[half])
    slides.dicom_folder(cohort / "case-3")
    with zipfile.ZipFile(folder / "cohort.zip", "w") as archive:
        for path in cohort.glob("case-3/*"):
            archive.write(path, path.relative_to(cohort))


def _write_scans(folder):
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
    stripes = np.resize(np.array([24, 1064, 2024], np.uint16), (4, 96, 96, 1))
    rescale = {"RescaleSlope": 1, "RescaleIntercept": -1024}
    save(scan(stripes, 12, **rescale), folder / "ct.dcm")
