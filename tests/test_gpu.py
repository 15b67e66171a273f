"""The launch code, on a real GPU or else with Metal's source run on the host."""

import re
from unittest import mock

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from mlx_j2k._gpu.flights import MOST_FLIGHTS
from mlx_j2k._gpu.launches import BUDGETS, Budget
from support import damage, encoders, features
from support.gpu import GPU, working_gpu
from support.samples import Written
from support.writer.spec import HT

SUBSAMPLED = features.spec(components=features.YCC_420, levels=5, style=64)


@pytest.fixture(params=[GPU or "metal_on_the_host"])
def gpu():
    """The name of a GPU back end that works for the length of the test."""
    with working_gpu() as name:
        yield name


def image(seed, height, width, channels=3):
    return encoders.pixels(np.random.default_rng(seed), (height, width, channels))


def files(*shapes, coder=encoders.ht):
    return [bytes(coder(image(i, *shape))) for i, shape in enumerate(shapes)]


def assert_same(got, expected):
    assert got.errors.keys() == expected.errors.keys()
    for ours, theirs in zip(got.groups, expected.groups, strict=True):
        assert ours.indices == theirs.indices
        assert np.array_equal(ours.array, theirs.array)


def change(decoder, name, batch, **options):
    before = decoder.stats()[name]
    decoder.submit(batch, **options).wait()
    return decoder.stats()[name] - before


def test_launches_do_not_grow_with_the_batch_or_its_variety(gpu):
    decoder = j2k.Decoder(gpu)
    (one,) = files((64, 64))
    ragged = files((64, 64), (33, 90), (70, 41, 1), (1, 50), (40, 40, 4))
    ragged.append(bytes(encoders.ht(image(0, 300, 200), resolutions=8)))
    ragged.append(bytes(encoders.ht(image(0, 50, 60), lossless=False)))
    ragged.append(features.Written("420", SUBSAMPLED).data)
    launches = change(decoder, "launches", [one])
    assert change(decoder, "launches", [one] * 40) == launches
    assert change(decoder, "launches", ragged) == launches
    assert decoder.stats()["images"] == {"cpu": 0, "metal": 0, "cuda": 0, gpu: 49}


def test_a_hundred_batches_have_a_bounded_number_in_flight(gpu):
    decoder, batches = j2k.Decoder(gpu), [files((8, 9 + i)) for i in range(3)]
    pending = []
    for i in range(100 if GPU else 20):
        pending.append(decoder.submit(batches[i % 3]))
        decoder.submit(batches[0])  # and dropped
        flying = [
            flight for flight in decoder._resources.flights if not flight.has_landed
        ]
        assert len(flying) <= MOST_FLIGHTS
    for i, each in enumerate(pending):
        assert np.array_equal(each.wait().array[0], image(0, 8, 9 + i % 3))


def test_parts_wait_for_room_in_the_budget(gpu):
    decoder, batch = j2k.Decoder(gpu), files((20, 20))
    with mock.patch.object(decoder._backend.launcher().flights, "_budget", 1):
        pending = [decoder.submit(batch) for _ in range(3)]
        assert sum(not flight.has_landed for flight in decoder._resources.flights) == 1
    assert all(np.array_equal(p.wait().array[0], image(0, 20, 20)) for p in pending)


def test_kernels_are_cached_by_stage_and_arguments(gpu):
    decoder = j2k.Decoder(gpu)
    decoder.warmup(files((64, 64)))
    others = files((200, 31), (1, 1), (5, 300, 1))
    assert change(decoder, "kernel_misses", others, region=(-3, 0, 9, 9)) == 0
    assert change(decoder, "kernel_misses", others, dtype=mx.float16) == 0
    kernel = j2k.KernelOptions([("COLUMNS", 4)])
    assert change(decoder, "kernel_misses", others, kernel=kernel) == 1
    decoder.trim()
    assert change(decoder, "kernel_misses", others) == 0
    decoder.clear_cache()
    assert change(decoder, "kernel_misses", others) >= 3
    stats = decoder.stats()
    assert stats["kernel_hits"] + stats["kernel_misses"] == stats["launches"]


def test_template_arguments_reach_the_source_in_order(gpu, capfd):
    batch = files((20, 20))
    pairs = [("PACKED", True), ("COLUMNS", 4), ("PACKED", False)]
    decoder = j2k.Decoder(gpu, kernel=j2k.KernelOptions(pairs, verbose=True))
    decoder.decode(batch)
    source = capfd.readouterr().out
    assert re.search(r"template <[^\n]*int COLUMNS, bool PACKED>", source)
    assert re.search(r", 4, (0|false)>", source)
    decoder.decode(batch, kernel=j2k.KernelOptions())
    assert capfd.readouterr().out == ""


