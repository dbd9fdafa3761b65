"""amax, quantize and dequantize."""

import torch
from torch import Tensor

from .. import _checks as check
from .. import reference
from ..formats import FORMAT_IDS, FORMATS, QuantizedTensor, scale_shape, unchecked
from . import gradients
from .library import define, explain

SCALE_RULES = ("rceil", "ceil", "floor")


def check_scale_of(name: str, data: Tensor, scale: Tensor) -> None:
    """For the parts of a QuantizedTensor, which reach an op without their container."""
    check.tensor(name, data, check.FP8)
    check.tensor(f"{name}'s scale", scale, (torch.float32,))
    by_row = scale_shape("fp8_row", data.shape)
    check.shape(f"{name}'s scale", scale, scale.dim() == 0 or scale.shape == by_row, "[] or [..., 1], one for each row")


def _check_amax(x: Tensor) -> None:
    check.tensor("x", x, check.FLOATS)


def _check_quantize(x: Tensor, format_id: int, dtype: torch.dtype, scale: Tensor | None) -> None:
    check.tensor("x", x, check.FLOATS)
    check.dtype("dtype", dtype, check.FP8)
    if FORMATS[format_id] == "fp8_row":
        check.shape("x", x, x.dim() > 0, "[..., K] for fp8_row")
        if scale is not None:
            raise ValueError("scale is given, but must be None for fp8_row: only fp8_tensor takes a static scale")
    if scale is not None:
        check.tensor("scale", scale, (torch.float32,))
        check.shape("scale", scale, scale.numel() == 1, "a single value")
        check.same_device(x=x, scale=scale)


def _check_dequantize(data: Tensor, scale: Tensor, dtype: torch.dtype) -> None:
    check_scale_of("q", data, scale)
    check.dtype("dtype", dtype, check.FLOATS)
    check.same_device(data=data, scale=scale)


amax_op = define(
    "amax(Tensor x) -> Tensor",
    check=_check_amax,
    cpu=reference.amax,
    fake=lambda x: x.new_empty((), dtype=torch.float32),
)
quantize_op = define(
    "quantize(Tensor x, int format, ScalarType dtype, Tensor? scale) -> (Tensor, Tensor)",
    check=_check_quantize,
    cpu=lambda x, format_id, dtype, scale: reference.quantize(x, FORMATS[format_id], dtype, scale),
    fake=lambda x, format_id, dtype, _: (
        x.new_empty(x.shape, dtype=dtype),
        x.new_empty(scale_shape(FORMATS[format_id], x.shape), dtype=torch.float32),
    ),
)
dequantize_op = define(
    "dequantize(Tensor data, Tensor scale, ScalarType dtype) -> Tensor",
    check=_check_dequantize,
    cpu=reference.dequantize,
    fake=lambda data, _, dtype: data.new_empty(data.shape, dtype=dtype),
)


def amax(x: Tensor) -> Tensor:
    """The largest magnitude in x, as an fp32 scalar: 0 if x is empty, NaN if it holds one. Has no gradient."""
    if gradients.wanted(x):
        return gradients.refuse("amax", amax(x.detach()), x=x)
    try:
        result: Tensor = amax_op(x)
    except Exception as error:
        explain(error, _check_amax, x)
    return result


def _static_scale(scale: float, x: Tensor) -> Tensor:
    check.tensor("x", x, check.FLOATS)
    if not 0 <= scale <= torch.finfo(torch.float32).max:
        raise ValueError(f"scale is {scale}, but must be a finite fp32 value that is not negative")
    return x.new_ones((), dtype=torch.float32) * scale


def quantize(
    x: Tensor,
    format: str,
    *,
    dtype: torch.dtype | None = None,
    scale: Tensor | float | None = None,
    scale_rule: str = "rceil",
) -> QuantizedTensor:
    """Quantizes x to "fp8_tensor" or "fp8_row", whose rows run along the last dimension. Has no gradient.

    `dtype` is torch.float8_e4m3fn (the default) or torch.float8_e5m2. `scale` is a static scale for fp8_tensor.
    `scale_rule` applies only to formats with power-of-two scales.
    """
    check.choice("format", format, FORMATS)
    check.choice("scale_rule", scale_rule, SCALE_RULES)
    if isinstance(scale, (int, float)):
        scale = _static_scale(scale, x)
    if gradients.wanted(x, scale):
        x_value, scale_value = gradients.detached(x, scale)
        q = quantize(x_value, format, dtype=dtype, scale=scale_value)
        return unchecked(q.data, gradients.refuse("quantize", q.scale, x=x, scale=scale), format)
    args = (x, FORMAT_IDS[format], torch.float8_e4m3fn if dtype is None else dtype, scale)
    try:
        data, scales = quantize_op(*args)
    except Exception as error:
        explain(error, _check_quantize, *args)
    return unchecked(data, scales, format)


def dequantize(q: QuantizedTensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """The values that q stands for, in bf16, fp16 or fp32. Has no gradient."""
    check.instance("q", q, QuantizedTensor, "a hilt.QuantizedTensor")
    if gradients.wanted(q.data, q.scale):
        return gradients.refuse("dequantize", dequantize(q.detach(), dtype), q=q.scale, data=q.data)
    try:
        result: Tensor = dequantize_op(q.data, q.scale, dtype)
    except Exception as error:
        explain(error, _check_dequantize, q.data, q.scale, dtype)
    return result
