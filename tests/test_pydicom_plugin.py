"""The plugin describes each frame in the way that the installed pydicom reads."""

import numpy as np
import pytest
from support.containers import dicom, picture
from support.encoders import classic
from support.samples import assert_close

pytest.importorskip("pydicom")

from mlx_j2k._containers.pydicom_plugin import decode_frame  # noqa: E402
from pydicom.pixels.decoders.base import DecodeRunner  # noqa: E402
from test_dicom import through_pydicom  # noqa: E402

RGB = np.stack([picture((20, 28, 3), seed) for seed in range(2)])
BITS = RGB[..., :1] & 1
ONE_BIT = {"BitsAllocated": 1, "BitsStored": 1}


class RunnerOf31(DecodeRunner):
    """pydicom 3.1 heeds only the options that a plugin sets for the frame."""

    index = 1

    def set_frame_option(self, index, name, value):
        self.reported[index, name] = value


@pytest.mark.parametrize(
    "stack, attributes, expected",
    [
        (RGB, {}, {"photometric_interpretation": "RGB", "planar_configuration": 0}),
        (
            RGB,
            {"PhotometricInterpretation": "RGB", "PlanarConfiguration": 1},
            {"planar_configuration": 0},
        ),
        (BITS, ONE_BIT, {"bits_allocated": 8}),
    ],
)
def test_each_frame_is_described(stack, attributes, expected):
    frames = [classic(frame) for frame in stack]
    dataset = dicom(frames, stack[0], **attributes)
    assert_close(through_pydicom(dataset), stack.squeeze(), 0)

    runner = RunnerOf31(dataset.file_meta.TransferSyntaxUID)
    runner.set_source(dataset)
    runner.reported, declared = {}, dict(runner.options)
    assert decode_frame(frames[1], runner) == stack[1].tobytes()
    assert runner.reported == {(1, name): value for name, value in expected.items()}
    assert declared.items() <= runner.options.items()
