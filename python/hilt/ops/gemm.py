"""scaled_mm and linear."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _checks as check
from .. import reference
from ..formats import FORMAT_IDS, FORMATS, QuantizedTensor, check_parts
from . import gradients
from .library import define, explain
from .quantize import dequantize_op

INPUT_FORMAT_IDS = {"auto": FORMAT_IDS["fp8_row"], "fp8_tensor": 0, "fp8_row": 1}


def check_scale_of(name: str, data: Tensor, scale: Tensor) -> None:
    check_parts(name, data, scale, "fp8_row" if scale.dim() else "fp8_tensor")


def _check_output(n: int, bias: Tensor | None, out_dtype: torch.dtype) -> None:
    check.dtype("out_dtype", out_dtype, check.FLOATS)
    if bias is not None:
        check.tensor("bias", bias, check.FLOATS)
        check.shape("bias", bias, bias.shape == (n,), "[N], one value for each output column")


def _check_scaled_mm(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Tensor | None, out_dtype: torch.dtype, fast: bool
) -> None:
    check.tensor("a", a, check.FP8)
    check.tensor("b", b, check.FP8)
    check.shape("a", a, a.dim() == 2, "[M, K]")
    if b.dim() != 2 or b.shape[0] != a.shape[1]:
        check.shape("b", b, False, f"[K, N] with a's K = {a.shape[1]}")
    for name, scale, by_row in (("scale_a", scale_a, (a.shape[0], 1)), ("scale_b", scale_b, (1, b.shape[1]))):
        check.tensor(name, scale, (torch.float32,))
        if scale.shape != by_row and scale.numel() != 1:
            check.shape(name, scale, False, f"a single value or {list(by_row)}")
    _check_output(b.shape[1], bias, out_dtype)
    check.instance("fast_accum", fast, bool, "True or False")
    check.same_device(a=a, b=b, scale_a=scale_a, scale_b=scale_b, bias=bias)


def _check_layer(x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None, out_dtype: torch.dtype) -> None:
    check_scale_of("weight", weight, scale)
    check.shape("weight", weight, weight.dim() == 2, "[N, K]")
    if x.dim() == 0 or x.shape[-1] != weight.shape[1]:
        check.shape("x", x, False, f"[..., K] with weight's K = {weight.shape[1]}")
    _check_output(weight.shape[0], bias, out_dtype)
    check.same_device(x=x, weight=weight, weight_scale=scale, bias=bias)


def _check_linear(
    x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None, format_id: int, out_dtype: torch.dtype
) -> None:
    check.tensor("x", x, check.FLOATS)
    _check_layer(x, weight, scale, bias, out_dtype)


def _check_quantized_linear(
    x: Tensor, x_scale: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None, out_dtype: torch.dtype
) -> None:
    check_scale_of("x", x, x_scale)
    check.same_device(x=x, x_scale=x_scale)
    _check_layer(x, weight, scale, bias, out_dtype)


def _empty_output(x: Tensor, n: int, dtype: torch.dtype) -> Tensor:
    return x.new_empty((*x.shape[:-1], n), dtype=dtype)


scaled_mm_op = define(
    "scaled_mm(Tensor a, Tensor b, Tensor scale_a, Tensor scale_b, Tensor? bias, ScalarType out_dtype, bool fast_accum)"
    " -> Tensor",
    check=_check_scaled_mm,
    cpu=lambda *args: reference.scaled_mm(*args[:-1]),
    fake=lambda a, b, *rest: _empty_output(a, b.shape[1], rest[-2]),
)
linear_op = define(
    "linear(Tensor x, Tensor weight, Tensor weight_scale, Tensor? bias, int input_format, ScalarType out_dtype)"
    " -> Tensor",
    check=_check_linear,
    cpu=lambda x, weight, scale, bias, index, dtype: reference.linear(x, weight, scale, bias, FORMATS[index], dtype),
    fake=lambda x, weight, *rest: _empty_output(x, weight.shape[0], rest[-1]),
)
quantized_linear_op = define(
    "quantized_linear(Tensor x, Tensor x_scale, Tensor weight, Tensor weight_scale, Tensor? bias, ScalarType out_dtype)"
    " -> Tensor",
    check=_check_quantized_linear,
    cpu=reference.quantized_linear,
    fake=lambda x, _, weight, *rest: _empty_output(x, weight.shape[0], rest[-1]),
)


def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    *,
    out_dtype: torch.dtype = torch.bfloat16,
    fast_accum: bool = False,
    scale_layout: str | None = None,
) -> Tensor:
    """(a @ b) * scale_a * scale_b + bias, for FP8 a [M, K] and b [K, N]. Has no gradient.

    Each scale is fp32, and is one value, or [M, 1] for a and [1, N] for b. A column-major b is the fastest.
    `fast_accum` lets the tensor cores sum at their own, lower precision. `scale_layout` applies only to block scales.
    """
    if scale_layout is not None:
        raise ValueError(f"scale_layout is {scale_layout!r}, but must be None for tensor and row scales")
    if gradients.wanted(a, b, scale_a, scale_b, bias):
        values = gradients.detached(a, b, scale_a, scale_b, bias)
        out = scaled_mm(*values, out_dtype=out_dtype, fast_accum=fast_accum)
        return gradients.refuse("scaled_mm", out, a=a, b=b, scale_a=scale_a, scale_b=scale_b, bias=bias)
    args = (a, b, scale_a, scale_b, bias, out_dtype, fast_accum)
    try:
        result: Tensor = scaled_mm_op(*args)
    except Exception as error:
        explain(error, _check_scaled_mm, *args)
    return result


def _default_dtype(x: Tensor, otherwise: torch.dtype) -> torch.dtype:
    """Under autocast the output has autocast's dtype, as that of torch.nn.functional.linear does."""
    device_type = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else otherwise


