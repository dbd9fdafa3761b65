"""The ops behind hilt.linear, for float input and for input that is already quantized.

A QuantizedTensor crosses as five arguments: data, scale, format, tensor scale and padding. A weight's parts may also be
the bits that a module stores, because viewing them costs as much host time as a kernel's launch.
"""

from typing import Any

import torch
from torch import Tensor

from .. import _checks as check
from .. import reference
from ..formats import DESCRIPTORS, FORMAT_IDS, FORMATS, QuantizedTensor, check_parts, unchecked
from ..reference.products import ACTIVATIONS
from .library import CODES, define, explain

ACTIVATION_NAMES = tuple(ACTIVATIONS)
ACTIVATION_IDS = {name: index for index, name in enumerate(ACTIVATION_NAMES)}
UNQUANTIZED = -1  # The input format that leaves x as it is.
INPUT_FORMAT_IDS = {name: FORMAT_IDS[name] if name else UNQUANTIZED for name in (None, *FORMATS)}
Parts = tuple[Tensor, Tensor, int, Tensor | None, int]


def parts_of(q: QuantizedTensor) -> Parts:
    return q.data, q.raw_scale, FORMAT_IDS[q.format], q.tensor_scale, q.padding


def joined(data: Tensor, scale: Tensor, format_id: int, tensor_scale: Tensor | None, padding: int) -> QuantizedTensor:
    return unchecked(data, scale, FORMATS[format_id], tensor_scale, padding)


def checked(name: str, parts: tuple[Any, ...]) -> QuantizedTensor:
    check.choice(f"{name}'s format", parts[2], range(len(FORMATS)))
    q = joined(*parts)
    check_parts(name, q.data, q.raw_scale, q.format, q.tensor_scale, q.padding)
    return q


def _typed(part: Any, dtype: torch.dtype) -> Any:
    holds_bits = isinstance(part, Tensor) and part.dtype == (torch.int32 if dtype == torch.float32 else torch.uint8)
    return part.view(dtype) if holds_bits and part.dtype != dtype else part


def typed_parts(data: Tensor, scale: Tensor, format_id: int, tensor_scale: Tensor | None, padding: int) -> Parts:
    """Views stored bits as what they stand for. Data becomes the format's default element type."""
    descriptor = DESCRIPTORS[FORMATS[format_id]]
    data, scale = _typed(data, descriptor.elements[0]), _typed(scale, descriptor.scale)
    return data, scale, format_id, _typed(tensor_scale, torch.float32), padding


def checked_weight(name: str, parts: tuple[Any, ...]) -> QuantizedTensor:
    check.choice(f"{name}'s format", parts[2], range(len(FORMATS)))
    return checked(name, typed_parts(*parts))


def check_bias(bias: Tensor | None, n: int) -> None:
    if bias is not None:
        check.tensor("bias", bias, check.FLOATS)
        check.shape("bias", bias, bias.shape == (n,), "[N], one value for each column of the product")


def output_shape(x: Tensor, weight: Tensor, activation: str | None) -> tuple[int, ...]:
    return (*x.shape[:-1], weight.shape[0] // 2 if activation == "swiglu" else weight.shape[0])


def check_layer(
    x: Tensor | QuantizedTensor,
    weight: Tensor | QuantizedTensor,
    bias: Tensor | None,
    activation: str | None,
    residual: Tensor | None,
    out_dtype: torch.dtype,
) -> None:
    check.shape("weight", weight, len(weight.shape) == 2, "[N, K]")
    n, k = weight.shape
    if len(x.shape) == 0 or x.shape[-1] != k:
        check.shape("x", x, False, f"[..., K] with weight's K = {k}")
    check.shape("weight", weight, activation != "swiglu" or n % 2 == 0, "[N, K] with an even N for swiglu")
    check_bias(bias, n)
    check.dtype("out_dtype", out_dtype, check.FLOATS)
    values, weights = (each if isinstance(each, Tensor) else each.data for each in (x, weight))
    if residual is not None:
        check.tensor("residual", residual, check.FLOATS)
        if residual.shape != (wanted := output_shape(values, weights, activation)):
            check.shape("residual", residual, False, f"{list(wanted)}, like the output")
    check.same_device(x=values, weight=weights, bias=bias, residual=residual)


def _layer(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """From the last nine arguments of either op to those of the reference."""
    bias, activation_id, residual, out_dtype = args[-4:]
    check.choice("activation", activation_id, range(len(ACTIVATION_NAMES)))
    return checked_weight("weight", args[-9:-4]), bias, ACTIVATION_NAMES[activation_id], residual, out_dtype


def check_linear(x: Tensor, format_id: int, *layer: Any) -> None:
    check.choice("input_format", format_id, range(UNQUANTIZED, len(FORMATS)))
    check.tensor("x", x, check.FLOATS)
    check_layer(x, *_layer(layer))


def check_quantized_linear(*args: Any) -> None:
    x = checked("x", args[:5])
    check.shape("x", x, x.format != "fp8_block2d" or len(x.shape) == 2, "[M, K] for fp8_block2d")
    check_layer(x, *_layer(args))


def _empty_output(x: Tensor, *args: Any) -> Tensor:
    return x.new_empty(output_shape(x, args[-9], ACTIVATION_NAMES[args[-3]]), dtype=args[-1])


_LAYER = (
    "Tensor weight, Tensor scale, int format, Tensor? tensor_scale, int padding, "
    "Tensor? bias, int activation, Tensor? residual, ScalarType out_dtype"
)
linear_op = define(
    f"linear(Tensor x, int input_format, {_LAYER}) -> Tensor",
    check=check_linear,
    cpu=lambda x, index, *layer: reference.linear(x, None if index == UNQUANTIZED else FORMATS[index], *_layer(layer)),
    fake=_empty_output,
)
quantized_linear_op = define(
    f"quantized_linear(Tensor x, Tensor x_scale, int x_format, Tensor? x_tensor_scale, int x_padding, "
    f"{_LAYER}) -> Tensor",
    check=check_quantized_linear,
    cpu=lambda *args: reference.linear(joined(*args[:5]), None, *_layer(args)),
    fake=_empty_output,
)


def in_full(x: Tensor, weight: Tensor, scale: Tensor, format_id: int, bias: Tensor | None, dtype: torch.dtype) -> Any:
    """From fp8_linear's arguments to linear's."""
    input_format = "fp8_row" if format_id <= FORMAT_IDS["fp8_row"] else "fp8_block"
    return x, FORMAT_IDS[input_format], weight, scale, format_id, None, 0, bias, 0, None, dtype


# Linear with an fp8_* weight and its defaults. Each argument costs host time, which is most of a small product's.
fp8_linear_op = define(
    "fp8_linear(Tensor x, Tensor weight, Tensor scale, int format, Tensor? bias, ScalarType out_dtype) -> Tensor",
    check=lambda *args: check_linear(*in_full(*args)),
    cpu=lambda *args: linear_op(*in_full(*args)),
    fake=lambda *args: _empty_output(*in_full(*args)),
)


def fused_linear(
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
