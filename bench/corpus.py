"""The sections on real files, which are in $MLX_J2K_CORPUS."""

import hashlib
import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import peers
from .session import OURS, Row, Session, decode_ragged, decoder_for, images_of
from .workloads import Workload, WrongPixels

Case = dict[str, Any]
ROOT = Path(os.environ.get("MLX_J2K_CORPUS", "../shared/corpus"))


def _matches(folder: Path, case: Case, image: np.ndarray) -> bool:
    # A batch has one type, which may be wider than this image's own.
    narrow = image.astype(case["dtype"])
    if list(image.shape) != case["shape"] or not np.array_equal(narrow, image):
        return False
    if "sha256" in case:
        return hashlib.sha256(narrow.tobytes()).hexdigest() == case["sha256"]
    y, x, h, w = case.get("window", [0, 0, *image.shape[:2]])
    reference = np.load(folder / case["reference"])["image"].astype(np.int64)
    return np.abs(image[y : y + h, x : x + w] - reference).max() <= case["peak"]


def _peer_decode(case: Case) -> np.ndarray:
    return np.atleast_3d(peers.host_decode(case["bytes"], peers.is_ht(case["bytes"])))


def _peer_passes(folder: Path, case: Case) -> bool:
    try:
        return _matches(folder, case, _peer_decode(case))
    except (RuntimeError, ValueError):
        return False


def _time(session: Session, folder: Path, cases: list[Case], threads: int) -> Row:
    files = [case["bytes"] for case in cases]
    colors = [case.get("options", {}).get("color", "auto") for case in cases]
    ms, result = session.timer(
        partial(decode_ragged, decoder_for("cpu", threads), files, color=colors)
    )
    if result.errors:
        raise WrongPixels(f"the corpus did not decode: {result.errors}")
    for case, image in zip(cases, images_of(result), strict=True):
        if not _matches(folder, case, image):
            raise WrongPixels(f"{case['file']} is not as its manifest says")
    return {"images": len(cases), "threads": threads, OURS: ms}


def corpus(session: Session) -> Iterator[Row]:
    """The field corpus as one batch, on the CPU."""
    folder = ROOT / "field"
    if not session.cpu_threads or not folder.is_dir():
        return
    cases = [
        case | {"bytes": (folder / case["file"]).read_bytes()}
        for case in json.loads((folder / "cases.json").read_text())
        if case["expect"] == "image"
    ][: session.limit]
    # Longest first is the best order for the peer's thread pool.
    cases.sort(key=lambda case: -len(case["bytes"]))
    threads = session.most_threads
    yield {"files": "all"} | _time(session, folder, cases, threads)
    if "imagecodecs" in session.peers:
        cases = [case for case in cases if _peer_passes(folder, case)]
        row = {"files": "those that imagecodecs gets right"}
        row |= _time(session, folder, cases, threads)
        with ThreadPoolExecutor(threads) as pool:
            ms, _ = session.timer(lambda: list(pool.map(_peer_decode, cases)))
        yield row | {"imagecodecs ms": ms, "ratio": ms / row[OURS]}


def sentinel2(session: Session) -> Iterator[Row]:
    """Eight copies of each real Sentinel-2 file, whose code-blocks are tiny."""
    for path in sorted(ROOT.glob("real/sentinel2/*.jp2")):
        name, file = path.stem.split("_", 2)[-1], path.read_bytes()
        if not session.chosen([name]):
            continue
        pixels = np.atleast_3d(peers.host_decode(file, False, session.most_threads))
        workload = Workload(name, [file], [pixels], 0).resized(session.limit or 8)
        for backend in session.backends:
            yield session.compare(workload, backend, session.most_threads)