def _run_linear(
    x: Tensor,
    x_scale: Tensor | None,
    weight: Tensor,
    scale: Tensor,
    bias: Tensor | None,
    format_id: int,
    out_dtype: torch.dtype,
) -> Tensor:
    result: Tensor
    try:
        if x_scale is None:
            result = linear_op(x, weight, scale, bias, format_id, out_dtype)
        else:
            result = quantized_linear_op(x, x_scale, weight, scale, bias, out_dtype)
    except Exception as error:
        if x_scale is None:
            explain(error, _check_linear, x, weight, scale, bias, format_id, out_dtype)
        explain(error, _check_quantized_linear, x, x_scale, weight, scale, bias, out_dtype)
    return result


class _Linear(torch.autograd.Function):
    """The gradient passes straight through the quantization of x, and meets the dequantized weight."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        x_scale: Tensor | None,
        weight: Tensor,
        scale: Tensor,
        bias: Tensor | None,
        format_id: int,
        out_dtype: torch.dtype,
    ) -> Tensor:
        out = _run_linear(x, x_scale, weight, scale, bias, format_id, out_dtype)
        ctx.save_for_backward(weight, scale)
        ctx.x_dtype, ctx.bias_dtype = x.dtype, None if bias is None else bias.dtype
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_x = grad_bias = None
        if ctx.needs_input_grad[0]:
            weight, scale = ctx.saved_tensors
            grad_x = (grad @ dequantize_op(weight, scale, min(scale.dim(), 1), None, 0, grad.dtype)).to(ctx.x_dtype)
        if ctx.needs_input_grad[4]:
            grad_bias = grad.unsqueeze(0).flatten(0, -2).sum(0, dtype=torch.float32).to(ctx.bias_dtype)
        return grad_x, None, None, None, grad_bias, None, None


_differentiable_linear: Callable[..., Tensor] = _Linear.apply


def linear(
    x: Tensor | QuantizedTensor,
    weight: QuantizedTensor,
    bias: Tensor | None = None,
    *,
    input_format: str = "auto",
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """x @ weight.T + bias, for x [..., K] and a quantized weight [N, K].

    Float x is first quantized to e4m3: by row ("auto" or "fp8_row") or as a whole ("fp8_tensor"). The output has x's
    dtype by default, or bf16 if x is already quantized. Float x and bias have gradients; the weight is frozen.
    """
    if not isinstance(weight, QuantizedTensor):
        check.instance("weight", weight, QuantizedTensor, "a hilt.QuantizedTensor, as hilt.quantize returns")
    if input_format not in ("auto", "fp8_row", "fp8_tensor"):
        check.choice("input_format", input_format, INPUT_FORMAT_IDS)
    x_scale = None
    if not isinstance(x, Tensor):
        check.instance("x", x, QuantizedTensor, "a torch.Tensor or a hilt.QuantizedTensor")
        check.choice("input_format", input_format, ("auto", x.format))
        x_scale, x = x.raw_scale, x.data
    if out_dtype is None:
        out_dtype = _default_dtype(x, x.dtype if x_scale is None else torch.bfloat16)
    data, scale, format_id = weight.data, weight.raw_scale, INPUT_FORMAT_IDS[input_format]
    if not gradients.wanted(x, x_scale, data, scale, bias):
        return _run_linear(x, x_scale, data, scale, bias, format_id, out_dtype)

    frozen = gradients.detached(x_scale, data, scale)
    out = _differentiable_linear(x if x_scale is None else x.detach(), *frozen, bias, format_id, out_dtype)
    x_data = None if x_scale is None else x
    return gradients.refuse("linear", out, weight=scale, weight_data=data, x=x_scale, x_data=x_data)
