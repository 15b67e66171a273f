"""Damaged files give pixels or a typed error, and harm no other image."""

from functools import cache

import mlx_j2k as j2k
import numpy as np
import pytest
from support import backends, damage, features
from support.batches import decode_all
from support.samples import assert_close

KINDS = j2k.CorruptError, j2k.TruncatedError, j2k.UnsupportedError, j2k.LimitError


@cache
def damaged():
    return damage.damaged(10_000)


@pytest.mark.parametrize("strict", [True, False])
def test_ten_thousand_damaged_files(make_decoder, backend, strict):
    # Each mode takes half. The slower SIMD levels take a tenth of that.
    files = damaged()[strict :: 2 if backend in backends.fastest() else 20]
    decoder = make_decoder(strict=strict, max_samples=2**18)
    good = features.mixtures(20)
    expected, failures = decode_all(decoder, good), 0
    for start in range(0, len(files), 500):
        batch = files[start : start + 500]
        for i, sample in enumerate(good):
            batch.insert(26 * i, sample.data)
        result = decoder.submit(batch).wait()
        assert all(isinstance(error, KINDS) for error in result.errors.values())
        assert np.flatnonzero(~np.array(result.ok)).tolist() == sorted(result.errors)
        for sample, got, alone in zip(good, result.images[::26], expected, strict=True):
            assert_close(got, alone, 0, sample.name)
        failures += len(result.errors)
    assert len(files) / 20 < failures < len(files) * 0.9


CUT = """classic_TLM_PLT ht_PPM classic_PPT ht_Psot=0 classic_POC classic_palette
ht_interleaved_tile_parts classic_tile_headers ht_truncated_53 mixed_blocks"""


@pytest.mark.fastest
@pytest.mark.parametrize("name", CUT.split())
def test_no_cut_passes_for_a_whole_file(make_decoder, name):
    sample = features.written(name)
    cuts = [sample.data[:size] for size in range(len(sample.data) + 1)]
    strict = make_decoder().submit(cuts).wait()
    lenient = make_decoder(strict=False).submit(cuts).wait()
    assert len(cuts) - 3 not in strict.errors, "EOC alone is not needed"
    for size, image in enumerate(np.array(strict.array)):
        if size in strict.errors:
            assert isinstance(strict.errors[size], j2k.TruncatedError), strict.errors[
                size
            ]
            assert size in lenient.errors or size in lenient.warnings
        else:
            assert_close(image, sample.image, sample.tolerance, f"cut at {size}")
    assert max(lenient.errors) < sample.data.index(b"\xff\x90\x00\x0a") + 12


@pytest.mark.parametrize("name", ["classic_truncated_53", "ht_several_sets"])
def test_a_lenient_decode_has_every_layer_that_is_there(make_decoder, name):
    sample = features.written(name)
    cuts = [sample.data[:size] for size in range(len(sample.data))]
    images = np.array(make_decoder(strict=False).submit(cuts).wait().array)
    for layers in range(1, sample.layers + 1):
        assert (images == sample.render(layers=layers)).all(axis=(1, 2, 3)).any()


@pytest.mark.parametrize("name", ["ht_tiles_53", "classic_422_tiles"])
def test_missing_tiles_hold_the_fill_and_spare_the_others(make_decoder, name):
    sample = features.written(name)
    cut = sample.data[: sample.data.index(b"\xff\x90\x00\x0a\x00\x03")]
    top = sample.spec.tiles[0][0].shape[0]
    result = make_decoder(strict=False).submit([cut], fill=77).wait()
    assert "tile 3" in str(result.warnings[0])
    assert_close(result.array[0, :top], sample.image[:top], sample.tolerance)
    assert (result.array[0, top:] == 77).all()
    crop = make_decoder().decode(cut, region=(0, 0, top, 29))
    assert_close(crop, sample.image[:top], sample.tolerance)
