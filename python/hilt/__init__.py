"""Low-precision GEMM kernels for PyTorch that arrive compiled."""

from . import kernels, reference
from ._version import __version__
from .formats import QuantizedTensor
from .ops.add import add
from .ops.linear import linear
from .ops.quantize import amax, dequantize, quantize
from .ops.random import keyed_uniform
from .ops.scaled_mm import scaled_mm
from .ops.swizzle import swizzle_scales, unswizzle_scales
from .ops.training_casts import quantize_rows_and_columns, saturated_cast

__all__ = [
    "QuantizedTensor",
    "__version__",
    "add",
    "amax",
    "dequantize",
    "kernels",
    "keyed_uniform",
    "linear",
    "quantize",
    "quantize_rows_and_columns",
    "reference",
    "saturated_cast",
    "scaled_mm",
    "swizzle_scales",
    "unswizzle_scales",
]
