"""Turns a Loader's samples into one batch's options and columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import mlx.core as mx
import numpy as np

Sample = Mapping[str, Any]

# The options that may vary by image: the axes of one image's value, and the
# value that changes nothing.
PER_IMAGE: dict[str, tuple[int, Any]] = {
    "region": (1, None),
    "reduce": (0, 0),
    "layers": (0, None),
    "color": (0, "auto"),
    "signed": (0, None),
    "flip": (1, (False, False)),
    "scale": (1, 1.0),
    "offset": (1, 0.0),
    "clip": (1, (-np.inf, np.inf)),
}


def holds_mlx(samples: Sequence[Sample]) -> bool:
    """Whether preparing them would evaluate an MLX array, as no worker may."""
    values = [sample["image"] for sample in samples]
    values += [v for sample in samples for v in (sample.get("options") or {}).values()]
    values += [part for v in values if isinstance(v, list | tuple) for part in v]
    return mx.array in map(type, values)


def on_host(value: Any) -> Any:
    """`value` with lists in place of its MLX arrays."""
    if isinstance(value, mx.array):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [on_host(item) for item in value]
    return value


def is_per_sample(name: str, value: Any) -> bool:
    """Whether an option's value has the extra leading axis."""
    axes = 0
    while isinstance(value, list | tuple) and value:
        axes += 1
        value = next((item for item in value if item is not None), None)
    return name in PER_IMAGE and axes + np.ndim(value) > PER_IMAGE[name][0]


def merge_options(shared: Sample, own: Sequence[Sample]) -> dict[str, Any]:
    """The `shared` options, with each image's `own` ones in their place."""
    merged = dict(shared)
    for name in sorted(set().union(*own)):
        if name not in PER_IMAGE:
            raise ValueError(
                f"[Loader] Expected a sample's options among {', '.join(PER_IMAGE)}, "
                f"got {name!r}. The others are the Loader's, for every image."
            )
        default = shared.get(name)
        default = PER_IMAGE[name][1] if default is None else default
        values = [options.get(name) for options in own]
        values = [default if value is None else value for value in values]
        merged[name] = _by_channel(values) if name in ("scale", "offset") else values
    return merged


def _by_channel(values: list[Any]) -> Any:
    """(N, 1) or (N, C), from one number or one for each channel."""
    if all(isinstance(value, int | float | np.number) for value in values):
        return np.array(values)[:, None]
    return np.stack(np.broadcast_arrays(*map(np.ravel, map(on_host, values))))


def stack_columns(samples: Sequence[Sample], ok: Sequence[bool]) -> dict[str, Any]:
    """The samples' other keys: numbers as arrays, anything else as lists."""
    keys = dict.fromkeys(key for sample in samples for key in sample)
    columns = {}
    for key in keys:
        if key in ("image", "options"):
            continue
        if key in ("ok", "index"):
            raise ValueError(f"[Loader] The key {key!r} is the Loader's: rename yours.")
        values = [sample.get(key) for sample in samples]
        for i, sample in enumerate(samples):
            if key not in sample:
                if ok[i]:
                    raise ValueError(
                        f"[Loader] Only some samples have the key {key!r}."
                    )
                values[i] = _blank(
                    next(other[key] for other in samples if key in other)
                )
        try:
            columns[key] = _stack(values)
        except ValueError as error:
            raise ValueError(
                f"[Loader] Cannot stack the key {key!r}: {error}"
            ) from None
    return columns


def _blank(value: Any) -> Any:
    if isinstance(value, mx.array):
        return mx.zeros_like(value)
    zeros = np.zeros_like(value)
    return zeros if zeros.dtype.kind in "biufc" else None


def _stack(values: list[Any]) -> Any:
    if isinstance(values[0], mx.array):
        return mx.stack([mx.array(value) for value in values])
    if isinstance(values[0], str | bytes):
        return values
    array = np.array(values)
    return mx.array(array) if array.dtype.kind in "biufc" else values
