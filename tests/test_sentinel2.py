"""Sentinel-2 products, against their known pixels and against GDAL."""

import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from support import corpus as corpora
from support import scenes
from support.batches import crop
from support.encoders import openjpeg_decode
from support.range_server import RangeServer
from support.samples import assert_close

pytestmark = pytest.mark.skipif(
    not shutil.which("opj_compress"), reason="There is no opj_compress."
)

Product = j2k.sentinel2.Product
L2A = "B01 B02 B03 B04 B05 B06 B07 B08 B8A B09 B11 B12".split()
REGIONS = [(y, x, 37, 41) for y, x in [(0, 0), (1, 5), (131, 2), (-4, 280), (263, 199)]]


@pytest.fixture(scope="module")
def l2a(tmp_path_factory):
    return scenes.write_product(tmp_path_factory.mktemp("l2a"))


@pytest.fixture
def copy(l2a, tmp_path):
    return shutil.copytree(l2a[0], tmp_path / l2a[0].name)


def expected(bands, finest={"B01": 20}, **settings):  # noqa: B006
    planes = []
    for band in bands:
        metres = finest.get(band, scenes.BANDS[band])
        stored = scenes.truth(band, metres=metres, **settings)
        planes.append(stored.repeat(metres // 10, 0).repeat(metres // 10, 1))
    return np.dstack(planes)


def check(product, decoder=j2k):
    whole = expected(L2A)
    got = decoder.decode([product.image()] * len(REGIONS), region=REGIONS)
    assert list(product.bands) == L2A and got.dtype == mx.uint16
    assert_close(got, [crop(whole, region) for region in REGIONS], 0)


def test_bands_are_exact_at_any_offset(l2a, decoder):
    check(Product(l2a[0]), decoder)


def test_from_a_folder_a_zip_or_its_metadata(l2a, tmp_path):
    safe, archive = l2a
    with zipfile.ZipFile(tmp_path / "a", "w", zipfile.ZIP_DEFLATED) as file:
        for path in safe.rglob("*"):
            file.write(path, path.relative_to(safe))
        file.writestr("__MACOSX/._MTD_MSIL2A.xml", b"junk")
    xml = safe / "MTD_MSIL2A.xml"
    for source in f"{safe}/", safe.parent, archive, tmp_path / "a", xml, j2k.File(xml):
        check(pickle.loads(pickle.dumps(Product(source))))
    with archive.open("rb") as file:
        check(Product(file))
    image = pickle.loads(pickle.dumps(Product(archive).image()))
    assert_close(j2k.decode(image), expected(L2A), 0)


@pytest.mark.parametrize("ending", ["", "/", ".zip", "/MTD_MSIL2A.xml"])
def test_from_a_store(l2a, ending):
    with RangeServer(l2a[0].parent) as server:
        product = Product(j2k.File(l2a[0].name + ending, store=server.store()))
        decoder = j2k.Decoder()
        check(product, decoder)
    assert decoder.stats()["rounds"] <= 3  # for all bands together


def test_reflectance_and_no_data(l2a):
    product, bands = Product(l2a[1]), ["B8A", "SCL", "B02", "B09"]
    options = product.reflectance(bands) | {"fill": float("nan")}
    got, stored = (
        np.asarray(j2k.decode(product.image(bands), **options)),
        expected(bands),
    )
    assert np.array_equal(np.isnan(got), stored == 0) and (stored == 0).any()
    values = (stored + np.array([-1100, 0, -1000, -1000])) / [1e4, 1, 1e4, 1e4]
    assert np.nanmax(abs(got - values)) < 1e-6
    smooth = np.asarray(j2k.decode(product.image(bands, "linear"), **options))
    assert np.array_equal(smooth[..., 1:3], got[..., 1:3], equal_nan=True)
    assert np.array_equal(np.isnan(smooth), np.isnan(got))
    assert len(np.unique(smooth[200:206, 198:204, 3])) > 9


@pytest.mark.parametrize("baseline, offset", [("03.01", 0), ("04.00", -0.1)])
def test_level_1c(tmp_path, baseline, offset):
    settings = {"side": 60, "baseline": baseline}
    product = Product(scenes.write_product(tmp_path, "L1C", **settings)[1])
    assert list(product.bands) == [*L2A[:10], "B10", *L2A[10:]]
    assert_close(
        j2k.decode(product.image()), expected(product.bands, {}, **settings), 0
    )
    assert product.reflectance("B10") == {"scale": [1e-4], "offset": [offset]}
    with pytest.raises(ValueError, match="Expected bands from .*B12'\\], got .*SCL"):
        product.image(["SCL"])


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
def test_geometry_equals_gdals(l2a):
    import rasterio

    product = Product(l2a[0])
    (band,) = l2a[0].rglob("*B04_10m.jp2")
    with rasterio.open(l2a[0] / "MTD_MSIL2A.xml") as whole:
        names = [band, whole.subdatasets[0]]
    for name in names:
        with rasterio.open(name) as theirs:
            assert product.crs == theirs.crs.to_string()
            assert product.transform == tuple(theirs.transform)[:6]
            assert product.image().shape[:2] == theirs.shape


def test_a_real_product(tmp_path):
    real = corpora.ROOT / "real" / "sentinel2"
    if not real.is_dir():
        pytest.skip("There are no real files: set MLX_J2K_CORPUS.")
    granule = tmp_path / "GRANULE" / "L2A_T29UNU_A038058_20221005T115407"
    for path in real.glob("*.jp2"):
        (folder := granule / "IMG_DATA" / f"R{path.stem[-3:]}").mkdir(parents=True)
        shutil.copy(path, folder)
    shutil.copy(real / "MTD_TL.xml", granule)
    shutil.copy(real / "MTD_MSIL2A.xml", tmp_path)
    product = Product(tmp_path)
    assert (list(product.bands), product.crs) == (L2A, "EPSG:32629")
    assert product.transform == (10, 0, 499980, 0, -10, 5900040)
    assert product.reflectance() == {"scale": [1e-4] * 12, "offset": [-0.1] * 12}
    image = product.image(["B09", "SCL"])
    band = openjpeg_decode(next(real.glob("*B09*")).read_bytes())
    got = j2k.decode(image, region=(1001, 2003, 600, 600), channels=[0])
    assert image.shape == (10980, 10980, 2) and np.asarray(got).any()
    rows, columns = np.arange(1001, 1601) // 6, np.arange(2003, 2603) // 6
    assert_close(got, band[rows][:, columns], 0)
    assert Product(real / "MTD_MSIL1C.xml").reflectance()["offset"] == [0] * 13


def test_a_missing_or_wrong_band_fails_only_what_needs_it(copy):
    (gone,), (wrong,) = copy.rglob("*B05_20m.jp2"), copy.rglob("*B09_60m.jp2")
    gone.replace(wrong)
    for source in copy, shutil.make_archive(copy, "tar", copy):
        product = Product(source)
        images = [product.image([band]) for band in ("B05", "B09", "B04")]
        errors = j2k.submit(images).wait().errors
        assert list(errors) == [0, 1]
        assert isinstance(errors[0], j2k.ReadError) and gone.name in str(errors[0])
        assert wrong.name in str(errors[1]) and "50 x 50" in str(errors[1])


@pytest.mark.parametrize(
    "name, old, new, kind, message",
    [
        ("MTD_MSIL2A.xml", "</Granule>", "", j2k.CorruptError, "MSIL2A.xml: Not valid"),
        ("MTD_MSIL2A.xml", "IMAGE_FILE", "IMAGE_ID", j2k.UnsupportedError, "2016"),
        ("MTD_MSIL2A.xml", "/R10m/", "/../../../", j2k.CorruptError, "outside"),
        ("MTD_MSIL2A.xml", "BOA_QUANT", "X", j2k.CorruptError, "no QUANTIFICATION"),
        ("MTD_MSIL2A.xml", 'band_id="3"', 'band_id="2"', j2k.CorruptError, "for B04"),
        ("MTD_TL.xml", "ULX", "X", j2k.CorruptError, "MTD_TL.xml: .* no ULX"),
    ],
)
def test_bad_metadata_names_the_cause(copy, name, old, new, kind, message):
    (path,) = copy.rglob(name)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(kind, match=message):
        Product(copy).image()


def test_what_is_no_product(l2a, tmp_path):
    with pytest.raises(j2k.UnsupportedError, match="one Sentinel-2 product.*none"):
        Product(tmp_path)
    for name in "a.SAFE", "a.zip", "MTD_MSIL2A.xml":
        with pytest.raises(j2k.ReadError, match=name):
            Product(tmp_path / name)
    members = j2k.archive.Members(l2a[1])
    with pytest.raises(j2k.UnsupportedError, match="whole archive"):
        Product(members[f"{l2a[0].name}/MTD_MSIL2A.xml"])
    with pytest.raises(TypeError, match="got int"):
        Product(3)
    with pytest.raises(ValueError, match="cubic"):
        Product(l2a[0]).image(resample="cubic")


def test_the_benchmark_runs():
    small = "--side 120 --scenes 2 --crops 2 --batches 1 --threads 2".split()
    command = [sys.executable, "-m", "bench.scenes", *small]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert "rasterio" in printed and "crops, linear" in printed
