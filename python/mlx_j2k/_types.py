"""What the extension's enumerations stand for."""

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
