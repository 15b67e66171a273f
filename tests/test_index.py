"""`Image.index()`, which users store, and which may come back stale or damaged."""

import json
import os
import zlib
from pathlib import Path

import mlx_j2k as j2k
import numpy as np
import pytest
from support import containers, encoders, features
from support.batches import crop
from support.range_server import RangeServer
from support.samples import assert_close

# One for each version of the format, as the release that brought it wrote it. None
# may ever change.
STORED = json.loads((Path(__file__).parent / "data/indexes.json").read_text())
PIXELS = containers.picture((300, 300, 3))
REGION = (100, 150, 60, 60)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "a.j2c"
    path.write_bytes(encoders.ht(PIXELS, tile=(128, 128)))
    os.utime(path, (1, 1))
    return path


def resealed(content):
    return bytes(content) + zlib.crc32(content).to_bytes(4)


@pytest.mark.parametrize("version", STORED)
def test_a_stored_index_opens(version, tmp_path):
    data, index = (bytes.fromhex(STORED[version][key]) for key in ("file", "index"))
    (tmp_path / "a").write_bytes(data)
    os.utime(tmp_path / "a", (1, 1))  # which the server's ETag is made from
    with RangeServer(tmp_path) as server:
        image = j2k.open(j2k.File("a", store=server.store(), index=index))
        assert server.stats()["requests"] == 0
        assert_close(j2k.decode(image), encoders.openjpeg_decode(data), 0)
        fresh = j2k.open(j2k.File("a", store=server.store())).index()
    assert str(int.from_bytes(fresh[8:12])) in STORED


def test_an_index_spares_every_header_read(path):
    index = j2k.open(path).index()
    assert len(index) < 1000
    file = j2k.File(path, index=index)
    with j2k.Decoder("cpu") as decoder:
        assert_close(decoder.decode(file, region=REGION), crop(PIXELS, REGION), 0)
        assert decoder.stats()["rounds"] == 1
    path.unlink()
    image = j2k.open(file)
    assert (image.shape, image.tile_shape) == (PIXELS.shape, (128, 128))
    assert image.index() == index


def test_an_index_keeps_the_profile(tmp_path):
    sample = features.written("classic_icc")
    (tmp_path / "a").write_bytes(sample.data)
    file = j2k.File(tmp_path / "a", index=j2k.prepare([tmp_path / "a"])[0].index())
    (tmp_path / "a").unlink()
    assert j2k.open(file).icc == j2k.open(sample.data).icc is not None


def test_a_stale_index_is_an_error(path):
    index, data = j2k.open(path).index(), path.read_bytes()
    with pytest.raises(j2k.ReadError, match="another offset or size"):
        j2k.decode(j2k.File(path, 1, index=index))
    path.write_bytes(data[:-9] + bytes(7) + data[-2:])
    with pytest.raises(j2k.ReadError, match="changed"):
        j2k.decode(j2k.File(path, index=index))


def test_a_damaged_index_fails_alone(path):
    index = j2k.open(path).index()
    flipped = [
        index[:i] + bytes([index[i] ^ 4]) + index[i + 1 :] for i in range(len(index))
    ]
    bad = [b"", index[:-1], resealed(index[:40]), *flipped]
    result = j2k.submit(
        [j2k.File(path, index=each) for each in [*bad, index]], region=REGION
    ).wait()
    assert_close(result.images[-1], crop(PIXELS, REGION), 0)
    assert len(result.errors) == len(bad)
    for error in result.errors.values():
        assert (
            isinstance(error, j2k.CorruptError)
            and "index" in str(error).split(": ")[-1]
        )
    later = resealed(index[:8] + (999).to_bytes(4) + index[12:-4])
    with pytest.raises(j2k.UnsupportedError, match="format 999"):
        j2k.open(j2k.File(path, index=later))


def test_a_forged_index_does_no_harm(path):
    """With the right checksum, its bytes are no worse than a damaged file's."""
    rng, content, files = np.random.default_rng(0), j2k.open(path).index()[:-4], []
    for _ in range(300):
        forged = bytearray(content)
        for at in rng.integers(12, len(content), size=rng.integers(1, 3)):
            forged[at] = rng.integers(256)
        files.append(j2k.File(path, index=resealed(forged)))
    result = j2k.submit(files, region=(120, 120, 16, 16)).wait()
    assert 50 < len(result.errors) < 300


def test_only_a_codestream_in_a_file_has_an_index(path, tmp_path):
    tiles = j2k.tiff.Tiles(containers.tiff(tmp_path / "a.tif", [PIXELS[:64, :64]]))
    for image, words in (
        (j2k.open(path.read_bytes()), "in memory"),
        (tiles.image, "mosaic"),
    ):
        with pytest.raises(j2k.UnsupportedError, match=words):
            image.index()
