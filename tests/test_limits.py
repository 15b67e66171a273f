"""A header's claims alone cost neither time nor memory."""

import time

import mlx_j2k as j2k
import pytest
from support import features, isolated
from support.damage import claim
from support.samples import assert_close
from support.writer.boxes import Boxes, box, wrap
from support.writer.spec import Component

BYTE = Component()


def nested_boxes(depth):
    spec, start = features.spec(), b""
    for level in range(depth, 0, -1):
        start += (8 * level).to_bytes(4) + b"asoc"
    file = wrap(features.written("classic_plain").data, spec, Boxes())
    return file[:32] + start + box(b"free") * depth + file[32:]


CORNER = dict(region=(0, 0, 8, 8))
TOO_MUCH = {
    "samples": lambda: (claim(size=(40_000, 40_000)), {}),
    "samples past 64 bits": lambda: (
        claim(size=(2**32 - 1, 2**32 - 1), components=(BYTE,) * 4),
        {},
    ),
    "samples by components": lambda: (
        claim(size=(300, 300), components=(BYTE,) * 16384),
        {},
    ),
    "samples by region": lambda: (claim(), dict(region=(0, 0, 2**20, 2**20))),
    "samples by size": lambda: (claim(), dict(size=(2**20, 2**20))),
    "components": lambda: (claim(components=(BYTE,) * 20_000), {}),
    "tiles": lambda: (claim(size=(30_000, 30_000), tile_size=(1, 1)), {}),
    "tile-components": lambda: (
        claim(b"", 2000, size=(2000, 1), tile_size=(1, 1), components=(BYTE,) * 9999),
        dict(channels=[0]),
    ),
    "resolutions": lambda: (
        claim(
            bytes(9),
            9,
            size=(9, 1),
            tile_size=(1, 1),
            components=(BYTE,) * 16384,
            levels=32,
        ),
        {},
    ),
    "code-blocks": lambda: (
        claim(b"\x80" * 9, size=(30_000, 30_000), block=(4, 4)),
        {},
    ),
    "precincts": lambda: (
        claim(size=(30_000, 30_000), levels=0, precincts=((0, 0),)),
        {},
    ),
    "precincts of a crop": lambda: (claim(size=(2**32 - 1, 2**32 - 1)), CORNER),
    "packets": lambda: (
        claim(size=(900, 900), levels=0, precincts=((0, 0),), layers=65535),
        {},
    ),
    "progressions": lambda: (
        claim(
            size=(900, 900),
            levels=0,
            precincts=((0, 0),),
            poc=((0, 0, 1, 1, 1, "PCRL"),) * 9000,
        ),
        {},
    ),
}

HUGE = dict(size=(4_000_000, 4_000_000), tile_size=(16384, 16384))
WITHIN = {
    "a crop of a huge scene": lambda: (claim(**HUGE), CORNER),
    "a crop of an absent tile": lambda: (
        claim(**HUGE),
        dict(region=(10**6, 10**6, 8, 8)),
    ),
    "a crop of a huge tile": lambda: (
        claim(b"\x80" * 9, size=(30_000, 30_000), block=(64, 64)),
        CORNER,
    ),
    "a reduction of a huge tile": lambda: (
        claim(size=(2**20, 2**20), levels=12),
        dict(reduce=12),
    ),
    "absent tiles": lambda: (claim(size=(255, 255), tile_size=(1, 1)), {}),
    "empty layers": lambda: (claim(size=(9, 9), layers=65535), {}),
    "layers over many blocks": lambda: (
        claim(b"\x80" * 65535, size=(2000, 2000), levels=0, block=(4, 4), layers=65535),
        CORNER,
    ),
    "nested boxes": lambda: (nested_boxes(20_000), {}),
}


def measure_all():
    """The processor time and outcome of each, and the growth of peak memory."""
    decoder = j2k.Decoder(backend="cpu", strict=False)
    decoder.decode(features.written("classic_plain").data)
    jobs = {name: make() for name, make in (TOO_MUCH | WITHIN).items()}
    results, base = {}, isolated.peak_mib()
    for name, (data, options) in jobs.items():
        start = time.process_time()
        error = decoder.submit([data], **options).wait().errors.get(0)
        seconds, mib = time.process_time() - start, isolated.peak_mib() - base
        results[name] = type(error).__name__, str(error), seconds, mib
    return results


@pytest.fixture(scope="module")
def measured():
    return isolated.run(measure_all)


@pytest.mark.parametrize("name", TOO_MUCH)
def test_too_much_is_refused_quickly(measured, name):
    kind, message, seconds, mib = measured[name]
    assert kind == "LimitError" and "max_samples" in message, message
    assert seconds < 1 and mib < 100


@pytest.mark.parametrize("name", WITHIN)
def test_the_cost_follows_the_job(measured, name):
    kind, message, seconds, mib = measured[name]
    assert kind == "NoneType", message
    assert seconds < 1 and mib < 100


@pytest.mark.fastest
def test_max_samples_bounds_the_decoded_region(make_decoder):
    sample = features.written("ht_colour_53")
    sample.check(make_decoder(max_samples=sample.image.size).decode(sample.data))
    decoder = make_decoder(max_samples=sample.image.size - 1)
    with pytest.raises(j2k.LimitError, match="max_samples"):
        decoder.decode(sample.data)
    sample.check(decoder.decode(sample.data, reduce=1), reduce=1)
    assert_close(decoder.decode(sample.data, **CORNER), sample.image[:8, :8], 0)


@pytest.mark.fastest
def test_raising_max_samples_lifts_the_other_limits(make_decoder):
    image = j2k.open(claim(b"\x80", size=(6000, 6000), levels=0, block=(4, 4)))
    with pytest.raises(j2k.LimitError, match="code-blocks.*max_samples"):
        make_decoder().decode(image, **CORNER)
    assert (make_decoder(max_samples=2**31).decode(image, **CORNER) == 128).all()


@pytest.mark.fastest
@pytest.mark.slow_on_gpu
def test_a_larger_file_may_have_more_structure(decoder):
    scene = dict(size=(200_000, 200_000), levels=5, precincts=((8, 8),) * 6, layers=3)
    with pytest.raises(j2k.LimitError, match="packets"):
        decoder.decode(claim(bytes(2**20), **scene), **CORNER)
    assert (decoder.decode(claim(bytes(2**23), **scene), **CORNER) == 128).all()
