"""`Patches` of a mixed cohort, through the Loader."""

import pickle
import sys
import threading

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
import tifffile
from mlx_j2k._slides import spill
from support import slides
from support.samples import assert_close

pytest.importorskip("pydicom")
SIZE, MPP = 96, 1.0


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Three codecs, and three sizes of pixel."""
    folder = tmp_path_factory.mktemp("cohort")
    return [
        slides.svs(folder / "a.svs", 33003),
        slides.svs(folder / "b.svs", 7, mpp=0.4),
        slides.svs(folder / "c.svs", 33005, mpp=0.499),
        slides.dicom_folder(folder / "d", "sparse"),
    ]


SIDES = [380, 240, 192, 380]
CORNERS = [np.random.default_rng(i).integers(400, size=(2 + i, 2)) for i in range(4)]


def epoch(loader):
    batches = list(loader)
    return {key: np.concatenate([b[key] for b in batches]) for key in batches[0]}


@pytest.mark.fastest
@pytest.mark.parametrize("opened", [False, True])
def test_a_mixed_cohort(cohort, decoder, opened):
    given = list(map(j2k.Slide, cohort)) if opened else cohort
    patches = j2k.Patches(given, CORNERS, SIZE, mpp=MPP)
    got = epoch(j2k.Loader(patches, 5, shuffle=True, decoder=decoder))
    assert got["image"].shape == (14, SIZE, SIZE, 3) and got["ok"].all()
    order = np.argsort(got["index"])
    assert got["slide"][order].tolist() == np.repeat(range(4), [2, 3, 4, 5]).tolist()
    assert np.array_equal(got["corner"][order], np.concatenate(CORNERS))
    for patch, slide, corner in zip(
        got["image"], got["slide"], got["corner"], strict=True
    ):
        region = (*corner, SIDES[slide], SIDES[slide])
        assert np.abs(slides.misplacement(patch, region)).max() < 0.5


def test_without_mpp_patches_are_those_of_level_0(cohort):
    got = epoch(j2k.Loader(j2k.Patches(cohort[2:], CORNERS[2:], SIZE), 4))
    for patch, (y, x) in zip(got["image"], got["corner"], strict=True):
        assert_close(patch, slides.level(1)[y : y + SIZE, x : x + SIZE], 0)


def test_samples_are_those_of_the_batches(cohort):
    patches = j2k.Patches(cohort, [CORNERS[0], [], *CORNERS[2:]], SIZE, mpp=MPP)
    sample = patches[2]
    assert (len(patches), sample["slide"], patches[-1]["slide"]) == (11, 2, 3)
    assert sample["options"] == {"region": (*CORNERS[2][0], 192, 192)}
    assert [each["slide"] for each in patches[1:3]] == [0, 2]
    with pytest.raises(IndexError):
        patches[11]
    plain = epoch(j2k.Loader(patches, 4))
    copy = pickle.loads(pickle.dumps(patches))
    one_by_one = epoch(j2k.Loader(copy, 4, transform=lambda sample, rng: sample))
    for key in plain:
        assert np.array_equal(plain[key], one_by_one[key]), key


def test_a_batch_transform_crops_within_the_patch(cohort):
    def centre(indices, shapes, rng):
        return {"region": np.hstack([shapes // 4, shapes // 2])}

    patches = j2k.Patches(cohort, CORNERS, SIZE, mpp=MPP)
    got = epoch(j2k.Loader(patches, 14, batch_transform=centre, dtype=mx.float32))
    for patch, slide, corner in zip(
        got["image"], got["slide"], got["corner"], strict=True
    ):
        side = SIDES[slide]
        region = (*corner + side // 4, side // 2, side // 2)
        assert np.abs(slides.misplacement(patch, region)).max() < 0.5


@pytest.mark.parametrize("fault", ["absent", "no slide", "no mpp", "channels"])
def test_errors_governs_a_bad_slide(cohort, tmp_path, fault):
    bad = tmp_path / "bad.svs"
    if fault == "no slide":
        bad.write_text("II*\0 and no more")
    elif fault == "no mpp":
        slides.svs(bad, steps=[16], mpp=None)
    elif fault == "channels":
        slides.ome(bad, None)
    patches = j2k.Patches([bad, *cohort[1:]], CORNERS, SIZE, mpp=MPP)
    if fault != "channels":
        with pytest.raises(j2k.DecodeError, match="Sample 0: .*bad.svs"):
            list(j2k.Loader(patches, 7))
    filled = epoch(j2k.Loader(patches, 7, errors="fill"))
    assert filled["ok"].tolist() == [False] * 2 + [True] * 12
    assert filled["slide"][:3].tolist() == [0, 0, 1]
    skipped = epoch(j2k.Loader(patches, 7, errors="skip"))
    assert np.array_equal(skipped["image"], filled["image"][2:])


def test_a_slide_is_opened_once_unless_it_could_not_be_read(
    cohort, tmp_path, monkeypatch
):
    opened, read = [], j2k.Slide._read
    monkeypatch.setattr(
        j2k.Slide, "_read", lambda *a: opened.append(a[1].name) or read(*a)
    )
    (tmp_path / "junk").write_text("not a slide")
    paths = [cohort[0], tmp_path / "junk", tmp_path / "late", cohort[3]]
    patches = j2k.Patches(paths, [*CORNERS[:3], []], SIZE)
    assert not opened
    loader = j2k.Loader(patches, 3, shuffle=True, errors="fill")
    assert epoch(loader)["ok"].sum() == 2
    (tmp_path / "late").symlink_to(cohort[0])
    assert epoch(loader)["ok"].sum() == 6
    assert [opened.count(name) for name in ("a.svs", "junk", "d")] == [1, 1, 0]


def test_the_first_batch_waits_for_no_other_batchs_slides(cohort, monkeypatch):
    opened, read, delivered = [], j2k.Slide._read, threading.Event()

    def slow_after_the_first(slide, path, color):
        opened.append(path)
        assert path == cohort[0] or delivered.wait(20)
        return read(slide, path, color)

    monkeypatch.setattr(j2k.Slide, "_read", slow_after_the_first)
    patches = j2k.Patches([cohort[0]] * 2 + [cohort[1]] * 4, [[(0, 0)]] * 6, SIZE)
    batches = iter(j2k.Loader(patches, 2))
    assert next(batches)["slide"].tolist() == [0, 1]
    delivered.set()
    assert [batch["slide"].tolist() for batch in batches] == [[2, 3], [4, 5]]

    stop, count = threading.Event(), len(opened)
    stop.set()  # as when the loop is left
    with pytest.raises(InterruptedError):
        j2k.Patches(cohort, CORNERS, SIZE)._columns(np.arange(14), stop)
    assert len(opened) == count


def test_no_python_runs_for_each_sample(cohort):
    patches = j2k.Patches(cohort * 20, [np.zeros((50, 2), int)] * 80, SIZE)
    patches._columns(np.arange(len(patches)), stop := threading.Event())
    counts = []
    for size in 8, 800:
        events = []

        def trace(frame, event, argument, events=events):
            events.append(event)
            return trace

        sys.settrace(trace)
        patches._columns(np.arange(size) * 5, stop)
        sys.settrace(None)
        counts.append(len(events))
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("has_room", [True, False])
def test_tables_beyond_the_budget_move_to_a_file(cohort, monkeypatch, has_room):
    expected = epoch(j2k.Loader(j2k.Patches(cohort, CORNERS, SIZE), 7))
    tables = spill._Tables()
    for name, value in {"BUDGET": 0, "_SMALL": 1, "_FILE_BYTES": 2000}.items():
        monkeypatch.setattr(spill, name, value)
    monkeypatch.setattr(spill, "_tables", tables)
    if not has_room:
        monkeypatch.setattr("os.pwrite", lambda *arguments: 0)
    opened = list(map(j2k.Slide, cohort))
    assert (tables.in_memory == 0 and len(tables.maps) > 1) == has_room
    for given in opened, pickle.loads(pickle.dumps(opened)):
        got = epoch(j2k.Loader(j2k.Patches(given, CORNERS, SIZE), 7))
        assert np.array_equal(got["image"], expected["image"])


@pytest.mark.parametrize(
    "change, kind, words",
    [
        ({"slides": "a.svs"}, TypeError, "a list of slides"),
        ({"corners": CORNERS[:2]}, ValueError, "each of 1 slides, got 2"),
        ({"corners": [[0, 0]]}, ValueError, r"\(n, 2\)"),
        ({"corners": [[(0.5, 0)]]}, ValueError, "integers"),
        ({"corners": [[(2**31, 0)]]}, ValueError, "32 bits"),
        ({"size": 0}, ValueError, "size"),
        ({"mpp": -1}, ValueError, "mpp"),
        ({"mpp": 0.5}, ValueError, r"Slide\(path, mpp="),
    ],
)
def test_mistakes(tmp_path, change, kind, words):
    slide = j2k.Slide(slides.svs(tmp_path / "a.svs", steps=[16], mpp=None))
    with pytest.raises(kind, match=words):
        j2k.Patches(**{"slides": [slide], "corners": CORNERS[:1], "size": 8} | change)


@pytest.mark.parametrize("compression", [33005, 7])
@pytest.mark.parametrize("settings", [{}, {"bigtiff": True, "byteorder": ">"}])
def test_a_large_table_stays_in_its_file(tmp_path, compression, settings):
    image, path = slides.level(1, (33 * 16, 32 * 16)), tmp_path / "a.tif"
    tiles = slides.tiles_of(image, compression, 16)
    with tifffile.TiffWriter(path, **settings) as file:
        slides.write_page(file, image, compression, (0, 1055), tiles, tile=16)
    slide = pickle.loads(data := pickle.dumps(j2k.Slide(path)))
    assert len(data) < 4 * len(tiles)
    expected = np.array(j2k.decode(j2k.tiff.Tiles(path).image, fill=9))
    image[:16, :16] = image[-16:, -16:] = 9
    assert_close(expected, image, 2)
    assert_close(j2k.decode(slide.image, fill=9), expected, 0)
    corners = [(0, 0), (8, 8), (250, 301), (33 * 16 - 40, 32 * 16 - 40)]
    got = epoch(j2k.Loader(j2k.Patches([slide], [corners], 40), 4, fill=9))["image"]
    for patch, (y, x) in zip(got, corners, strict=True):
        assert_close(patch, expected[y : y + 40, x : x + 40], 0)

    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(j2k.ReadError, match="has changed"):
        j2k.decode(slide.image, region=(99, 99, 1, 1))


def test_each_plane_has_its_part_of_the_table(tmp_path):
    planes = slides.planes(2).transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.tif", planes, tile=(16, 16), planarconfig="separate")
    slide = j2k.Slide(tmp_path / "a.tif")
    assert all(sheet.table for sheet in slide._contents.levels[0].sheets)
    assert_close(j2k.decode(slide.image), slides.planes(2), 0)


def test_a_loader_shares_a_tile_within_a_batch_but_keeps_none(cohort):
    slide, options = j2k.Slide(cohort[2]), {"region": [(0, 0, 800, 1000)] * 4}
    with j2k.Decoder("cpu") as decoder:
        staged = decoder._stage([slide.image] * 4, options).prepared._plan
        passing = decoder._resources._parse_bytes
        kept = decoder.prepare([slide.image] * 4, **options)._plan
        assert 20 * passing < decoder._resources._parse_bytes
        alone = decoder.prepare([slide.image], region=(0, 0, 800, 1000))._plan
    assert (
        staged.workload[1] == kept.workload[1] == alone.workload[1] > 0
    )  # coded bytes
