"""Turns MLX's two ways of being badly installed on Linux into advice."""

import importlib
import importlib.metadata
import warnings

try:
    importlib.import_module("mlx.core")
except ImportError as error:
    if "libmlx" not in str(error):
        raise
    raise ImportError(
        "MLX has no back end on this machine. Install one of them:\n"
        '  pip install "mlx[cpu]"      # no NVIDIA GPU\n'
        '  pip install "mlx[cuda12]"   # or "mlx[cuda13]", as nvidia-smi says'
    ) from error

_installed = [
    name
    for name in ("mlx-cpu", "mlx-cuda-12", "mlx-cuda-13")
    if any(importlib.metadata.distributions(name=name))
]
if len(_installed) > 1:
    warnings.warn(
        f"{' and '.join(_installed)} overwrite each other's files. Run "
        f"`pip uninstall {' '.join(_installed)}`, then install one back end.",
        stacklevel=2,
    )
