"""hilt.linear with a quantized weight, where one op cannot do it all: for gradients, and for unquantized fp32 input."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..formats import DESCRIPTORS, QuantizedTensor
from ..reference.products import finish
from . import gradients
from .linear_ops import check_layer, fused_linear, joined, parts_of, typed_parts
from .precision import autocast_dtype
from .quantize import dequantize

PANEL_BYTES = 28 << 20


def sources_of(q: QuantizedTensor) -> tuple[Tensor | None, ...]:
    """The parts through which a gradient could be asked of q."""
    return q.data, q.raw_scale, q.tensor_scale, q.history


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


def unfused_linear(
    x: Tensor | QuantizedTensor,
    input_format: str | None,
    weight: QuantizedTensor,
    bias: Tensor | None,
    activation: str | None,
    residual: Tensor | None,
    out_dtype: torch.dtype,
    source: Tensor | None = None,
) -> Tensor:
    """Leaves the activation to PyTorch.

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
        return fused_linear(
            values if frozen is None else frozen, input_format, weight, bias, None, residual, product_dtype
        )

    weight_has_history = gradients.wanted(*sources_of(weight))
    parts = parts_of(weight.detach() if weight_has_history else weight)
    if activation is None:
        addend = gradients.distinct(residual, values, bias)
        out = _product(values, bias, addend, out_dtype, compute, *parts)
    else:
        out = finish(_product(values, bias, None, out_dtype, compute, *parts), None, activation, residual, out_dtype)
    out = gradients.refuse_once_exported("linear", out, x=values, bias=bias, residual=residual)
    for part in sources_of(weight) if weight_has_history else ():
        out = gradients.refuse("linear", out, weight=part)
    for part in sources_of(x) if isinstance(x, QuantizedTensor) else ():
        out = gradients.refuse("linear", out, x=part)
    return out


def straight_through(x: Tensor, q: QuantizedTensor, weight: QuantizedTensor, bias: Tensor | None) -> Tensor:
    """The product of q, which stands for x, with the gradient of x's."""
    return unfused_linear(q, None, weight, bias, None, None, autocast_dtype(x) or x.dtype, x)
