"""The back end that decodes on the cores for a CUDA stream, through pinned memory.

An array that is written on the host would reach the GPU page by page.
"""

import itertools
import math
import time
from functools import partial

import mlx.core as mx
import numpy as np

from .. import _devices
from .._backend import Decoded, Finish, Job, Start
from .._cpu import Cpu
from .backend import Gpu


class Uploading:
    name = "cpu"

    def __init__(self, cpu: Cpu, gpu: Gpu) -> None:
        self._cpu, self._gpu = cpu, gpu

    def stage(self, job: Job) -> Start:
        launcher = self._gpu.launcher()
        if not 0 < job.nbytes < 2**30:
            return self._cpu.stage(job)
        self._gpu.checks.wait_for(launcher.transfer_variants)
        if self._gpu.checks.fault:
            return self._cpu.stage(job)
        return partial(self._start, job)

    def _start(self, job: Job) -> Finish:
        launcher, dtype = self._gpu.launcher(), job.dtype
        sizes = (-(-math.prod(shape) * dtype.size // 16) * 16 for shape in job.shapes)
        *starts, end = itertools.accumulate(sizes, initial=0)
        pinned = launcher.pinned(end + 16)
        wait = self._cpu.start_into(job, [pinned[start:] for start in starts])

        def finish() -> Decoded:
            corrupt, seconds = wait()
            began, stream = time.perf_counter(), _devices.usable(job.stream)
            np.frombuffer(pinned, np.uint32)[end // 4] = end // 16  # all is ready
            words = launcher.pull(pinned, end // 16, stream)
            flat = mx.view(words, dtype, stream=stream)
            arrays = [
                mx.as_strided(flat, shape, offset=start // dtype.size, stream=stream)
                for shape, start in zip(job.shapes, starts, strict=True)
            ]
            mx.eval(arrays)
            self._gpu.resources.give("pinned", pinned)
            seconds += time.perf_counter() - began
            return Decoded("cpu", arrays, corrupt, seconds)

        return finish
