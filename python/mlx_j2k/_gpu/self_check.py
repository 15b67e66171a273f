"""Holds each kernel variant to the CPU before users' pixels depend on it.

A variant is compiled and checked at its first use in a process, on tiny images
that between them give it every kind of job that it can do.
"""

import atexit
import base64
import json
import platform
import threading
import warnings
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from .. import _core, _devices, _options
from .._backend import Job
from .._cpu import Cpu
from .._errors import BackendUnavailableError
from .._image import Image
from .._kernel_options import KernelOptions
from .._prepared import gather
from .._resources import Resources
from .._stack import from_array, stack
from . import kernels
from .flights import Flights
from .kernels import SPECS, Variant
from .launches import Launcher

# Each way of storing a sample. A region that passes the edge adds a fill.
_BEYOND = (-1, 1, 9, 12)
_EACH = range(3, 99, 7)  # a value for each channel, of as many as there are
_OPTIONS: list[dict[str, Any]] = [
    {},
    {"flip": (True, True), "layout": "NCHW", "dtype": mx.int32},
    {"region": _BEYOND},
    {"scale": 0.3, "offset": -7.0, "dtype": mx.bfloat16},
    {"scale": 0.3, "clip": (9, 9999), "dtype": mx.float16, "layout": "NCHW"},
    {"scale": 0.7, "offset": -9.0, "dtype": mx.uint32},
    {"scale": 0.7, "offset": -99.0, "dtype": mx.int8, "channels": [0]},
    {"size": (9, 4)},
    {"size": (5, 7), "region": _BEYOND, "dtype": mx.float32, "fill": 3},
    {"size": (11, 5), "resample": "nearest", "region": _BEYOND, "fill": _EACH},
]


_READY = "ready pixels"  # a trial whose jobs no codestream has


class Trial(NamedTuple):
    name: str
    options: int  # an index into _OPTIONS
    job: Job

    @property
    def may_round(self) -> bool:
        return "lossy" in self.name or self.options > 2


@cache
def trials() -> list[Trial]:
    """The files were written by tests/support/trials.py."""
    files = json.loads(Path(__file__).with_name("trials.json").read_text())
    sources: dict[str, Any] = {k: base64.b64decode(text) for k, text in files.items()}
    sources[_READY] = _ready_pixels()
    pool, made = _core.ThreadPool(1, 0), []
    for index, options in enumerate(_OPTIONS):
        for name, source in sources.items():
            own = dict(options)
            if own.get("fill") is _EACH:
                own["fill"] = list(_EACH[: Image._of(source).shape[2]])
            batch, native = gather([source]), _options.build(_options.check(own, 1))
            plan = _core.plan(batch, native, pool, True, 2**30, 2**30, False, {})
            job = Job(plan, plan.shapes(), mx.Device(mx.cpu), KernelOptions())
            made.append(Trial(name, index, job))
    return made


def _ready_pixels() -> Image:
    """Each width and sign, as they are and enlarged in each way, with no-data."""
    ramp = np.arange(8 * 12 * 3).reshape(8, 12, 3) * 37 % 101
    rgb, small = from_array(ramp.astype("u1")), from_array(ramp[:4, :6, 0].astype("u2"))
    signed = [from_array((ramp[:3, :4, 0] - 50).astype(t)) for t in ("i1", "i2", "i4")]
    enlarged = stack([rgb, *signed], resample="linear", nodata=[None, -50, -40, None])
    return stack([enlarged, small], nodata=[None, 10])


def jobs_of(
    variant: Variant, trial: Trial, sub_batch: _core.SubBatch
) -> set[tuple[Any, ...]]:
    """What the trial would show of the variant: kinds, widths and ways of storing."""
    launches, is_ready = sub_batch.launches(), trial.name == _READY
    # The last wavelet launch stores the samples, for the user or for a resize.
    resizes = sum(kernel is _core.Kernel.resize for kernel, *_ in launches)
    storing = len(launches) - 1 - resizes
    return {
        (kind, (sub_batch.narrow, is_ready), trial.options if i >= storing else -1)
        for i, (kernel, kinds, *_) in enumerate(launches)
        if SPECS[kernel] is variant.spec and variant.can_run(kinds)
        for kind in range(kinds.bit_length())
        if kinds >> kind & 1
    }


