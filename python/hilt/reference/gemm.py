"""The matrix products."""

import torch
from torch import Tensor

from .casts import quantize


def scaled_mm(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Tensor | None, out_dtype: torch.dtype
) -> Tensor:
    """a is [..., K] and b is [K, N]. The sum is taken in fp64, which no autocast or TF32 setting can change."""
    scale_a, scale_b = (scale.reshape(()) if scale.numel() == 1 else scale for scale in (scale_a, scale_b))
    out = (a.double() @ b.double()) * scale_a * scale_b
    return (out if bias is None else out + bias).to(out_dtype).contiguous()


def quantized_linear(
    x: Tensor, x_scale: Tensor, weight: Tensor, weight_scale: Tensor, bias: Tensor | None, out_dtype: torch.dtype
) -> Tensor:
    return scaled_mm(x, weight.t(), x_scale, weight_scale.reshape(-1), bias, out_dtype)


def linear(
    x: Tensor, weight: Tensor, weight_scale: Tensor, bias: Tensor | None, input_format: str, out_dtype: torch.dtype
) -> Tensor:
    q = quantize(x, input_format, torch.float8_e4m3fn)
    return quantized_linear(q.data, q.scale, weight, weight_scale, bias, out_dtype)
