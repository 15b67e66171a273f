"""The Loader's work on whole batches: transforms, slices, masks and resuming."""

import io
import sys
import threading
import tracemalloc
from collections import Counter
from types import SimpleNamespace

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from mlx_j2k._loader.reader import Columns
from support.containers import picture
from support.encoders import classic
from support.samples import assert_close
from test_loader import FILES, PIXELS, Counting, gathered, indices, spoiled

JUNK = b"junk" * 9


def crop(indices, shapes, rng):
    corners = rng.integers(shapes - 8 + 1)
    regions = np.hstack([corners, np.full_like(corners, 8)])
    return {"region": regions, "flip": rng.random((len(indices), 2)) < 0.5}


class Recorded:
    """`crop`, which can then do to pixels what it chose for their sample."""

    def __init__(self):
        self.chosen, self.shapes = {}, {}

    def __call__(self, indices, shapes, rng):
        options = crop(indices, shapes, rng)
        for slot, index in enumerate(indices.tolist()):
            self.shapes[index] = shapes[slot].tolist()
            self.chosen[index] = [options[k][slot].tolist() for k in ("region", "flip")]
        return options

    def apply(self, index, pixels):
        (y, x, h, w), flip = self.chosen[index]
        return np.flip(pixels[..., y : y + h, x : x + w, :], np.flatnonzero(flip) - 3)


@pytest.mark.parametrize(
    "group, order, numbers",
    [
        (
            None,
            [9, 8, 7, 1, 3, 10, 0, 4, 2, 6, 5],
            [732, 954, 467, 28, 254, 468, 247, 682, 968, 383, 673],
        ),
        ((1, 2), [8, 1, 10, 4, 6], [954, 28, 468, 682, 383]),
    ],
)
def test_order_and_random_numbers_are_those_of_the_first_release(group, order, numbers):
    def draw(sample, rng):
        return {"image": sample, "number": rng.integers(1000)}

    loader = j2k.Loader(FILES, 4, shuffle=True, seed=5, group=group, transform=draw)
    loader.set_epoch(3)
    batches = list(loader)
    assert gathered(batches, "index").tolist() == order
    assert gathered(batches, "number").tolist() == numbers
    assert batches[0]["index"].dtype == mx.int32


@pytest.mark.fastest
def test_batch_transform_gets_each_shape_and_sets_each_option(decoder, tmp_path):
    images = [picture((9 + i, 30 - i, 3), i) for i in range(8)]
    sources = [classic(image) for image in images]
    (tmp_path / "1.j2k").write_bytes(sources[1])
    sources[1:4] = tmp_path / "1.j2k", j2k.open(sources[2]), io.BytesIO(sources[3])
    sources[6] = mx.array(np.frombuffer(sources[6], np.uint8))
    recorded = Recorded()
    settings = {"shuffle": True, "batch_transform": recorded, "decoder": decoder}
    batches = list(j2k.Loader(sources, 3, region=(0, 0, 2, 2), **settings))
    assert recorded.shapes == {i: [9 + i, 30 - i] for i in range(8)}
    order = gathered(batches, "index").tolist()
    assert_close(gathered(batches), [recorded.apply(i, images[i]) for i in order], 0)


def test_seed_epoch_and_batch_fix_its_randomness():
    def numbers(epoch=0, **settings):
        drawn = {}

        def draw(indices, shapes, rng):
            drawn[int(indices[0])] = rng.random()
            return {}

        loader = j2k.Loader(FILES, 2, batch_transform=draw, **settings)
        loader.set_epoch(epoch)
        list(loader)
        return [drawn[first] for first in sorted(drawn)]

    assert numbers() == numbers(prefetch=0)
    others = numbers() + numbers(1) + numbers(seed=1)
    assert len(set(others)) == 18
    assert not set(numbers(group=(0, 2))) & set(numbers(group=(1, 2)))


