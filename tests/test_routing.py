"""How `backend="auto"` chooses, with simulated devices and a simulated clock."""

import warnings
from types import SimpleNamespace
from unittest import mock

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from mlx_j2k import _auto
from mlx_j2k._gpu.launches import Launcher
from support import encoders
from support.gpu import working_gpu

IMAGE = encoders.pixels(np.random.default_rng(0), (20, 20, 3))
FILE = bytes(encoders.ht(IMAGE))


class Machine:
    """A Decoder whose devices are really the cores, but take the seconds given.

    Each is a function of the number of images in the batch.
    """

    def __init__(self, monkeypatch, name, cores, gpu):
        self.now, self.seconds = 0, {"cpu": cores, name: gpu}
        self.decoder = j2k.Decoder("cpu", mx.cpu)
        gpu = SimpleNamespace(
            name=name,
            checks=SimpleNamespace(agrees=True),
            can_upload=lambda: True,
            stage=lambda job: self._stage(name, job),
            stage_if_ready=lambda job: self._stage(name, job),
        )
        cores = SimpleNamespace(stage=lambda job: self._stage("cpu", job))
        self.decoder._backend = _auto.Auto(gpu, cores, cores)
        monkeypatch.setattr(
            _auto, "time", SimpleNamespace(perf_counter=lambda: self.now)
        )

    def _stage(self, name, job):
        def finish():
            seconds = self.seconds[name](job.plan.shapes()[0][0])
            self.now += seconds
            decoded = self.decoder._cpu.stage(job)()()
            return decoded._replace(backend=name, seconds=seconds)

        return lambda: finish

    def share_of_gpu(self, run, rounds):
        before = self.decoder.stats()["images"]
        for _ in range(rounds):
            run()
        after = self.decoder.stats()["images"]
        added = {name: after[name] - before[name] for name in after}
        return 1 - added["cpu"] / sum(added.values())

    def decode(self, images, rounds):
        return self.share_of_gpu(lambda: self.decoder.decode([FILE] * images), rounds)


@pytest.fixture(params=["metal", "cuda"])
def machine(request, monkeypatch):
    return lambda cores, gpu: Machine(monkeypatch, request.param, cores, gpu)


@pytest.mark.parametrize("slowdown, share", [(5, 0), (1 / 5, 1)])
def test_a_device_that_is_five_times_slower_ends_up_unused(machine, slowdown, share):
    machine = machine(lambda n: 1e-3 * n, lambda n: 1e-3 * n * slowdown)
    assert machine.decode(4, rounds=4) == 0.5
    assert machine.decode(4, rounds=200) == share
    submit = machine.decoder.submit
    assert machine.share_of_gpu(lambda: submit([FILE] * 4).wait(), 70) == share


def test_each_size_of_batch_goes_to_its_faster_device(machine):
    machine = machine(lambda n: 4e-4 * n, lambda n: 2e-3 + 1e-5 * n)
    for images, share in (1, 0), (4, 0), (8, 1), (64, 1), (1, 0):
        machine.decoder.warmup([FILE] * images)
        assert machine.decode(images, rounds=20) == share


def test_a_cold_first_batch_does_not_decide(machine):
    times = iter([0.05, *[1e-3] * 99])
    machine = machine(lambda n: 4e-3, lambda n: next(times))
    machine.decode(2, rounds=4)
    assert machine.decode(2, rounds=20) == 1


def test_a_very_slow_batch_is_tried_on_the_cores_only_once(machine):
    assert machine(lambda n: 8.0, lambda n: 1.0).decode(2, rounds=10) == 0.9


def test_batches_that_are_staged_ahead_do_not_all_try_the_cores(machine):
    machine = machine(lambda n: 2e-2, lambda n: 2e-3)
    machine.decode(2, rounds=1)

    def run():
        for pending in [machine.decoder.submit([FILE] * 2) for _ in range(30)]:
            pending.wait()

    assert machine.share_of_gpu(run, 1) == 0.9


def test_close_rivals_are_timed_again(machine):
    machine = machine(lambda n: 1e-3, lambda n: 1.5e-3)
    assert machine.decode(2, rounds=100) < 0.05
    machine.seconds["cpu"] = lambda n: 2.5e-3  # something else now keeps them busy
    machine.decode(2, rounds=10)
    assert machine.decode(2, rounds=100) > 0.95


@pytest.mark.parametrize("step", [0.1, 0.001])
def test_a_loader_leaves_apples_gpu_to_the_model_if_the_cores_keep_up(machine, step):
    machine = machine(lambda n: 0.02, lambda n: 0.004)

    def run():
        machine.decoder._stage([FILE] * 4, {}, step).start().wait()

    machine.share_of_gpu(run, 6)
    keeps_to_cores = "metal" in machine.seconds and step > 0.02
    assert machine.share_of_gpu(run, 20) == (0 if keeps_to_cores else 1)


def test_a_loader_stays_on_a_cuda_gpu_that_the_model_keeps_busy(monkeypatch):
    machine = Machine(monkeypatch, "cuda", lambda n: 0.02, lambda n: 0.1)

    def run():
        machine.decoder._stage([FILE] * 4, {}, 0.1).start().wait()

    assert machine.share_of_gpu(run, 10) == 1


@pytest.mark.parametrize("stage", ["launch", "wait"])
def test_a_gpu_that_fails_in_mid_run(stage):
    failure = RuntimeError("The command buffer was aborted.")
    target = (
        mock.patch.object(Launcher, "launch", side_effect=failure)
        if stage == "launch"
        else mock.patch(
            "mlx_j2k._gpu.flights.mx", mock.Mock(**{"eval.side_effect": failure})
        )
    )
    with working_gpu() as gpu:
        auto, named = j2k.Decoder(), j2k.Decoder(gpu)
        for batch in [FILE], [FILE, b"bad"]:  # so that no check is under way
            named.warmup(batch)
        with target, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert np.array_equal(auto.decode(FILE), IMAGE)
            for count in 3, 3, 9:
                result = auto.submit([FILE] * count + [b"bad"]).wait()
                assert np.array_equal(result.array[:count], [IMAGE] * count)
            with pytest.raises(RuntimeError, match="aborted"):
                named.decode(FILE)
        assert [str(w.message).count("aborted") for w in caught] == [1]
        assert auto.stats()["images"]["cpu"] == 16 and auto.backend == gpu
        assert np.array_equal(named.decode(FILE), IMAGE)
