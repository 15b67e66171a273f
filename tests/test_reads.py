"""A batch of local files takes few reads, in few rounds."""

import io
import os
import pickle
import resource
import zipfile
from pathlib import Path

import mlx_j2k as j2k
import numpy as np
import pytest
from support import bands, containers, encoders, features, isolated
from support.batches import crop
from support.samples import assert_close

IO = Path("/proc/self/io")
needs_proc = pytest.mark.skipif(not IO.exists(), reason="needs /proc/self/io")
needs_tools = pytest.mark.skipif(
    not encoders.HAS_OPENJPEG_TOOLS, reason="needs opj_compress"
)
PIXELS = np.random.default_rng(0).integers(64, size=(1536, 1536, 1), dtype="u1")
CROPS = [(400, 400, 256, 256), (10, 700, 256, 256), (900, 380, 256, 256)]


@pytest.fixture
def decoder():
    """Reading is the same for every back end."""
    with j2k.Decoder("cpu") as decoder:
        yield decoder


def cost(decoder, batch, expected, **options):
    before = decoder.stats()
    assert_close(decoder.decode(batch, **options), expected, 0)
    after = decoder.stats()
    return {
        name: after[name] - before[name] for name in ("reads", "rounds", "bytes_read")
    }


def system_reads(action):
    def so_far():
        return int(IO.read_text().split("syscr:")[1].split()[0])

    first, second = so_far(), so_far()
    result = action()
    return so_far() - second - (second - first), result


@pytest.fixture(scope="module", params=["plain", "indexed"])
def tiled(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("tiled") / "scene.jp2"
    marks = ["-TLM", "-PLT", "-c", "[128,128]"] * (request.param == "indexed")
    return bands.compress(path, PIXELS, "-t", "512,512", *marks)


@needs_tools
def test_a_crop_of_an_open_file_takes_one_round(decoder, tiled):
    image = decoder.open(tiled)
    for region in CROPS * 2:  # the second time, only code-blocks are lacking
        spent = cost(decoder, image, crop(PIXELS, region), region=region)
        assert spent["rounds"] == 1 and spent["reads"] <= 8
        assert spent["bytes_read"] < tiled.stat().st_size / 2


@needs_tools
def test_headers_survive_pickling_and_eviction(decoder, tiled):
    image, region = decoder.open(tiled), CROPS[0]
    decoder.decode(image, region=region)
    decoder.trim()
    for each in image, pickle.loads(pickle.dumps(image)):
        assert cost(decoder, each, crop(PIXELS, region), region=region)["rounds"] == 1


@needs_tools
def test_equal_crops_are_read_once(decoder, tiled):
    region = CROPS[0]
    one = cost(decoder, [tiled], [crop(PIXELS, region)], region=region)
    assert cost(decoder, [tiled] * 8, [crop(PIXELS, region)] * 8, region=region) == one


@needs_tools
def test_a_whole_image_is_read_once_in_two_rounds(decoder, tiled):
    spent = cost(decoder, tiled, PIXELS)
    assert spent == {"reads": 2, "rounds": 2, "bytes_read": tiled.stat().st_size}


@needs_tools
def test_decode_reads_a_large_file_object_by_ranges(decoder, tiled):
    data, region = tiled.read_bytes(), CROPS[1]
    file = io.BytesIO(b"ahead" + data)
    file.seek(5)
    spent = cost(decoder, file, crop(PIXELS, region), region=region)
    assert 0 < spent["bytes_read"] < len(data) / 2
    assert file.read() == b""
    with tiled.open("rb") as file:
        image = decoder.open(file)
    assert_close(decoder.decode(image, region=region), crop(PIXELS, region), 0)


def test_a_nitf_file_points_to_its_recipe():
    with pytest.raises(j2k.CorruptError, match="NITF recipe in docs/sources.md"):
        j2k.open(b"NITF02.10".ljust(900))


def test_small_files_take_a_read_each(decoder, tmp_path):
    sample = features.written("ht_plain")
    paths = [tmp_path / str(i) for i in range(100)]
    size = sum(path.write_bytes(sample.data) for path in paths)
    spent = cost(decoder, paths, [sample.image] * 100)
    assert spent == {"reads": 100, "rounds": 1, "bytes_read": size}


def crops_of_many_files(path):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))  # the default of macOS
    paths, region = [f"{path}.{i}" for i in range(1000)], (520, 9, 4, 4)
    for name in paths:
        os.link(path, name)
    with j2k.Decoder("cpu") as decoder:
        alone = decoder.decode(path, region=region, reduce=4)  # CUDA opens some now
        before = len(os.listdir("/dev/fd"))
        got = decoder.decode(paths, region=region, reduce=4)
        assert len(os.listdir("/dev/fd")) == before
        assert (got == alone).all()
        return decoder.stats()["rounds"]


@needs_tools
def test_files_that_take_several_rounds_need_few_descriptors(tiled):
    assert isolated.run(crops_of_many_files, str(tiled)) > 2


