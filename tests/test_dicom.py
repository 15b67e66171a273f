import os
import pickle
import tracemalloc

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from support import corpus as corpora
from support.batches import crop
from support.containers import cut, dicom, picture, save
from support.encoders import classic, ht
from support.samples import assert_close, from_ycbcr

pydicom = pytest.importorskip("pydicom")
Frames = j2k.dicom.Frames

CONTAINERS = corpora.cases("field/containers.json", "reports/containers.json")
CASES = [case for case in CONTAINERS if case.path.suffix == ".dcm"]
REFUSED_BY_PYDICOM = corpora.cases("reports/frames_only.json")
STACK = np.stack([picture((20, 28, 3), seed) for seed in range(3)])
FRAMES = [classic(frame) for frame in STACK]


def through_pydicom(source, **options):
    j2k.dicom.register()
    return pydicom.pixels.pixel_array(source, decoding_plugin="mlx_j2k", **options)


def check_case(case, pixels):
    assert pixels.dtype == case.entry["dtype"]
    corpora.check_image(case, pixels)


@pytest.mark.parametrize("case", CASES + REFUSED_BY_PYDICOM, ids=lambda case: case.name)
def test_corpus_as_frames(case, decoder):
    for source in (case.path, pydicom.dcmread(case.path)):
        pixels = np.asarray(decoder.decode(Frames(source)))
        check_case(
            case, pixels.squeeze(tuple(i for i in (0, 3) if pixels.shape[i] == 1))
        )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_corpus_through_pydicom(case):
    check_case(case, through_pydicom(case.path))
    dataset = pydicom.dcmread(case.path)
    dataset.pixel_array_options(decoding_plugin="mlx_j2k")
    check_case(case, dataset.pixel_array)


@pytest.mark.parametrize("syntax", [90, 91, 201, 202, 203])
def test_every_transfer_syntax(syntax):
    frames = FRAMES if syntax < 200 else [ht(frame) for frame in STACK]
    dataset = dicom(frames, STACK[0], syntax)
    assert_close(j2k.decode(Frames(dataset)), STACK, 0)
    assert_close(through_pydicom(dataset), STACK, 0)
    assert_close(through_pydicom(dataset, index=2), STACK[2], 0)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("wrapper", ["j2k", "jp2"])
@pytest.mark.parametrize(
    "table, fragments",
    [("basic", 1), ("basic", 4), ("empty", 1), ("empty", 4), ("extended", 1)],
)
def test_fragments(tmp_path, table, fragments, wrapper, count):
    encoded = [classic(frame, codecformat=wrapper) for frame in STACK[:count]]
    dataset = dicom(encoded, STACK[0], fragments=fragments, table=table)
    for source in (dataset, save(dataset, tmp_path / "a.dcm")):
        assert_close(j2k.decode(Frames(source)), STACK[:count], 0)


def test_stale_offset_table():
    dataset = dicom(FRAMES, STACK[0], fragments=2)
    dataset.PixelData = dataset.PixelData[:12] + b"\2\0\0\0" + dataset.PixelData[16:]
    assert_close(j2k.decode(Frames(dataset)), STACK, 0)


def both_ways(dataset, tmp_path):
    return Frames(dataset), Frames(save(dataset, tmp_path / "a.dcm"))


ODD = [bytes(frame).ljust(len(frame) | 1, b"\0") for frame in FRAMES]


@pytest.mark.parametrize("fault", ["padding", "order", "last", "more", "junk", "cut"])
def test_stale_extended_offset_table(tmp_path, fault):
    dataset = dicom(ODD, STACK[0], table="extended")
    lengths = [len(frame) + 1 for frame in ODD]
    lengths = {
        "padding": [len(frame) for frame in ODD],
        "order": [lengths[1], lengths[0], lengths[2]],
        "last": [*lengths[:2], 100],
        "more": [*lengths, 100],
        "junk": [-8, 2**40, 0],
        "cut": lengths[:2],
    }[fault]
    offsets = np.cumsum([0, *np.add(lengths[:-1], 8)])
    dataset.ExtendedOffsetTable = offsets.astype("<i8").tobytes()
    dataset.ExtendedOffsetTableLengths = np.array(lengths, "<i8").tobytes()
    for frames in both_ways(dataset, tmp_path):
        assert_close(j2k.decode(frames), STACK, 0)


