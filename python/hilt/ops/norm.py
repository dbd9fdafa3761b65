"""RMSNorm, alone or fused with quantization."""

from typing import overload

from torch.nn import functional

import torch
from torch import Tensor

from .. import _checks as check
from .. import reference
from ..formats import DESCRIPTORS, FORMAT_IDS, FORMATS, QuantizedTensor, scale_shape, unchecked
from . import gradients
from .library import define, explain
from .quantize import quantize

ONE_PASS_FORMATS = ("fp8_row", "int8_row")


def check_eps(eps: float) -> None:
    if not isinstance(eps, (int, float)):  # PyTorch 2.9 cannot compile the making of a union.
        check.instance("eps", eps, torch.SymFloat, "a float")
    if not eps >= 0:
        raise ValueError(f"eps is {eps}, but must not be negative")


def _check_norm(x: Tensor, weight: Tensor, eps: float) -> None:
    check.tensor("x", x, check.FLOATS)
    check.shape("x", x, x.dim() > 0, "[..., K]")
    check.tensor("weight", weight, (x.dtype,))
    if weight.dim() != 1 or weight.size(0) != x.size(-1):
        check.shape("weight", weight, False, f"[K] with x's K = {x.shape[-1]}")
    check.same_device(x=x, weight=weight)
    check_eps(eps)


def _check_quantized_norm(x: Tensor, weight: Tensor, eps: float, format_id: int) -> None:
    _check_norm(x, weight, eps)
    check.choice("format", format_id, [FORMAT_IDS[each] for each in ONE_PASS_FORMATS])


def _quantized_norm(x: Tensor, weight: Tensor, eps: float, format_id: int) -> tuple[Tensor, Tensor]:
    q = reference.quantize(reference.rms_norm(x, weight, eps), FORMATS[format_id])
    return q.data, q.raw_scale


def _empty_parts(x: Tensor, weight: Tensor, eps: float, format_id: int) -> tuple[Tensor, Tensor]:
    format = FORMATS[format_id]
    data = x.new_empty(x.shape, dtype=DESCRIPTORS[format].elements[0])
    return data, x.new_empty(scale_shape(format, x.shape), dtype=torch.float32)


rms_norm_op = define(
    "rms_norm(Tensor x, Tensor weight, float eps) -> Tensor",
    check=_check_norm,
    cpu=reference.rms_norm,
    fake=lambda x, *_: x.new_empty(x.shape),
)
rms_norm_quantize_op = define(
    "rms_norm_quantize(Tensor x, Tensor weight, float eps, int format) -> (Tensor, Tensor)",
    check=_check_quantized_norm,
    cpu=_quantized_norm,
    fake=_empty_parts,
)


@overload
def rms_norm(x: Tensor, weight: Tensor, eps: float = ..., *, format: None = ...) -> Tensor: ...
@overload
def rms_norm(x: Tensor, weight: Tensor, eps: float = ..., *, format: str) -> QuantizedTensor: ...
def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6, *, format: str | None = None) -> Tensor | QuantizedTensor:
    """x * weight / sqrt(mean(x ** 2) + eps) along the last dimension, for a weight [K] of x's dtype.

    With a `format`, returns what hilt.quantize makes of that, bit for bit: in one pass for fp8_row and int8_row.
    The float result has gradients, for which PyTorch computes it; the quantized one has none.
    """
    if format is not None:
        if format not in ONE_PASS_FORMATS or gradients.wanted(x, weight):
            return quantize(rms_norm(x, weight, eps), format)
        try:
            data, scale = rms_norm_quantize_op(x, weight, eps, FORMAT_IDS[format])
        except Exception as error:
            explain(error, _check_norm, x, weight, eps)
        return unchecked(data, scale, format)
    if gradients.wanted(x, weight):
        _check_norm(x, weight, eps)
        out = functional.rms_norm(x, weight.shape, weight, max(eps, torch.finfo(torch.float32).tiny))
        return out if out.dtype == x.dtype else out.to(x.dtype)
    try:
        result: Tensor = rms_norm_op(x, weight, eps)
    except Exception as error:
        explain(error, _check_norm, x, weight, eps)
    return result
