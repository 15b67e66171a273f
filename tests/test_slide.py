"""`Slide` on each format, held to a known scene and to OpenSlide."""

import pickle
import shutil
import tarfile
import zipfile
from fractions import Fraction
from functools import cache, partial

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
import tifffile
from mlx_j2k._slides.contents import _whole_downsample
from support import slides
from support.corpus import ROOT, check_image
from support.range_server import RangeServer
from support.samples import assert_close
from support.slides import ICC, MPP, SHAPE, TILE, item, level

pydicom = pytest.importorskip("pydicom")

# Each has a writer, its downsamples, and how far its level 0 may be from OpenSlide's.
FORMATS = {
    "rgb.svs": (slides.svs, (1, 4, 16), 1),
    "ycbcr.svs": (partial(slides.svs, compression=33003), (1, 4, 16), 3),
    "jpeg.svs": (partial(slides.svs, compression=7), (1, 4, 16), 1),
    "generic.tif": (slides.generic, (1, 2, 8), 1),
    "subifds.tif": (partial(slides.generic, subifds=True), (1, 2, 8), 1),
    "philips.tif": (slides.philips, (1, 2, 4, 16), 1),
    "channels.ome.tif": (slides.ome, (1, 2, 4), None),
    "lzw.ome.tif": (partial(slides.ome, compression="lzw"), (1, 2, 4), None),
    **{
        kind: (partial(slides.dicom_folder, kind=kind), (1, 4, 16), 1)
        for kind in ("full", "sparse", "concatenated", "sparse, concatenated")
    },
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    return cache(lambda name: FORMATS[name][0](folder / name))


def from_openslide(path):
    """Level 0 on white, and its microns per pixel."""
    openslide = pytest.importorskip("openslide")
    with openslide.OpenSlide(path / "a" if path.is_dir() else path) as slide:
        pixels = np.array(slide.read_region((0, 0), 0, slide.dimensions))
        mpp = [slide.properties.get(f"openslide.mpp-{axis}") for axis in "yx"]
    return np.where(pixels[..., 3:], pixels[..., :3], 255), tuple(map(float, mpp))


@pytest.mark.parametrize("name", FORMATS)
def test_levels_and_what_the_file_says(made, name):
    slide = pickle.loads(pickle.dumps(j2k.Slide(made(name))))
    assert slide.downsamples == FORMATS[name][1]
    assert slide.mpp == pytest.approx((MPP, MPP))
    is_ome = "ome" in name
    assert slide.channel_names == (
        slides.CHANNELS if is_ome else ("red", "green", "blue")
    )
    for image, step in zip(slide.pyramid, slide.downsamples, strict=True):
        assert (
            image.icc == slide.image.icc == (None if is_ome or "phil" in name else ICC)
        )
        assert np.abs(np.divide(slide.image.shape, step) - image.shape)[:2].max() < 1
        if is_ome:
            assert_close(j2k.decode(image), slides.planes(int(step)), 0)
        else:
            expected = level(step, np.multiply(image.shape[:2], step))
            assert_close(j2k.decode(image), expected, 5)


@pytest.mark.parametrize("name", [name for name in FORMATS if FORMATS[name][2]])
def test_level_0_equals_openslides(made, name):
    slide, (expected, mpp) = j2k.Slide(made(name)), from_openslide(made(name))
    assert_close(j2k.decode(slide.image), expected, FORMATS[name][2])
    assert slide.mpp == pytest.approx(mpp)


@pytest.mark.fastest
@pytest.mark.parametrize("name", FORMATS)
def test_patches_lie_in_their_true_place_at_every_level(made, name, decoder):
    image, rng = j2k.Slide(made(name)).image, np.random.default_rng(0)
    for shrink in 1, 1.98, 2, 3.96, 4, 8, 15.9, 16, 32:
        size = int(512 / shrink)
        sides = [round(size * shrink)] * 2
        regions = [(*rng.integers(250, size=2), *sides) for _ in range(3)]
        options = {"region": regions, "size": (size, size), "dtype": mx.float32}
        patches = decoder.decode([image] * 3, reduce="auto", **options)
        for patch, region in zip(patches, regions, strict=True):
            assert np.abs(slides.misplacement(patch, region)).max() < 0.5, (
                shrink,
                region,
            )


def test_a_misplaced_patch_would_be_seen():
    errors = slides.misplacement(level(4)[10:100, 20:110], (43, 79, 360, 360))
    assert errors == pytest.approx([-3, 1], abs=0.05)


@pytest.mark.parametrize("tolerance, expected", [(0.05, 200), (0.005, 100)])
def test_tolerance_admits_a_level_that_falls_just_short(tmp_path, tolerance, expected):
    levels = [np.full((n, n, 3), v, np.uint8) for n, v in [(448, 100), (112, 200)]]
    slide = j2k.Slide(
        slides.svs(tmp_path / "a.svs", levels=levels), tolerance=tolerance
    )
    patch = j2k.decode(
        slide.image, region=(3, 3, 396, 396), size=(100, 100), reduce="auto"
    )
    assert (np.asarray(patch) == expected).all()


@pytest.mark.parametrize(
    "full, shape, previous, expected",
    [
        ((4803, 6007), (300, 375), 4, 16),
        ((4803, 6007), (301, 376), 4, 16),
        ((100000, 90000), (97, 87), 256, 1024),  # as would any from 1023 to 1041
        ((100000, 90000), (1, 1), 65536, 131072),
        ((9000, 6000), (37, 24), 81, 243),
        ((1000, 1000), (400, 400), 1, None),
        ((1000, 1000), (500, 250), 1, None),
    ],
)
def test_the_whole_number_that_explains_a_level(full, shape, previous, expected):
    assert _whole_downsample(full, shape, previous) == expected


def test_a_level_that_no_whole_number_explains_has_its_ratio(tmp_path):
    levels = [level(1, (800, 1000)), level(2.5, (800, 1000))]
    slide = j2k.Slide(slides.svs(tmp_path / "a.svs", levels=levels))
    assert slide.downsamples == (1, 2.5)
    region = (201, 403, 500, 500)
    patch = j2k.decode(slide.image, region=region, size=(200, 200), reduce="auto")
    assert np.abs(slides.misplacement(patch, region)).max() < 0.5


def test_a_padded_dicom_level_has_the_downsample_of_its_spacing(made, tmp_path):
    shutil.copy(made("full") / "c0.dcm", tmp_path)
    padded = level(4, (8 * TILE, 12 * TILE))
    slides.instance(tmp_path / "padded.dcm", padded, slides.tiles_of(padded, 33005), 4)
    slide = j2k.Slide(tmp_path)
    assert slide.downsamples == (1, 4)
    assert_close(j2k.decode(slide.pyramid[1]), level(4), 0)


@pytest.mark.parametrize("write", [slides.svs, slides.philips, None])
def test_missing_tiles_are_fill_and_white_in_a_thumbnail(tmp_path, write):
    write = write or partial(slides.dicom_folder, kind="sparse, concatenated")
    path = write(tmp_path / "slide", missing=(0, 10))
    slide = j2k.Slide(path)
    expected = from_openslide(path)[0]
    assert (expected[TILE : 2 * TILE, TILE : 2 * TILE] == 255).all()
    assert_close(j2k.decode(slide.image, fill=255), expected, 1)
    assert_close(slide.thumbnail(2000), expected, 1)


@pytest.mark.parametrize("band", [2**26, 1000])
def test_thumbnail(made, monkeypatch, band):
    monkeypatch.setattr("mlx_j2k._slides.slide._THUMBNAIL_BAND", band)
    thumbnail = j2k.Slide(made("jpeg.svs")).thumbnail(100)
    assert (thumbnail.shape, thumbnail.dtype) == ((80, 100, 3), mx.uint8)
    assert np.abs(slides.misplacement(thumbnail, (0, 0, *SHAPE))).max() < 0.5
    other = j2k.Slide(made("channels.ome.tif")).thumbnail(1)
    assert (other.shape, other.dtype) == ((1, 1, 5), mx.uint16)


def test_corners_are_the_whole_patches_of_a_grid(made):
    slide = j2k.Slide(made("rgb.svs"), mpp=(0.25, 0.5))
    assert slide.corners(400).tolist() == [[0, 0], [0, 400], [400, 0], [400, 400]]
    assert slide.corners(400, mpp=0.5).tolist() == [[0, 0], [0, 400]]
    assert slide.corners(900, mask=np.ones((3, 3), bool)).shape == (0, 2)
    assert slide.corners(2000, mask=np.ones((3, 3), bool)).shape == (0, 2)


@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (40, 50), SHAPE, (1606, 11)])
def test_a_patch_stays_if_half_of_it_is_true(made, shape):
    slide, side = j2k.Slide(made("rgb.svs")), 150
    mask = np.random.default_rng(1).random(shape) < 0.5

    def shares(start, axis):
        width = Fraction(SHAPE[axis], shape[axis])
        ends = [
            min(max(i * width, start), start + side) for i in range(shape[axis] + 1)
        ]
        return (np.diff(ends) * shape[axis]).astype(np.int64)

    expected = [
        [y, x]
        for y, x in slide.corners(side).tolist()
        if 2 * shares(y, 0) @ mask @ shares(x, 1) >= side * side * mask.size
    ]
    assert slide.corners(side, mask=mx.array(mask)).tolist() == expected


