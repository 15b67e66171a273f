"""The Decoder as a session: prepare, submit, threads, caches and devices."""

import gc
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import cache
from unittest import mock

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from support import backends, encoders

pytestmark = pytest.mark.fastest


@cache
def sample(seed, shape=(40, 56, 3)):
    """A file, classic for even seeds and HT for odd ones, and its pixels."""
    image = encoders.pixels(np.random.default_rng(seed), shape)
    return bytes((encoders.ht if seed % 2 else encoders.classic)(image)), image


def batch(*seeds):
    files, images = zip(*map(sample, seeds), strict=True)
    return list(files), np.stack(images)


def same(array, expected):
    array = np.asarray(array)
    return array.dtype == expected.dtype and np.array_equal(array, expected)


def in_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_a_prepared_batch_is_parsed_once(decoder):
    files, images = batch(0, 1, 2, 3)
    prepared = in_a_thread(lambda: decoder.prepare(files))
    assert len(prepared) == decoder.stats()["parses"] == 4
    for _ in range(2):
        assert same(decoder.decode(prepared), images)
    assert same(decoder.decode(prepared, flip=(True, False)), images[:, ::-1])
    regrouped = [prepared[-1], *prepared[:2], prepared[0]]
    del prepared
    gc.collect()
    assert same(decoder.decode(regrouped), images[[3, 0, 1, 0]])
    assert decoder.stats()["parses"] == 4
    decoder.decode(files)
    assert decoder.stats()["parses"] == 8


def test_options_with_a_prepared_batch_replace_its_own(decoder):
    files, images = batch(0, 1)
    prepared = decoder.prepare(files, region=(1, 2, 8, 9), channels=[1])
    assert same(decoder.decode(prepared), images[:, 1:9, 2:11, 1:2])
    assert same(decoder.decode(prepared, channels=[2]), images[:, 1:9, 2:11, 2:])
    assert same(decoder.decode(prepared, region=None), images[..., 1:2])
    assert same(decoder.decode(prepared), images[:, 1:9, 2:11, 1:2])


def test_a_prepared_batch_follows_the_decoder_that_runs_it(make_decoder):
    files, _ = batch(0)
    prepared = make_decoder(strict=False).prepare([files[0][:-200]])
    with pytest.raises(j2k.TruncatedError):
        make_decoder().decode(prepared)


def test_an_image_pickles_and_works_with_any_decoder(make_decoder, tmp_path):
    file, image = sample(0)
    (tmp_path / "a.j2k").write_bytes(file)
    prepared = make_decoder().prepare([file, tmp_path / "a.j2k"])
    with pytest.raises(TypeError, match=r"list\(prepared\)"):
        pickle.dumps(prepared)
    for copy in pickle.loads(pickle.dumps(list(prepared))):
        assert (copy.shape, copy.dtype, copy.precision) == (image.shape, mx.uint8, 8)
        assert same(make_decoder().decode(copy), image)


def test_submit_returns_before_the_cores_are_done():
    files, images = batch(0, 1)
    go, decode_cpu = threading.Event(), j2k._core.decode_cpu

    def held_back(*arguments):
        assert go.wait(30)
        return decode_cpu(*arguments)

    with j2k.Decoder("cpu") as decoder:
        with mock.patch.object(j2k._core, "decode_cpu", held_back):
            pending = [decoder.submit(files), decoder.submit(files[::-1])]
            go.set()
            assert same(pending[1].wait().array, images[::-1])
            assert same(pending[0].wait().array, images)


def test_batches_in_flight_may_be_waited_for_anywhere_or_dropped(decoder):
    work = [batch(i, i + 1, i + 2) for i in range(9)]
    pending = {i: decoder.submit(files) for i, (files, _) in enumerate(work)}
    del pending[1], pending[4]
    assert same(decoder.decode(work[4][0]), work[4][1])
    for i in reversed(pending):
        result = in_a_thread(pending[i].wait) if i % 2 else pending[i].wait()
        assert pending[i].wait() is result
        assert same(result.array, work[i][1])


def test_a_ragged_result(decoder):
    (a, first), (b, second), (c, third) = sample(0), sample(1, (9, 7, 1)), sample(3)
    result = decoder.submit([a, b, b"not an image", c]).wait()
    assert result.ok.tolist() == [True, True, False, True]
    assert list(result.errors) == [2] and result.warnings == {}
    assert [group.indices for group in result.groups] == [[0, 3], [1]]
    assert same(result.groups[0].array, np.stack([first, third]))
    assert same(result.images[1], second) and result.images[2] is None
    with pytest.raises(ValueError, match="one shape"):
        _ = result.array


def test_threads_share_a_decoder(make_decoder, backend):
    device = mx.gpu if backend in backends.GPUS else mx.cpu
    decoder = make_decoder(stream=mx.new_stream(device))
    shared = j2k.open(sample(8)[0])

    def work(seed):
        files, images = batch(seed, seed + 1, 8)
        return [decoder.decode([*files[:2], shared]) for _ in range(5)], images

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(4)))
    for arrays, images in results:
        assert all(same(array + 0, images) for array in arrays)
    assert sum(decoder.stats()["images"].values()) == 60


def test_arrays_outlive_the_decoder_and_feed_compiled_steps(make_decoder):
    files, images = batch(0, 1)
    with make_decoder() as decoder:
        lone, in_flight = decoder.decode(files[0]), decoder.submit(files)
    with pytest.raises(RuntimeError, match="closed"):
        decoder.decode(files)
    assert "closed" in repr(decoder)
    step = mx.compile(lambda x: x.astype(mx.int32) * 2 + 1)
    assert same(step(in_flight.wait().array), images.astype(np.int32) * 2 + 1)
    assert in_a_thread(lambda: same(lone + 0, images[0]))