def test_extended_offset_table_of_a_file_that_is_cut_short(tmp_path):
    path = save(dicom(FRAMES, STACK[0], table="extended"), tmp_path / "a.dcm")
    path.write_bytes(path.read_bytes()[: -len(FRAMES[2]) - 200])
    result = j2k.submit(Frames(path)).wait()
    assert result.ok.tolist() == [True, False, False]
    assert_close(result.array[0], STACK[0], 0)


@pytest.mark.filterwarnings("ignore:Expected explicit VR")
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("wrapper", ["j2k", "jp2"])
@pytest.mark.parametrize("vr", [b"OB\0\0", b"OW\0\0", b""])
def test_pixel_data_without_items(tmp_path, count, wrapper, vr):
    encoded = [bytes(classic(frame, codecformat=wrapper)) for frame in STACK[:count]]
    dataset, path = dicom(encoded, STACK[0]), tmp_path / "a.dcm"
    header = save(dataset, path).read_bytes().partition(b"OB\0\0\xff\xff\xff\xff")[0]
    bare = b"".join(frame + bytes(len(frame) % 2) for frame in encoded)
    path.write_bytes(header + vr + len(bare).to_bytes(4, "little") + bare)
    dataset.PixelData = bare
    for source in dataset, path:
        assert_close(j2k.decode(Frames(source)), STACK[:count], 0)


def test_pixel_data_without_the_item_of_the_offset_table(tmp_path):
    dataset = dicom(FRAMES, STACK[0], table="empty", fragments=2)
    dataset.PixelData = dataset.PixelData[8:]
    for frames in both_ways(dataset, tmp_path):
        assert_close(j2k.decode(frames), STACK, 0)


@pytest.mark.parametrize("syntax", [92, 93])
def test_a_part_2_label_is_refused_only_if_it_is_true(tmp_path, syntax):
    for frames in both_ways(dicom(FRAMES, STACK[0], syntax), tmp_path):
        assert_close(j2k.decode(frames), STACK, 0)
    transformed = FRAMES[0].replace(b"\xff\x90", b"\xff\x74\0\2\xff\x90", 1)
    with pytest.raises(j2k.UnsupportedError, match="multi-component.*Part 2"):
        Frames(dicom([transformed], STACK[0], syntax))
    with pytest.raises(j2k.UnsupportedError, match="components.*Part 2"):
        Frames(dicom(FRAMES[:1], STACK[0, ..., :1], syntax, NumberOfFrames=3))


def test_is_a_sequence_that_pickles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = Frames(save(dicom(FRAMES, STACK[0]), "é.dcm"))
    monkeypatch.chdir("/")
    assert len(frames) == 3 and "é.dcm" in repr(frames)
    assert_close(j2k.decode(frames[-1]), STACK[-1], 0)
    assert_close(j2k.decode(frames[::-2]), STACK[::-2], 0)
    assert_close(j2k.decode(pickle.loads(pickle.dumps(frames))), STACK, 0)
    assert_close(j2k.decode(pickle.loads(pickle.dumps(frames[1]))), STACK[1], 0)
    with pytest.raises(IndexError, match="below 3, got 3"):
        frames[3]


