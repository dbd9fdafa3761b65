"""Every op in plain PyTorch: the specification, and the implementation on the CPU."""

from .casts import amax, dequantize, quantize, swizzle_scales, unswizzle_scales
from .gemm import linear, scaled_mm

__all__ = [
    "amax",
    "dequantize",
    "linear",
    "quantize",
    "scaled_mm",
    "swizzle_scales",
    "unswizzle_scales",
]
