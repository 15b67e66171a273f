"""What a training job does to a decoder over a week."""

import os
import resource
import signal
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from support import backends, damage, encoders, features, isolated
from support.writer import markers

pytestmark = [pytest.mark.fastest, pytest.mark.slow_on_gpu]
needs_proc = pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs /proc")


def changing_batches(backend, folder, count):
    """What the process holds after a fifth of the batches, and after all."""
    rng, decoder = (
        np.random.default_rng(0),
        backends.make_decoder(backend, max_samples=2**18),
    )
    sources = [sample.data for sample in features.mixtures(30)]
    sources += [damage.mutate(data, rng) for data in sources]
    for i, data in enumerate(sources[:]):
        sources.append(Path(folder, str(i)))
        sources[-1].write_bytes(data)
    sources += [
        Path(folder, "absent"),
        Path(folder),
        *map(decoder.open, sources[60:90]),
    ]
    held = []
    for step in range(1, count + 1):
        batch = [
            sources[i] for i in rng.integers(len(sources), size=rng.integers(1, 20))
        ]
        shape = rng.integers(1, 60, size=2).tolist()
        options = [{}, dict(size=shape), dict(region=(1, 2, *shape), scale=0.5)][
            step % 3
        ]
        pending = decoder.submit(batch, **options)
        if step % 7:  # else it is dropped
            mx.eval([group.array for group in pending.wait().groups])
        if step in (count // 5, count):
            pending.wait()
            mx.synchronize()
            mx.clear_cache()
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            size = pages * resource.getpagesize() + mx.get_active_memory()
            counts = [len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")]
            held.append([size / 2**20, *counts])
    return held


@needs_proc
@pytest.mark.slow
def test_ten_thousand_batches_leak_nothing(backend, tmp_path):
    early, late = isolated.run(
        changing_batches, backend, str(tmp_path), 10_000, timeout=900
    )
    # 8 MiB is 100 bytes for each image that was decoded in between.
    assert late[0] < early[0] + 8
    assert late[1:] == early[1:]


@needs_proc
def test_closed_and_dropped_decoders_leave_nothing(backend):
    data = features.written("ht_plain").data

    def held_after(rounds):
        for i in range(rounds):
            decoder = backends.make_decoder(backend, threads=4)
            decoder.decode([data] * 4)
            if i % 2:
                decoder.close()
        return len(os.listdir("/proc/self/fd")) + len(os.listdir("/proc/self/task"))

    early = held_after(2)
    assert held_after(20) <= early + 3  # threads that have yet to leave the list


def many_paths(backend, folder):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))  # the default of macOS
    sample, decoder = (
        features.written("ht_unsigned_7_bits"),
        backends.make_decoder(backend),
    )
    for i in range(1000):
        Path(folder, str(i)).write_bytes(sample.data)
    images = [decoder.open(f"{folder}/{i % 1000}") for i in range(100_000)]
    batches = [images[i : i + 5000] for i in range(0, len(images), 5000)]
    return sum(
        int((np.array(decoder.decode(b)) == sample.image).all()) * len(b)
        for b in batches
    )


def test_more_images_than_there_are_file_handles(backend, tmp_path):
    assert isolated.run(many_paths, backend, str(tmp_path)) == 100_000


def slow_file():
    noise = np.random.default_rng(0).integers(65536, size=(512, 512, 1), dtype="u2")
    return encoders.classic(noise)


def as_tiles(data, count):
    """One tall image whose every tile is this single-tile codestream's."""
    start = data.index(b"\xff\x90\x00\x0a")
    height = int.from_bytes(data[12:16]) * count
    tiles = [markers.tile_part(i, data[start + 12 : -2]) for i in range(count)]
    return b"".join(
        [data[:12], height.to_bytes(4), data[16:start], *tiles, markers.EOC]
    )


