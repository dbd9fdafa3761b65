"""A linear function of a float weight whose three products run in FP8.

Each operand is cast to e4m3 with one scale for each line that the product sums along, so each is cast two ways:

    output [M, N]            = x by rows         times  weight by rows
    x's gradient [M, K]      = gradient by rows  times  weight by columns
    weight's gradient [N, K] = gradient by columns  times  x by columns
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _checks as check
from . import gradients
from .library import CODES, explain
from .precision import autocast_dtype
from .training_ops import backward_op, check_forward, forward_op


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, out_dtype: torch.dtype, keeps_columns: bool) -> Any:
    try:
        return forward_op(x, weight, bias, CODES[out_dtype], keeps_columns)
    except Exception as error:
        explain(error, check_forward, x, weight, bias, out_dtype)


class _ThreeProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, out_dtype: torch.dtype) -> Any:
        of_weight = ctx.needs_input_grad[1]
        out, data, scale = _forward(x, weight, bias, out_dtype, of_weight)
        # The weight itself, because an FP8 copy would stay whole on every rank until the backward pass under FSDP.
        ctx.save_for_backward(weight, data if of_weight else None, scale if of_weight else None)
        ctx.x_dtype, ctx.bias_dtype = x.dtype, None if bias is None else bias.dtype
        return out

    @staticmethod
    @gradients.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (weight, data, scale), (of_x, of_weight, of_bias, _) = ctx.saved_tensors, ctx.needs_input_grad
        transposed = not weight.is_contiguous()  # A gradient that is laid out like its weight spares autograd a copy.
        grad_x, grad_weight = backward_op(grad, weight, data, scale, ctx.x_dtype, of_x, transposed)
        return (
            grad_x if of_x else None,
            (grad_weight.t() if transposed else grad_weight) if of_weight else None,
            gradients.of_bias(grad, ctx.bias_dtype) if of_bias else None,
            None,
        )


_three_products: Callable[..., Tensor] = _ThreeProducts.apply


def training_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, for x [..., K] and a float weight [N, K], with all three products in FP8.

    The output has autocast's dtype, else x's. Each gradient has its input's dtype, and the inputs' dtypes may differ.
    """
    check.instance("x", x, Tensor, "a torch.Tensor")
    out_dtype = autocast_dtype(x) or x.dtype
    if gradients.wanted(x, weight, bias):
        out = _three_products(x, weight, bias, out_dtype)
        return gradients.refuse_once_exported("training_linear", out, x=x, weight=weight, bias=bias)
    result: Tensor = _forward(x, weight, bias, out_dtype, False)[0]
    return result
