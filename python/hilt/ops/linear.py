"""hilt.linear: its defaults, and its gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _checks as check
from ..formats import DESCRIPTORS, FORMAT_IDS, FORMATS, QuantizedTensor
from ..reference.products import finish
from . import gradients
from .dense_linear import dense_linear
from .library import CODES, explain
from .linear_ops import (
    ACTIVATION_IDS,
    ACTIVATION_NAMES,
    UNQUANTIZED,
    check_layer,
    check_linear,
    check_quantized_linear,
    fp8_linear_op,
    in_full,
    joined,
    linear_op,
    parts_of,
    quantized_linear_op,
    typed_parts,
)
from .precision import autocast_dtype
from .quantize import dequantize

INPUT_FORMATS = ("auto", None, *FORMATS)
INPUT_FORMAT_IDS = {name: FORMAT_IDS[name] if name else UNQUANTIZED for name in (None, *FORMATS)}
# What "auto" quantizes the input to. It leaves the input of the other weight formats alone.
AUTOMATIC = {"fp8_tensor": "fp8_row", "fp8_row": "fp8_row", "fp8_block": "fp8_block", "fp8_block2d": "fp8_block"}
PANEL_BYTES = 28 << 20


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
        if gradients.wanted(bias, residual, *_sources(x), *_sources(weight)):
            return _unfused(x, None, weight, bias, activation, residual, out_dtype)
        return _fused(x, None, weight, bias, activation, residual, out_dtype)

    automatic = AUTOMATIC.get(weight.format)
    if input_format == "auto":
        input_format = automatic
    lower = autocast_dtype(x)
    if input_format is None and lower is not None and x.dtype in check.FLOATS:
        x = x.to(lower)
    out_dtype = out_dtype or lower or x.dtype
    data, scale = weight.data, weight.raw_scale
    if gradients.wanted(x, bias, residual, data, scale, weight.tensor_scale, weight.history):
        return _unfused(x, input_format, weight, bias, activation, residual, out_dtype)
    if automatic is None or input_format != automatic or activation is not None or residual is not None:
        route = _unfused if input_format is None and x.dtype == torch.float32 else _fused
        return route(x, input_format, weight, bias, activation, residual, out_dtype)
    try:
        result: Tensor = fp8_linear_op(x, data, scale, FORMAT_IDS[weight.format], bias, CODES[out_dtype])
    except Exception as error:
        explain(error, check_linear, *in_full(x, data, scale, FORMAT_IDS[weight.format], bias, out_dtype))
    return result


def _sources(q: QuantizedTensor) -> tuple[Tensor | None, ...]:
    """The parts through which a gradient could be asked of q."""
    return q.data, q.raw_scale, q.tensor_scale, q.history


def _fused(
    x: Tensor | QuantizedTensor,
    input_format: str | None,
    weight: QuantizedTensor,
    bias: Tensor | None,
    activation: str | None,
    residual: Tensor | None,
    out_dtype: torch.dtype,
) -> Tensor:
    layer = (*parts_of(weight), bias, ACTIVATION_IDS[activation], residual)
    result: Tensor
    try:
        if isinstance(x, QuantizedTensor):
            result = quantized_linear_op(*parts_of(x), *layer, CODES[out_dtype])
        else:
            result = linear_op(x, INPUT_FORMAT_IDS[input_format], *layer, CODES[out_dtype])
    except Exception as error:
        if isinstance(x, QuantizedTensor):
            explain(error, check_quantized_linear, *parts_of(x), *layer, out_dtype)
        explain(error, check_linear, x, INPUT_FORMAT_IDS[input_format], *layer, out_dtype)
    return result


class _Product(torch.autograd.Function):
    """Gives x, bias and residual their gradients. x's passes straight through its quantization."""

    @staticmethod
    def forward(ctx: Any, x: Any, bias: Any, residual: Any, dtype: torch.dtype, compute: Any, *weight: Any) -> Any:
        data, scale, ctx.format_id, tensor_scale, ctx.padding = weight
        out = compute(x, bias, residual, joined(*weight))
        ctx.save_for_backward(data, scale, tensor_scale)
        ctx.dtypes = dtype, *(None if each is None else each.dtype for each in (x, bias, residual))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        dtype, x_dtype, bias_dtype, residual_dtype = ctx.dtypes
        of_x, of_bias, of_residual = ctx.needs_input_grad[:3]
        grad_x = None
        if of_x:
            data, scale, tensor_scale = ctx.saved_tensors
            weight = dequantize(joined(*typed_parts(data, scale, ctx.format_id, tensor_scale, ctx.padding)), dtype)
            grad_x = (grad.to(dtype) @ weight).to(x_dtype)
        grad_bias = gradients.of_bias(grad, bias_dtype) if of_bias else None
        return grad_x, grad_bias, grad.to(residual_dtype) if of_residual else None, *[None] * 7


