"""The members of zips and tars."""

import gzip
import io
import pickle
import struct
import tarfile
import zipfile

import mlx_j2k as j2k
import numpy as np
import pytest
from mlx_j2k.archive import Members
from support import containers, encoders
from support.batches import crop
from support.samples import assert_close

KINDS = ["stored", "deflated", "tar"]
PICTURES = [containers.picture((40, 48, 3), seed) for seed in range(3)]
FILES = {f"folder/é {i}.j2c": bytes(encoders.ht(p)) for i, p in enumerate(PICTURES)}


def pack(path, kind, files=FILES):
    if kind == "tar":
        with tarfile.open(path, "w") as archive:
            for name, data in files.items():
                info = tarfile.TarInfo(name)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
        return path
    method = getattr(zipfile, f"ZIP_{kind.upper()}")
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.mkdir("folder")
        for name, data in files.items():
            # Only the local header then has an extra field.
            with archive.open(name, "w", force_zip64=True) as member:
                member.write(data)
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_members_are_sources(tmp_path, kind):
    path = pack(tmp_path / "a", kind)
    (tmp_path / "b").write_bytes(b"ahead" + path.read_bytes() + bytes(70000))
    inside = j2k.File(tmp_path / "b", 5, path.stat().st_size)
    for source in path, inside, io.BytesIO(path.read_bytes()):
        members = Members(source)
        assert list(members) == list(FILES) and "folder" not in members
        files = list(members.values())
        assert_close(j2k.decode(files), PICTURES, 0)
        copies = pickle.loads(pickle.dumps([j2k.open(files[0]), *files[1:]]))
        assert_close(j2k.decode(copies), PICTURES, 0)
    (batch,) = j2k.Loader(files, 3)
    assert_close(batch["image"], PICTURES, 0)


@pytest.mark.parametrize("kind", KINDS)
def test_small_members_take_one_round_and_are_read_once(tmp_path, kind):
    files = list(Members(pack(tmp_path / "a", kind)).values())
    with j2k.Decoder("cpu") as decoder:
        decoder.decode(files * 4)
        assert decoder.stats()["rounds"] == 1 and decoder.stats()["reads"] <= 3


@pytest.mark.parametrize("kind", ["stored", "tar"])
def test_a_stored_member_is_read_by_ranges(tmp_path, kind):
    pixels = np.random.default_rng(0).integers(256, size=(1280, 1280, 1), dtype="u1")
    data, region = bytes(encoders.ht(pixels, tile=(256, 256))), (600, 600, 50, 50)
    member = Members(pack(tmp_path / "a", kind, FILES | {"big": data}))["big"]
    indexed = j2k.File(member, index=j2k.open(member).index())
    with j2k.Decoder("cpu") as decoder:
        assert_close(decoder.decode(indexed, region=region), crop(pixels, region), 0)
        assert decoder.stats()["rounds"] == 1
        assert_close(decoder.decode(member, region=region), crop(pixels, region), 0)
        assert decoder.stats()["bytes_read"] < len(data) / 8


@pytest.mark.parametrize("kind", KINDS)
def test_containers_within_an_archive(tmp_path, kind):
    slide = containers.picture((70, 100, 3))
    files = {
        "a.tif": containers.tiff(tmp_path / "a.tif", [slide]),
        "a.dcm": containers.save(
            containers.dicom(list(FILES.values()) * 3, PICTURES[0]), tmp_path / "a.dcm"
        ),
        "a.zip": pack(tmp_path / "a.zip", "deflated"),
    }
    members = Members(
        pack(tmp_path / "a", kind, {n: p.read_bytes() for n, p in files.items()})
    )
    assert_close(j2k.decode(j2k.tiff.Tiles(members["a.tif"]).image), slide, 0)
    assert_close(j2k.decode(j2k.dicom.Frames(members["a.dcm"])), PICTURES * 3, 0)
    assert_close(j2k.decode(list(Members(members["a.zip"]).values())), PICTURES, 0)


def test_a_container_that_is_cut_short_does_not_reach_into_the_next_member(tmp_path):
    path = containers.save(
        containers.dicom(list(FILES.values()), PICTURES[0], table="extended"),
        tmp_path / "a",
    )
    cut = j2k.File(path, size=path.stat().st_size - 300)
    result = j2k.submit(j2k.dicom.Frames(cut)).wait()
    assert list(result.errors) == [2] and isinstance(
        result.errors[2], j2k.TruncatedError
    )


def test_a_slide_that_is_cut_short_does_not_blame_its_table(tmp_path):
    matrix = dict(TotalPixelMatrixRows=120, TotalPixelMatrixColumns=144)
    dataset = containers.dicom([*FILES.values()] * 3, PICTURES[0], **matrix)
    path = containers.save(dataset, tmp_path / "a")
    with pytest.raises(j2k.TruncatedError):
        j2k.decode(j2k.dicom.Frames(j2k.File(path, size=path.stat().st_size - 300)))


def test_a_file_that_a_tar_holds_twice(tmp_path):
    (tmp_path / "a").write_bytes(next(iter(FILES.values())))
    (tmp_path / "b").hardlink_to(tmp_path / "a")
    with tarfile.open(tmp_path / "t", "w") as archive:
        for name in "ab":
            archive.add(tmp_path / name, name)
    assert_close(j2k.decode(Members(tmp_path / "t")["b"]), PICTURES[0], 0)


