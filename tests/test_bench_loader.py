"""The Loader's benchmark runs, and its pixel check can fail. No timing is asserted."""

import mlx.core as mx
import pytest

from bench import loader, workloads


@pytest.fixture(autouse=True)
def same_cache_limit(monkeypatch):
    monkeypatch.setattr(mx, "set_cache_limit", lambda limit: 0)


def test_it_runs(capsys):
    loader.main(["--tiny", "alone", "start"])
    printed = capsys.readouterr().out
    assert "| slide | crops and flips |" in printed and "| 1,000 |" in printed


def test_flips_that_did_not_happen_fail_the_run(monkeypatch):
    choose = loader.Augment.__call__

    def opposite(*arguments):
        return {"flip": ~choose(*arguments)["flip"]}

    monkeypatch.setattr(loader.Augment, "__call__", opposite)
    with pytest.raises(workloads.WrongPixels):
        loader.main(["--tiny", "alone"])