def test_path_keeps_no_file_and_loads_no_pixels(tmp_path):
    large = [frame + bytes(4 << 20) for frame in FRAMES]
    path = save(dicom(large, STACK[0]), tmp_path / "a.dcm")
    files = len(os.listdir("/dev/fd"))
    tracemalloc.start()
    frames = Frames(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20
    assert_close(j2k.decode(frames), STACK, 0)
    assert len(os.listdir("/dev/fd")) == files


def test_file_without_preamble(tmp_path):
    path = save(dicom(FRAMES, STACK[0]), tmp_path / "a")
    path.write_bytes(path.read_bytes()[132:])
    assert_close(j2k.decode(Frames(path)), STACK, 0)


@pytest.mark.filterwarnings("ignore:Expected explicit VR")
def test_file_wrongly_saved_with_implicit_vr(tmp_path):
    dataset = dicom(FRAMES, STACK[0])
    dataset.preamble = bytes(128)
    encoding = {"implicit_vr": True, "little_endian": True, "force_encoding": True}
    dataset.save_as(tmp_path / "a.dcm", **encoding)
    assert_close(j2k.decode(Frames(tmp_path / "a.dcm")), STACK, 0)


@pytest.mark.parametrize("stored_signed", [False, True])
def test_sign_follows_pixel_representation(stored_signed):
    bits = picture((20, 28, 1), depth=12).astype(np.int16)
    as_signed, as_unsigned = bits << 4 >> 4, bits.astype(np.uint16)
    stored, meant = (as_signed, as_unsigned)[:: 1 if stored_signed else -1]
    dataset = dicom([classic(stored, bitspersample=12)], meant, BitsStored=12)
    for got in (j2k.decode(Frames(dataset).image), through_pydicom(dataset)[..., None]):
        assert np.asarray(got).dtype == meant.dtype
        assert_close(got, meant, 0)


@pytest.mark.parametrize("depth", [8, 16])
@pytest.mark.parametrize("mct", [False, True])
@pytest.mark.parametrize(
    "label", ["RGB", "YBR_FULL", "YBR_FULL_422", "YBR_RCT", "YBR_ICT"]
)
def test_colour_is_converted_exactly_once(label, mct, depth):
    stack = np.stack([picture((20, 28, 3), seed, depth=depth) for seed in range(2)])
    encoded = [classic(frame, mct=mct) for frame in stack]
    dataset = dicom(encoded, stack[0], PhotometricInterpretation=label)
    converted = label != "RGB" and not mct
    expected = np.stack([from_ycbcr(f, depth) for f in stack]) if converted else stack
    assert_close(j2k.decode(Frames(dataset)), expected, int(converted))
    assert_close(through_pydicom(dataset), expected, int(converted))
    one_by_one = pydicom.pixels.iter_pixels(dataset, decoding_plugin="mlx_j2k")
    assert_close(list(one_by_one), expected, int(converted))


def test_plugin_keeps_ybr_when_asked_for_raw_values():
    encoded = [classic(frame, mct=False) for frame in STACK]
    dataset = dicom(encoded, STACK[0], PhotometricInterpretation="YBR_FULL")
    assert_close(through_pydicom(dataset, raw=True), STACK, 0)


def test_plugin_refuses_a_frame_that_the_header_misdescribes():
    with pytest.raises(RuntimeError, match=r"Expected a frame of \(28, 20, 3\)"):
        through_pydicom(dicom(FRAMES, STACK[0], Rows=28, Columns=20))
    deep = picture((20, 28, 1), depth=12)
    with pytest.raises(RuntimeError, match="do not fit Bits Allocated"):
        through_pydicom(dicom([classic(deep)], deep.astype(np.uint8)))


SLIDE, TILE = picture((50, 70, 3)), (16, 32)
TILES = [classic(tile) for tile in cut(SLIDE, TILE)]
OTHER = classic(picture((*TILE, 3), seed=1))


def slide(frames, **attributes):
    matrix = {"TotalPixelMatrixRows": 50, "TotalPixelMatrixColumns": 70}
    return dicom(frames, cut(SLIDE, TILE)[0], fragments=2, **matrix | attributes)


def sparse(entries, shift=0):
    """Of (cell, frame, z, optical path) entries."""
    groups = []
    for cell, _, z, optical_path in entries:
        place, path, group = (pydicom.Dataset() for _ in range(3))
        place.RowPositionInTotalImagePixelMatrix = cell // 3 * TILE[0] + 1 + shift
        place.ColumnPositionInTotalImagePixelMatrix = cell % 3 * TILE[1] + 1
        place.ZOffsetInSlideCoordinateSystem = z
        path.OpticalPathIdentifier = optical_path
        group.PlanePositionSlideSequence = [place]
        group.OpticalPathIdentificationSequence = [path]
        groups.append(group)
    frames = [entry[1] for entry in entries]
    return slide(frames, PerFrameFunctionalGroupsSequence=groups)


def with_only(cells, fill=9):
    rows, columns = np.indices(SLIDE.shape[:2])
    shown = np.isin(rows // TILE[0] * 3 + columns // TILE[1], cells)
    return np.where(shown[..., None], SLIDE, fill)


@pytest.mark.fastest
def test_full_slide_shows_its_first_plane(tmp_path, decoder):
    dataset = slide(
        TILES + [OTHER] * len(TILES), DimensionOrganizationType="TILED_FULL"
    )
    image = Frames(save(dataset, tmp_path / "a.dcm")).image
    assert (image.shape, image.dtype) == (SLIDE.shape, mx.uint8)
    assert_close(decoder.decode(image), SLIDE, 0)
    assert_close(decoder.decode(image, region=(9, 20, 30, 50)), SLIDE[9:39, 20:], 0)


@pytest.mark.parametrize("more", ["nothing", "plane", "path"])
def test_sparse_slide(tmp_path, more):
    cells = [7, 0, 11, 2, 4, 5]
    # Alone, a plane may change its focus from tile to tile.
    entries = [(cell, TILES[cell], cell * (more != "plane"), "1") for cell in cells]
    if more != "nothing":
        where = (1, "1") if more == "plane" else (0, "2")
        entries[1:1] = [(cell, OTHER, *where) for cell in (0, 1, 4)]
    image = Frames(save(sparse(entries), tmp_path / "a.dcm")).image
    assert_close(j2k.decode(image, fill=9), with_only(cells), 0)


@pytest.mark.fastest
def test_any_region_of_any_sparse_slide(decoder):
    rng = np.random.default_rng(0)
    for _ in range(30):
        cells = rng.permutation(len(TILES))[: rng.integers(1, 8)].tolist()
        image = Frames(sparse([(cell, TILES[cell], 0, "1") for cell in cells])).image
        regions = [(*rng.integers(-9, 60, 2), 40, 45) for _ in range(6)]
        got = decoder.decode([image] * 6, region=regions, fill=9, flip=(True, True))
        expected = [crop(with_only(cells), region, fill=9) for region in regions]
        assert_close(got[:, ::-1, ::-1], expected, 0)


def test_tiles_off_the_grid():
    image = Frames(sparse([(cell, TILES[cell], 0, "1") for cell in (0, 4)], 3)).image
    assert_close(j2k.decode(image, fill=9)[3:], with_only([0, 4])[:-3], 0)


def test_absent_tiles_of_a_slide_cost_only_their_fill():
    dataset = sparse([(0, TILES[0], 0, "1")])
    dataset.TotalPixelMatrixRows = dataset.TotalPixelMatrixColumns = 2**31 - 1
    image = Frames(dataset).image
    assert image.shape == (2**31 - 1, 2**31 - 1, 3)
    assert_close(j2k.decode(image, region=(0, 0, 50, 70), fill=9), with_only([0]), 0)
    assert (j2k.decode(image, region=(2**30, 2**30, 99, 99), fill=9) == 9).all()


def test_part_of_a_concatenation():
    image = Frames(slide(TILES[4:9], ConcatenationFrameOffsetNumber=4)).image
    assert_close(j2k.decode(image, fill=9), with_only(range(4, 9)), 0)


@pytest.mark.parametrize(
    "dataset, kind, message",
    [
        (lambda: dicom(FRAMES, STACK[0]), j2k.UnsupportedError, "Total Pixel Matrix"),
        (lambda: slide(TILES[:5]), j2k.CorruptError, "5 frames do not fill"),
        (lambda: slide(TILES, TotalPixelMatrixRows=0), j2k.CorruptError, "claims"),
    ],
)
def test_no_mosaic(dataset, kind, message):
    frames = Frames(dataset())
    with pytest.raises(kind, match=message):
        _ = frames.image


def test_bad_frame_fails_alone(tmp_path):
    path = save(
        dicom([FRAMES[0], b"junk" * 20, *FRAMES[1:]], STACK[0]), tmp_path / "a.dcm"
    )
    path.write_bytes(path.read_bytes()[:-200])
    result = j2k.submit(Frames(path)).wait()
    assert sorted(result.errors) == [1, 3]
    assert "a.dcm, frame 1" in str(result.errors[1])
    assert isinstance(result.errors[3], j2k.TruncatedError)
    assert_close(result.array[::2], STACK[:2], 0)


def test_bad_files_name_the_cause(tmp_path):
    with pytest.raises(j2k.ReadError, match="absent.dcm: No such file"):
        Frames(tmp_path / "absent.dcm")
    with pytest.raises(j2k.ReadError, match="directory"):
        Frames(tmp_path)
    (tmp_path / "plain.j2k").write_bytes(FRAMES[0])
    with pytest.raises(j2k.CorruptError, match="plain.j2k: Not"):
        Frames(tmp_path / "plain.j2k")
    with pytest.raises(j2k.UnsupportedError, match="MPEG2"):
        Frames(dicom(FRAMES, STACK[0], syntax=100))
    with pytest.raises(j2k.TruncatedError, match="Expected 5 frames, found 3"):
        Frames(dicom(FRAMES, STACK[0], NumberOfFrames=5))
    path = save(dicom(FRAMES, STACK[0]), tmp_path / "a.dcm")
    with pytest.raises(j2k.TruncatedError, match="a.dcm: It has no Pixel Data"):
        Frames(pydicom.dcmread(path, stop_before_pixels=True))
    with pytest.raises(TypeError, match="Expected a path or a pydicom.Dataset"):
        Frames(3)
