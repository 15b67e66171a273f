"""The package's Metal source, on the host, against the CPU decoder."""

import itertools
from functools import cache

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from mlx_j2k._gpu import kernels
from mlx_j2k._gpu.kernels import SPECS
from mlx_j2k._kernel_options import PARAMETERS
from support import corpus as corpora
from support import damage, encoders, features
from support.batches import decode_all
from support.samples import assert_close

from .host import host_gpu
from .toolchain import KernelFault

OPTIONS = [
    dict(region=(-2, 3, 24, 40), flip=(True, True), scale=0.25, dtype=mx.float16),
    dict(region=(1, 4, 16, 32), dtype=mx.float32, layout="NCHW"),
]
SMALL_BYTES, SMALL_SAMPLES = 400_000, 1_500_000


def variants():
    """A few templates that between them instantiate each kernel in every way."""

    def instances(template):
        return {
            (s.name, *(template.get(p) for p in s.parameters)) for s in SPECS.values()
        }

    values = itertools.product(*PARAMETERS.values())
    templates = [dict(zip(PARAMETERS, v, strict=True)) for v in values]
    missing = set().union(*map(instances, templates))
    while missing:
        best = max(templates, key=lambda template: len(instances(template) & missing))
        missing -= instances(best)
        name = "-".join(f"{k}_{v}" for k, v in best.items())
        yield pytest.param(best, id=name, marks=pytest.mark.slow)


def batches():
    """Small ones, since one deep file gives its whole batch wide coefficients."""
    samples = features.everything()
    return [samples[i : i + 6] for i in range(0, len(samples), 6)]


def assert_equals_the_cpu(decoder, reference, samples, **options):
    got, expected = (decode_all(d, samples, **options) for d in (decoder, reference))
    for sample, a, b in zip(samples, got, expected, strict=True):
        assert_close(a, b, 0, sample.name)


@pytest.mark.parametrize("template", [pytest.param({}, id="default"), *variants()])
def test_every_variant(host, make_decoder, reference, template):
    poison = 2**31 + 2**15 if host.reverse else 255
    decoder = make_decoder(kernel=j2k.KernelOptions(template.items(), poison))
    host.launched.clear()
    for samples in batches():
        assert_equals_the_cpu(decoder, reference, samples)
    for options in OPTIONS:
        assert_equals_the_cpu(decoder, reference, features.mixtures(30), **options)
    decoder.decode(samples[0].data, size=(3, 3))
    for spec in SPECS.values():
        assert any(f"j2k_{spec.name}_" in kernel.name for kernel in host.launched)


def decode_large_blocks(decoder):
    """These go round the rings in threadgroup memory many times."""
    image = encoders.pixels(np.random.default_rng(0), (128, 200, 1), 16)
    for encode in encoders.classic, encoders.ht:
        assert_close(decoder.decode(encode(image), size=(128, 200)), image, 0)


@pytest.mark.parametrize("step", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_no_races(reference, step):
    with host_gpu("tsan"), j2k.Decoder("metal") as decoder:
        for samples in batches()[::step]:
            assert_equals_the_cpu(decoder, reference, samples)
        decode_large_blocks(decoder)


@pytest.mark.parametrize("barrier", ["lane_barrier();", "group_barrier();"])
def test_a_barrier_taken_out_of_the_real_kernels_is_missed(barrier, monkeypatch):
    header = kernels.header
    with host_gpu("tsan"), j2k.Decoder("metal") as decoder:
        monkeypatch.setattr(
            kernels, "header", lambda *key: header(*key).replace(barrier, "")
        )
        with pytest.raises(KernelFault, match="data race"):
            decode_large_blocks(decoder)


def is_small(case):
    shapes = [c["shape"] for c in case.entry.get("components", [case.entry])]
    samples = sum(map(np.prod, shapes))
    return case.path.stat().st_size < SMALL_BYTES and samples < SMALL_SAMPLES


def corpus_cases():
    for case in corpora.cases():
        if case.expect == "image":
            marks = () if is_small(case) else pytest.mark.slow
            yield pytest.param(case, id=case.name, marks=marks)


@pytest.mark.parametrize("case", list(corpus_cases()))
def test_corpus(decoder, reference, case):
    image = decoder.decode(case.path, **case.options)
    corpora.check_image(case, image)
    assert_close(image, np.array(reference.decode(case.path, **case.options)), 0)


def scrambled(rng):
    """A lone code-block whose bytes are replaced, but not its packet's header."""
    shape = *rng.choice([3, 17, 32, 64], 2), 1
    image = encoders.pixels(rng, shape, int(rng.choice([8, 16])))
    encode = encoders.ht if rng.random() < 0.7 else encoders.classic
    return damage.scrambled(encode(image, resolutions=0), rng)


@cache
def damaged(kind):
    if kind == "files":
        return damage.damaged(1500, seed=1)
    rng = np.random.default_rng(0)
    return [scrambled(rng) for _ in range(400)]


@pytest.mark.parametrize("kind", ["files", "blocks"])
def test_damage_stays_in_bounds_and_spares_other_images(host, make_decoder, kind):
    host.seconds = 30
    settings = dict(strict=False, max_samples=2**16)
    decoder, good = make_decoder(**settings), features.mixtures(5)
    for start in range(0, len(damaged(kind)), 100):
        files = [s.data for s in good] + damaged(kind)[start : start + 100]
        got = decoder.submit(files).wait()
        expected = j2k.Decoder("cpu", **settings).submit(files).wait()
        assert got.errors.keys() == expected.errors.keys()
        assert got.warnings == expected.warnings
        for sample, image in zip(good, got.images, strict=False):
            sample.check(image)
