"""Under `errors="fill"` or `"skip"`, no one file ends a Loader's epoch."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from support.containers import picture
from support.damage import mutate
from support.encoders import classic
from support.samples import assert_close
from test_loader import FILES, PIXELS, gathered, indices

JUNK = b"junk" * 9
ODD = {
    "grey": classic(picture((16, 24, 1))),
    "alpha": classic(picture((16, 24, 4))),
    "deep": classic(picture((16, 24, 3), depth=12)),
    "signed": classic(picture((16, 24, 3), signed=True)),
    "small": classic(picture((3, 5, 3))),
    "deep and grey": classic(picture((16, 24, 1), depth=16)),
    "junk": JUNK,
}


def opened(sample, rng):
    image = j2k.open(sample["file"])
    return {"image": image, "label": sample["label"], "means": np.ones(image.shape[2])}


def check_epoch(odd, at, batch_size, **settings):
    """Every other sample comes, whole and with its label, in arrays of one type."""
    files = [*FILES[:at], odd, *FILES[at + 1 :]]
    key = "file" if "transform" in settings else "image"
    samples = [{key: file, "label": i} for i, file in enumerate(files)]
    batches = list(j2k.Loader(samples, batch_size, fill=255, **settings))
    order = gathered(batches, "index")
    assert order[order != at].tolist() == [i for i in range(11) if i != at]
    assert gathered(batches, "ok")[order != at].all()
    assert gathered(batches, "label").tolist() == order.tolist()
    assert_close(gathered(batches)[order != at], np.delete(PIXELS, at, 0), 0)
    assert len({batch["image"].dtype for batch in batches}) == 1
    return batches


@pytest.mark.parametrize("errors", ["fill", "skip"])
@pytest.mark.parametrize("fixed", [{"shape": (16, 24, 3)}, {"size": (16, 24)}], ids=str)
@pytest.mark.parametrize("kind", ODD)
def test_one_odd_file(kind, fixed, errors):
    for at, batch_size in (0, 2), (1, 2), (5, 4), (10, 5):
        check_epoch(ODD[kind], at, batch_size, errors=errors, **fixed)
    check_epoch(ODD[kind], 0, 2, errors=errors, transform=opened, **fixed)
    if "shape" in fixed:
        check_epoch(ODD[kind], 0, 1, errors=errors, prefetch=0, **fixed)
        check_epoch(ODD[kind], 0, 1, errors=errors, transform=opened, **fixed)


@pytest.mark.fastest
@pytest.mark.parametrize("fixed", [{"shape": (16, 24, 3)}, {"size": (16, 24)}], ids=str)
def test_one_damaged_header(decoder, fixed):
    rng = np.random.default_rng(0)
    for turn in range(60):
        file = FILES[turn % 2]
        odd = bytes(mutate(file[:80], rng)) + file[80:]
        errors = ("fill", "skip")[turn // 2 % 2]
        check_epoch(odd, turn % 11, 3, errors=errors, decoder=decoder, **fixed)


@pytest.mark.parametrize("odd", [(1, 1, 3), (16, 24, 4)])
@pytest.mark.parametrize("at, batch_size", [(0, 2), (10, 5), (4, 1)])
def test_impossible_options_from_an_odd_file(odd, at, batch_size):
    def transform(sample, rng):
        image = j2k.open(sample["file"])
        height, width, channels = image.shape
        region = (0, 0, height // 2 * 2, width // 2 * 2)
        options = {"region": region, "scale": np.ones(channels)}
        return {"image": image, "options": options, "label": sample["label"]}

    settings = {"transform": transform, "shape": (16, 24, 3), "errors": "fill"}
    batches = check_epoch(classic(picture(odd)), at, batch_size, **settings)
    assert not gathered(batches, "ok")[at]


def test_impossible_options_for_a_whole_batch_are_raised():
    def empty(indices, shapes, rng):
        return {"region": np.zeros((len(indices), 4), int)}

    with pytest.raises(ValueError, match="region to be of positive size") as caught:
        list(j2k.Loader(FILES, 4, batch_transform=empty, size=(8, 8), errors="skip"))
    assert not isinstance(caught.value, j2k.DecodeError)


@pytest.mark.parametrize("shape", [None, (16, 24, 3)])
def test_a_file_for_which_the_back_end_refuses_the_batch(monkeypatch, shape):
    monkeypatch.setattr(j2k._devices, "host_memory", lambda: 20_000)
    samples = [FILES[0], classic(picture((128, 128, 3))), FILES[2]]
    with j2k.Decoder("cpu", mx.cpu) as decoder:
        loader = j2k.Loader(samples, 3, errors="skip", shape=shape, decoder=decoder)
        assert indices(loader) == [[0, 2]]
        with pytest.raises(j2k.LimitError):
            list(j2k.Loader(samples[1:2], 3, decoder=decoder))
        with pytest.raises(j2k.LimitError):  # No one file is to blame.
            list(j2k.Loader(FILES * 2, 22, errors="skip", shape=shape, decoder=decoder))


def test_shape_makes_any_other_a_bad_sample():
    samples = [FILES[0], io.BytesIO(FILES[1]), ODD["small"]]
    with pytest.raises(ValueError, match=r"sample 2\. .*Loader\(shape=\)") as caught:
        list(j2k.Loader([*FILES[:2], ODD["small"]], 3, errors="fill"))
    assert not isinstance(caught.value, j2k.DecodeError)
    settings = {"shape": (16, 24, 3), "layout": "NCHW", "dtype": mx.uint8}
    (batch,) = j2k.Loader(samples, 3, errors="fill", **settings)
    assert batch["ok"].tolist() == [True, True, False] and not batch["image"][2].any()
    assert_close(batch["image"][:2], PIXELS[:2].transpose(0, 3, 1, 2), 0)
    message = r"Sample 1: It comes to \(3, 5, 3\), but shape is \(16, 24, 3\)"
    with pytest.raises(j2k.UnsupportedError, match=message):
        list(j2k.Loader(samples[::2], 2, **settings))


def test_a_shallow_first_file_does_not_fail_the_rest():
    deep = picture((16, 24, 3), depth=12)
    samples = [FILES[0], JUNK, *[classic(deep)] * 4]
    for batch_size in 1, 2:
        loader = j2k.Loader(samples, batch_size, errors="skip", fill=4095)
        assert_close(gathered(loader), [PIXELS[0], *[deep] * 4], 0)


def test_a_fill_that_no_file_s_type_holds_is_still_refused():
    with pytest.raises(ValueError, match="fill"):
        list(j2k.Loader(FILES, 2, errors="skip", fill=256))


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.int64, mx.float64], ids=str)
def test_bad_first_batches_borrow_the_form_of_a_later_one(dtype):
    def transform(sample, rng):
        image, name = j2k.open(sample["file"]), sample["pet"]
        return {"image": image, "pet": ["cat", "dog"].index(name), "name": name}

    samples = [{"file": file, "pet": "dog"} for file in [JUNK] * 5 + FILES[:2]]
    settings = {"transform": transform, "fill": 3, "dtype": dtype}
    batches = list(j2k.Loader(samples, 2, errors="fill", **settings))
    assert all(list(b) == ["image", "ok", "index", "pet", "name"] for b in batches)
    assert gathered(batches, "pet").tolist() == [0] * 5 + [1] * 2
    assert sum((batch["name"] for batch in batches), []) == [None] * 5 + ["dog"] * 2
    assert batches[0]["image"].dtype == dtype
    assert batches[0]["image"].tolist() == np.full_like(PIXELS[:2], 3).tolist()
    assert indices(j2k.Loader(samples, 2, errors="skip", **settings)) == [[5, 6]]


@pytest.mark.parametrize("errors", ["fill", "skip"])
def test_batches_work_in_another_thread(errors):
    files = [FILES[0], JUNK, JUNK, JUNK, *FILES[1:4]]
    with ThreadPoolExecutor(1) as producer:

        def produce():
            samples = [{"image": [file], "label": mx.ones(2)} for file in files]
            return list(j2k.Loader(samples, 2, errors=errors))

        batches = producer.submit(produce).result()
    assert sum(batch["image"].sum().item() for batch in batches) == PIXELS[:4].sum()
    assert all(batch["label"].all().item() for batch in batches)


def test_threads_at_exit(tmp_path):
    """One pass starts after the main thread ends, and another is never finished."""
    (tmp_path / "a.j2k").write_bytes(FILES[0])
    code = """
import sys, threading, mlx_j2k as j2k
left = iter(j2k.Loader([sys.argv[1]] * 800, 2))
next(left)
def train():
    threading.main_thread().join()
    print(len(list(j2k.Loader([sys.argv[1]] * 8, 2))))
threading.Thread(target=train).start()
"""
    command = [sys.executable, "-c", code, tmp_path / "a.j2k"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "4\n", "")


def test_lists_of_strings_come_as_lists():
    tags = [["forest"], ["forest", "water"], []]
    (batch,) = j2k.Loader([{"image": FILES[0], "tags": each} for each in tags], 3)
    assert batch["tags"] == tags


@pytest.mark.parametrize("regions", [[], np.zeros((0, 4), int)], ids=["list", "array"])
def test_a_slide_with_no_patches_gives_no_batches(regions):
    assert list(j2k.Loader([], 8, region=regions, flip=(True, False))) == []