_product: Callable[..., Tensor] = _Product.apply


def _multiply_in_fp32(x: Tensor, weight: QuantizedTensor) -> Tensor:
    """No tensor core takes fp32 exactly, so PyTorch multiplies it by one dequantized panel of the weight at a time."""
    n, k = weight.shape
    data, scales, *rest = typed_parts(*parts_of(weight))
    rows = max(PANEL_BYTES // (4 * max(k, 1)) // 128, 1) * 128
    block_rows = DESCRIPTORS[weight.format].block_rows
    out = x.new_empty(*x.shape[:-1], n)
    for first in range(0, n, rows):
        scale = scales[first // block_rows : (first + rows) // block_rows] if block_rows else scales
        out[..., first : first + rows] = x @ dequantize(joined(data[first : first + rows], scale, *rest)).t()  # type: ignore[arg-type]
    return out


def _unfused(
    x: Tensor | QuantizedTensor,
    input_format: str | None,
    weight: QuantizedTensor,
    bias: Tensor | None,
    activation: str | None,
    residual: Tensor | None,
    out_dtype: torch.dtype,
    source: Tensor | None = None,
) -> Tensor:
    """Leaves the activation to PyTorch: for gradients, and for fp32 input that is not quantized.

    `source` is the tensor that a quantized x was made from, if that should get x's gradient.
    """
    frozen = x.detach() if isinstance(x, QuantizedTensor) else None
    values = x if isinstance(x, Tensor) else source
    in_fp32 = isinstance(x, Tensor) and input_format is None and x.dtype == torch.float32
    if in_fp32 or activation is not None:  # Otherwise the op sees every argument.
        check_layer(x, weight, bias, activation, residual, out_dtype)
    product_dtype = out_dtype if activation is None else torch.float32

    def compute(values: Tensor, bias: Any, residual: Any, weight: QuantizedTensor) -> Tensor:
        if in_fp32:
            return finish(_multiply_in_fp32(values, weight), bias, None, residual, product_dtype)
        return _fused(values if frozen is None else frozen, input_format, weight, bias, None, residual, product_dtype)

    weight_has_history = gradients.wanted(*_sources(weight))
    parts = parts_of(weight.detach() if weight_has_history else weight)
    if activation is None:
        addend = gradients.distinct(residual, values, bias)
        out = _product(values, bias, addend, out_dtype, compute, *parts)
    else:
        out = finish(_product(values, bias, None, out_dtype, compute, *parts), None, activation, residual, out_dtype)
    out = gradients.refuse_once_exported("linear", out, x=values, bias=bias, residual=residual)
    for part in _sources(weight) if weight_has_history else ():
        out = gradients.refuse("linear", out, weight=part)
    for part in _sources(x) if isinstance(x, QuantizedTensor) else ():
        out = gradients.refuse("linear", out, x=part)
    return out


def straight_through(x: Tensor, q: QuantizedTensor, weight: QuantizedTensor, bias: Tensor | None) -> Tensor:
    """The product of q, which stands for x, with the gradient of x's."""
    return _unfused(q, None, weight, bias, None, None, autocast_dtype(x) or x.dtype, x)
