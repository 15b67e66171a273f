import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import skimage.data
from support.ranks import launch

EXAMPLES = Path(__file__).parents[1] / "examples"
SMALL_SCENE = ("--epochs", "2", "--band-step", "20")


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.check_output(command, text=True)


def test_contact_sheet(tmp_path):
    run("contact_sheet.py", "--side", "64", "--output", tmp_path / "sheet.png")
    sheet = np.asarray(PIL.Image.open(tmp_path / "sheet.png"))
    assert sheet.shape == (200, 256, 3)
    first = PIL.Image.fromarray(skimage.data.astronaut())
    first = np.asarray(first.resize((64, 64), PIL.Image.BILINEAR), float)
    assert np.abs(sheet[:64, :64] - first).mean() < 10


@pytest.mark.parametrize("ranks", [1, 2])
def test_land_cover_beats_the_commonest_class(ranks):
    pytest.importorskip("tensorly")
    if ranks == 1:
        printed = run("land_cover.py", *SMALL_SCENE)
    else:
        printed = launch(EXAMPLES / "land_cover.py", *SMALL_SCENE)
    assert f"{ranks} rank(s)" in printed and "Epoch 1" in printed, printed
    commonest = float(re.search(r"commonest class ([\d.]+)", printed)[1])
    assert float(re.findall(r"accuracy ([\d.]+)", printed)[-1]) > commonest + 0.15


@pytest.mark.parametrize("placement", [(), ("--anywhere",)])
def test_slide_patches_feeds_the_same_pixels_three_ways(placement):
    small = "--tiles 2 --patch 96 --width 2 --batch-size 4 --steps 2 --warmup 1"
    printed = run("slide_patches.py", *small.split(), *placement)
    rows = re.findall(r"([\d.]+) images/s.*loss ([\d.]+)", printed)
    rates, losses = np.array(rows, float).T
    assert len(rows) == 3 and rates.min() > 0
    assert np.ptp(losses) < 0.01
