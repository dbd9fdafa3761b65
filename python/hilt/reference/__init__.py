"""Every op in plain PyTorch: the specification, and the implementation on the CPU."""

from .casts import (
    amax,
    dequantize,
    quantize,
    quantize_rows_and_columns,
    saturated_cast,
    swizzle_scales,
    unswizzle_scales,
)
from .elementwise import add
from .gemm import linear, scaled_mm
from .random import keyed_uniform

__all__ = [
    "add",
    "amax",
    "dequantize",
    "keyed_uniform",
    "linear",
    "quantize",
    "quantize_rows_and_columns",
    "saturated_cast",
    "scaled_mm",
    "swizzle_scales",
    "unswizzle_scales",
]