class Checks:
    """What is known of one GPU in this process."""

    def __init__(self, backend: str, index: int) -> None:
        self._backend, self._index = backend, index
        self.fault: str | None = None
        self.rounds_otherwise = False  # but within the standard's tolerance
        self._passed: set[Variant] = set()
        self._lock = threading.Lock()  # held while checking
        self._thread: threading.Thread | None = None
        self._flights: Flights | None = None
        self._has_warned = self._exiting = False

    @property
    def agrees(self) -> bool:
        """Whether it has given the CPU's very bits so far."""
        return not self.fault and not self.rounds_otherwise

    def ready(self, variants: set[Variant]) -> bool:
        """Whether they have all passed. If not, a thread is set to check them."""
        if variants <= self._passed:
            return self.agrees
        if not self._thread or not self._thread.is_alive():
            self._thread = threading.Thread(
                target=self.wait_for, args=[variants], name="mlx-j2k check", daemon=True
            )
            atexit.unregister(self._stop)
            atexit.register(self._stop)
            self._thread.start()
        return False

    def wait_for(self, variants: set[Variant]) -> None:
        """Checks those that have not been checked, unless a fault is known."""
        if variants <= self._passed:
            return
        with self._lock:
            try:
                self.fault = self.fault or self._fault_in(variants - self._passed)
            except (RuntimeError, ValueError, OSError) as error:
                self.fault = f"its kernels do not run: {error}"

    def require(self, variants: set[Variant]) -> None:
        self.wait_for(variants)
        if self.fault:
            raise BackendUnavailableError(self._message())

    def require_the_commonest(self) -> None:
        """Those of the first trial, a lossless classic RGB image."""
        try:
            launcher = self._launcher(KernelOptions())
            variants = launcher.variants(launcher.split(trials()[0].job))
        except (RuntimeError, OSError) as error:
            self.fault, variants = f"its kernels do not run: {error}", set()
        self.require(variants)

    def warn(self) -> None:
        """Tells of a fault, once."""
        if self.fault and not self._has_warned:
            self._has_warned = True
            message = f"{self._message()} Decoding on the CPU."
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _message(self) -> str:
        cause = str(self.fault).rstrip(".")
        device = mx.Device(_devices.gpu_device().type, self._index)
        return (
            f"[decode] The {self._backend} back end failed its check on "
            f"{mx.device_info(device)['device_name']} ({platform.platform()}, MLX "
            f"{version('mlx')}): {cause}. Please report this, with the output of "
            "`mlx-j2k doctor`."
        )

    def _stop(self) -> None:
        """A compiler that is still running as the process ends could crash it."""
        self._exiting = True
        if self._thread:
            self._thread.join()

    def _launcher(
        self, options: KernelOptions, variant: Variant | None = None
    ) -> Launcher:
        launcher = Launcher(
            Resources(1, 1 << 20), self._backend, self._index, options, variant
        )
        # Metal compiles within a launch, which must not hold up the users' streams.
        device = mx.Device(_devices.gpu_device().type, self._index)
        launcher.flights = self._flights = self._flights or Flights(device, 0)
        return launcher

    def _fault_in(self, variants: set[Variant]) -> str | None:
        # The trials' other kernels get the same arguments, so few are compiled.
        defaults = dict(self._launcher(KernelOptions()).template)
        given = {name: value for v in variants for name, value in v.arguments}
        options = KernelOptions(
            (k, given[k]) for k, v in defaults.items() if given.get(k, v) != v
        )
        compiled = variants | self._passed
        runs, needed = [], set(variants)
        for variant in variants:
            launcher = self._launcher(options, variant)
            for trial, sub_batches in choose_trials(launcher, variant, compiled):
                runs.append((launcher, trial, sub_batches))
                needed |= launcher.variants(sub_batches)
        if self._backend == "cuda" and needed:
            kernels.compile_cuda(needed, launcher.hardware.architecture)
        cpu = Cpu(Resources(1, 0), "reference")
        for launcher, trial, sub_batches in runs:
            if self._exiting:
                return None
            (expected,) = cpu.stage(trial.job)()().arrays
            decoded = launcher.stage(trial.job, sub_batches)()()
            (got,) = decoded.arrays
            if decoded.corrupt or not self._is_close(trial, got, expected):
                return f"the test image {trial.name!r} differs from the CPU's"
        self._passed |= variants
        return None

    def _is_close(self, trial: Trial, got: mx.array, expected: mx.array) -> bool:
        # float32 holds every value of the trials exactly.
        a, b = (np.array(x.astype(mx.float32, stream=mx.cpu)) for x in (got, expected))
        if a.tobytes() == b.tobytes():
            return True
        inexact = mx.issubdtype(got.dtype, mx.floating)
        # Rounding may move a sample by one, and then its type's last bit.
        allowed = 1.01 + abs(b) * (mx.finfo(got.dtype).eps if inexact else 0)
        close = trial.may_round and bool((abs(a - b) <= allowed).all())
        self.rounds_otherwise |= close
        return close


def choose_trials(
    launcher: Launcher, variant: Variant, compiled: set[Variant]
) -> list[tuple[Trial, list[_core.SubBatch]]]:
    """Enough to show all that any trial can, with few other kernels to compile."""
    if variant.spec not in SPECS.values():  # it only moves bytes, in every trial
        return []
    split = [(trial, launcher.split(trial.job)) for trial in trials()]
    split.sort(key=lambda s: len(launcher.variants(s[1]) - compiled))
    shown: set[object] = set()
    chosen = []
    for trial, sub_batches in split:
        jobs = jobs_of(variant, trial, *sub_batches)
        if not jobs <= shown:
            shown |= jobs
            chosen.append((trial, sub_batches))
    return chosen


@cache
def checks_of(backend: str, index: int) -> Checks:
    return Checks(backend, index)