def second_member_spoilt(tmp_path, kind, spoil):
    """The error of the second member, after `spoil(data, local, central)`."""
    path = pack(tmp_path / "a.zip", kind)
    data = bytearray(path.read_bytes())
    name = list(FILES)[1].encode()
    spoil(data, data.index(name) - 30, data.rindex(name) - 46)
    path.write_bytes(data)
    result = j2k.submit(list(Members(path).values())).wait()
    assert list(result.errors) == [1] and "a.zip/folder/é 1.j2c" in str(
        result.errors[1]
    )
    return result.errors[1]


@pytest.mark.parametrize(
    "kind, header, offset, value, error, words",
    [
        ("stored", "local", 0, 0, j2k.CorruptError, "header in the zip"),
        ("deflated", "local", 0, 0, j2k.ReadError, "header in the zip"),
        ("deflated", "local", 200, 0, j2k.ReadError, "inflate|error"),
        ("deflated", "central", 16, 0, j2k.ReadError, "CRC"),
        ("deflated", "central", 24, 100, j2k.ReadError, "size"),
        ("deflated", "central", 24, 2**31, j2k.LimitError, "1 GiB"),
        ("stored", "local", 900, 0, j2k.CorruptError, "CRC"),
        ("stored", "central", 16, 0, j2k.CorruptError, "CRC"),
        ("stored", "central", 24, 100, j2k.CorruptError, "two sizes"),
        ("stored", "central", 8, 0x801, j2k.UnsupportedError, "encrypted"),
        ("stored", "central", 10, 12, j2k.UnsupportedError, "method 12"),
    ],
)
def test_a_bad_member_fails_alone(tmp_path, kind, header, offset, value, error, words):
    def spoil(data, local, central):
        struct.pack_into(
            "<I", data, offset + (local if header == "local" else central), value
        )

    with pytest.raises(error, match=words):
        raise second_member_spoilt(tmp_path, kind, spoil)


def test_a_member_of_up_to_a_megabyte_has_its_crc_checked(tmp_path):
    data = FILES["folder/é 0.j2c"].ljust(10**6, b"\1")
    path = pack(tmp_path / "a.zip", "stored", {"a": data})
    assert_close(j2k.decode(Members(path)["a"]), PICTURES[0], 0)
    path.write_bytes(path.read_bytes().replace(b"\1" * 99, b"\2" * 99, 1))
    with pytest.raises(j2k.CorruptError, match="CRC"):
        list(j2k.Loader([Members(path)["a"]], 1, region=(0, 0, 8, 8)))


def test_a_container_that_is_read_whole_has_its_crc_checked(tmp_path):
    dataset = containers.dicom([FILES["folder/é 0.j2c"]], PICTURES[0], PatientID="abcd")
    data = containers.save(dataset, tmp_path / "a").read_bytes()
    path = pack(tmp_path / "a.zip", "stored", {"a.dcm": data})
    path.write_bytes(path.read_bytes().replace(b"abcd", b"abce"))
    with pytest.raises(j2k.CorruptError, match="a.zip/a.dcm: .*CRC"):
        j2k.dicom.Frames(Members(path)["a.dcm"])


@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_that_is_replaced(tmp_path, kind):
    members = Members(pack(tmp_path / "a", kind))
    pack(tmp_path / "b", kind, dict(reversed(FILES.items()))).replace(tmp_path / "a")
    with pytest.raises(j2k.ReadError, match="changed"):
        j2k.decode(list(members.values()))


def test_bad_archives_name_the_cause(tmp_path):
    tar, zipped = (pack(tmp_path / k, k).read_bytes() for k in ("tar", "stored"))
    second = tarfile.open(tmp_path / "tar").getmembers()[1].offset
    cases = [
        (b"", j2k.CorruptError, "Not a valid zip or tar"),
        (zipped[:-40], j2k.CorruptError, "Not a valid zip or tar"),
        (gzip.compress(tar), j2k.UnsupportedError, "gzip"),
        (tar[:second] + b"x" + tar[second + 1 :], j2k.CorruptError, "damaged"),
        (tar[: second + 100], j2k.TruncatedError, "cut short"),
        (tar[: second - 1000], j2k.CorruptError, "unexpected end"),
    ]
    for data, kind, words in cases:
        (tmp_path / "bad").write_bytes(data)
        with pytest.raises(kind, match=f"bad: .*{words}"):
            Members(tmp_path / "bad")
    with pytest.raises(j2k.ReadError, match="absent: No such file"):
        Members(tmp_path / "absent")
    with pytest.raises(TypeError, match="got int"):
        Members(7)


@pytest.mark.parametrize("kind", KINDS)
def test_any_damage_is_a_typed_error(tmp_path, kind):
    rng, whole = np.random.default_rng(0), pack(tmp_path / "a", kind).read_bytes()
    # The headers of the first member, and a zip's directory.
    places = [*range(200), *range(len(whole) - 300, len(whole))]
    failures = 0
    for at in rng.choice(places, 120):
        data = bytearray(whole)
        data[at] ^= int(rng.integers(1, 256))
        (tmp_path / "a").write_bytes(data)
        try:
            files = list(Members(tmp_path / "a").values())
            failures += bool(files and j2k.submit(files).wait().errors)
        except j2k.DecodeError:
            failures += 1
    assert failures > 20
