"""saturated_cast and quantize_rows_and_columns, which can write the transposed copy that a backward pass needs."""

import math

import torch
from torch import Tensor

from .. import _checks as check
from .. import reference
from ..formats import E4M3, QuantizedTensor, check_dims, unchecked
from ..reference.casts import padded_length
from . import gradients
from .library import CODES, define, explain
from .quantize import check_single_scale, refuse_gradient, static_scale


def _check_saturated_cast(x: Tensor, scale: Tensor, dtype: torch.dtype, transpose: bool) -> None:
    check.tensor("x", x, check.FLOATS)
    check_single_scale(x, scale)
    check.dtype("dtype", dtype, check.FP8)
    check.instance("transpose", transpose, bool, "True or False")
    check.shape("x", x, x.dim() > 1 or not transpose, "[..., M, K] to be transposed")


def _check_rows_and_columns(x: Tensor, dtype: torch.dtype, padded: bool = False) -> None:
    check.tensor("x", x, check.FLOATS)
    check_dims("x", x, "fp8_row")
    check.dtype("dtype", dtype, check.FP8)
    check.instance("padded", padded, bool, "True or False")


def _empty_rows_and_columns(x: Tensor, dtype: torch.dtype, padded: bool = False) -> tuple[Tensor, ...]:
    *leading, k = x.shape
    rows = math.prod(leading)
    return (
        x.new_empty(x.shape, dtype=dtype),
        x.new_empty((*leading, 1), dtype=torch.float32),
        x.new_empty((k, padded_length(rows) if padded else rows), dtype=dtype),
        x.new_empty((k, 1), dtype=torch.float32),
    )


saturated_cast_op = define(
    "saturated_cast(Tensor x, Tensor scale, ScalarType dtype, bool transpose) -> Tensor",
    check=_check_saturated_cast,
    cpu=reference.saturated_cast,
    fake=lambda x, _, dtype, transpose: x.new_empty((x.mT if transpose else x).shape, dtype=dtype),
)
rows_and_columns_op = define(
    "quantize_rows_and_columns(Tensor x, ScalarType dtype, bool padded=False) -> (Tensor, Tensor, Tensor, Tensor)",
    check=_check_rows_and_columns,
    cpu=lambda *args: tuple(part for q in reference.quantize_rows_and_columns(*args) for part in (q.data, q.scale)),
    fake=_empty_rows_and_columns,
)


def saturated_cast(x: Tensor, scale: Tensor | float, dtype: torch.dtype, transpose: bool = False) -> Tensor:
    """x * scale as contiguous FP8, with its last two dimensions swapped if asked. Has no gradient.

    A product beyond the dtype's range saturates. An element is NaN where x or the scale is not finite.
    """
    if isinstance(scale, (int, float)):
        scale = static_scale(scale, x)
    if gradients.wanted(x, scale):
        x_value, scale_value = gradients.detached(x, scale)
        return gradients.refuse(
            "saturated_cast", saturated_cast(x_value, scale_value, dtype, transpose), x=x, scale=scale
        )
    try:
        result: Tensor = saturated_cast_op(x, scale, CODES[dtype], transpose)
    except Exception as error:
        explain(error, _check_saturated_cast, x, scale, dtype, transpose)
    return result


def quantize_rows_and_columns(
    x: Tensor, *, dtype: torch.dtype | None = None, padded: bool = False
) -> tuple[QuantizedTensor, QuantizedTensor]:
    """x [..., K] as fp8_row, and its transpose [K, M] as fp8_row, where M counts all of x's rows. Has no gradient.

    `padded` extends the transpose's rows with zeros to a multiple of 16, which products read without a copy.
    """
    if gradients.wanted(x):
        rows, columns = quantize_rows_and_columns(x.detach(), dtype=dtype, padded=padded)
        name = "quantize_rows_and_columns"
        return refuse_gradient(name, rows, x=x), refuse_gradient(name, columns, x=x)
    dtype = E4M3 if dtype is None else dtype
    try:
        data, scale, column_data, column_scale = rows_and_columns_op(x, CODES[dtype], padded)
    except Exception as error:
        explain(error, _check_rows_and_columns, x, dtype, padded)
    return unchecked(data, scale, "fp8_row"), unchecked(column_data, column_scale, "fp8_row")
