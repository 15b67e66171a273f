"""The ways in which a file can be handed over."""

import array
import gzip
import io
import mmap
import os
import pickle
import re

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from support import encoders, features
from support.samples import assert_close

pytestmark = pytest.mark.fastest


@pytest.fixture
def sample():
    return features.written("classic_rgba")


@pytest.mark.parametrize(
    "name",
    ["a.jp2", "wrong.j2k", "wrong.png", "none", "Größe 切片 🙂.jp2", "{0} %s.jp2"],
)
def test_any_file_name(decoder, sample, tmp_path, name):
    path = tmp_path / name
    path.write_bytes(sample.data)
    for image in decoder.decode([path, str(path)]):
        sample.check(image)
    path.write_bytes(sample.data[:-50])
    with pytest.raises(j2k.TruncatedError) as caught:
        decoder.decode(path)
    assert str(path) in str(caught.value)


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="names must be UTF-8")
def test_a_file_name_that_is_not_utf8(decoder, sample, tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.jp2")
    with pytest.raises(j2k.ReadError, match="caf"):
        decoder.decode(path)
    path.write_bytes(sample.data)
    sample.check(decoder.decode(path))


def test_every_kind_of_buffer_and_file_object(decoder, sample, tmp_path):
    data, path = sample.data, tmp_path / "a.jp2"
    path.write_bytes(data)
    flat = np.frombuffer(data, np.uint8)
    with open(path, "rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        sources = [bytearray(data), memoryview(b"xx" + data)[2:], flat, mapped]
        sources += [mx.array(flat), io.BytesIO(data), file, j2k.open(data)]
        sources += [
            np.repeat(flat, 2)[::2],
            flat[::-1].copy()[::-1],
            array.array("B", data),
        ]
        for source in sources:
            sample.check(decoder.decode(source))


def test_the_rows_of_a_2d_buffer_are_padded_files(decoder, sample):
    rows = np.frombuffer((sample.data + bytes(9)) * 2, np.uint8).reshape(2, -1)
    for batch in rows, mx.array(rows):
        assert_close(decoder.decode(batch), [sample.image] * 2, 0)


def test_any_sequence_is_a_batch(decoder, sample, tmp_path):
    path = tmp_path / "a.jp2"
    path.write_bytes(sample.data)
    objects = np.array([sample.data] * 2, dtype=object)
    for batch in (sample.data, path), objects, np.array([str(path)] * 2):
        assert_close(decoder.decode(batch), [sample.image] * 2, 0)


@pytest.mark.parametrize(
    "source, cause",
    [
        (np.zeros((9, 9), np.uint8), "[12]-D"),
        (np.zeros((9, 9, 3), np.uint8), "1-D"),
        (np.zeros(99, np.float32), "byte"),
        (io.StringIO("text"), "binary"),
        (None, "NoneType"),
        (7, "int"),
    ],
)
def test_what_is_no_source(decoder, sample, source, cause):
    for batch in source, [sample.data, source]:
        with pytest.raises((TypeError, ValueError), match=cause):
            decoder.decode(batch)


def test_unreadable_paths_fail_alone(decoder, sample, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    causes = {
        tmp_path / "absent.jp2": "No such file",
        tmp_path: "directory",
        tmp_path / "pipe": "regular file",
        tmp_path / ("long" * 99): "too long",
        tmp_path / "a\0b": "null byte",
    }
    result = decoder.submit([*causes, sample.data]).wait()
    sample.check(result.array[-1])
    for i, cause in enumerate(causes.values()):
        assert isinstance(result.errors[i], j2k.ReadError)
        assert cause in str(result.errors[i])
    with pytest.raises(j2k.ReadError, match="absent.jp2"):
        j2k.open(tmp_path / "absent.jp2")


class Dropped(io.RawIOBase):
    def readinto(self, buffer):
        if buffer:
            raise ConnectionResetError("by peer")
        return 0


def test_unreadable_file_objects_fail_alone(decoder, sample, tmp_path):
    with open(tmp_path / "closed.jp2", "w+b") as closed:
        pass
    with open(tmp_path / "written.jp2", "wb") as written:
        causes = {
            closed: "closed.jp2.*closed file",
            written: "written.jp2.*UnsupportedOperation",
            Dropped(): "ConnectionReset.*by peer",
            gzip.open(io.BytesIO(gzip.compress(sample.data)[:-20])): "EOFError",
        }
        result = decoder.submit([*causes, sample.data]).wait()
    sample.check(result.array[-1])
    for i, cause in enumerate(causes.values()):
        assert isinstance(result.errors[i], j2k.ReadError)
        assert re.search(cause, str(result.errors[i]))
    with pytest.raises(j2k.ReadError, match="by peer"):
        j2k.open(Dropped())


def test_a_buffer_changed_after_prepare(decoder, sample):
    buffer, other = bytearray(sample.data), bytearray(sample.data)
    prepared = decoder.prepare([buffer, memoryview(other).toreadonly()])
    other[:] = bytes(len(other))
    buffer.clear()
    assert_close(decoder.decode(prepared), [sample.image] * 2, 0)


@pytest.mark.parametrize("change", ["rewrite", "replace", "shorten", "delete"])
def test_a_file_changed_after_open_or_prepare(decoder, tmp_path, change):
    """Large enough that `open` cannot have read it all."""
    old = encoders.pixels(np.random.default_rng(1), (900, 900, 3))
    path, new = tmp_path / "a.j2c", tmp_path / "b.j2c"
    size = path.write_bytes(encoders.ht(old))
    os.utime(path, (1, 1))
    image, prepared = decoder.open(path), decoder.prepare([path])
    other = encoders.ht(old // 2).ljust(size, b"\0")
    new.write_bytes(other)
    os.utime(new, (1, 1))
    {
        "rewrite": lambda: path.write_bytes(other),
        "replace": lambda: new.replace(path),
        "shorten": lambda: os.truncate(path, size // 2),
        "delete": path.unlink,
    }[change]()
    assert_close(decoder.decode(prepared)[0], old, 0)
    with pytest.raises(j2k.ReadError, match="a.j2c.*(changed|No such file)"):
        decoder.decode(image)


def test_a_change_of_permissions_or_links_is_no_change(decoder, sample, tmp_path):
    path = tmp_path / "a.jp2"
    path.write_bytes(sample.data)
    image, status = decoder.open(path), path.stat()
    os.link(path, tmp_path / "backup")
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.chmod(0o400)
    sample.check(decoder.decode(image))


def test_an_image_outlives_a_change_of_folder(decoder, tmp_path, monkeypatch):
    pixels = encoders.pixels(np.random.default_rng(1), (900, 900, 3))
    (tmp_path / "a.j2c").write_bytes(encoders.ht(pixels))
    monkeypatch.chdir(tmp_path)
    images = [j2k.open("a.j2c"), j2k.open(encoders.ht(pixels))]
    monkeypatch.undo()
    images += pickle.loads(pickle.dumps(images))
    assert_close(decoder.decode(images), [pixels] * 4, 0)