def test_exactly_half_is_enough(made):
    mask = np.zeros(SHAPE, bool)
    mask[:50, :100] = mask[:49, 100:200] = True
    assert j2k.Slide(made("rgb.svs")).corners(100, mask=mask).tolist() == [[0, 0]]


@pytest.mark.parametrize(
    "write, expected",
    [
        (partial(slides.svs, steps=[16], mpp=None), None),
        (partial(slides.svs, steps=[16], mpp=0), None),
        (partial(slides.svs, steps=[16], mpp="0,499|Left = 2"), (0.499, 0.499)),
        (partial(slides.generic, resolution=(72, 72), resolutionunit="inch"), None),
        (partial(slides.generic, resolution=(4e4, 4e4), resolutionunit="none"), None),
        (
            partial(slides.generic, resolution=(50800, 25400), resolutionunit=2),
            (1, 0.5),
        ),
        (partial(slides.ome, compression=None, PhysicalSizeY=0), None),
        (
            partial(
                slides.ome, compression=None, PhysicalSizeX=325, PhysicalSizeXUnit="nm"
            ),
            (MPP, 0.325),
        ),
    ],
)
def test_mpp(tmp_path, write, expected):
    path = write(tmp_path / "slide.tif")
    slide = j2k.Slide(path)
    assert slide.mpp == (expected and pytest.approx(expected))
    assert j2k.Slide(path, mpp=2).mpp == (2, 2)
    if not expected:
        with pytest.raises(ValueError, match=r"slide.tif: .*Slide\(path, mpp="):
            slide.corners(32, mpp=0.5)


