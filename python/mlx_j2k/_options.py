"""The options of a call: their one declaration, and the planner's form of them."""

import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, TypeVar, get_args

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from . import _core
from . import _option_checks as checks
from ._devices import StreamLike
from ._kernel_options import KernelOptions

_F = TypeVar("_F", bound=Callable[..., Any])
_Array = NDArray[Any] | mx.array
_Numbers = Sequence[float] | Sequence[Sequence[float] | None] | _Array
_Integers = Sequence[int] | Sequence[Sequence[int] | None] | _Array
_Reduce = int | Literal["auto"] | None
_Color = Literal["auto", "ycbcr", "raw"] | None


class Option(NamedTuple):
    meaning: str
    # Takes the value and the batch's length, and returns the planner's form.
    check: Callable[[Any, int], Any]
    # If it may differ from image to image: the axes of one image's value...
    axes: int | None = None
    neutral: Any = None  # ...and the value that changes nothing


class Options(TypedDict, total=False):
    """In the order in which they apply."""

    region: Annotated[
        _Integers | None,
        Option(
            "`(y, x, h, w)` in full-resolution pixels. It may pass the image's edge.",
            checks.region,
            axes=1,
        ),
    ]
    reduce: Annotated[
        _Reduce | Sequence[_Reduce] | _Array,
        Option(
            'How many times to halve the resolution, which saves decoding. `"auto"` '
            "is the most that keeps the region at least `size`.",
            checks.reduce,
            axes=0,
            neutral=0,
        ),
    ]
    layers: Annotated[
        int | Sequence[int | None] | _Array | None,
        Option("How many quality layers to use.", checks.layers, axes=0),
    ]
    color: Annotated[
        _Color | Sequence[_Color],
        Option(
            '`"auto"` does as the file says, `"ycbcr"` converts to RGB whatever it '
            'says, and `"raw"` gives the components as they are coded.',
            checks.color,
            axes=0,
            neutral="auto",
        ),
    ]
    signed: Annotated[
        bool | Sequence[bool | None] | _Array | None,
        Option(
            "Whether the samples are signed, if the file has it wrong.",
            checks.signed,
            axes=0,
        ),
    ]
    channels: Annotated[
        int | Sequence[int] | _Array | None,
        Option("The indices of the channels to keep, in any order.", checks.channels),
    ]
    size: Annotated[
        Sequence[int] | _Array | None,
        Option("`(h, w)` to resize to.", checks.size),
    ]
    resample: Annotated[
        Literal["linear", "nearest"] | None,
        Option(
            'How `size` resizes. `"linear"`, the default, is an antialiased filter. '
            '`"nearest"` makes no new values, as a mask of labels needs, so with it '
            '`reduce="auto"` drops nothing.',
            checks.resample,
        ),
    ]
    flip: Annotated[
        _Integers | None,
        Option(
            "Whether to mirror the image, as `(vertical, horizontal)`.",
            checks.flip,
            axes=1,
            neutral=(False, False),
        ),
    ]
    scale: Annotated[
        float | _Numbers | None,
        Option(
            "What to multiply the samples by: one number, or one for each channel.",
            checks.scale,
            axes=1,
            neutral=1.0,
        ),
    ]
    offset: Annotated[
        float | _Numbers | None,
        Option(
            "What to add after `scale`: one number, or one for each channel.",
            checks.offset,
            axes=1,
            neutral=0.0,
        ),
    ]
    clip: Annotated[
        _Numbers | None,
        Option(
            "`(lo, hi)` to clamp the samples to, after `scale` and `offset`.",
            checks.clip,
            axes=1,
            neutral=(-np.inf, np.inf),
        ),
    ]
    dtype: Annotated[
        mx.Dtype | None,
        Option(
            "The result's type. By default it is the narrowest integer type that "
            "holds the batch, or float32 with `scale` or `offset`.",
            checks.dtype,
        ),
    ]
    fill: Annotated[
        float | Sequence[float] | _Array | None,
        Option(
            "The value where there is no image, by default 0: one number, or one for "
            "each channel.",
            checks.fill,
        ),
    ]
    layout: Annotated[
        Literal["NHWC", "NCHW"] | None,
        Option('`"NHWC"`, the default, or `"NCHW"`.', checks.layout),
    ]
    stream: Annotated[
        StreamLike | None,
        Option("The MLX stream or device to decode for.", checks.stream),
    ]
    kernel: Annotated[
        KernelOptions | None,
        Option("How the GPU kernels are generated and launched.", checks.kernel),
    ]


OPTIONS: dict[str, Option] = {
    name: get_args(hint)[1] for name, hint in Options.__annotations__.items()
}
# These say where and how a plan runs, and the others what it is.
RUN_OPTIONS = {"stream", "kernel"}


def takes_options(function: _F) -> _F:
    """Spells out a function's `**options` in its signature and its docstring."""
    signature = inspect.signature(function)
    *parameters, _ = signature.parameters.values()
    lines = ["Options, for which None is the default:"]
    for name, option in OPTIONS.items():
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=None))
        each = " Each image may have its own." if option.axes is not None else ""
        text = f"{name}: {option.meaning}{each}"
        lines += textwrap.wrap(
            text, 80, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
    vars(function)["__signature__"] = signature.replace(parameters=parameters)
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])
    return function


def check(options: Mapping[str, Any], count: int) -> dict[str, Any]:
    """Copies of the options of a batch of `count`, each in one standard form."""
    checked = {}
    for name, value in options.items():
        option = OPTIONS.get(name)
        if option is None:
            raise TypeError(
                f"[decode] Unknown option {name!r}. There are: {', '.join(OPTIONS)}."
            )
        if option.axes is not None and isinstance(value, list | tuple):
            value = _without_none(option, value, count)
        if value is not None:
            value = option.check(value, count)
        checked[name] = value.copy() if isinstance(value, np.ndarray) else value
    return checked


def _without_none(option: Option, values: Sequence[Any], count: int) -> Any:
    """In a list with a value for each image, None stands for the default."""
    if len(values) != count or not any(value is None for value in values):
        return values
    if all(value is None for value in values):
        return None
    values = [option.neutral if value is None else value for value in values]
    return checks.by_channel(values) if isinstance(option.neutral, float) else values


def build(checked: Mapping[str, Any], components: bool = False) -> _core.Options:
    """The planner's form of what `check` returned."""
    given = {k: v for k, v in checked.items() if v is not None and k not in RUN_OPTIONS}
    if "reduce" in given and "size" not in given and (given["reduce"] < 0).any():
        raise ValueError('[decode] reduce="auto" needs a size.')
    fill, channels = given.get("fill", [0]), given.get("channels")
    if channels and len(fill) not in (1, len(channels)):
        raise ValueError(
            f"[decode] Expected fill to have 1 value or {len(channels)}, one for each "
            f"of the channels, got {len(fill)}."
        )
    return _core.Options(**given, components=components)
