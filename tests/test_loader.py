import json
import signal
import sys
import threading
import time
from functools import partial

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from support.containers import picture
from support.encoders import classic, ht
from support.ranks import launch
from support.samples import assert_close

PIXELS = np.stack([picture((16, 24, 3), seed) for seed in range(11)])
FILES = [(ht if i % 2 else classic)(image) for i, image in enumerate(PIXELS)]


def spoiled(bad):
    """Labelled samples, of which those in `bad` are cut short or foreign."""
    return [
        {
            "image": (file[:-30], b"junk" * 9)[i % 2] if i in bad else file,
            "label": 10 * i,
        }
        for i, file in enumerate(FILES)
    ]


def indices(loader):
    return [batch["index"].tolist() for batch in loader]


def gathered(loader, key="image"):
    return np.concatenate([np.asarray(batch[key]) for batch in loader])


def workers():
    return [thread for thread in threading.enumerate() if "Loader" in thread.name]


def augment(sample, rng):
    y, x = rng.integers(8, size=2)
    options = {"region": (y, x, 8, 16), "flip": rng.random(2) < 0.5}
    return {"image": sample, "options": options, **options}


class Counting(j2k.Decoder):
    submitted = 0

    def submit(self, *arguments, **options):
        self.submitted += 1
        return super().submit(*arguments, **options)


@pytest.mark.fastest
@pytest.mark.parametrize("prefetch", [0, 1, 5])
def test_batches_in_order(decoder, prefetch):
    loader = j2k.Loader(FILES, 4, prefetch=prefetch, decoder=decoder)
    batches = list(loader)
    assert len(loader) == 3 and all(
        list(b) == ["image", "ok", "index"] for b in batches
    )
    assert indices(batches) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10]]
    assert gathered(batches, "ok").tolist() == [True] * 11
    assert_close(gathered(batches), PIXELS, 0)
    assert sum(decoder.stats()["images"].values()) == decoder.stats()["parses"] == 11


def test_drop_last_and_no_samples():
    loader = j2k.Loader(FILES, 4, drop_last=True)
    assert len(loader) == 2 and indices(loader) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    for errors in ("raise", "skip"):
        assert list(j2k.Loader([], 4, errors=errors)) == []


def test_other_keys_are_stacked():
    samples = [
        {"image": file, "label": i, "box": np.full(4, i / 2), "name": f"n{i}"}
        | {"lazy": mx.arange(3) + i, "path": None}
        for i, file in enumerate(FILES[:2])
    ]
    (batch,) = j2k.Loader(samples, 2)
    assert batch["label"].tolist() == [0, 1]
    assert batch["box"].dtype == mx.float32 and batch["box"][1].tolist() == [0.5] * 4
    assert batch["lazy"].tolist() == [[0, 1, 2], [1, 2, 3]]
    assert (batch["name"], batch["path"]) == (["n0", "n1"], [None, None])


def test_seed_and_epoch_fix_order_and_randomness():
    def epochs(count, start=0, batch_size=4, **settings):
        loader = j2k.Loader(
            FILES, batch_size, shuffle=True, transform=augment, **settings
        )
        loader.set_epoch(start)
        passes = [list(loader) for _ in range(count)]
        return [
            [gathered(batches, key).tolist() for key in ("index", "region", "flip")]
            for batches in passes
        ]

    three = epochs(3)
    assert all(sorted(order) == list(range(11)) for order, _, _ in three)
    assert len({tuple(order) for order, _, _ in three}) == 3
    assert len({str(sorted(zip(*epoch, strict=True))) for epoch in three}) == 3
    assert len({str(region) for region in three[0][1]}) > 5
    assert epochs(3, batch_size=3, prefetch=0) == three
    assert epochs(1, start=2, prefetch=4) == three[2:]
    assert epochs(1, seed=1) not in ([epoch] for epoch in three)


@pytest.mark.fastest
def test_transform_sets_each_image_s_options(decoder):
    settings = {"shuffle": True, "transform": augment, "decoder": decoder}
    for batch in j2k.Loader(FILES, 4, scale=0.5, layout="NCHW", **settings):
        columns = (batch[key].tolist() for key in ("index", "region", "flip", "image"))
        for index, (y, x, h, w), flip, got in zip(*columns, strict=True):
            crop = np.flip(PIXELS[index, y : y + h, x : x + w], np.flatnonzero(flip))
            assert_close(got, crop.transpose(2, 0, 1) / 2, 0)


