"""The kernels' source, and how each back end of MLX is given it."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx

from .. import _core
from .._devices import Stream
from .._kernel_options import KernelOptions, Template, Value
from . import nvrtc

_ALL_KINDS = 0xFFFF


class Spec(NamedTuple):
    """The function `j2k::<name>` in csrc/gpu/kernels/<name>.h."""

    name: str
    parameters: tuple[str, ...] = ()
    shared: str = ""  # the type of its threadgroup memory
    group: int = 0  # its threads a group, if not GROUP
    # The values of KINDS, besides all, that it is built with for CUDA. MLX copies
    # and hashes a cubin at every launch, so the usual launches get small ones.
    variants: tuple[int, ...] = ()

    @property
    def call(self) -> str:
        arguments = f"<{', '.join(self.parameters)}>" if self.parameters else ""
        return f"j2k::{self.name}{arguments}(call{', chip' if self.shared else ''});"

    def threads(self, template: Template) -> int:
        size = self.group or dict(template)["GROUP"]
        assert isinstance(size, int)
        return size

    def select(self, template: Template, kinds: int = _ALL_KINDS) -> Template:
        """The arguments that this kernel depends on."""
        names = self.parameters if self.group else (*self.parameters, "GROUP")
        return tuple(pair for pair in (("KINDS", kinds), *template) if pair[0] in names)


# In the order of j2k::gpu::Kernel. The bits of a variant are the kinds in jobs.h.
SPECS = (
    Spec("classic", ("KINDS",), "ClassicShared", group=32, variants=(0b1,)),
    Spec("ht", ("GROUP",), "HtShared<GROUP>"),
    Spec(
        "coefficients",
        ("KINDS", "GROUP", "NARROW"),
        "CoefficientsShared<GROUP>",
        variants=(0b11000, 0b10011),
    ),
    Spec(
        "wavelet",
        ("KINDS", "COLUMNS", "PACKED", "NARROW"),
        variants=tuple(1 << kind for kind in (0, 1, 2, 3, 4, 5, 9, 10, 11)),
    ),
    Spec("resize"),
)
PULL = Spec("pull", group=256)
SIGNAL = Spec("signal", group=32)


class Launch(NamedTuple):
    inputs: Sequence[mx.array]  # the tables, then two earlier results
    header: int
    threads: int
    words: int
    kinds: int = 0
    address: int = 0  # on CUDA, of the pinned memory that it uses
    status_bytes: int = 0


# Returns the output, and on Metal the status bytes too.
Kernel = Callable[[Launch, KernelOptions, Stream], list[mx.array]]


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


def metal(spec: Spec, template: Template) -> Kernel:
    shared = f"threadgroup j2k::{spec.shared} chip;\n" if spec.shared else ""
    kernel: Any = mx.fast.metal_kernel(
        name=f"j2k_{spec.name}",
        input_names=["tables", "first", "second", "launch"],
        output_names=["out", "status"],
        header=header("metal", spec.name),
        source=f"{shared}j2k::Call call = j2k::make_call(tables, launch[0], first, "
        f"second, out, status, thread_position_in_grid.x);\n{spec.call}\n",
    )
    arguments, group = list(spec.select(template)), spec.threads(template)

    def run(launch: Launch, options: KernelOptions, stream: Stream) -> list[mx.array]:
        # MLX would put an input of under 8 elements in another address space.
        outputs: list[mx.array] = kernel(
            inputs=[*launch.inputs, mx.array([launch.header] * 8, mx.uint32)],
            template=arguments,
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


def cuda_source(spec: Spec, template: Template) -> str:
    if spec is PULL:
        body = f"j2k::pull<{spec.group}>(host, out, header);"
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
    bounds = f"{spec.threads(template)}{', 1' if spec.group else ''}"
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


def compile_cuda(
    specs: Sequence[Spec], template: Template, architecture: str
) -> list[tuple[int, str, bytes]]:
    """The KINDS, source and cubin of every variant, compiled side by side."""
    variants = [(s, kinds) for s in specs for kinds in (*s.variants, _ALL_KINDS)]
    sources = [cuda_source(s, s.select(template, kinds)) for s, kinds in variants]
    with ThreadPoolExecutor(len(sources)) as pool:
        cubins = pool.map(partial(nvrtc.cubin, architecture=architecture), sources)
    return list(zip([kinds for _, kinds in variants], sources, cubins, strict=True))


def cuda(spec: Spec, template: Template, architecture: str) -> Kernel:
    """As `metal`, but from cubins that are cached on disk.

    `mx.fast.cuda_kernel` would spend seconds on each kernel in each process.
    """
    variants = compile_cuda([spec], template, architecture)
    name, group = f"j2k_{spec.name}", spec.threads(template)

    def run(launch: Launch, options: KernelOptions, stream: Stream) -> list[mx.array]:
        _, source, cubin = next(v for v in variants if not launch.kinds & ~v[0])
        if options.verbose:
            print(f"Generated source code for `{name}`:\n```\n{source}```")
        high, low = divmod(launch.address, 2**32)
        return mx.fast.precompiled_cuda_kernel(
            name=name,
            compiled_source=cubin,
            inputs=launch.inputs,
            # MLX keeps 8 bytes or fewer in managed memory, which is slow.
            output_shapes=[(max(launch.words, 8),)],
            output_dtypes=[mx.uint32],
            scalars=[launch.header, (low ^ 2**31) - 2**31, high],
            grid=(launch.threads + -launch.threads % group, 1, 1),
            threadgroup=(group, 1, 1),
            init_value=options.init_value,
            stream=stream,
        )

    return run
