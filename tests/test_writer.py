"""Our writer is the oracle of many tests, so OpenJPEG checks the writer."""

import numpy as np
import pytest
from support import encoders, features
from support.samples import assert_close

# OpenJPEG refuses or alters these. It also knows only one layer of HT.
BEYOND_OPENJPEG = (
    *("far_origin", "odd_origin", "one_pixel_tiles", "unequal_levels", "PPM"),
    *("420", "422", "sycc_lossy", "subsampled_rgb"),  # converted to RGB unasked
    *("classic_roi", "tile_headers"),  # it needs a spare plane below an ROI
    "wide_roi_97",  # it leaves out the half step inside an ROI
    "shuffled_tile_parts",  # it insists on the standard's order
    *("ht_many_components", "mixed_blocks", "26_bits", "30_bits"),
)


@pytest.mark.skipif(not encoders.HAS_OPENJPEG_TOOLS, reason="needs opj_decompress")
def test_openjpeg_decodes_what_the_writer_predicts():
    for sample in features.named():
        layered_ht = sample.name.startswith("ht") and sample.layers > 1
        if layered_ht or any(word in sample.name for word in BEYOND_OPENJPEG):
            continue
        codestream = sample.data[sample.data.index(b"\xff\x4f\xff\x51") :]
        for partial in (0, None), (min(sample.levels, 1), 1):
            got = encoders.opj_decompress(codestream, *partial)
            for a, b in zip(got, sample.components(*partial), strict=True):
                assert_close(a, b, 1 - sample.reversible, sample.name)


def test_complete_reversible_streams_hold_the_original():
    for sample in features.named() + features.mixtures():
        if sample.reversible and not sample.spec.truncate:
            assert all(map(np.array_equal, sample.components(), sample.original))