def test_transform_may_edit_its_sample():
    def move(sample, rng):
        sample["options"]["offset"] += 1
        return sample

    samples = [{"image": FILES[0], "options": {"offset": 0}}]
    loader = j2k.Loader(samples, 1, transform=move)
    for _ in range(2):
        assert_close(gathered(loader), PIXELS[:1] + 1.0, 0)


@pytest.mark.parametrize("array", [list, np.array, mx.array])
@pytest.mark.parametrize("shared", [{}, {"scale": [3, 2, 1], "flip": (True, False)}])
def test_own_options_replace_the_shared(array, shared):
    own = [
        {},
        {"scale": 2.0, "clip": array([10, 200])},
        {"scale": array([1.0, 0.5, 0.25]), "offset": -1, "flip": array([False, True])},
        {"region": array([3, -2, 16, 24]), "color": "raw", "layers": 1},
        {"signed": True, "reduce": 0},
    ]
    samples = [{"image": FILES[i], "options": options} for i, options in enumerate(own)]
    expected = [
        j2k.decode(FILES[i], **shared | options, dtype=mx.float32)
        for i, options in enumerate(own)
    ]
    assert_close(gathered(j2k.Loader(samples, 5, **shared)), expected, 0)


@pytest.mark.parametrize("array", [list, np.array, mx.array])
def test_option_with_a_row_for_each_sample(array):
    regions = array([(i % 5, i, 8, 8) for i in range(11)])
    for batch in j2k.Loader(FILES, 4, shuffle=True, region=regions):
        expected = [PIXELS[i, i % 5 :, i:][:8, :8] for i in batch["index"].tolist()]
        assert_close(batch["image"], expected, 0)


def test_first_batch_fixes_the_dtype():
    deep = classic(picture((16, 24, 3), depth=12))
    batches = list(j2k.Loader([deep, *FILES], 1))
    assert {batch["image"].dtype for batch in batches} == {mx.uint16}
    assert_close(gathered(batches[1:]), PIXELS, 0)
    with pytest.raises(ValueError, match="Sample 1.*dtype cannot hold"):
        list(j2k.Loader([FILES[0], deep], 1))
    scaled = {"image": FILES[1], "options": {"scale": 0.1}}
    with pytest.raises(ValueError, match="Give the Loader a dtype"):
        list(j2k.Loader([FILES[0], scaled], 1))


def test_raise_comes_at_the_bad_batch():
    seen = []
    with pytest.raises(j2k.TruncatedError, match="Sample 8") as caught:
        for batch in j2k.Loader(spoiled({8, 9}), 4):
            seen += batch["index"].tolist()
    assert seen == list(range(8)) and list(caught.value.errors) == [8, 9]
    assert not workers()


@pytest.mark.fastest
@pytest.mark.parametrize("bad", [{2, 9}, {0, 1, 2, 3, 4, 5, 7}, {9, 10}])
def test_fill(decoder, bad):
    batches = list(j2k.Loader(spoiled(bad), 3, errors="fill", fill=7, decoder=decoder))
    expected = PIXELS.copy()
    expected[list(bad)] = 7
    assert {batch["image"].dtype for batch in batches} == {mx.uint8}
    assert_close(gathered(batches), expected, 0)
    assert gathered(batches, "ok").tolist() == [i not in bad for i in range(11)]
    assert gathered(batches, "label").tolist() == list(range(0, 110, 10))