@pytest.mark.parametrize("errors", ["fill", "skip"])
def test_batch_transform_never_sees_a_bad_file_s_shape(errors):
    samples = [JUNK, JUNK, JUNK, *FILES[3:7], "absent.jp2"]
    recorded = Recorded()
    batches = list(j2k.Loader(samples, 2, batch_transform=recorded, errors=errors))
    assert set(map(tuple, recorded.shapes.values())) == {(16, 24)}
    ok = gathered(batches, "ok")
    assert gathered(batches, "index")[ok].tolist() == [3, 4, 5, 6]
    expected = [recorded.apply(i, PIXELS[i]) for i in range(3, 7)]
    assert_close(gathered(batches)[ok], expected, 0)


@pytest.mark.parametrize(
    "returned, message",
    [
        (None, "batch_transform to return a dict of options, got NoneType"),
        ({"size": (8, 8)}, "batch_transform's options among .* got 'size'"),
        ({"flip": np.ones((3, 2), bool)}, r"flip .* of shape \(4, 2\)"),
    ],
)
def test_what_batch_transform_returns_is_checked(returned, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(j2k.Loader(FILES, 4, batch_transform=lambda *_: returned, errors="skip"))


def python_calls(loader):
    """Of Python functions, on all threads, in an epoch after the first."""
    list(loader)
    calls = Counter()

    def count(frame, event, argument):
        calls[event] += 1

    threading.setprofile(count)
    sys.setprofile(count)
    try:
        list(loader)
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    return calls["call"]


@pytest.mark.parametrize("kind", ["bytes", "dicts", "regions", "crops", "patches"])
def test_no_python_function_is_called_for_each_sample(kind):
    def loader(size):
        samples, settings = [FILES[0]] * 2 * size, {}
        if kind == "dicts":
            samples = [{"image": file, "label": 1, "name": "a"} for file in samples]
        elif kind == "regions":
            samples = [j2k.open(FILES[0])] * 2 * size
            regions = np.tile([1, 2, 3, 4], (2 * size, 1))
            settings = {"region": regions, "layers": np.ones(2 * size, int)}
        elif kind == "crops":
            settings = {"batch_transform": crop}
        elif kind == "patches":
            samples, settings = Patches(2 * size), {"batch_transform": crop}
        return j2k.Loader(samples, size, shuffle=True, **settings)

    assert python_calls(loader(400)) < python_calls(loader(4)) + 200


def test_rows_are_checked_at_once_but_not_copied():
    count = 1 << 20
    regions, samples = np.tile([0, 0, 8, 8], (count, 1)), [FILES[0]] * count
    tracemalloc.start()
    try:
        batch = next(iter(j2k.Loader(samples, 4, region=regions, shuffle=True)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert batch["image"].shape == (4, 8, 8, 3) and peak < regions.nbytes / 2
    regions[count // 2, 3] = 0
    with pytest.raises(ValueError, match="region to be of positive size"):
        j2k.Loader(samples, 4, region=regions)


def test_factors_by_channel_may_have_leading_axes():
    own = {"scale": np.full((1, 1, 3), 2.0)}
    samples = [{"image": FILES[0], "options": own}, {"image": FILES[1]}]
    got = gathered(j2k.Loader(samples, 2, scale=[[1, 2, 3]]))
    assert_close(got, [PIXELS[0] * 2.0, PIXELS[1] * [1, 2, 3]], 0)


def test_rows_may_be_none():
    assert_close(gathered(j2k.Loader(FILES, 4, region=[None] * 11)), PIXELS, 0)


@pytest.mark.parametrize("prefetch, most", [(3, 2), (None, 5)])
def test_several_batches_are_in_flight(prefetch, most):
    with Counting() as decoder:
        loader, flying = (
            j2k.Loader(FILES * 2, 1, prefetch=prefetch, decoder=decoder),
            [],
        )
        for passed, _ in enumerate(loader, 1):
            flying.append(decoder.submitted - passed)
            threading.Event().wait(0.02)  # as a model would
    assert 1 < max(flying) <= most


def test_on_cuda_a_slow_loop_s_batches_are_launched_together(monkeypatch):
    on_cuda = SimpleNamespace(gpu_backend=lambda: "cuda")
    monkeypatch.setattr("mlx_j2k._loader.pipeline._devices", on_cuda)
    samples, submitted, seen = FILES * 2, [], []
    with Counting() as decoder:
        for batch in j2k.Loader(samples, 1, decoder=decoder):
            submitted.append(decoder.submitted)
            seen += batch["index"].tolist()
            threading.Event().wait(0.02)  # as a model would
    assert seen == list(range(len(samples)))
    # Nothing is launched while an earlier batch is waiting for the loop.
    for passed in range(2, len(samples)):
        waiting = submitted[passed - 1] - passed - 1
        assert waiting <= 0 or submitted[passed] == submitted[passed - 1]


def test_changing_one_batch_s_ok_leaves_the_next():
    for batch in j2k.Loader(FILES, 2):
        assert batch["ok"].all()
        batch["ok"][0] = False


# Ranks, and resuming


def test_ranks_by_numbers():
    assert indices(j2k.Loader(FILES, 2, group=(1, 3))) == [[1, 4], [7, 10]]


@pytest.mark.parametrize("errors", ["fill", "skip"])
@pytest.mark.parametrize("settings", [{}, {"drop_last": True}, {"group": (1, 2)}])
def test_resuming_from_each_position_gives_the_rest_unread(errors, settings):
    read = []

    class Samples(list):
        def __getitem__(self, index):
            read.append(index)
            return super().__getitem__(index)

    def loader(start):
        samples = Samples(spoiled({2, 12} if "group" in settings else {2, 7}))
        made = j2k.Loader(samples, 2, shuffle=True, errors=errors, **settings)
        made.set_epoch(4, start=start)
        assert made.position == start
        return made

    first = loader(0)
    steps = [(batch["index"].tolist(), first.position) for batch in first]
    for done, (_, position) in enumerate(steps, 1):
        read.clear()
        resumed = loader(position)
        rest = [(batch["index"].tolist(), resumed.position) for batch in resumed]
        assert rest == steps[done:]
        if len(rest) > 1:  # or else a lone bad sample may need another's shape
            assert not set(read) & {i for batch, _ in steps[:done] for i in batch}
    assert len(indices(resumed)) >= len(resumed) - 1  # The next epoch is whole.


def test_position_counts_skipped_samples_and_starts_over():
    loader = j2k.Loader(spoiled({1, 10}), 3, errors="skip")
    for _ in range(2):
        assert [loader.position for _ in loader] == [4, 7, 10]
        assert loader.position == 11


def test_resuming_repeats_batch_transform_s_numbers():
    loader = j2k.Loader(FILES, 3, shuffle=True, batch_transform=crop)
    whole = gathered(loader)
    loader.set_epoch(0, start=6)
    assert_close(gathered(loader), whole[6:], 0)
    loader.set_epoch(0, start=7)
    assert [len(batch) for batch in indices(loader)] == [3, 1]


@pytest.mark.parametrize("errors, expected", [("fill", [[10]]), ("skip", [])])
def test_resuming_at_a_bad_last_sample(errors, expected):
    loader = j2k.Loader(spoiled({10}), 5, errors=errors)
    loader.set_epoch(0, start=10)
    assert indices(loader) == expected


@pytest.mark.parametrize("start", range(7))
def test_ranks_that_resume_keep_in_step(start):
    counts = set()
    for rank in range(2):
        loader = j2k.Loader(spoiled({6, 8, 10}), 2, errors="skip", group=(rank, 2))
        loader.set_epoch(0, start=start)
        counts.add(len(indices(loader)))
    assert len(counts) == 1


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"group": (2, 2)}, "group's size to be 3 or more, got 2"),
        ({"group": (-1, 2)}, "group's rank to be 0 or more"),
        ({"group": 2}, r"\(rank, size\), got 2"),
        ({"shape": (8, 8)}, r"shape to be \(H, W, C\)"),
        ({"shape": (8, 8, 0)}, "each side of shape to be 1 or more"),
        ({"shape": (8, 8, 3), "size": (4, 4)}, "no image has the shape"),
        ({"masks": ["image"]}, "'image' cannot be a mask's"),
    ],
)
def test_bad_arguments(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        j2k.Loader(FILES, 2, **settings)


def test_start_past_the_epoch():
    with pytest.raises(ValueError, match="start to be at most 6"):
        j2k.Loader(FILES, 2, group=(0, 2)).set_epoch(0, start=7)


# Slices


VOLUMES = [{"image": FILES[i : i + 3], "label": i} for i in range(0, 9, 2)]


@pytest.mark.fastest
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_slices_share_their_sample_s_options(decoder, layout):
    recorded = Recorded()
    scales = np.arange(1.0, 6)[:, None]
    settings = {"batch_transform": recorded, "layout": layout, "decoder": decoder}
    got = gathered(j2k.Loader(VOLUMES, 2, scale=scales, **settings))
    expected = [recorded.apply(i, PIXELS[2 * i :][:3]) * (i + 1.0) for i in range(5)]
    assert_close(got, np.moveaxis(expected, 4, 2 if layout == "NCHW" else 4), 0)


def test_a_bad_slice_fails_its_sample():
    samples = [*VOLUMES[:3], {"image": (FILES[0], JUNK, FILES[2]), "label": 9}]
    with pytest.raises(j2k.CorruptError, match="Sample 3: In slice 1"):
        list(j2k.Loader(samples, 2))
    assert indices(j2k.Loader(samples, 2, errors="skip")) == [[0, 1], [2]]
    _, batch = j2k.Loader(samples, 2, errors="fill", fill=7)
    assert batch["ok"].tolist() == [True, False]
    assert_close(batch["image"], [PIXELS[4:7], np.full_like(PIXELS[:3], 7)], 0)


@pytest.mark.parametrize("odd", [FILES[:2], FILES[0], []])
def test_another_depth(odd):
    samples = [VOLUMES[0], {"image": odd, "label": 1}]
    with pytest.raises(ValueError, match="'image' of sample 1"):
        list(j2k.Loader(samples, 2, errors="skip"))
    assert indices(j2k.Loader(samples, 2, errors="skip", shape=(3, 16, 24, 3))) == [[0]]


# A data set that gives whole batches


class Patches:
    """Patch i is 12 x 12 pixels of the first image, from column i % 12."""

    _loader_options = {"size": (8, 8), "reduce": "auto"}

    def __init__(self, count):
        self.count, self.image = count, j2k.open(FILES[0])

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        options = {"region": (2, index % 12, 12, 12)}
        return {"image": self.image, "options": options, "column": index % 12}

    def _columns(self, indices, stop):
        regions = np.outer(indices % 12, [0, 1, 0, 0]) + [2, 0, 12, 12]
        images = [self.image] * len(indices)
        return Columns(images, {"region": regions}, {"column": indices % 12})


@pytest.mark.parametrize("size", [None, (3, 5)])
def test_columns_equal_samples(size):
    columns = list(j2k.Loader(Patches(7), 3, size=size))
    samples = list(j2k.Loader(Patches(7), 3, size=size, transform=lambda s, _: s))
    assert columns[0]["image"].shape == (3, *(size or (8, 8)), 3)
    for key in ("image", "column"):
        assert_close(gathered(columns, key), gathered(samples, key), 0)


@pytest.mark.parametrize("transform", [None, lambda sample, rng: sample])
def test_regions_are_relative_to_the_patch(transform):
    recorded = Recorded()
    loader = j2k.Loader(Patches(7), 3, batch_transform=recorded, transform=transform)
    got = gathered(loader)
    assert recorded.shapes == {i: [12, 12] for i in range(7)}
    assert_close(got, [recorded.apply(i, PIXELS[0, 2:, i:]) for i in range(7)], 0)


def test_a_subclass_s_own_samples_are_used():
    class Labelled(Patches):
        def __getitem__(self, index):
            return super().__getitem__(index) | {"label": -index}

    assert gathered(j2k.Loader(Labelled(3), 2), "label").tolist() == [0, -1, -2]


def test_a_small_file_is_read_once_for_its_shape_and_its_pixels(tmp_path):
    paths = [tmp_path / f"{i}.j2k" for i in range(len(FILES))]
    for path, file in zip(paths, FILES, strict=True):
        path.write_bytes(file)

    def remove_them(indices, shapes, rng):
        for index in indices:
            paths[index].unlink()
        return {}

    decoder = j2k.Decoder()
    (batch,) = j2k.Loader(
        paths, len(paths), batch_transform=remove_them, dtype=mx.uint8, decoder=decoder
    )
    assert np.array_equal(batch["image"], PIXELS)
    assert decoder.stats()["reads"] == len(paths)
