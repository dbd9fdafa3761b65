"""amax, quantize and dequantize."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _checks as check
from .. import reference
from ..formats import (
    DESCRIPTORS,
    FORMAT_IDS,
    FORMATS,
    FP4_PAIR,
    PACKED_FORMATS,
    QuantizedTensor,
    check_dims,
    check_parts,
    data_shape,
    logical_shape,
    padding_of,
    scale_shape,
    unchecked,
)
from . import gradients
from .library import CODES, define, explain

SCALE_RULES = ("rceil", "ceil", "floor")


def _check_amax(x: Tensor) -> None:
    check.tensor("x", x, check.FLOATS)


def _check_quantize(x: Tensor, format_id: int, dtype: torch.dtype, scale: Tensor | None, rule_id: int) -> None:
    check.tensor("x", x, check.FLOATS)
    check.choice("format", format_id, range(len(FORMATS)))
    check.choice("scale_rule", rule_id, range(len(SCALE_RULES)))
    format = FORMATS[format_id]
    check.dtype("dtype", dtype, DESCRIPTORS[format].elements)
    check_dims("x", x, format)
    if scale is not None:
        if not DESCRIPTORS[format].takes_static_scale:
            raise ValueError(
                f"scale is given, but must be None for {format}: only fp8_tensor and nvfp4 take a static scale"
            )
        check_single_scale(x, scale)


def check_single_scale(x: Tensor, scale: Tensor) -> None:
    check.tensor("scale", scale, (torch.float32,))
    check.shape("scale", scale, scale.numel() == 1, "a single value")
    check.same_device(x=x, scale=scale)


def _check_dequantize(
    data: Tensor, scale: Tensor, format_id: int, tensor_scale: Tensor | None, padding: int, dtype: torch.dtype
) -> None:
    check.choice("format", format_id, range(len(FORMATS)))
    check_parts("q", data, scale, FORMATS[format_id], tensor_scale, padding)
    check.dtype("dtype", dtype, check.FLOATS)


def _define_quantize(name: str, parts: int) -> Callable[..., Any]:
    """An op that returns the first `parts` of data, scale and tensor scale."""

    def checked(x: Tensor, format_id: int, *rest: Any) -> None:
        _check_quantize(x, format_id, *rest)
        fitting = [FORMAT_IDS[each] for each in FORMATS if 2 + DESCRIPTORS[each].has_tensor_scale == parts]
        check.choice("format", format_id, fitting)

    def cpu(x: Tensor, format_id: int, dtype: torch.dtype, scale: Tensor | None, rule_id: int) -> Any:
        q = reference.quantize(x, FORMATS[format_id], dtype, scale, SCALE_RULES[rule_id])
        return (q.data, q.raw_scale, q.tensor_scale)[:parts]

    def fake(x: Tensor, format_id: int, dtype: torch.dtype, *_: Any) -> Any:
        format = FORMATS[format_id]
        data = x.new_empty(data_shape(format, x.shape), dtype=dtype)
        scale = x.new_empty(scale_shape(format, x.shape), dtype=DESCRIPTORS[format].scale)
        return (data, scale, x.new_empty((), dtype=torch.float32))[:parts]

    results = ", ".join(["Tensor"] * parts)
    schema = f"{name}(Tensor x, int format, ScalarType dtype, Tensor? scale, int scale_rule) -> ({results})"
    return define(schema, check=checked, cpu=cpu, fake=fake)


amax_op = define(
    "amax(Tensor x) -> Tensor",
    check=_check_amax,
    cpu=reference.amax,
    fake=lambda x: x.new_empty((), dtype=torch.float32),
)
quantize_op = _define_quantize("quantize", 2)
quantize_two_level_op = _define_quantize("quantize_two_level", 3)
dequantize_op = define(
    "dequantize(Tensor data, Tensor scale, int format, Tensor? tensor_scale, int padding, ScalarType dtype) -> Tensor",
    check=_check_dequantize,
    cpu=lambda data, scale, index, tensor_scale, padding, dtype: reference.dequantize(
        unchecked(data, scale, FORMATS[index], tensor_scale, padding), dtype
    ),
    fake=lambda data, _, index, __, padding, dtype: data.new_empty(
        logical_shape(FORMATS[index], data, padding), dtype=dtype
    ),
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


def static_scale(scale: float, x: Tensor) -> Tensor:
    check.tensor("x", x, check.FLOATS)
    if not 0 <= scale <= torch.finfo(torch.float32).max:
        raise ValueError(f"scale is {scale}, but must be a finite fp32 value that is not negative")
    if torch.compiler.is_compiling():  # There, new_full would need a new graph for each value.
        return x.new_ones((), dtype=torch.float32) * scale
    return x.new_full((), scale, dtype=torch.float32)


def quantize(
    x: Tensor,
    format: str,
    *,
    dtype: torch.dtype | None = None,
    scale: Tensor | float | None = None,
    scale_rule: str = "rceil",
) -> QuantizedTensor:
    """Quantizes x, whose rows run along its last dimension. Has no gradient.

    `dtype` chooses torch.float8_e5m2 in the formats that allow it. `scale` is a static per-tensor scale, for fp8_tensor
    and nvfp4. `scale_rule` is "rceil", "ceil" or "floor", and applies to the power-of-two scales of mxfp8 and mxfp4.
    """
    if format not in FORMATS or scale_rule not in SCALE_RULES:
        check.choice("format", format, FORMATS)
        check.choice("scale_rule", scale_rule, SCALE_RULES)
    if scale is not None and isinstance(scale, (int, float)):
        scale = static_scale(scale, x)
    if gradients.wanted(x, scale):
        x_value, scale_value = gradients.detached(x, scale)
        q = quantize(x_value, format, dtype=dtype, scale=scale_value, scale_rule=scale_rule)
        return refuse_gradient("quantize", q, x=x, scale=scale)
    descriptor = DESCRIPTORS[format]
    if dtype is None or (dtype == FP4_PAIR and format in PACKED_FORMATS):
        dtype = descriptor.elements[0]
    op = quantize_two_level_op if descriptor.has_tensor_scale else quantize_op
    format_id, rule_id = FORMAT_IDS[format], SCALE_RULES.index(scale_rule)
    try:
        parts = op(x, format_id, CODES[dtype], scale, rule_id)
    except Exception as error:
        explain(error, _check_quantize, x, format_id, dtype, scale, rule_id)
    padding = padding_of(format, x.shape) if format in PACKED_FORMATS else 0
    return unchecked(parts[0], parts[1], format, parts[2] if descriptor.has_tensor_scale else None, padding)


def refuse_gradient(function: str, q: QuantizedTensor, **inputs: Tensor | None) -> QuantizedTensor:
    """Ties q to the inputs through one float part. An MX format has none, and uses its history."""
    if q.raw_scale.dtype == torch.float32:
        q.raw_scale = gradients.refuse(function, q.raw_scale, **inputs)
    elif q.tensor_scale is not None:
        q.tensor_scale = gradients.refuse(function, q.tensor_scale, **inputs)
    else:
        q.history = gradients.refuse(function, q.data.new_zeros((), dtype=torch.float32), **inputs)
    return q


def dequantize(q: QuantizedTensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """The values that q stands for, in bf16, fp16 or fp32. Has no gradient."""
    check.instance("q", q, QuantizedTensor, "a hilt.QuantizedTensor")
    if gradients.wanted(q.data, q.raw_scale, q.tensor_scale, q.history):
        result: Tensor = dequantize(q.detach(), dtype)
        for part in (q.data, q.raw_scale, q.tensor_scale, q.history):
            result = gradients.refuse("dequantize", result, q=part)
        return result
    args = (q.data, q.raw_scale, FORMAT_IDS[q.format], q.tensor_scale, q.padding)
    try:
        result = dequantize_op(*args, CODES[dtype])
    except Exception as error:
        explain(error, _check_dequantize, *args, dtype)
    return result
