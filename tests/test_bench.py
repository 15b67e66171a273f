"""The benchmark runs, and its pixel checks can fail. No timing is asserted."""

import json
from dataclasses import replace

import mlx.core as mx
import numpy as np
import pytest

from bench import __main__ as command
from bench import chart, options, peers, session, workloads
from bench.timer import Timer

TINY = "--backends cpu --threads 2 --limit 2 --rounds 1 --seconds 0".split()


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command small, and gives its exit status and its JSON."""
    monkeypatch.setattr(options, "IMAGE_SIDE", 400)
    monkeypatch.setattr(options, "BAND_SIDE", 1100)
    monkeypatch.setattr(mx, "set_cache_limit", lambda limit: None)

    def run(arguments):
        path = tmp_path / "report.json"
        status = command.main([*arguments.split(), *TINY, "--json", str(path)])
        return status, json.loads(path.read_text())

    return run


def nudged(workload, amount):
    """The workload, expecting another value of one sample of its last image."""
    image = workload.expected[-1].copy()
    value = int(image[5, 7, 0])
    image[5, 7, 0] = value + amount if value < 128 else value - amount
    return replace(workload, expected=[*workload.expected[:-1], image])


def test_every_section_runs_and_is_charted(run, tmp_path, capsys):
    status, report = run("all --workloads tiles-ht slide ragged bypass")
    assert (status, report["failures"]) == (0, {})
    for name in set(command.SECTIONS) - {"stages", "routing", "corpus", "sentinel2"}:
        assert report["sections"][name], name
    for row in report["sections"]["workloads"] + report["sections"]["streams"]:
        assert row["ratio"] == row["imagecodecs ms"] / row["mlx-j2k ms"]
        assert "wrong" not in row["peers' settings"]
    assert "| tiles-ht | 2 | cpu | 2 |" in capsys.readouterr().out

    svg = tmp_path / "chart.svg"
    chart.main([str(tmp_path / "report.json"), "--output", str(svg)])
    assert ">tiles-ht</text>" in svg.read_text()


@pytest.mark.parametrize(
    "name, layers, block, style",
    [
        ("tiles-32x32-blocks", 1, 32, 0),
        ("tiles-5-layers", 5, 64, 0),
        ("bands-4x4-blocks", 1, 4, 0),
        ("scans-bypass", 1, 64, 1),
        ("scans-terminated", 1, 64, 4),
    ],
)
def test_streams_are_coded_as_named(name, layers, block, style):
    (file,) = workloads.load(name, 1).files
    cod = file[file.index(b"\xff\x52\x00\x0c") :]
    assert (cod[7], 4 << cod[10], 4 << cod[11], cod[12]) == (
        layers,
        block,
        block,
        style,
    )


@pytest.mark.parametrize("name, allowed", [("scans-ht", 0), ("tiles-ht", 1)])
def test_the_check_allows_the_tolerance_and_no_more(name, allowed):
    workload = workloads.load(name, 2)
    images = workload.expected
    nudged(workload, allowed).check(images)
    with pytest.raises(workloads.WrongPixels, match=f"image 1 .* by {allowed + 1}"):
        nudged(workload, allowed + 1).check(images)
    for wrong in images[:1], [i[1:] for i in images], [np.int32(i) for i in images]:
        with pytest.raises(workloads.WrongPixels):
            workload.check(wrong)


def test_our_wrong_pixels_fail_the_run_and_get_no_time(run, monkeypatch):
    decode = session.decode
    monkeypatch.setattr(session, "decode", lambda *args: decode(*args) ^ 1)
    status, report = run("workloads --workloads scans-ht")
    assert (status, report["sections"]["workloads"]) == (1, [])
    assert report["failures"] == {"workloads": "image 0 of scans-ht is off by 1"}


def test_a_peers_wrong_pixels_are_reported():
    workload = nudged(workloads.load("tiles-ht", 2), 5)
    _, note = peers.best("imagecodecs", workload, 1, Timer(1, 0))
    assert "wrong: image 1" in note
