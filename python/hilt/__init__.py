"""Low-precision GEMM kernels for PyTorch that arrive compiled."""

from . import kernels, reference
from ._version import __version__
from .faults import check
from .formats import QuantizedTensor
from .ops.gather_gemm import gather_gemm_scatter
from .ops.gemm import linear, scaled_mm
from .ops.quantize import amax, dequantize, quantize

__all__ = [
    "QuantizedTensor",
    "__version__",
    "amax",
    "check",
    "dequantize",
    "gather_gemm_scatter",
    "kernels",
    "linear",
    "quantize",
    "reference",
    "scaled_mm",
]