def test_a_patch_takes_no_more_reads_than_it_has_tiles(decoder, tmp_path):
    pixels = PIXELS[:720, :720].repeat(3, 2) * np.uint8([1, 2, 3])
    path = containers.tiff(tmp_path / "a.tif", [pixels], (240, 240), encoders.ht)
    image = j2k.tiff.Tiles(path).image
    for region in [(100, 100, 224, 224), (200, 30, 224, 224)]:
        spent = cost(decoder, image, crop(pixels, region), region=region)
        assert spent["rounds"] == 1 and spent["reads"] <= 4


@needs_tools
def test_a_packet_header_that_is_longer_than_guessed(decoder, tmp_path):
    """With every pass terminated, a block has dozens of lengths in the header."""
    pixels = np.random.default_rng(1).integers(2**15, size=(1100, 1100, 1), dtype="u2")
    path = bands.compress(tmp_path / "a.j2k", pixels, "-M", "4", "-n", "3")
    options = dict(region=(500, 500, 40, 40), reduce=1)
    cost(decoder, path, decoder.decode(path.read_bytes(), **options), **options)


@needs_tools
@pytest.mark.parametrize("tlm", [True, False])
def test_a_count_of_tile_parts_that_is_too_low(decoder, tmp_path, tlm):
    """Some writers make TNsot one less than it is, so the last part is a surprise."""
    arguments = ["-t", "768,768", "-TP", "R", "-n", "3", *["-TLM"] * tlm]
    path = bands.compress(tmp_path / "a.j2k", PIXELS, *arguments)
    data = bytearray(path.read_bytes())
    at = data.index(b"\xff\x90\x00\x0a")
    while data[at + 1] == 0x90:
        data[at + 11] -= 1
        at += int.from_bytes(data[at + 6 : at + 10])
    path.write_bytes(data)
    cost(decoder, path, crop(PIXELS, CROPS[0]), region=CROPS[0])


def test_a_part_of_a_file(decoder, tmp_path, monkeypatch):
    sample = features.written("classic_rgba")
    monkeypatch.chdir(tmp_path)
    Path("a.bin").write_bytes(bytes(70) + sample.data + b"and more")
    size = len(sample.data)
    files = [j2k.File("a.bin", 70, size), j2k.File(j2k.File("a.bin", 50), 20)]
    short, beyond = j2k.File("a.bin", 70, size - 50), j2k.File("a.bin", 10**30)
    monkeypatch.undo()
    files += pickle.loads(pickle.dumps(files))
    files += [j2k.open(files[0]), *j2k.prepare(files[:1])]
    assert_close(decoder.decode(files), [sample.image] * 6, 0)
    for file in short, beyond:
        with pytest.raises(j2k.TruncatedError, match="a.bin, from byte"):
            decoder.decode(file)


@pytest.mark.parametrize(
    "arguments, kind, words",
    [
        (dict(path=b"data"), TypeError, "a path, got bytes"),
        (dict(offset=-1), ValueError, "offset to be 0 or more"),
        (dict(size=1.5), TypeError, "size to be an integer"),
        (dict(store="s3://bucket"), TypeError, "obstore store, got str"),
        (dict(index="text"), TypeError, "index to be bytes"),
    ],
)
def test_wrong_arguments_of_a_file(arguments, kind, words):
    with pytest.raises(kind, match=words):
        j2k.File(**{"path": "a.jp2"} | arguments)


def test_a_pickled_image_notices_that_its_file_changed(decoder, tmp_path):
    path = tmp_path / "a.j2k"
    path.write_bytes(features.written("classic_plain").data)
    sent = pickle.dumps([j2k.open(path), j2k.prepare([path])[0]])
    path.write_bytes(features.written("classic_rgba").data)
    for image in pickle.loads(sent):
        with pytest.raises(j2k.ReadError, match="changed"):
            decoder.decode(image)


def test_a_pickled_image_of_a_prepared_keeps_its_folder(decoder, tmp_path, monkeypatch):
    samples = [features.written(name) for name in ("classic_plain", "classic_rgba")]
    for sample in samples:
        (tmp_path / sample.name).mkdir()
        (tmp_path / sample.name / "0.j2k").write_bytes(sample.data)
    monkeypatch.chdir(tmp_path / samples[0].name)
    prepared = decoder.prepare(["0.j2k"])
    monkeypatch.chdir(tmp_path / samples[1].name)
    samples[0].check(decoder.decode(pickle.loads(pickle.dumps(prepared[0]))))


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA]
)
def test_a_file_object_that_raises_its_own_error_fails_alone(decoder, method):
    good, buffer = features.written("classic_rgba").data, io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr("B04.jp2", good)
    buffer.getbuffer()[60] ^= 255
    result = decoder.submit([good, zipfile.ZipFile(buffer).open("B04.jp2")]).wait()
    assert result.ok.tolist() == [True, False]
    assert isinstance(result.errors[1], j2k.ReadError)