def test_color_overrides_the_file(made):
    wrong = j2k.decode(j2k.Slide(made("ycbcr.svs"), color="rgb").pyramid[2])
    assert np.abs(np.asarray(wrong, int) - level(16)).max() > 50
    raw = j2k.decode(j2k.Slide(made("ycbcr.svs")).pyramid[2], color="raw")
    assert_close(wrong, np.asarray(raw), 0)


def stack_of_pages(path, axes, **settings):
    pages = np.random.default_rng(0).integers(99, size=(3, 32, 48), dtype=np.uint8)
    tifffile.imwrite(
        path, pages, photometric="minisblack", metadata={"axes": axes}, **settings
    )
    return pages


@pytest.mark.parametrize(
    "settings", [{"ome": True}, {"imagej": True}, {"tile": (16, 16)}]
)
def test_pages_are_channels_only_if_the_file_says_so(tmp_path, settings):
    pages = stack_of_pages(tmp_path / "a.tif", "CYX", **settings)
    slide = j2k.Slide(tmp_path / "a.tif")
    assert_close(j2k.decode(slide.image), pages.transpose(1, 2, 0), 0)
    assert slide.channel_names == ("channel 0", "channel 1", "channel 2")
    for axes, words in ("ZYX", "3 focal planes"), ("TYX", "3 .*time points"):
        stack_of_pages(tmp_path / "a.tif", axes, **settings)
        with pytest.raises(
            j2k.UnsupportedError, match=rf"^\[Slide\] .*a.tif: .*{words}"
        ):
            j2k.Slide(tmp_path / "a.tif")


