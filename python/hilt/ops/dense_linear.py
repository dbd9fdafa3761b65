"""hilt.linear for a weight that is not quantized."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _checks as check
from .. import reference
from ..reference.products import finish
from . import gradients
from .library import CODES, define, explain
from .linear_ops import ACTIVATION_IDS, ACTIVATION_NAMES, check_layer, output_shape
from .precision import allows_tf32, autocast


def _check(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: int,
    residual: Tensor | None,
    dtype: torch.dtype,
    _: bool,
) -> None:
    check.tensor("x", x, check.FLOATS)
    check.tensor("weight", weight, (x.dtype,))
    check.choice("activation", activation, range(len(ACTIVATION_NAMES)))
    check_layer(x, weight, bias, ACTIVATION_NAMES[activation], residual, dtype)


_op = define(
    "dense_linear(Tensor x, Tensor weight, Tensor? bias, int activation, Tensor? residual, ScalarType out_dtype, "
    "bool tf32) -> Tensor",
    check=_check,
    cpu=lambda x, weight, bias, index, *rest: reference.linear(
        x, None, weight, bias, ACTIVATION_NAMES[index], *rest[:2]
    ),
    fake=lambda x, weight, _, index, *rest: x.new_empty(
        output_shape(x, weight, ACTIVATION_NAMES[index]), dtype=rest[1]
    ),
)


def _run(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None, residual: Any, dtype: Any) -> Tensor:
    args = (x, weight, bias, ACTIVATION_IDS[activation], residual)
    try:
        result: Tensor = _op(*args, CODES[dtype], allows_tf32(x))
    except Exception as error:
        explain(error, _check, *args, dtype, False)
    return result


def _rows(x: Tensor) -> Tensor:
    return x if x.dim() == 2 else x.unsqueeze(0).flatten(0, -2)


class _Layer(torch.autograd.Function):
    """Without an activation."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, residual: Any, dtype: torch.dtype) -> Tensor:
        out = _run(x, weight, bias, None, residual, dtype)
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight if ctx.needs_input_grad[0] else None)
        ctx.dtypes = [None if each is None else each.dtype for each in (x, bias, residual)]
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (dtype, bias_dtype, residual_dtype) = ctx.saved_tensors, ctx.dtypes
        of_x, of_weight, of_bias, of_residual, _ = ctx.needs_input_grad
        narrow = grad.to(dtype)
        return (
            _layer(narrow, weight.t(), None, None, dtype) if of_x else None,
            _layer(_rows(narrow).t(), _rows(x).t(), None, None, dtype) if of_weight else None,
            gradients.of_bias(grad, bias_dtype) if of_bias else None,
            grad.to(residual_dtype) if of_residual else None,
            None,
        )


_differentiable: Callable[..., Tensor] = _Layer.apply


def _layer(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, dtype: torch.dtype) -> Tensor:
    if not gradients.wanted(x, weight, bias, residual):
        return _run(x, weight, bias, None, residual, dtype)
    out = _differentiable(x, gradients.distinct(weight, x), bias, gradients.distinct(residual, x, weight, bias), dtype)
    return gradients.refuse_once_exported("linear", out, x=x, weight=weight, bias=bias, residual=residual)


def dense_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    residual: Tensor | None,
    out_dtype: torch.dtype | None,
) -> Tensor:
    x, weight = autocast(x, weight)
    out_dtype = out_dtype or x.dtype
    if activation is None:
        return _layer(x, weight, bias, residual, out_dtype)
    if not gradients.wanted(x, weight, bias, residual):
        return _run(x, weight, bias, activation, residual, out_dtype)
    _check(x, weight, bias, ACTIVATION_IDS[activation], residual, out_dtype, False)
    return finish(_layer(x, weight, bias, None, torch.float32), None, activation, residual, out_dtype)
