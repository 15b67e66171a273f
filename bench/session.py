"""One run's settings, and the comparison that most sections are made of."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import mlx.core as mx
import mlx_j2k
import numpy as np

from . import peers, workloads
from .timer import Timer
from .workloads import Workload

Row = dict[str, Any]
OURS = "mlx-j2k ms"


def new_decoder(backend: str, threads: int) -> mlx_j2k.Decoder:
    return mlx_j2k.Decoder(backend, mx.cpu if backend == "cpu" else mx.gpu, threads)


decoder_for = cache(new_decoder)


def decode(
    decoder: mlx_j2k.Decoder, files: Sequence[bytes], **options: Any
) -> mx.array:
    batch = decoder.decode(files, **options)
    mx.eval(batch)
    return batch


def decode_ragged(
    decoder: mlx_j2k.Decoder, files: Sequence[bytes], **options: Any
) -> mlx_j2k.Result:
    result = decoder.submit(files, **options).wait()
    mx.eval([group.array for group in result.groups])
    return result


def images_of(result: mlx_j2k.Result) -> list[np.ndarray]:
    """Reads whole groups, since slicing on a GPU is a launch for each image."""
    images = {}
    for group in result.groups:
        images.update(zip(group.indices, np.asarray(group.array), strict=True))
    return [images[i] for i in sorted(images)]


def label(workload: Workload, backend: str, threads: int) -> Row:
    return {
        "workload": workload.name,
        "images": len(workload.files),
        "back end": backend,
        "threads": threads,
    }


@dataclass(frozen=True)
class Session:
    backends: list[str]
    threads: list[int]
    peers: list[str]
    names: list[str]
    limit: int | None
    full: bool
    timer: Timer

    @property
    def gpus(self) -> list[str]:
        return [backend for backend in self.backends if backend != "cpu"]

    @property
    def most_threads(self) -> int:
        return max(self.threads)

    @property
    def cpu_threads(self) -> list[int]:
        return self.threads if "cpu" in self.backends else []

    def chosen(self, names: Iterable[str]) -> list[str]:
        return [n for n in names if any(part in n for part in self.names)]

    def load(self, names: Iterable[str]) -> Iterator[Workload]:
        return (workloads.load(name, self.limit) for name in self.chosen(names))

    def share(self, workload: Workload, threads: int) -> Workload:
        """One thread takes an eighth of a batch: a peer needs seconds for it all."""
        if threads > 1 or self.full:
            return workload
        return workload.resized(max(len(workload.files) // 8, 1))

    def time(self, workload: Workload, backend: str, threads: int) -> Row:
        """Our time for a batch, once its pixels have passed the check."""
        decoder = decoder_for(backend, threads)
        if len({image.shape for image in workload.expected}) > 1:
            ms, result = self.timer(lambda: decode_ragged(decoder, workload.files))
            workload.check(images_of(result))
        else:
            ms, batch = self.timer(lambda: decode(decoder, workload.files))
            workload.check(np.asarray(batch))
        rate = workload.samples / ms / 1e6
        return label(workload, backend, threads) | {OURS: ms, "Gsamples/s": rate}

    def compare(self, workload: Workload, backend: str, threads: int) -> Row:
        return self.beside_peers(self.time(workload, backend, threads), workload)

    def beside_peers(self, row: Row, workload: Workload) -> Row:
        """Our time beside each peer's, and the best peer's time over ours."""
        backend, threads = row["back end"], row["threads"]
        rivals = (peers.CUDA if backend == "cuda" else {}) | peers.HOST
        results = {
            name: peers.best(name, workload, threads, self.timer)
            for name in rivals
            if name in self.peers
        }
        row |= {f"{name} ms": ms for name, (ms, _) in results.items()}
        if times := [ms for ms, _ in results.values() if ms]:
            row["ratio"] = min(times) / row[OURS]
        if results:
            row["peers' settings"] = "; ".join(note for _, note in results.values())
        return row
