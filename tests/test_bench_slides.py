"""The slides' benchmark runs, and its pixel check can fail. No timing is asserted."""

import pytest

from bench import slides, workloads


def test_it_runs(capsys):
    slides.main(["--tiny", "patches", "cohort"])
    printed = capsys.readouterr().out
    assert "| JPEG | random |" in printed and "| svs | 3 |" in printed


@pytest.mark.slow
def test_its_shuffle_runs(capsys):
    slides.main(["--tiny", "shuffle"])
    assert "| dcm | 3 |" in capsys.readouterr().out


def test_other_pixels_fail_the_run(monkeypatch):
    decoded = slides.decoded
    monkeypatch.setattr(slides, "decoded", lambda tile: decoded(tile)[::-1])
    with pytest.raises(workloads.WrongPixels):
        slides.main(["--tiny", "patches"])
