"""No kernel touches a user's pixels before it has been held to the CPU."""

import base64
import json
import threading
from functools import cache
from pathlib import Path
from unittest import mock

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from metal.sources import main as write_metal_sources
from metal.sources import variants
from metal.toolchain import KernelFault
from mlx_j2k import _core
from mlx_j2k._gpu import kernels, self_check
from mlx_j2k._gpu.launches import Launcher
from support import encoders, trials
from support.gpu import GPU, working_gpu

IMAGE = encoders.pixels(np.random.default_rng(0), (20, 20, 3))
LOSSLESS, LOSSY = (bytes(encoders.classic(IMAGE, x)) for x in (True, False))
KINDS = {
    "classic": _core.ClassicKind,
    "coefficients": _core.BlockKind,
    "wavelet": _core.LevelKind,
}
slow_on_the_host = (lambda test: test) if GPU else pytest.mark.slow


@pytest.fixture
def gpu():
    """A GPU of which nothing is known yet."""
    with (
        working_gpu() as name,
        mock.patch.object(self_check, "checks_of", cache(self_check.Checks)),
        mock.patch.object(kernels, "cubin", cache(kernels.cubin.__wrapped__)),
    ):
        yield name


@pytest.fixture
def plant(monkeypatch):
    """Changes the source of the wavelet kernel."""

    def plant(old, new):
        header, launch = kernels.header, Launcher.launch

        def planted(backend, name):
            text = header(backend, name)
            assert name != "wavelet" or old in text
            return text.replace(old, new) if name == "wavelet" else text

        def as_mlx_fails(*arguments):
            try:
                return launch(*arguments)
            except KernelFault as error:  # how the host's compiler complains
                raise RuntimeError(error) from None

        monkeypatch.setattr(kernels, "header", planted)
        monkeypatch.setattr(Launcher, "launch", as_mlx_fails)

    return plant


def test_the_trial_files_are_the_writers():
    kept = json.loads(Path(self_check.__file__).with_name("trials.json").read_text())
    assert {
        name: base64.b64decode(text) for name, text in kept.items()
    } == trials.files()


@pytest.mark.parametrize(
    "variant", variants(), ids=lambda v: f"{v.spec.name}{v.arguments[:1]}"
)
def test_the_trials_give_a_variant_every_kind_of_job(gpu, variant):
    launcher = Launcher(
        mock.Mock(pool=_core.ThreadPool(1, 0)), gpu, 0, j2k.KernelOptions(), variant
    )
    shown = set()
    for trial, (sub_batch,) in self_check.choose_trials(launcher, variant, {variant}):
        assert variant in launcher.variants([sub_batch])
        shown |= self_check.jobs_of(variant, trial, sub_batch)
    kinds = [k for k in KINDS.get(variant.spec.name, [0]) if variant.can_run(1 << k)]
    assert {kind for kind, _, _ in shown} == set(kinds)
    for kind in kinds if variant.spec.name == "wavelet" else ():
        if kind.name.startswith(("LIFT_ONE", "LIFT_THREE", "POINTS")):
            ways = {way for its_kind, _, way in shown if its_kind == kind}
            fills = variant.can_run(1 << _core.LevelKind.FILL)
            for way, options in enumerate(self_check._OPTIONS):
                assert way in ways or ("region" in options and not fills), kind


@slow_on_the_host
def test_every_variant_gives_the_cpus_very_bits(gpu):
    checks = self_check.checks_of(gpu, 0)
    for variant in variants():
        checks.require({variant})
        assert checks.agrees, variant


def test_apples_compiler_can_be_given_every_variant(tmp_path):
    write_metal_sources(tmp_path)
    texts = {path.read_text() for path in tmp_path.iterdir()}
    assert len(texts) == len(variants()) and all("[[kernel]]" in t for t in texts)


@pytest.mark.parametrize(
    "old, new",
    [("add(sum, 2) >> 2", "add(sum, 0) >> 2"), ("FN i32 lift(", "FN no_such lift(")],
    ids=["wrong_pixels", "compile_error"],
)
def test_a_gpu_that_fails_its_check_is_not_used(gpu, plant, old, new):
    plant(old, new)
    decoder = j2k.Decoder()
    with pytest.warns(RuntimeWarning, match="report") as caught:
        decoder.warmup([LOSSLESS])
        assert np.array_equal(decoder.decode(LOSSLESS), IMAGE)
        assert decoder.backend == "cpu" and decoder.stats()["images"]["cpu"] == 2
    assert len(caught) == 1
    with pytest.raises(j2k.BackendUnavailableError, match="failed its check"):
        j2k.Decoder(gpu)


def test_a_fault_in_a_later_variant_is_found_at_its_first_use(gpu, plant):
    plant("0.0529801186f", "0.5f")
    decoder = j2k.Decoder(gpu)
    assert np.array_equal(decoder.decode(LOSSLESS), IMAGE)
    with pytest.raises(j2k.BackendUnavailableError, match="lossy"):
        decoder.decode(LOSSY)


def test_auto_keeps_off_a_gpu_that_rounds_otherwise(gpu, plant):
    plant("a = mad(1.402f, cr, y)", "a = mad(1.402f, cr, y + 0.3f)")
    decoder, expected = j2k.Decoder(), j2k.Decoder("cpu").decode(LOSSY)
    decoder.warmup([LOSSY])
    for _ in range(8):
        assert mx.array_equal(decoder.decode(LOSSY), expected)
    assert decoder.backend == "cpu" and decoder.stats()["images"][gpu] == 0
    named = np.array(j2k.Decoder(gpu).decode(LOSSY)).astype(int)
    assert abs(named - np.array(expected)).max() == 1


def test_auto_decodes_on_the_cores_while_kernels_compile(gpu):
    go, fault_in = threading.Event(), self_check.Checks._fault_in

    def held_back(*arguments):
        assert go.wait(60)
        return fault_in(*arguments)

    with mock.patch.object(self_check.Checks, "_fault_in", held_back):
        decoder = j2k.Decoder()
        for _ in range(4):
            assert np.array_equal(decoder.decode(LOSSLESS), IMAGE)
        assert decoder.stats()["images"]["cpu"] == 4
        go.set()
        self_check.checks_of(gpu, 0)._thread.join()
    assert np.array_equal(decoder.decode(LOSSLESS), IMAGE)
    assert decoder.stats()["images"][gpu] == 1
