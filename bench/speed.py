"""Sections on whole batches. Each yields its table's rows; its docstring heads it."""

import time
from collections import deque
from collections.abc import Iterator
from functools import partial

import mlx.core as mx
import mlx_j2k
import numpy as np

from . import fresh
from .session import OURS, Row, Session, decode, decoder_for, label, new_decoder
from .workloads import MAIN, OTHER

TILES = ["tiles-classic", "tiles-ht"]
BATCH_SIZES = [1, 4, 16, 64, 256, 1024, 4096]
IN_FLIGHT, SUSTAINED_BATCHES = 6, 60
ROUTED = {"tiles": [1, 4, 16, 256], "scans": [1, 64]}
STAGE_ROUNDS = 10


def workloads(session: Session) -> Iterator[Row]:
    """The six workloads. The ratio is the best peer's time over ours."""
    for backend in session.gpus:
        for workload in session.load(MAIN):
            yield session.compare(workload, backend, session.most_threads)
    for threads in session.cpu_threads:
        for workload in session.load(MAIN):
            yield session.compare(session.share(workload, threads), "cpu", threads)


def stages(session: Session) -> Iterator[Row]:
    """The host's mean milliseconds a batch in each stage of a GPU decode."""
    for backend in session.gpus:
        decoder = decoder_for(backend, session.most_threads)
        for workload in session.load(MAIN):
            workload.check(np.asarray(decode(decoder, workload.files)))
            # On CUDA, the check left a buffer on the host that MLX would reuse.
            mx.clear_cache()
            session.timer(partial(decode, decoder, workload.files))
            before = dict(decoder.stats()["seconds"])
            start = time.perf_counter()
            for _ in range(STAGE_ROUNDS):
                decode(decoder, workload.files)
            seconds = {"in all": time.perf_counter() - start}
            for stage, total in decoder.stats()["seconds"].items():
                seconds[stage] = total - before.get(stage, 0)
            yield label(workload, backend, session.most_threads) | {
                stage: 1e3 * spent / STAGE_ROUNDS for stage, spent in seconds.items()
            }


def streams(session: Session) -> Iterator[Row]:
    """Other kinds of stream."""
    threads = session.most_threads
    for backend in session.backends:
        for workload in session.load(OTHER):
            yield session.compare(session.share(workload, threads), backend, threads)


def batches(session: Session) -> Iterator[Row]:
    """Batch sizes. Past 256, images repeat as copies; peers run up to 64."""
    for backend in session.backends:
        for workload in session.load(TILES):
            for size in BATCH_SIZES:
                if size <= (session.limit or size):
                    run = session.compare if size <= 64 else session.time
                    yield run(workload.resized(size), backend, session.most_threads)


def _pipeline(decoder: mlx_j2k.Decoder, files: list[bytes]) -> mx.array:
    pending = deque(decoder.submit(files) for _ in range(IN_FLIGHT))
    for submitted in range(IN_FLIGHT, IN_FLIGHT + SUSTAINED_BATCHES):
        batch = pending.popleft().wait().array
        mx.eval(batch)
        if submitted < SUSTAINED_BATCHES:
            pending.append(decoder.submit(files))
    return batch


def sustained(session: Session) -> Iterator[Row]:
    """Throughput over sixty batches, with six `submit`s in flight."""
    for backend in session.backends:
        decoder = decoder_for(backend, session.most_threads)
        # The cores are full with one batch of the larger workloads.
        for workload in session.load(TILES if backend == "cpu" else MAIN):
            ms, batch = session.timer(partial(_pipeline, decoder, workload.files))
            workload.check(np.asarray(batch))
            ms /= SUSTAINED_BATCHES
            row = label(workload, backend, session.most_threads) | {
                OURS: ms,
                "images/s": 1e3 * len(workload.files) / ms,
            }
            yield session.beside_peers(row, workload)


def routing(session: Session) -> Iterator[Row]:
    """Milliseconds until the GPU has the pixels. The ratio is "auto" over the best."""
    for backend in session.gpus:
        names = "cpu", backend, "auto"
        decoders = [mlx_j2k.Decoder(n, mx.gpu, session.most_threads) for n in names]
        for whole in session.load(n for n in MAIN if n.partition("-")[0] in ROUTED):
            for count in ROUTED[whole.name.partition("-")[0]]:
                workload, times = whole.resized(min(count, len(whole.files))), {}
                for name, decoder in zip(names, decoders, strict=True):
                    decoder.warmup(workload.files)
                    work = partial(decode, decoder, workload.files)
                    times[name], batch = session.timer(work)
                    workload.check(np.asarray(batch))
                    del batch
                    mx.clear_cache()  # as in `stages`
                ratio = times["auto"] / min(times["cpu"], times[backend])
                row = {"workload": workload.name, "images": len(workload.files)}
                yield row | times | {"ratio": ratio}


def memory(session: Session) -> Iterator[Row]:
    """Peak memory beyond the output.

    On a GPU, MLX's peak, the uploaded input included. On the CPU, the rise in a new
    process's resident peak, at ten times the usual batch.
    """
    threads = session.most_threads
    for backend in session.backends:
        for workload in session.load(MAIN):
            copies = 10 if backend == "cpu" else 1
            if backend == "cpu":
                peak, batch = fresh.run(
                    fresh.cpu_memory, workload.files, copies, threads
                )
            else:
                decoder = new_decoder(backend, threads)
                mx.synchronize()
                mx.clear_cache()
                mx.reset_peak_memory()
                before = mx.get_active_memory()
                batch = decode(decoder, workload.files)
                peak = mx.get_peak_memory() - before - batch.nbytes
                decoder.close()
            workload.check(np.asarray(batch))
            del batch
            yield label(workload, backend, threads) | {
                "images": copies * len(workload.files),
                "MiB": peak / 2**20,
                "bytes a sample": peak / (copies * workload.samples),
            }


def startup(session: Session) -> Iterator[Row]:
    """Seconds to the first batch in a new process, with disk caches filled."""
    for backend in session.backends:
        for workload in session.load(TILES):
            decode(decoder_for(backend, session.most_threads), workload.files)
            imports, first, batch = fresh.run(
                fresh.first_batch, workload.files, backend
            )
            workload.check(batch)
            yield {
                "workload": workload.name,
                "back end": backend,
                "import": imports,
                "first batch": first,
                "in all": imports + first,
            }