def test_focal_planes_of_svs_and_dicom_are_refused(tmp_path):
    image = level(16)
    frames = slides.tiles_of(image, 33005)
    slides.svs(tmp_path / "a.svs", levels=[image] * 2)
    slides.instance(
        tmp_path / "full/a", image, frames * 2, TotalPixelMatrixFocalPlanes=2
    )
    for name in "ab":
        slides.instance(tmp_path / "files" / name, image, frames)
    path = slides.instance(
        tmp_path / "sparse/a", image, frames * 2, corners=[(0, 0)] * 2
    )
    dataset = pydicom.dcmread(path)
    place = dataset.PerFrameFunctionalGroupsSequence[1].PlanePositionSlideSequence[0]
    place.ZOffsetInSlideCoordinateSystem = 1.5
    dataset.save_as(path)
    for name in "a.svs", "full", "files", "sparse":
        with pytest.raises(j2k.UnsupportedError, match="It has 2 .*focal planes"):
            j2k.Slide(tmp_path / name)


@pytest.mark.parametrize("files", [1, 2])
def test_optical_paths_are_channels(tmp_path, files):
    paths = [item(OpticalPathIdentifier=n, OpticalPathDescription=n * 2) for n in "BA"]
    for step in 4, 8:
        image = slides.planes(step)[..., :2]
        frames = [slides.tiles_of(image[..., [c]], 33005) for c in (0, 1)]
        for i, own in enumerate(np.array_split([0, 1], files)):
            slides.instance(
                tmp_path / f"{step}-{1 - i}.dcm",
                image[..., :1],
                [frame for c in own for frame in frames[c]],
                step,
                InstanceNumber=i + 1,
                OpticalPathSequence=[paths[c] for c in own],
            )
    slide = j2k.Slide(tmp_path)
    assert (slide.channel_names, slide.downsamples) == (("BB", "AA"), (1, 2))
    assert_close(j2k.decode(slide.pyramid[1]), image, 0)


def test_a_dicom_slide_is_found_from_any_of_its_files(made, tmp_path):
    folder = shutil.copytree(made("concatenated"), tmp_path / "slide")
    shutil.copy(folder / "a", folder / "a copy")
    (folder / "._c0.dcm").write_text("macOS leaves these")
    for given in folder, folder / "a", folder / "LABEL.dcm", list(folder.iterdir()):
        slide = j2k.Slide(given)
        assert (slide.image.shape, slide.downsamples) == ((*SHAPE, 3), (1, 4, 16))

    frames = slides.tiles_of(level(16), 33005)
    slides.instance(folder / "other.dcm", level(16), frames, SeriesInstanceUID="2.25.4")
    with pytest.raises(j2k.UnsupportedError, match="holds 2 slides.*other.dcm"):
        j2k.Slide(folder)
    assert j2k.Slide(folder / "other.dcm").downsamples == (1,)
    assert j2k.Slide(folder / "a").downsamples == (1, 4, 16)


@pytest.mark.parametrize("gone", ["c0.dcm", "c1.dcm", "c2.dcm"])
def test_a_concatenation_must_be_whole(made, tmp_path, gone):
    (shutil.copytree(made("concatenated"), tmp_path / "slide") / gone).unlink()
    with pytest.raises(j2k.TruncatedError, match="other files are not all there"):
        j2k.Slide(tmp_path / "slide")


@pytest.mark.parametrize("size", [0, 140, 400, 700, 1100])
def test_a_smaller_level_never_stands_in_for_a_damaged_level_0(made, tmp_path, size):
    path = shutil.copytree(made("full"), tmp_path / "slide") / "c0.dcm"
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(j2k.DecodeError, match="c0.dcm"):
        j2k.Slide(path.parent)


@pytest.mark.parametrize("name", ["rgb.svs", "channels.ome.tif", "philips.tif"])
def test_a_tiff_that_is_cut_short_fails_with_a_typed_error(made, tmp_path, name):
    data = made(name).read_bytes()
    for size in 0, 6, 100, len(data) // 40, len(data) // 3:
        (tmp_path / name).write_bytes(data[:size])
        with pytest.raises(j2k.DecodeError, match=name):
            j2k.decode(j2k.Slide(tmp_path / name).image, channels=[2], reduce=0)


