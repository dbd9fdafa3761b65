"""The ops behind hilt.training_linear: one for each pass. A result that is not asked for has no rows."""

import math
from typing import Any

import torch
from torch import Tensor

from .. import _checks as check
from .. import reference
from ..formats import E4M3, QuantizedTensor, check_parts, unchecked
from ..reference.casts import padded_length
from .library import define, define_internal
from .linear_ops import check_layer


def check_forward(x: Tensor, weight: Tensor, bias: Tensor | None, out_dtype: torch.dtype, *_: bool) -> None:
    check.tensor("x", x, check.FLOATS)
    check.tensor("weight", weight, check.FLOATS)
    check_layer(x, weight, bias, None, None, out_dtype)


def _columns_shape(x: Tensor, features: int) -> tuple[int, int]:
    return features, padded_length(math.prod(x.shape[:-1]))


def _empty_forward(x: Tensor, weight: Tensor, _: Any, dtype: torch.dtype, keeps_columns: bool) -> tuple[Tensor, ...]:
    kept = x.shape[-1] if keeps_columns else 0
    return (
        x.new_empty((*x.shape[:-1], weight.shape[0]), dtype=dtype),
        x.new_empty(_columns_shape(x, kept), dtype=E4M3),
        x.new_empty((kept, 1), dtype=torch.float32),
    )


def _product(a: QuantizedTensor, b: QuantizedTensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    return reference.linear(a, None, b, bias, None, None, dtype)


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, keeps_columns: bool) -> Any:
    rows, columns = reference.quantize_rows_and_columns(x, padded=True)
    out = _product(rows, reference.quantize(weight, "fp8_row"), bias, dtype)
    kept = None if keeps_columns else 0
    return out, columns.data[:kept].clone(), columns.raw_scale[:kept].clone()


def _check_backward(
    grad: Tensor, weight: Tensor, data: Tensor | None, scale: Any, dtype: torch.dtype, *_: bool
) -> None:
    check.shape("weight", weight, weight.dim() == 2, "[N, K]")
    check_forward(grad, weight.t(), None, dtype)
    if data is not None:
        check_parts("x's columns", data, scale, "fp8_row")
        wanted = _columns_shape(grad, weight.shape[1])
        check.shape("x's columns", data, data.shape == wanted, "[K, M], with M padded")


def _empty_backward(grad: Tensor, weight: Tensor, data: Tensor | None, _: Any, *options: Any) -> tuple[Tensor, Tensor]:
    x_dtype, of_x, transposed = options
    rows, cols = weight.shape[::-1] if transposed else weight.shape
    return (
        grad.new_empty((*(grad.shape[:-1] if of_x else (0,)), weight.shape[1]), dtype=x_dtype),
        weight.new_empty(0 if data is None else rows, cols),
    )


def _backward(grad: Tensor, weight: Tensor, data: Tensor | None, scale: Any, *options: Any) -> tuple[Tensor, Tensor]:
    x_dtype, of_x, transposed = options
    grad_x, grad_weight = _empty_backward(grad, weight, data, scale, *options)
    rows, columns = reference.quantize_rows_and_columns(grad, padded=True)
    if of_x:
        grad_x = _product(rows, reference.quantize(weight.t(), "fp8_row"), None, x_dtype)
    if data is not None:
        first, second = (columns, unchecked(data, scale, "fp8_row"))[:: -1 if transposed else 1]
        grad_weight = _product(first, second, None, weight.dtype)
    return grad_x, grad_weight


forward_op = define(
    "training_forward(Tensor x, Tensor weight, Tensor? bias, ScalarType out_dtype, bool keeps_columns)"
    " -> (Tensor, Tensor, Tensor)",
    check=check_forward,
    cpu=_forward,
    fake=_empty_forward,
)
backward_op = define_internal(
    "training_backward(Tensor grad, Tensor weight, Tensor? x_columns, Tensor? x_scale, ScalarType x_dtype, bool of_x, "
    "bool transposed) -> (Tensor, Tensor)",
    check=_check_backward,
    cpu=_backward,
    fake=_empty_backward,
)