def interrupted(level, one_image):
    """The processor time from Ctrl-C to its exception. The batch takes far more."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    decoder, data, sent = backends.make_decoder(level, threads=2), slow_file(), []

    batch = decoder.prepare([as_tiles(data, 400)] if one_image else [data] * 400)

    def press():
        sent.append(time.process_time())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(0.2, press).start()
    try:
        decoder.decode(batch)
    except KeyboardInterrupt:
        seconds = time.process_time() - sent[0]
    sample = features.written("classic_plain")
    sample.check(decoder.decode(sample.data))
    return seconds


@pytest.mark.parametrize("one_image", [False, True])
def test_ctrl_c_ends_a_long_decode(one_image):
    assert isolated.run(interrupted, backends.fastest()[0], one_image) < 1


IN_FLIGHT = []


def abandon(how):
    """The processor time so far, when it gives up on batches that take far more."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    decoder, data = j2k.Decoder("cpu", threads=2), slow_file()
    IN_FLIGHT.extend(decoder.submit([data] * 400) for _ in range(4))
    began = time.process_time()
    if how == "drop":
        IN_FLIGHT.clear()
        decoder.submit([data]).wait()
    elif how == "interrupt":
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt), decoder:
            IN_FLIGHT[0].wait()
    return began


@pytest.mark.parametrize("how", ["drop", "interrupt", "exit"])
def test_nothing_waits_for_abandoned_batches(how):
    def children():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = children()
    began = isolated.run(abandon, how)
    assert children() - before - began < 2


def wait_twice():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    decoder, data = j2k.Decoder("cpu"), slow_file()
    expected, decode_cpu, go = (
        decoder.decode(data),
        j2k._core.decode_cpu,
        threading.Event(),
    )

    def held_back(*arguments):
        go.wait()
        return decode_cpu(*arguments)

    with mock.patch.object(j2k._core, "decode_cpu", held_back):
        pending = decoder.submit([data] * 3)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            pending.wait()
        go.set()
        return (pending.wait().array == expected).all().item()


def test_an_interrupted_wait_can_be_repeated():
    assert isolated.run(wait_twice)


def leave_work_in_flight(backend):
    decoder, data = backends.make_decoder(backend), slow_file()
    started = threading.Event()

    def prefetch_for_ever():
        while True:
            decoder.prepare([data] * 20)
            started.set()

    for _ in range(2):
        threading.Thread(target=prefetch_for_ever, daemon=True).start()
    started.wait()
    decoder.submit([data])
    IN_FLIGHT.append(decoder.submit([data]))
    return True


def test_exit_with_work_in_flight_is_clean(backend):
    assert isolated.run(leave_work_in_flight, backend)


def forked(backend):
    """Whether a child did as it should with an old and a new Decoder."""
    sample, decoder = (
        features.written("classic_colour_53"),
        backends.make_decoder(backend),
    )
    batch = [j2k.open(sample.data)] * 8
    decoder.decode(batch)
    pending = decoder.submit(batch + [slow_file()])
    if child := os.fork():
        sample.check(pending.wait().images[0])
        return os.waitpid(child, 0)[1] == 0
    signal.alarm(30)
    for call in (
        lambda: pending.wait().images,
        lambda: decoder.decode(batch),
        lambda: backends.make_decoder(backend).decode(batch),
        lambda: j2k.decode(batch),
    ):
        try:
            sample.check(call()[0])
        except RuntimeError as error:
            assert "spawn" in str(error)
    decoder.close()
    sys.exit(0)


def test_a_forked_child_works_or_is_told_to_spawn(backend):
    assert isolated.run(forked, backend)


def fork_among_readers():
    """Whether children can read headers that other threads were reading."""
    data = damage.claim(b"", 5000, size=(5000, 1), tile_size=(1, 1))
    image = [j2k.open(data)]

    def read_for_ever():
        while True:
            image[0] = j2k.prepare([data], region=(0, 0, 1, 1))[0]
            assert image[0].shape

    threading.Thread(target=read_for_ever, daemon=True).start()
    for _ in range(20):
        time.sleep(0.003)
        if not (child := os.fork()):
            signal.alarm(10)
            os._exit(image[0].shape != j2k.open(data).shape)
        if os.waitpid(child, 0)[1]:
            return False
    return True


def test_a_forked_child_can_read_headers():
    assert isolated.run(fork_among_readers)
