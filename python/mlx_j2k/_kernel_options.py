"""The kernels' template parameters, and the options that override them."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import mlx.core as mx

Value = bool | int | mx.Dtype
Template = tuple[tuple[str, Value], ...]

# The values that each parameter may take. docs/architecture.md says what they do.
PARAMETERS: dict[str, tuple[Value, ...]] = {
    "GROUP": (32, 64, 128),
    "COLUMNS": (4, 8),
    "PACKED": (False, True),
    "NARROW": (mx.int16, mx.int32),
}


def _checked(pair: Any) -> tuple[str, Value]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"[KernelOptions] Expected (name, value) pairs, got {pair!r}.")
    name, value = pair
    if not isinstance(name, str) or name not in PARAMETERS:
        raise ValueError(
            f"[KernelOptions] Unknown template parameter {name!r}. "
            f"There are: {', '.join(PARAMETERS)}."
        )
    for allowed in PARAMETERS[name]:
        if type(value) is type(allowed) and value == allowed:
            # Ours, so that no object of the user's ever reaches kernel source.
            return next(known for known in PARAMETERS if known == name), allowed
    raise ValueError(
        f"[KernelOptions] Expected {name} to be one of {PARAMETERS[name]}, "
        f"got {value!r}."
    )


@dataclass(frozen=True, init=False)
class KernelOptions:
    """How the GPU kernels are generated and launched. None changes a pixel.

    Args:
        template_args: `(name, value)` pairs that override the kernels' template
            parameters, in order. The names may change from release to release.
        init_value: A value to fill every kernel output with before its launch.
        verbose: Whether to print the source of each launch.
    """

    template_args: Template
    init_value: float | None
    verbose: bool

    def __init__(
        self,
        template_args: Iterable[tuple[str, Value]] = (),
        init_value: float | None = None,
        verbose: bool = False,
    ) -> None:
        if init_value is not None:
            if not isinstance(init_value, numbers.Real):
                raise TypeError(
                    "[KernelOptions] Expected init_value to be a number, "
                    f"got {init_value!r}."
                )
            init_value = float(init_value)
        vars(self).update(
            template_args=tuple(map(_checked, template_args)),
            init_value=init_value,
            verbose=bool(verbose),
        )

    def __getstate__(self) -> dict[str, Any]:
        # An mx.Dtype does not pickle.
        indices = [(k, PARAMETERS[k].index(v)) for k, v in self.template_args]
        return vars(self) | {"template_args": indices}

    def __setstate__(self, state: dict[str, Any]) -> None:
        pairs = tuple((k, PARAMETERS[k][i]) for k, i in state["template_args"])
        vars(self).update(state, template_args=pairs)


def check_kernel(kernel: object) -> KernelOptions:
    if not isinstance(kernel, KernelOptions):
        raise TypeError(
            "[decode] Expected kernel to be KernelOptions, "
            f"got {type(kernel).__name__}."
        )
    return kernel