OTHER_ARGUMENTS = [
    ("GROUP", 32),
    ("COLUMNS", 4),
    ("PACKED", False),
    ("NARROW", mx.int32),
]


@pytest.mark.parametrize(
    "kernel",
    [
        j2k.KernelOptions(OTHER_ARGUMENTS),
        j2k.KernelOptions(init_value=0),
        j2k.KernelOptions(init_value=0x7FC07F80),  # a NaN, and large as integers
    ],
)
def test_kernel_options_never_change_a_pixel(gpu, reference, kernel):
    decoder = j2k.Decoder(gpu)
    # Alone, the first has 16-bit coefficients.
    for batch in files((70, 90)), [s.data for s in features.mixtures(12)]:
        for options in {}, {"region": (-2, 3, 20, 21), "flip": (True, True)}:
            got = decoder.submit(batch, kernel=kernel, **options).wait()
            assert_same(got, reference.submit(batch, **options).wait())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layout": "NCHW", "flip": (True, False), "dtype": mx.int16},
        {"region": (-5, 3, 90, 40), "fill": 7},
        {"size": (37, 23), "dtype": mx.float32, "flip": (True, True)},
        {"size": (150, 20), "region": (-9, 0, 70, 50), "layout": "NCHW"},
    ],
)
def test_splitting_a_batch_changes_nothing(gpu, options):
    batch = [*files((101, 67), (20, 20), (20, 20)), b"bad"]
    batch += files((101, 67), (20, 20), coder=encoders.classic)
    decoder = j2k.Decoder(gpu)
    whole = decoder.submit(batch, **options).wait()
    launches = decoder.stats()["launches"]
    with mock.patch.dict(BUDGETS, {gpu: Budget(5000, 80_000, 2**20, 2**20)}):
        assert_same(decoder.submit(batch, **options).wait(), whole)
    assert decoder.stats()["launches"] > 4 * launches


def test_an_error_that_only_a_kernel_sees_has_its_index(gpu, reference):
    good, other = files((20, 20), (64, 64))
    # The last two bytes of a cleanup segment give the length of its suffix.
    bad = other[:-4] + b"\xff\xff" + other[-2:]
    decoder = j2k.Decoder(gpu)
    assert not decoder.prepare([bad])._errors
    result = decoder.submit([good, good, bad, good], fill=9).wait()
    assert list(result.errors) == [2]
    assert isinstance(result.errors[2], j2k.CorruptError)
    assert_same(result, reference.submit([good, good, bad, good], fill=9).wait())
    assert result.array.shape == (4, 20, 20, 3) and mx.all(result.array[2] == 9)
    lenient = j2k.Decoder(gpu, strict=False).submit([good, bad]).wait()
    assert list(lenient.warnings) == [1] and not lenient.errors


@pytest.mark.parametrize("seed", range(40 if GPU else 6))
def test_the_gpu_gives_the_same_bits_as_the_cores(gpu, seed):
    """Lossy data, resizing and scaling are where rounding could differ."""
    rng = np.random.default_rng(seed)
    coders = encoders.classic, encoders.ht
    batch = [
        bytes(coder(image(seed, *rng.integers(30, 90, 2)), lossless=False))
        for coder in coders
    ]
    batch.append(features.Written("420", SUBSAMPLED).data)
    dtypes = mx.float32, mx.bfloat16, mx.float16, mx.uint8, mx.int16
    options = dict(
        region=(*rng.integers(-4, 9, 2), *rng.integers(20, 80, 2)),
        size=rng.integers(3, 100, 2) if seed % 3 else None,
        scale=rng.normal(0, 1, 3),
        offset=rng.normal(0, 50, 3) if seed % 2 else -0.0,
        clip=(-0.0, 200) if seed % 4 < 2 else None,
        dtype=dtypes[seed % len(dtypes)],
        fill=3,
    )
    got, expected = (j2k.Decoder(b).decode(batch, **options) for b in (gpu, "cpu"))
    assert memoryview(got).tobytes() == memoryview(expected).tobytes()


@pytest.mark.parametrize("width", [3, 17, 63, 64])
def test_a_damaged_ht_block_gives_what_it_does_on_the_cores(gpu, reference, width):
    """In a block of odd width, damage can claim samples beyond the edge."""
    spec = features.spec(size=(width, 16), levels=0, block=(64, 64), style=HT, guard=1)
    whole, rng = Written("one block", spec).data, np.random.default_rng(width)
    batch = [damage.scrambled(whole, rng) for _ in range(150)]
    expected = reference.submit(batch).wait()
    assert 0 < len(expected.errors) < len(batch)
    assert_same(j2k.Decoder(gpu).submit(batch).wait(), expected)
