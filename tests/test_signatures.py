"""What editors, `help` and per-image lists make of the options."""

import inspect
import pydoc

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from mlx_j2k._options import OPTIONS
from support import encoders

IMAGE = encoders.pixels(np.random.default_rng(0), (20, 24, 3))
FILE = bytes(encoders.classic(IMAGE))
OWN_VALUES = {
    "region": (1, 2, 8, 9),
    "reduce": 1,
    "layers": 1,
    "color": "ycbcr",
    "signed": True,
    "flip": (True, False),
    "scale": (1, 2, 3),
    "offset": 7,
    "clip": (40, 50),
}


@pytest.mark.parametrize(
    "function",
    [j2k.decode, j2k.prepare, j2k.submit, j2k.Decoder.decode, j2k.Decoder.warmup],
)
def test_help_names_and_explains_every_option(function):
    text = " ".join(pydoc.render_doc(function).split())
    for name, option in OPTIONS.items():
        assert inspect.signature(function).parameters[name].default is None
        assert f"{name}: {option.meaning}" in text


def test_every_per_image_option_is_tried_below():
    assert set(OWN_VALUES) == {k for k, v in OPTIONS.items() if v.axes is not None}


@pytest.mark.parametrize("name, value", OWN_VALUES.items())
def test_none_is_one_images_default(name, value):
    got = j2k.submit([FILE] * 3, **{name: [None, value, None]}).wait().images
    alone = j2k.decode(FILE, **{name: value})
    for image, expected in zip(got, [IMAGE, alone, IMAGE], strict=True):
        assert np.array_equal(image, expected)
    untouched = j2k.decode([FILE] * 2, **{name: [None, None]})
    assert untouched.dtype == mx.uint8 and np.array_equal(untouched[1], IMAGE)


def test_numpys_integers_mix_with_pythons():
    y, x = np.array([1, 2], np.uint64)
    got = j2k.decode(FILE, region=(y, x, 8, 9), size=(np.uint64(8), 9), channels=[y, 0])
    assert np.array_equal(got, IMAGE[1:9, 2:11, [1, 0]])
    with pytest.raises(TypeError, match="region"):
        j2k.decode(FILE, region=(y, 2.0, 8, 9))


def test_the_types_that_signatures_use_are_public():
    assert isinstance(j2k.submit(FILE).wait().groups[0], j2k.Group)
    assert j2k.Image in j2k.Source.__args__
