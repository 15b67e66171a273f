"""examples/slide_features.py, with the pretrained model, which it downloads."""

import runpy
from pathlib import Path

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import PIL.Image
import pytest
import skimage.data
from support import slides

MODEL = "facebook/dinov2-small"
SMALL = "--side 448 --size 28 --mpp 2 --batch-size 5 --thumbnail 112".split()


@pytest.fixture(scope="module")
def example():
    pytest.importorskip("huggingface_hub")
    return runpy.run_path(str(Path(__file__).parents[1] / "examples/slide_features.py"))


def test_it_resumes_and_draws(example, tmp_path, monkeypatch):
    calls, forward, limit = [], example["DINOv2"].__call__, 2

    def counted(model, images):
        if len(calls) == limit:
            raise KeyboardInterrupt
        calls.append(len(images))
        return forward(model, images)

    monkeypatch.setattr(example["DINOv2"], "__call__", counted)
    arguments = [*SMALL, "--output", str(tmp_path)]
    with pytest.raises(KeyboardInterrupt):
        example["main"](arguments)
    limit = None
    assert example["main"](arguments) == example["main"](arguments) == 0
    assert calls == [5, 5, 2]  # a grid of 4 x 4, but for the glass in its corners

    saved = np.load(tmp_path / "made.npz")
    grid = j2k.Slide(tmp_path / "made.tif").corners(112)
    assert np.array_equal(saved["corners"], np.delete(grid, [0, 3, 12, 15], 0))
    last = j2k.decode(
        [j2k.Slide(tmp_path / "made.tif").image],
        region=(*saved["corners"][-1], 112, 112),
        size=(28, 28),
        reduce="auto",
        scale=example["SCALE"],
        offset=example["OFFSET"],
    )
    expected = forward(example["load_model"](MODEL), last)
    assert saved["features"].shape == (12, 384)
    assert np.allclose(saved["features"][-1:], expected, atol=0.05)

    plain, painted = np.hsplit(np.array(PIL.Image.open(tmp_path / "made.png")), 2)
    changed = (plain != painted).reshape(4, 28, 4, -1).any((1, 3))
    assert np.array_equal(np.argwhere(changed) * 112, saved["corners"])
    assert example["main"]([*arguments, "--mpp", "1"]) == 1  # rather than mix two jobs


def test_it_goes_on_after_a_bad_slide(example, tmp_path, capsys):
    glass = [np.full((224, 224, 3), 240, np.uint8)]
    paths = [
        tmp_path / "absent.svs",
        slides.svs(tmp_path / "no mpp.svs", steps=[16], mpp=None),
        slides.svs(tmp_path / "glass.svs", 7, levels=glass),
    ]
    assert example["main"]([*map(str, paths), *SMALL, "--output", str(tmp_path)]) == 1
    assert capsys.readouterr().err.count("Skipped") == 2
    assert np.load(tmp_path / "glass.npz")["features"].shape == (0, 384)


@pytest.mark.slow
@pytest.mark.parametrize("side", [98, 224, 518])
def test_the_model_equals_the_reference(example, side):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    pixels = np.pad(skimage.data.immunohistochemistry(), [(0, 6), (0, 6), (0, 0)])
    pixels = pixels[None, :side, :side]
    about = transformers.BitImageProcessor.get_image_processor_dict(MODEL)[0]
    theirs = (pixels * about["rescale_factor"] - about["image_mean"]) / about[
        "image_std"
    ]
    with torch.no_grad():
        reference = transformers.Dinov2Model.from_pretrained(MODEL)
        expected = reference(torch.tensor(theirs).float().permute(0, 3, 1, 2))
    with mx.stream(mx.cpu):  # CUDA multiplies float32 matrices with fewer bits
        images = mx.array(pixels * example["SCALE"] + example["OFFSET"])
        got = np.array(example["load_model"](MODEL)(images))
    assert np.abs(got - expected.pooler_output.numpy()).max() < 1e-3
