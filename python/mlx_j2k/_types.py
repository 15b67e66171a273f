"""What the extension's enumerations stand for."""

from collections.abc import Callable

import mlx.core as mx

# In the order of j2k::Type.
DTYPES = (
    mx.uint8,
    mx.int8,
    mx.uint16,
    mx.int16,
    mx.float16,
    mx.bfloat16,
    mx.uint32,
    mx.int32,
    mx.float32,
)

# In the order of j2k::Color.
COLORS = ("auto", "ycbcr", "raw")

Shape = tuple[int, ...]

# What a back end returns: it waits, and gives each group's array and the images
# that have a corrupt block.
Finish = Callable[[], tuple[list[mx.array], list[int]]]