@needs_proc
@pytest.mark.parametrize(
    "table, fragments", [("basic", 1), ("basic", 2), ("extended", 1)]
)
def test_a_dicom_slide_opens_by_its_offset_table(decoder, tmp_path, table, fragments):
    tiles = [PIXELS[:32, 32 * i :][:, :32] for i in range(5)]
    dataset = containers.dicom(
        [encoders.ht(tile) for tile in tiles] * 500,
        tiles[0],
        201,
        fragments,
        table,
        TotalPixelMatrixRows=1600,
        TotalPixelMatrixColumns=1600,
    )
    path = containers.save(dataset, tmp_path / "a.dcm")
    j2k.dicom.Frames(path)  # for its imports
    reads, image = system_reads(lambda: j2k.dicom.Frames(path).image)
    assert reads <= 10
    region = (1500, 1520, 100, 80)
    expected = crop(np.tile(PIXELS[:32, :160], (50, 10, 1)), region)
    assert cost(decoder, image, expected, region=region)["rounds"] == 1


def with_stale_table(table, fault, **attributes):
    """20 frames of one length, and a table that is right at its ends and its middle."""
    tiles = [PIXELS[:32, 32 * i :][:, :32] for i in range(20)]
    frames = [bytes(encoders.ht(tile)).ljust(4000, b"\0") for tile in tiles]
    fragments = 2 if fault == "fragment" else 1
    dataset = containers.dicom(frames, tiles[0], 201, fragments, table, **attributes)
    offsets = np.arange(21) * (4000 + 8 * fragments)
    if fault == "one":
        offsets[3] += 2
    elif fault == "the rest":
        offsets[3:] += 2
    else:  # entry 3 leads to frame 4, and entry 4 into it
        offsets[3:5] = offsets[4], offsets[4] + 2008
    if table == "basic":
        data = dataset.PixelData
        dataset.PixelData = data[:8] + offsets[:20].astype("<u4").tobytes() + data[88:]
    else:
        dataset.ExtendedOffsetTable = offsets[:20].astype("<i8").tobytes()
        lengths = np.diff(offsets) - 8
        dataset.ExtendedOffsetTableLengths = lengths.astype("<i8").tobytes()
    return dataset, tiles


@pytest.mark.parametrize(
    "table, fault",
    [(t, f) for t in ("basic", "extended") for f in ("one", "the rest", "shift")]
    + [("basic", "fragment")],
)
def test_a_stale_table_gives_the_right_frames(decoder, tmp_path, table, fault):
    dataset, tiles = with_stale_table(table, fault)
    frames = j2k.dicom.Frames(containers.save(dataset, tmp_path / "a.dcm"))
    assert_close(decoder.decode(frames), tiles, 0)


@pytest.mark.parametrize("table", ["basic", "extended"])
@pytest.mark.parametrize("fault", ["one", "the rest"])
def test_a_slide_names_its_stale_table(decoder, tmp_path, table, fault):
    matrix = dict(TotalPixelMatrixRows=32, TotalPixelMatrixColumns=640)
    dataset, tiles = with_stale_table(table, fault, **matrix)
    frames = j2k.dicom.Frames(containers.save(dataset, tmp_path / "a.dcm"))
    result = decoder.submit(frames).wait()
    assert sorted(result.errors) == ([2, 3] if fault == "one" else [])
    for error in result.errors.values():
        assert isinstance(error, j2k.CorruptError)
        assert "offset table is out of date" in str(error)
    for i in set(range(20)) - set(result.errors):
        assert_close(result.images[i], tiles[i], 0)
    assert_close(decoder.decode(j2k.dicom.Frames(dataset)), tiles, 0)


@pytest.mark.parametrize("table", ["basic", "extended"])
@pytest.mark.parametrize("lengths", [True, False])
@pytest.mark.parametrize("usual", [True, False])
def test_a_sparse_slide_is_placed_without_parsing_its_groups(
    decoder, tmp_path, table, lengths, usual
):
    from pydicom.dataelem import RawDataElement

    cells = np.random.default_rng(0).permutation(np.argwhere(np.ones((4, 4))) * 32)
    tiles = [PIXELS[y : y + 32, x : x + 32] for y, x in cells]
    matrix = dict(TotalPixelMatrixRows=128, TotalPixelMatrixColumns=128)
    dataset = containers.dicom(
        list(map(encoders.ht, tiles)), tiles[0], 201, table=table, **matrix
    )
    containers.place_frames(dataset, cells, lengths)
    if not usual:  # a second element that looks like a position
        dataset.PerFrameFunctionalGroupsSequence[
            3
        ].RowPositionInTotalImagePixelMatrix = 1
    frames = j2k.dicom.Frames(containers.save(dataset, tmp_path / "a.dcm"))
    assert_close(decoder.decode(frames.image), PIXELS[:128, :128], 0)
    groups = frames._dataset.get_item("PerFrameFunctionalGroupsSequence")
    assert isinstance(groups, RawDataElement) == usual


@needs_tools
@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
def test_the_benchmark_runs(capsys):
    from bench import remote

    remote.main(
        "--side 300 --crops 1 --batches 1 --latency 0 --threads 2 --grid 6".split()
    )
    out = capsys.readouterr().out
    assert "rasterio, 2 threads" in out and "| sparse | 9 |" in out
