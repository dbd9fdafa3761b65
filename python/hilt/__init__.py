"""Low-precision GEMM kernels for PyTorch that arrive compiled."""

from . import kernels, reference
from ._version import __version__
from .formats import QuantizedTensor
from .ops.linear import linear
from .ops.quantize import amax, dequantize, quantize
from .ops.scaled_mm import scaled_mm
from .ops.swizzle import swizzle_scales, unswizzle_scales

__all__ = [
    "QuantizedTensor",
    "__version__",
    "amax",
    "dequantize",
    "kernels",
    "linear",
    "quantize",
    "reference",
    "scaled_mm",
    "swizzle_scales",
    "unswizzle_scales",
]
