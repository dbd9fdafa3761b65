"""Every op in plain PyTorch: the specification, and the implementation on the CPU."""

import torch
from torch import Tensor

SMALLEST_SCALE = torch.finfo(torch.float32).tiny


def amax(x: Tensor) -> Tensor:
    return x.abs().amax().float() if x.numel() else x.new_zeros((), dtype=torch.float32)


def row_amax(x: Tensor) -> Tensor:
    return x.abs().amax(-1, keepdim=True).float() if x.numel() else x.new_zeros(*x.shape[:-1], 1, dtype=torch.float32)


def quantize(x: Tensor, format: str, dtype: torch.dtype, scale: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Returns the data and the scale. An element is NaN where its value or its scale is not finite."""
    largest = torch.finfo(dtype).max
    if scale is None:
        magnitude = row_amax(x) if format == "fp8_row" else amax(x)
        scale = magnitude / torch.full_like(magnitude, largest)  # A GPU would multiply by a scalar's reciprocal.
    else:
        scale = scale.where(scale >= 0, torch.nan).reshape(())
    scale = scale.clamp(min=SMALLEST_SCALE)
    data = (x.float() / scale).clamp(-largest, largest).where(x.isfinite() & scale.isfinite(), torch.nan)
    return data.to(dtype).contiguous(), scale.contiguous()


def dequantize(data: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    return (data.float() * scale).to(dtype).contiguous()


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
    return quantized_linear(*quantize(x, input_format, torch.float8_e4m3fn), weight, weight_scale, bias, out_dtype)


def gather_gemm_scatter(
    a: Tensor,
    b: Tensor,
    out: Tensor,
    a_index: Tensor | None,
    b_index: Tensor | None,
    out_index: Tensor | None,
    alpha: float,
    beta: float,
    transpose_a: bool,
    transpose_b: bool,
) -> None:
    a, b = (a if a_index is None else a[a_index]).double(), (b if b_index is None else b[b_index]).double()
    add_rows(out, out_index, alpha * ((a.t() if transpose_a else a) @ (b.t() if transpose_b else b)), beta)


def add_rows(out: Tensor, index: Tensor | None, source: Tensor, beta: float = 1.0) -> None:
    """Rows with the same index sum, and beta applies once to each row that is named. A beta of 0 does not read it."""
    rows, places = (torch.arange(len(out), device=out.device) if index is None else index).unique(return_inverse=True)
    sums = beta * out[rows].double() if beta else out.new_zeros(len(rows), out.shape[1], dtype=torch.float64)
    out[rows] = sums.index_add(0, places, source.double()).to(out.dtype)