@pytest.mark.parametrize("kind", ["zip", "deflated", "tar", "store"])
def test_in_an_archive_or_a_store(made, tmp_path, kind):
    shutil.copytree(made("concatenated"), tmp_path / "all/dicom")
    shutil.copy(made("jpeg.svs"), tmp_path / "all")
    path = tmp_path / "slides"
    if kind == "tar":
        with tarfile.open(path, "w") as archive:
            archive.add(tmp_path / "all", "all")
    elif kind != "store":
        method = zipfile.ZIP_STORED if kind == "zip" else zipfile.ZIP_DEFLATED
        with zipfile.ZipFile(path, "w", method) as archive:
            for file in tmp_path.glob("all/**/*"):
                archive.write(file, file.relative_to(tmp_path))
    if kind == "store":
        store = pytest.importorskip("obstore.store").LocalStore(tmp_path)
        find = partial(j2k.File, store=store)
        wholes = [find("all/dicom"), find("all/dicom/")]
    else:
        find = j2k.archive.Members(path).__getitem__
        wholes = [path, j2k.archive.Members(path)]
    member = pickle.loads(pickle.dumps(find("all/dicom/a")))
    for given in find("all/jpeg.svs"), member, *wholes:
        slide = pickle.loads(pickle.dumps(j2k.Slide(given)))
        assert slide.downsamples == (1, 4, 16)
        patch = j2k.decode(slide.image, region=(300, 100, 300, 99))
        assert_close(patch, level(1)[300:600, 100:199], 2)


def test_a_server_that_cannot_list_a_folder(made):
    pytest.importorskip("obstore")
    with RangeServer(made("full")) as server:
        files = [j2k.File(name, store=server.store()) for name in ("a", "c0.dcm")]
        assert j2k.Slide(files).downsamples == (1, 4)
        with pytest.warns(UserWarning, match="this file for the whole slide"):
            assert j2k.Slide(files[1]).downsamples == (1,)
        with pytest.raises(j2k.ReadError, match="absent"):
            j2k.Slide(j2k.File("absent", store=server.store()))


@pytest.mark.parametrize(
    "call, kind, words",
    [
        (lambda p: j2k.Slide(5), TypeError, "Expected a path"),
        (lambda p: j2k.Slide(p.read_bytes()), TypeError, "Expected a path"),
        (lambda p: j2k.Slide(p.with_name("absent")), j2k.ReadError, "absent"),
        (lambda p: j2k.Slide(__file__), j2k.UnsupportedError, "Expected TIFF"),
        (lambda p: j2k.Slide([p]), j2k.UnsupportedError, "no level of a DICOM"),
        (lambda p: j2k.Slide(p, mpp=0), ValueError, "mpp"),
        (lambda p: j2k.Slide(p, mpp="0.5"), TypeError, "mpp"),
        (lambda p: j2k.Slide(p, color="bgr"), ValueError, "color"),
        (lambda p: j2k.Slide(p, tolerance=1), ValueError, "tolerance"),
        (lambda p: j2k.Slide(p).thumbnail(0), ValueError, "side"),
        (lambda p: j2k.Slide(p).corners(22.4), TypeError, "size"),
        (lambda p: j2k.Slide(p).corners(1, mpp=0.01), ValueError, "0 x 0 pixels"),
        (
            lambda p: j2k.Slide(p).corners(9, mask=np.ones((2, 2))),
            ValueError,
            "boolean",
        ),
        (lambda p: j2k.Slide(p).corners(9, mask=[True]), ValueError, "2-D"),
    ],
)
def test_mistakes(made, call, kind, words):
    with pytest.raises(kind, match=words):
        call(made("rgb.svs"))


def real(name):
    if not (ROOT / name).exists():
        pytest.skip(f"The corpus has no {name}.")
    return ROOT / name


@pytest.mark.parametrize("name", ["cmu.svs", "cmu-dicom"])
def test_a_scanners_slide(name):
    expected, mpp = from_openslide(real("real/cmu.svs"))
    slide = j2k.Slide(real(f"real/{name}"))
    assert (slide.mpp, slide.downsamples) == (pytest.approx(mpp), (1,))
    assert_close(j2k.decode(slide.image), expected, 1)


def test_a_converters_slide():
    path = real("real/bioformats_lzw.ome.tiff")
    slide = j2k.Slide(path)
    assert (slide.mpp, slide.channel_names) == (None, ("red", "green", "blue"))
    assert_close(j2k.decode(slide.image), tifffile.imread(path), 0)


@pytest.mark.filterwarnings("ignore:.*Taking its tiles for YCbCr")
def test_the_tiffs_of_the_corpus(corpus):
    for case in corpus("reports/containers.json"):
        if case.path.suffix != ".dcm":
            slide = j2k.Slide(case.path)
            check_image(case, j2k.decode(slide.image))
            # Their resolution tags hold only their writers' defaults.
            assert bool(slide.mpp) == (b"PhysicalSizeX" in case.path.read_bytes())