def test_a_decoder_pickles_as_its_options(make_decoder):
    kernel = j2k.KernelOptions([("NARROW", mx.int32)], init_value=1)
    decoder = make_decoder(threads=3, strict=False, max_samples=99, kernel=kernel)
    with pickle.loads(pickle.dumps(decoder)) as copy:
        assert (copy.backend, copy.device) == (decoder.backend, decoder.device)
        assert "threads=3" in repr(copy) and "strict=False" in repr(copy)
        assert copy._kernel == kernel
        with pytest.raises(j2k.LimitError, match="max_samples=99"):
            copy.decode(sample(0)[0])


def test_the_stream_chooses_the_back_end():
    files, images = batch(0, 1)
    for stream in mx.cpu, mx.Device(mx.cpu), mx.new_stream(mx.cpu):
        assert j2k.Decoder(stream=stream).backend == "cpu"
    decoder = j2k.Decoder()
    assert decoder.device == mx.default_device()
    assert decoder.backend == j2k.device_info().backend
    assert same(decoder.decode(files, stream=mx.cpu), images)
    assert decoder.stats()["images"] == {"cpu": 2, "metal": 0, "cuda": 0}


def test_the_cores_decode_for_any_device(backend):
    device = mx.gpu if backend in backends.GPUS else mx.cpu
    (a, first), (b, second) = sample(0), sample(1, (9, 7, 1))
    with j2k.Decoder("cpu", device) as decoder:
        result = decoder.submit([b, a], dtype=mx.int16).wait()
        assert same(result.images[0] + 0, second.astype(np.int16))
        assert same(result.images[1] + 0, first.astype(np.int16))
        assert decoder.stats()["images"]["cpu"] == 2


def test_an_absent_back_end():
    for name in set(backends.GPUS) - set(backends.names()):
        with pytest.raises(j2k.BackendUnavailableError, match=name):
            j2k.Decoder(name)
    with mock.patch("mlx_j2k._devices.gpu_backend", lambda: None):
        with pytest.raises(j2k.BackendUnavailableError):
            j2k.Decoder(stream=mx.gpu)


@pytest.mark.parametrize(
    "name, value",
    [
        ("backend", "opencl"),
        ("transfer", "dma"),
        ("threads", 0),
        ("threads", 1.5),
        ("strict", "no"),
        ("max_samples", 0),
        ("cache_limit", -1),
        ("kernel", {}),
    ],
)
def test_a_wrong_setting_is_named(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        j2k.Decoder(**{name: value})


@pytest.mark.parametrize("dtype", [mx.uint8, mx.bfloat16, mx.float32])
def test_a_staged_transfer_gives_the_same_through_one_buffer(make_decoder, dtype):
    files, images = batch(0, 1)
    staged, direct = make_decoder(transfer="staged"), make_decoder()
    first = staged.decode(files, dtype=dtype)
    cached = staged.stats()["cached_bytes"]
    staged.decode(files[::-1], dtype=dtype)
    assert first.dtype == dtype
    assert mx.array_equal(first, direct.decode(files, dtype=dtype))
    assert staged.stats()["staged_bytes"] == 2 * images.size * dtype.size
    assert staged.stats()["cached_bytes"] == cached >= first.nbytes
    assert direct.stats()["staged_bytes"] == 0


@pytest.mark.parametrize("method", ["trim", "clear_cache"])
def test_caches_can_be_emptied(make_decoder, method):
    files, images = batch(0, 1)
    decoder = make_decoder(transfer="staged")
    opened = [j2k.open(file) for file in files]
    decoder.warmup(opened)
    assert decoder.stats()["cached_bytes"] > images.size
    getattr(decoder, method)()
    assert decoder.stats()["cached_bytes"] == 0
    assert same(decoder.decode(opened), images)
    assert decoder.stats()["parses"] == 4


def test_the_cache_keeps_to_its_limit_and_to_what_was_used_last(make_decoder):
    decoder = make_decoder(cache_limit=150_000)
    opened = [j2k.open(sample(i % 4)[0]) for i in range(60)]
    for image in opened:
        decoder.decode(image)
        assert 0 < decoder.stats()["cached_bytes"] <= 150_000
    decoder.decode(opened[-1])
    assert decoder.stats()["parses"] == 60
    decoder.decode(opened[0])
    assert decoder.stats()["parses"] == 61


def test_device_info(backend):
    on_gpu = backend in backends.GPUS
    info = j2k.device_info(mx.gpu if on_gpu else mx.cpu)
    assert info.backend == (backend if on_gpu else "cpu") and info.device_name
    assert info.supports_simdgroups == on_gpu
    assert info.min_subgroup_size == info.max_subgroup_size == 32 * on_gpu
    assert info.max_threadgroup_size == 1024 * on_gpu
    assert info.shared_memory_size >= 32768 * on_gpu
    assert len(asdict(info)) == 9


class Sneaky(int):
    def __str__(self):
        return "64>(); //"


@pytest.mark.parametrize(
    "pair",
    [
        ("NO_SUCH", 1),
        ("GROUP>(); //", 64),
        ("GROUP", 512),
        ("GROUP", "64"),
        ("GROUP", Sneaky(64)),
        ("COLUMNS", 4.0),
        ("PACKED", 1),
        ("NARROW", mx.float16),
    ],
)
def test_a_wrong_template_argument_is_refused(pair):
    with pytest.raises(ValueError, match="KernelOptions"):
        j2k.KernelOptions([pair])
