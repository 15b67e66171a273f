"""Holds a GPU to the CPU, once in each process, before it is trusted."""

import base64
import platform
import threading
import warnings
from importlib.metadata import version
from typing import Any

import mlx.core as mx
import numpy as np

from .. import _core, _devices
from .._cpu import Cpu
from .._devices import Stream
from .._errors import BackendUnavailableError
from .._kernel_options import KernelOptions
from .._prepared import gather
from .._resources import Resources
from .._types import Shape
from . import launches

# Small patterns: classic 5/3 RGB, HT 9/7 RGB, and HT 5/3 with 16 bits.
_CLASSIC = (
    "/0//UQAvAAAAAAAOAAAADAAAAAAAAAAAAAAADgAAAAwAAAAAAAAAAAADBwEBBwEBBwEB/1IADAAAAAEB"
    "AAQEAAH/XAAEQED/kAAKAAAAAAHDAAH/k9+FHBI1iJjgedT/FxC4x+2Yz3W3ew/X6Qetxn2ZTuelc9Ll"
    "lzWoT+CaLimMN/XmOT1q7v4cyGUhCT9SOFsK3oA1n7fNcr5qWtFyZQEkBAli9Mi/VfXHf6V1VuI/O+eR"
    "jryecPxyCk86hiEJyIQKltMjqCloi9wMwl/FU/BD238KBkc0qA5nK3FnRxPSWw0TsWffhSYxdw4FahWa"
    "MIKvC5qp8hDHdf8QOVes57b3vEt+gBzILcZaq7WJnszgAodkUo5hwrRBxdW1Ke5fSO4gOgJtmV/qXzUW"
    "97CR00ZgunuVobNlOsYh5ha2nWJRBo4n+oWyqrI3LOg6zgDeH9WMWzjRj9LWnCUwTFuWiFp9FDUB23Ke"
    "wKwpN1AMG5oUfSj6UfDph9KPpR/fhRZQfMkCfp1Fktffk3jyVvAu49t8xCT/LeInED7X/R3A4Stu7YVW"
    "HWbsT8lgihYjxJ+PrOYyX5kg/PiZWl5dyPHnqgv8qwckewoqPFdlvrgSQMGQkCAOhD09RbYAMGQnvWfS"
    "n2LLDNcS2SSRAjxdfZJJEtcR+45/IJNuqqqqqqqqlBcgrrOqqqqqqqu//9k="
)
_LOSSY = (
    "/0//UQAvQAAAAAAWAAAAEgAAAAAAAAAAAAAAFgAAABIAAAAAAAAAAAADBwEBBwEBBwEB/1AACAACAAAA"
    "IP9SAAwAAgABAQIEBEAA/1wAESI58DpCOkI6ljIgMiAx2P+QAAoAAAAAAUEAAf+TwLeA3WLad9pj7r3K"
    "LGu6SQYwIuzO2AH2Pu+xoABkNzsAwLdAhFAD04ZRuvi9KMliQkI4VbxJf9ckOlwgEAEEvADAt0DXkUZp"
    "nxXw82Zjm2Cdk0UepuIW3n/4mJcIhMS7AMCaBUD0SUGnJQDk7TqprdQWAMC0oFoQKkAIyWjnUKDPQFnJ"
    "mnP7epL4ewBBO4B5Xyit9EnR+kesJJgAHccf/HjVB9cAwJoEoPugDN5lAPHAJKQAwVMFYNL4GcQDKDJo"
    "AEr8+FKYCZmTKoEKAMFvwXVwWoDf/oWk9cDlHrWRnv8lvek60PX1+jKrnWh76L8Ja3UBMIyz65Cz8brE"
    "a7BKQOsk0OgXyOzczOlQfHSJLxYq19qPnRcelZei7dQbAUqKnvj4Fs3AS/dL15/ZPrzzHHABAP/Z"
)
_DEEP = (
    "/0//UQApQAAAAABGAAAABgAAAAAAAAAAAAAARgAAAAYAAAAAAAAAAAABDwEB/1AACAACAAAACf9SAAwA"
    "AgABAAEEBEAB/1wAByCIiIiI/5AACgAAAAAB0gAB/5PAAC+8wAsAz/Gj/2fi1/wv8DH+iXsx/zQ9Xj89"
    "r8VfxiPs8+6C+fk68j2Hrl1fkuPOU+Bi8ek2tjtprcFeRKOkM8sC5jkxqjjjr/Ev7lh78i12T884c+qv"
    "7Zc2ks71gj3fiFiwpHQGGsjKyvmujGZlPUq2nfdaBkuK/MfFpaWzREpkne7L4WPhFfCI99J29HplOt68"
    "fBwHXsmNwi6dRjpXJGOGy/kx9oo38lz6R92VPq5kkAaXhrUMWU57Lr3QJJXxaWJLHf4AAUJfv77P2tb7"
    "b99/ff339zQgA+ZBwFspigZQMcCrVOgA1VCADGQgAxkIAMZCQDMyA8AAL2KAAF6xAACcmXNmZmZmZmZm"
    "ZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZqI36E3OzJkzZ86cOXPmzJkzZ86cOXMGkAFUyP4ALBdv3399"
    "/ff3399/ff339zOLeajGoxqMajGoxqMajGoxtAL+n+Mc5zjHOc5xjnOc4xznOMc5znGOc5zjHOc4xznO"
    "cY5znOMc5zjHOc5xjnOc43Acjv8ACgtRSgb95Sgb95Sgb95Sgb95Sgb95Sgb95Sgb95Sgb60D3YC/v8O"
    "BQ92AP/Z"
)
# Between them these use every kernel, and both widths of coefficient.
_TRIALS: list[tuple[list[str], dict[str, Any]]] = [
    ([_CLASSIC, _LOSSY], {}),
    ([_CLASSIC, _DEEP], {}),
    ([_CLASSIC], {"size": (5, 6), "color": np.array([[1]])}),
]

