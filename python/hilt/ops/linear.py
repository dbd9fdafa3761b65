"""hilt.linear: its defaults, and the choice of what computes it."""

import torch
from torch import Tensor

from .. import _checks as check
from ..formats import FORMAT_IDS, FORMATS, QuantizedTensor
from . import gradients
from .dense_linear import dense_linear
from .library import CODES, explain
from .linear_ops import (
    ACTIVATION_NAMES,
    check_linear,
    fp8_linear_op,
    fused_linear,
    in_full,
)
from .precision import autocast_dtype
from .unfused_linear import sources_of, unfused_linear

INPUT_FORMATS = ("auto", None, *FORMATS)
# What "auto" quantizes the input to. It leaves the input of the other weight formats alone.
AUTOMATIC = {"fp8_tensor": "fp8_row", "fp8_row": "fp8_row", "fp8_block": "fp8_block", "fp8_block2d": "fp8_block"}


def linear(
    x: Tensor | QuantizedTensor,
    weight: Tensor | QuantizedTensor,
    bias: Tensor | None = None,
    *,
    input_format: str | None = "auto",
    activation: str | None = None,
    residual: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """activation(x @ weight.T + bias) + residual, for x [..., K] and a weight [N, K].

    Float x is first quantized to `input_format`. "auto" means by row or by block for the fp8_* weight formats, and not
    at all for the others; None is always weight-only. `activation` is "relu", "gelu", "silu" or "swiglu", which takes
    gate rows, then up rows, and returns N / 2 columns. The output has x's dtype by default, or bf16 if x is already
    quantized. Float x, bias and residual have gradients; the weight is frozen. fp32 x that is not quantized is
    multiplied by PyTorch, which is slow: give weight-only layers bf16 or fp16. A weight that is a plain
    tensor has x's dtype and a gradient, and leaves x unquantized.
    """
    if input_format not in INPUT_FORMATS or activation not in ACTIVATION_NAMES:
        check.choice("input_format", input_format, INPUT_FORMATS)
        check.choice("activation", activation, ACTIVATION_NAMES)
    if not isinstance(weight, QuantizedTensor):
        if not isinstance(weight, Tensor) or not isinstance(x, Tensor) or input_format not in ("auto", None):
            check.instance("weight", weight, Tensor, "a torch.Tensor or a hilt.QuantizedTensor")
            check.instance("x", x, Tensor, "a torch.Tensor, because weight is not quantized")
            raise ValueError(f"input_format is {input_format!r}, but must be 'auto' or None: weight is not quantized")
        return dense_linear(x, weight, bias, activation, residual, out_dtype)
    if not isinstance(x, Tensor):
        check.instance("x", x, QuantizedTensor, "a torch.Tensor or a hilt.QuantizedTensor")
        check.choice("input_format", input_format, ("auto", None, x.format))
        out_dtype = out_dtype or autocast_dtype(x.data) or torch.bfloat16
        if gradients.wanted(bias, residual, *sources_of(x), *sources_of(weight)):
            return unfused_linear(x, None, weight, bias, activation, residual, out_dtype)
        return fused_linear(x, None, weight, bias, activation, residual, out_dtype)

    automatic = AUTOMATIC.get(weight.format)
    if input_format == "auto":
        input_format = automatic
    lower = autocast_dtype(x)
    if input_format is None and lower is not None and x.dtype in check.FLOATS:
        x = x.to(lower)
    out_dtype = out_dtype or lower or x.dtype
    data, scale = weight.data, weight.raw_scale
    if gradients.wanted(x, bias, residual, data, scale, weight.tensor_scale, weight.history):
        return unfused_linear(x, input_format, weight, bias, activation, residual, out_dtype)
    if automatic is None or input_format != automatic or activation is not None or residual is not None:
        route = unfused_linear if input_format is None and x.dtype == torch.float32 else fused_linear
        return route(x, input_format, weight, bias, activation, residual, out_dtype)
    try:
        result: Tensor = fp8_linear_op(x, data, scale, FORMAT_IDS[weight.format], bias, CODES[out_dtype])
    except Exception as error:
        explain(error, check_linear, *in_full(x, data, scale, FORMAT_IDS[weight.format], bias, out_dtype))
    return result
