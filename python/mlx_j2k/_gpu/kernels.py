"""The kernels' source, and how each back end of MLX is given it."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx

from .. import _core
from .._core import BlockKind, ClassicKind, Kernel, LevelKind
from .._devices import Stream
from .._kernel_options import KernelOptions, Template, Value
from .._threads import Threads
from . import nvrtc

ALL_KINDS = 0xFFFF


@dataclass(frozen=True, eq=False)
class Spec:
    """The function `j2k::<name>` in csrc/gpu/kernels/<name>.h."""

    name: str
    parameters: tuple[str, ...] = ()
    shared: str = ""  # the type of its threadgroup memory
    group: int = 0  # its threads a group, if not GROUP
    # The values of KINDS, besides all, that it is built with. The usual launches
    # get small kernels, which compile quickly and need fewer registers.
    kinds: tuple[int, ...] = ()

    @property
    def call(self) -> str:
        arguments = f"<{', '.join(self.parameters)}>" if self.parameters else ""
        return f"j2k::{self.name}{arguments}(call{', chip' if self.shared else ''});"


def _bits(*kinds: int) -> int:
    return sum(1 << kind for kind in kinds)


def _level_kinds(stems: Iterable[str], *others: int) -> list[int]:
    names = [f"{stem}_{wavelet}" for stem in stems for wavelet in (53, 97)]
    return [_bits(LevelKind[name], *others) for name in names]


SPECS = {
    Kernel.classic: Spec(
        "classic",
        ("KINDS",),
        "ClassicShared",
        group=32,
        kinds=(_bits(ClassicKind.USUAL_CLASSIC),),
    ),
    Kernel.ht: Spec("ht", ("GROUP",), "HtShared<GROUP>"),
    Kernel.coefficients: Spec(
        "coefficients",
        ("KINDS", "GROUP", "NARROW"),
        "CoefficientsShared<GROUP>",
        kinds=(
            _bits(BlockKind.ASSEMBLE, BlockKind.CLEAR),
            _bits(BlockKind.MAGSGN_WIDE, BlockKind.MAGSGN_SLIM, BlockKind.CLEAR),
        ),
    ),
    Kernel.wavelet: Spec(
        "wavelet",
        ("KINDS", "COLUMNS", "PACKED", "NARROW"),
        kinds=(
            *_level_kinds(["LIFT_INNER", "LIFT_CHAIN", "LIFT_ONE", "LIFT_THREE"]),
            # A launch that stores pixels often has to fill some too. That takes
            # more registers than the 9/7 RGB kernel has to spare.
            *_level_kinds(["LIFT_ONE", "LIFT_THREE", "POINTS"], LevelKind.FILL),
        ),
    ),
    Kernel.resize: Spec("resize"),
}
PULL = Spec("pull", group=256)
SIGNAL = Spec("signal", group=32)
LEND = Spec("lend", group=256)


@dataclass(frozen=True, eq=False)
class Variant:
    """A kernel with its template's arguments: what is compiled, and checked.

    Equal ones are one object, which makes them quick to look up.
    """

    spec: Spec
    arguments: Template  # only those that it depends on

    @staticmethod
    @cache
    def of(spec: Spec, arguments: Template = ()) -> "Variant":
        return Variant(spec, arguments)

    @classmethod
    def smallest(cls, spec: Spec, kinds: int, template: Template) -> "Variant":
        """The one to run a launch that has these kinds of job."""
        kinds = next((some for some in spec.kinds if not kinds & ~some), ALL_KINDS)
        names = spec.parameters if spec.group else (*spec.parameters, "GROUP")
        pairs = ("KINDS", kinds), *template
        return cls.of(spec, tuple(pair for pair in pairs if pair[0] in names))

    def can_run(self, kinds: int) -> bool:
        return not kinds & ~self._integer("KINDS", ALL_KINDS)

    @cached_property
    def threads(self) -> int:
        """Of a threadgroup."""
        return self.spec.group or self._integer("GROUP", 0)

    @cached_property
    def family(self) -> str:
        """Names it, together with those that differ from it only in their kinds."""
        return f"{self.spec.name} {[a for a in self.arguments if a[0] != 'KINDS']}"

    def _integer(self, name: str, default: int) -> int:
        value = dict(self.arguments).get(name, default)
        assert isinstance(value, int)
        return value


class LaunchArguments(NamedTuple):
    inputs: Sequence[mx.array]  # the tables, then two earlier results
    header: int
    threads: int
    words: int
    address: int = 0  # on CUDA, of the pinned memory that it uses
    status_bytes: int = 0


# Returns the output, and on Metal the status bytes too.
Launchable = Callable[[Variant, LaunchArguments, KernelOptions, Stream], list[mx.array]]


@cache
def header(backend: str, name: str) -> str:
    """The text of a kernel's header with all that it includes."""
    root = Path(_core.__file__).with_name("_source")
    seen = set()

    def expand(path: str) -> str:
        path = f"kernels/{backend}.h" if path == "portable/host.h" else path
        if path in seen:
            return ""
        seen.add(path)
        text = (root / path).read_text("ascii").replace("#pragma once\n", "")
        return re.sub(r'#include "(?:gpu/)?(.*)"\n', lambda m: expand(m[1]), text)

    return expand(f"kernels/{name}.h")