_lock = threading.Lock()
_faults: dict[str, str | None] = {}  # by back end
_warned: set[str] = set()


def _fault(backend: str, stream: Stream) -> str | None:
    resources = Resources(1, 0)
    gpu = launches.Gpu(resources, backend, stream, KernelOptions())
    gpu.precompile()
    for texts, options in _TRIALS:
        batch = gather([base64.b64decode(text) for text in texts])
        native = _core.Options(**options)
        plan = _core.plan(batch, native, resources.pool, True, 2**30, 2**30, False, {})
        shapes: list[Shape] = list(plan.shapes())
        expected, _ = Cpu(resources, "reference").start(plan, shapes, False)()
        got, corrupt = gpu.start(plan, shapes, planar=False)()
        for text, ours, theirs in zip(texts, got, expected, strict=True):
            error = np.abs(np.asarray(ours).astype(int) - np.asarray(theirs)).max()
            if corrupt or error > (text is _LOSSY or bool(options)):
                return f"a test image is off by up to {error} from the CPU's"
    return None


def may_work(backend: str) -> bool:
    """False once the check has failed. It does not run the check."""
    return _faults.get(backend) is None


def works(backend: str, stream: Stream, insist: bool) -> bool:
    """If not, this raises if the caller insists on the back end, else warns once."""
    with _lock:
        if backend not in _faults:
            try:
                _faults[backend] = _fault(backend, stream)
            except (RuntimeError, ValueError, OSError, AttributeError) as error:
                _faults[backend] = f"its kernels do not run: {error}"
    fault = _faults[backend]
    if fault is None:
        return True
    name = mx.device_info(_devices.device_of(stream))["device_name"]
    message = (
        f"[decode] The {backend} back end failed its check on {name} "
        f"({platform.platform()}, MLX {version('mlx')}): {fault}. Please report "
        "this, with the output of `mlx-j2k doctor`."
    )
    if insist:
        raise BackendUnavailableError(message)
    if backend not in _warned:
        _warned.add(backend)
        warnings.warn(f"{message} Decoding on the CPU.", RuntimeWarning, stacklevel=2)
    return False
