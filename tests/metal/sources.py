"""Writes the source that MLX gives Apple's compiler, for each kernel variant.

PYTHONPATH=tests python -m metal.sources FOLDER
"""

import sys
from pathlib import Path
from unittest import mock

import mlx.core as mx
import mlx_j2k as j2k
from mlx_j2k._gpu import kernels
from mlx_j2k._gpu.launches import default_template

from .tracing import trace

PRELUDE = "#include <metal_stdlib>\nusing namespace metal;\n"


def variants(template=None):
    """Every variant that the default template can lead to."""
    return [
        kernels.Variant.smallest(spec, kinds, template or default_template(128))
        for spec in kernels.SPECS.values()
        for kinds in (*spec.kinds, kernels.ALL_KINDS)
    ]


def source_of(variant):
    metal_kernel = mx.fast.metal_kernel

    def traced(**definition):
        return lambda inputs, stream, **arguments: trace(
            metal_kernel(**definition), inputs, **arguments
        )

    launch = kernels.LaunchArguments(
        [mx.zeros(8, mx.uint32) for _ in range(3)], 0, 1, 8
    )
    with mock.patch.object(mx.fast, "metal_kernel", traced):
        run = kernels.metal(variant.spec)
    return run(variant, launch, j2k.KernelOptions(), None)


def main(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for variant in variants():
        name = f"{variant.spec.name}_{dict(variant.arguments).get('KINDS', 0):04x}"
        Path(folder, f"{name}.metal").write_text(PRELUDE + source_of(variant).source)


if __name__ == "__main__":
    main(sys.argv[1])