@pytest.mark.fastest
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("bad", [set(), {1}, {0, 1, 2, 7}, {3, 4, 5, 9, 10}])
def test_skip_refills(decoder, bad, drop_last, caplog):
    settings = {"errors": "skip", "drop_last": drop_last, "decoder": decoder}
    batches = list(j2k.Loader(spoiled(bad), 3, **settings))
    good = [i for i in range(11) if i not in bad]
    good = good[: len(good) // 3 * 3] if drop_last else good
    assert indices(batches) == [good[at : at + 3] for at in range(0, len(good), 3)]
    assert_close(gathered(batches), PIXELS[good], 0)
    assert gathered(batches, "ok").all()
    assert gathered(batches, "label").tolist() == [10 * i for i in good]
    assert [record.args[0] for record in caplog.records] == sorted(bad)


@pytest.mark.parametrize("errors", ["fill", "skip"])
def test_only_bad_samples(errors):
    with pytest.raises(j2k.CorruptError, match="Every sample is bad"):
        list(j2k.Loader([b"junk" * 9] * 5, 2, errors=errors))


def test_bad_file_that_a_transform_opens(tmp_path):
    def middle(source, rng):
        height, width, _ = j2k.open(source).shape
        options = {"region": (height // 4, width // 4, 8, 8)}
        return {"image": source, "options": options, "height": height}

    samples = [FILES[0], tmp_path / "absent.jp2", FILES[2]]
    with pytest.raises(j2k.ReadError, match="Sample 1.*absent.jp2"):
        list(j2k.Loader(samples, 3, transform=middle))
    assert indices(j2k.Loader(samples, 3, transform=middle, errors="skip")) == [[0, 2]]
    (batch,) = j2k.Loader(samples, 3, transform=middle, errors="fill")
    assert batch["ok"].tolist() == [True, False, True]
    assert batch["height"].tolist() == [16, 0, 16]
    assert_close(batch["image"][::2], PIXELS[:3:2, 4:12, 6:14], 0)


def test_fault_in_a_transform_is_never_skipped():
    def transform(sample, rng):
        return sample if sample["label"] != 60 else 1 / 0

    seen = []
    with pytest.raises(ZeroDivisionError):
        for batch in j2k.Loader(spoiled(()), 3, transform=transform, errors="skip"):
            seen += batch["index"].tolist()
    assert seen == list(range(6)) and not workers()


def test_works_ahead_but_no_further():
    loaded, fourth = set(), threading.Event()

    def note(sample, rng):
        loaded.add((sample["label"] // 10, threading.current_thread().name))
        if len(loaded) == 4:
            fourth.set()
        return sample

    with Counting() as decoder:
        for _ in j2k.Loader(
            spoiled(()), 1, prefetch=2, transform=note, decoder=decoder
        ):
            assert decoder.submitted == 2  # this batch and the next
            assert fourth.wait(30)
            time.sleep(0.05)
            break
    assert sorted(index for index, _ in loaded) == [0, 1, 2, 3]
    assert all("Loader" in name for _, name in loaded)


def test_workers_never_call_mlx(monkeypatch):
    """Evaluating these lazy arrays on another thread would raise."""
    samples = [
        {"image": file, "label": mx.ones(2) * i, "options": {"offset": mx.ones(3) * i}}
        for i, file in enumerate(FILES)
    ]
    got = gathered(j2k.Loader(samples, 4, scale=mx.ones(3) * 2))
    assert_close(got, PIXELS * 2.0 + np.arange(11).reshape(-1, 1, 1, 1), 0)

    callers = set()

    def watched(function, *arguments, **options):
        callers.add(threading.current_thread())
        return function(*arguments, **options)

    for name in ("eval", "async_eval", "zeros", "full", "concatenate", "stack"):
        monkeypatch.setattr(mx, name, partial(watched, getattr(mx, name)))
    list(j2k.Loader(spoiled({1}), 4, errors="skip"))
    assert threading.current_thread() in callers
    assert not any("Loader" in thread.name for thread in callers)


@pytest.mark.parametrize("errors", ["raise", "skip"])
def test_break_leaves_no_thread(errors):
    for _ in j2k.Loader(FILES * 50, 4, errors=errors):
        assert workers()
        break
    assert not workers()


@pytest.mark.parametrize("waiting", [False, True])
def test_ctrl_c_leaves_no_thread(waiting):
    """It comes in the loop's body, or while the loop waits for slow workers."""
    calls = []

    def slow(sample, rng):
        calls.append(None)
        if waiting and len(calls) == 20:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.01 * waiting)
        return sample

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            for _ in j2k.Loader(FILES * 500, 1000 if waiting else 4, transform=slow):
                signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not workers() and len(calls) < 1000


@pytest.mark.parametrize(
    "arguments, settings, kind, message",
    [
        (("a.jp2", 2), {}, TypeError, "sequence of samples, got str"),
        ((iter(FILES), 2), {}, TypeError, "sequence of samples"),
        ((FILES, 0), {}, ValueError, "batch_size to be 1 or more, got 0"),
        ((FILES, 2.0), {}, TypeError, "batch_size to be an integer"),
        ((FILES, 2), {"prefetch": -1}, ValueError, "prefetch"),
        ((FILES, 2), {"errors": "ignore"}, ValueError, "got 'ignore'"),
        ((FILES, 2), {"reduce": [1, 1]}, ValueError, "a list of 11"),
        ((FILES, 2), {"num_workers": 4}, TypeError, "num_workers"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, settings, kind, message):
    with pytest.raises(kind, match=message):
        j2k.Loader(*arguments, **settings)


@pytest.mark.parametrize(
    "sample, message",
    [
        ((FILES[0], 3), "sample 1 to be a source or a dict"),
        ({"img": FILES[0]}, r"sample 1 to have the key 'image', got \['img'\]"),
        ({"image": FILES[0], "options": {"size": (8, 8)}}, "got 'size'"),
        ({"image": FILES[0], "options": (1, 2)}, "options of sample 1 in a dict"),
        ({"image": FILES[0]}, "Only some samples have the key 'label'"),
        ({"image": FILES[0], "label": [1, 2]}, "Cannot stack the key 'label'"),
        ({"image": FILES[0], "label": 1, "index": 1}, "'index' is the Loader's"),
        ({"image": classic(PIXELS[0, :9].copy()), "label": 1}, "size"),
    ],
)
def test_bad_samples_are_named(sample, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(j2k.Loader([{"image": FILES[0], "label": 0}, sample], 2, errors="skip"))


@pytest.mark.parametrize("errors, bad", [("raise", []), ("skip", [b"junk"] * 2)])
def test_an_odd_shape_is_named_by_its_sample(errors, bad):
    """Within a batch, or where skipping joins two."""
    samples = [*FILES[:4], *bad, classic(PIXELS[0, :9].copy())]
    with pytest.raises(ValueError, match=rf"\(9, 24, 3\) at sample {len(samples) - 1}"):
        list(j2k.Loader(samples, 3, errors=errors))


class Rank:
    def __init__(self, rank, size):
        self.rank, self.size = lambda: rank, lambda: size


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("ranks, batch_size", [(2, 5), (2, 1), (3, 2), (4, 3)])
def test_ranks_share_out_the_samples(ranks, batch_size, drop_last):
    settings = {"shuffle": True, "drop_last": drop_last}
    loaders = [
        j2k.Loader(FILES, batch_size, group=Rank(rank, ranks), **settings)
        for rank in range(ranks)
    ]
    shares = [indices(loader) for loader in loaders]
    assert {len(each) for each in shares + loaders} == {len(loaders[0])}
    seen = [index for share in shares for batch in share for index in batch]
    assert len(seen) == len(set(seen)) > 11 - ranks * (batch_size if drop_last else 1)


@pytest.mark.parametrize(
    "bad, drop_last, expected",
    [
        ({2}, False, [[0, 4], [6, 8], [10]]),
        ({2, 4}, False, [[0, 6], [8, 10], [0, 6]]),
        ({2, 4}, True, [[0, 6], [8, 10]]),
        ({2, 4, 6}, True, [[0, 8], [10, 0]]),
    ],
)
def test_rank_that_skips_keeps_in_step(bad, drop_last, expected):
    settings = {"errors": "skip", "drop_last": drop_last, "group": Rank(0, 2)}
    assert indices(j2k.Loader(spoiled(bad), 2, **settings)) == expected


def test_two_real_ranks(tmp_path):
    printed = launch(__file__, tmp_path)
    assert len(list(tmp_path.iterdir())) == 2, printed
    first, second = (json.loads((tmp_path / str(rank)).read_text()) for rank in (0, 1))
    assert first["fill"] == [[0, 2], [4, 6], [8, 10]]
    assert second["fill"] == [[1, 3], [5, 7], [9]]
    assert first["skip"] == [[2, 6], [10, 2], [6, 10]]
    assert second["skip"] == second["fill"]
    for key in ("epoch 0", "epoch 1"):
        assert sorted(sum(first[key] + second[key], [])) == list(range(11))
    assert first["epoch 0"] != first["epoch 1"]
    assert first["total"] == second["total"] == 2 * PIXELS.sum()


def run_rank(folder):
    group = mx.distributed.init(backend="ring", strict=True)
    report = {"total": 0}
    for errors in ("fill", "skip"):
        loader = j2k.Loader(spoiled({0, 4, 8}), 2, errors=errors, group=group)
        report[errors] = indices(loader)
    loader = j2k.Loader(FILES, 2, shuffle=True, group=group)
    for epoch in range(2):
        batches = list(loader)
        report[f"epoch {epoch}"] = indices(batches)
        for batch in batches:
            total = batch["image"].astype(mx.int32).sum()
            report["total"] += mx.distributed.all_sum(total, group=group).item()
    with open(f"{folder}/{group.rank()}", "w") as file:
        json.dump(report, file)


if __name__ == "__main__":
    run_rank(sys.argv[1])