def metal(spec: Spec) -> Launchable:
    """MLX compiles each variant at its first launch."""
    shared = f"threadgroup j2k::{spec.shared} chip;\n" if spec.shared else ""
    kernel: Any = mx.fast.metal_kernel(
        name=f"j2k_{spec.name}",
        input_names=["tables", "first", "second", "launch"],
        output_names=["out", "status"],
        header=header("metal", spec.name),
        source=f"{shared}j2k::Call call = j2k::make_call(tables, launch[0], first, "
        f"second, out, status, thread_position_in_grid.x);\n{spec.call}\n",
    )

    def run(
        variant: Variant,
        launch: LaunchArguments,
        options: KernelOptions,
        stream: Stream,
    ) -> list[mx.array]:
        group = variant.threads
        # MLX would put an input of under 8 elements in another address space.
        outputs: list[mx.array] = kernel(
            inputs=[*launch.inputs, mx.array([launch.header] * 8, mx.uint32)],
            template=list(variant.arguments),
            grid=(launch.threads + -launch.threads % group, 1, 1),
            threadgroup=(group, 1, 1),
            output_shapes=[(max(launch.words, 8),), (max(launch.status_bytes, 8),)],
            output_dtypes=[mx.uint32, mx.uint8],
            init_value=options.init_value,
            verbose=options.verbose,
            stream=stream,
        )
        return outputs

    return run


def _spelt(value: Value) -> tuple[str, str]:
    """A template parameter's kind and its argument, in C++."""
    if isinstance(value, mx.Dtype):
        return "class", f"j2k::i{8 * value.size}"
    return type(value).__name__, str(value).lower()


def cuda_source(variant: Variant) -> str:
    spec, template = variant.spec, variant.arguments
    if spec is PULL:
        body = f"j2k::pull<{spec.group}>(host, out, header);"
    elif spec is LEND:
        body = (
            "j2k::lend((const j2k::u8*)tables, (j2k::u8*)out, header, (j2k::u64*)host);"
        )
    else:
        shared = f"__shared__ j2k::{spec.shared} chip;\n  " if spec.shared else ""
        body = (
            f"{shared}j2k::Call call = j2k::make_call(tables, header, first, second, "
            f"out, host,\n      blockIdx.x * blockDim.x + threadIdx.x);\n  {spec.call}"
        )
    inputs = [] if spec is PULL else ["tables", "first", "second"]
    parameters = "".join(f"const unsigned* {name}, " for name in inputs)
    parameters += "unsigned* out, unsigned header, unsigned low, unsigned high"
    arguments = ", ".join([*inputs, "out", "header", "low", "high"])
    kinds = ", ".join(f"{_spelt(value)[0]} {name}" for name, value in template)
    values = ", ".join(_spelt(value)[1] for _, value in template)
    # Telling the compiler that a group has the registers to itself gains 10%.
    bounds = f"{variant.threads}{', 1' if spec.group else ''}"
    return f"""{header("cuda", spec.name)}
template <{kinds or "int = 0"}>
FN void body({parameters}) {{
  j2k::u8* host = (j2k::u8*)(j2k::u64(high) << 32 | low);
  {body}
}}
extern "C" __global__ void __launch_bounds__({bounds})
j2k_{spec.name}({parameters}) {{
  body<{values}>({arguments});
}}
"""


@cache
def cubin(variant: Variant, architecture: str) -> bytes:
    return nvrtc.cubin(cuda_source(variant), architecture)


def compile_cuda(variants: set[Variant], architecture: str) -> None:
    """Compiles them side by side."""

    def attempt(variant: Variant) -> None:
        with suppress(RuntimeError):  # it is raised again below
            cubin(variant, architecture)

    Threads(len(variants), "mlx-j2k compiler").map(attempt, list(variants), None)
    for variant in variants:
        cubin(variant, architecture)


def cuda(
    variant: Variant,
    launch: LaunchArguments,
    options: KernelOptions,
    stream: Stream,
    architecture: str,
) -> list[mx.array]:
    """As `metal`, but from cubins that are cached on disk.

    `mx.fast.cuda_kernel` would spend seconds on each kernel in each process.
    """
    name, group = f"j2k_{variant.spec.name}", variant.threads
    if options.verbose:
        print(f"Generated source code for `{name}`:\n```\n{cuda_source(variant)}```")
    high, low = divmod(launch.address, 2**32)
    return mx.fast.precompiled_cuda_kernel(
        name=name,
        compiled_source=cubin(variant, architecture),
        inputs=launch.inputs,
        # MLX keeps 8 bytes or fewer in managed memory, which is slow.
        output_shapes=[(max(launch.words, 8),)],
        output_dtypes=[mx.uint32],
        scalars=[(n ^ 2**31) - 2**31 for n in (launch.header, low, high)],
        grid=(launch.threads + -launch.threads % group, 1, 1),
        threadgroup=(group, 1, 1),
        init_value=options.init_value,
        stream=stream,
    )
