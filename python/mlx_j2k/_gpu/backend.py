"""The back end that runs a plan on a GPU, with kernels that have been checked."""

from .. import _core
from .._backend import Job, Start, too_large
from .._kernel_options import KernelOptions
from .._resources import Resources
from . import self_check
from .launches import Launcher


class Gpu:
    """A session's use of one Metal or CUDA device."""

    def __init__(self, resources: Resources, name: str, index: int) -> None:
        self.name = name
        self.resources = resources
        self._index = index
        self._launchers: dict[KernelOptions, Launcher] = {}
        self.checks = self_check.checks_of(name, self._index)

    def launcher(self, options: KernelOptions = KernelOptions()) -> Launcher:  # noqa: B008
        launcher = self._launchers.get(options)
        if launcher is None:
            launcher = Launcher(self.resources, self.name, self._index, options)
            self._launchers[options] = launcher
        return launcher

    def check(self) -> None:
        """Raises BackendUnavailableError unless the commonest kernels work."""
        self.checks.require_the_commonest()

    def can_upload(self) -> bool:
        """Whether the cores' pixels can be delivered with no wait for a compiler."""
        return self.checks.ready(self.launcher().transfer_variants)

    def stage(self, job: Job) -> Start:
        launcher, sub_batches = self._split(job)
        self.checks.require(launcher.variants(sub_batches))
        return launcher.stage(job, sub_batches)

    def stage_if_ready(self, job: Job) -> Start | None:
        """Gives None while another thread compiles and checks the job's kernels."""
        launcher, sub_batches = self._split(job)
        ready = self.checks.ready(launcher.variants(sub_batches))
        return launcher.stage(job, sub_batches) if ready else None

    def _split(self, job: Job) -> tuple[Launcher, list[_core.SubBatch]]:
        launcher = self.launcher(job.kernel)
        if job.nbytes > launcher.hardware.memory:
            raise too_large(job.nbytes)
        return launcher, launcher.split(job)
