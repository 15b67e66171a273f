"""What the extension's element types stand for."""

import mlx.core as mx

from . import _core

DTYPES: dict[_core.Type, mx.Dtype] = {t: getattr(mx, t.name) for t in _core.Type}

Shape = tuple[int, ...]
