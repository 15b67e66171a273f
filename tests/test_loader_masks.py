"""A Loader's masks follow their images, and fail with them."""

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from support.containers import picture
from support.encoders import classic, ht
from support.samples import assert_close
from test_loader import FILES, PIXELS, gathered
from test_loader_columns import JUNK, Recorded

LABELS = np.stack([picture((16, 24, 1), seed) % 3 * 5 for seed in range(11)])
MASKS = [classic(labels) for labels in LABELS]


def masked(images=FILES, masks=MASKS):
    return [{"image": a, "mask": b} for a, b in zip(images, masks, strict=True)]


@pytest.mark.fastest
def test_masks_follow_the_image_but_keep_their_values(decoder):
    recorded = Recorded()
    settings = {"scale": 0.5, "dtype": mx.float16, "channels": [2], "decoder": decoder}
    loader = j2k.Loader(
        masked(),
        4,
        masks=("mask",),
        batch_transform=recorded,
        size=(16, 16),
        **settings,
    )
    got = gathered(loader, "mask")
    expected = np.stack([recorded.apply(i, LABELS[i]) for i in range(11)])
    assert got.dtype == np.uint8
    assert_close(got, expected.repeat(2, 1).repeat(2, 2), 0)


def test_masks_are_filled_with_zero_and_follow_reduce():
    settings = {"masks": ["mask"], "fill": 9, "layout": "NCHW"}
    (batch,) = j2k.Loader(masked(), 11, region=(-2, 0, 4, 24), **settings)
    assert (batch["image"][:, :, :2] == 9).all() and not batch["mask"][:, :, :2].any()
    assert_close(batch["mask"][:, 0, 2:], LABELS[:, :2, :, 0], 0)

    blocks = picture((8, 8, 1)).repeat(16, 0).repeat(16, 1)
    sample = {"image": ht(picture((128, 128, 3))), "mask": classic(blocks)}
    (batch,) = j2k.Loader([sample], 1, reduce=2, **settings)
    assert batch["image"].shape == (1, 3, 32, 32)
    assert_close(batch["mask"][0, 0], blocks[::4, ::4, 0], 0)


@pytest.mark.parametrize("size", [None, (16, 24)])
def test_image_and_mask_fail_together(size):
    images, masks = list(FILES), list(MASKS)
    images[1], masks[4], masks[5] = FILES[1][:-30], MASKS[4][:-30], JUNK
    masks[9] = classic(LABELS[9, :8].copy())
    ok = ~np.isin(range(11), [1, 4, 5, 9])
    samples, settings = masked(images, masks), {"masks": ("mask",), "size": size}

    batches = list(j2k.Loader(samples, 2, errors="fill", fill=7, **settings))
    assert gathered(batches, "ok").tolist() == ok.tolist()
    assert_close(gathered(batches), np.where(ok[:, None, None, None], PIXELS, 7), 0)
    assert_close(gathered(batches, "mask"), LABELS * ok[:, None, None, None], 0)

    batches = list(j2k.Loader(samples, 2, errors="skip", **settings))
    assert_close(gathered(batches), PIXELS[ok], 0)
    assert_close(gathered(batches, "mask"), LABELS[ok], 0)

    with pytest.raises(j2k.UnsupportedError, match=r"1: In 'mask'.*\[8, 24\]"):
        list(j2k.Loader(samples[8:], 2, **settings))


def test_masks_of_slices():
    samples = masked([FILES[:2], FILES[2:4]], [MASKS[:2], MASKS[2:4]])
    (batch,) = j2k.Loader(samples, 2, masks=("mask",), flip=[(0, 0), (0, 1)])
    assert_close(batch["mask"], [LABELS[:2], LABELS[2:4, :, ::-1]], 0)


def test_a_missing_mask_is_named():
    with pytest.raises(ValueError, match="sample 1 to have the mask 'mask'"):
        list(j2k.Loader([masked()[0], FILES[1]], 2, masks=("mask",)))
