import re
import runpy
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import mlx.core as mx
import numpy as np
import PIL.Image
import pytest
import skimage.data
from support.ranks import launch
from support.samples import assert_close

EXAMPLES = Path(__file__).parents[1] / "examples"
SMALL_SCENE = ("--epochs", "1", "--band-step", "20")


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
    assert f"{ranks} rank(s)" in printed and "Epoch 0" in printed, printed
    commonest = float(re.search(r"commonest class ([\d.]+)", printed)[1])
    assert float(re.findall(r"accuracy ([\d.]+)", printed)[-1]) > commonest + 0.15


def test_ct_crops_tells_nodules_from_vessels():
    printed = run("ct_crops.py", *"--epochs 8 --crop 16 --width 4".split())
    network, threshold = map(float, re.findall(r"\d\.\d+", printed))
    assert network > threshold + 0.15


def test_scene_crops_beats_the_commonest_class():
    printed = run("scene_crops.py", *"--steps 30 --crop 24 --width 8".split())
    network, commonest = map(float, re.findall(r"\d\.\d+", printed))
    assert network > commonest + 0.3


def test_slide_patches_trains_from_each_feed():
    small = "--tiles 2 --patch 64 --width 2 --batch-size 4 --steps 2 --warmup 1"
    printed = run("slide_patches.py", *small.split())
    rows = re.findall(r"([\d.]+) images/s.*loss ([\d.]+)", printed)
    assert len(rows) == 3 and np.array(rows, float).min() > 0


@pytest.mark.parametrize("anywhere", [False, True])
def test_slide_patches_feeds_the_same_pixels_three_ways(tmp_path, anywhere):
    example = runpy.run_path(str(EXAMPLES / "slide_patches.py"))
    example["make_slide"](tmp_path / "slide.tif", 2)
    settings = {"patch": 160, "batch_size": 3, "steps": 1, "warmup": 0}
    args = Namespace(anywhere=anywhere, dtype="float32", **settings)
    patches = example["Patches"](tmp_path / "slide.tif", args)
    mx.disable_compile()
    try:
        feeds = patches.from_arrays(), patches.from_loader(), patches.from_imagecodecs()
        steps = list(zip(*feeds, strict=True))
    finally:
        mx.enable_compile()
    assert len(steps) == 4
    for (x, y), ours, theirs in steps:
        assert_close(ours[0], np.asarray(x), 1e-6)
        assert_close(theirs[0], np.asarray(x), example["SCALE"] + 1e-6)
        assert y.tolist() == ours[1].tolist() == theirs[1].tolist()
