"""Every public op and module beside the PyTorch code for the same job, as functions that can also be compiled."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch.nn import functional

import torch
from torch import Tensor

from ... import reference
from ...formats import DESCRIPTORS, E4M3, FORMATS, QuantizedTensor, unchecked
from ...nn import GatedMLP, QuantizedLinear, RMSNorm
from ...ops.add import add
from ...ops.gather_gemm import gather_gemm_scatter
from ...ops.gemm import gemm
from ...ops.linear import linear
from ...ops.norm import rms_norm
from ...ops.quantize import amax, dequantize, quantize
from ...ops.random import keyed_uniform
from ...ops.scaled_mm import scaled_mm
from ...ops.swizzle import swizzle_scales, unswizzle_scales
from ...ops.training_casts import quantize_rows_and_columns, saturated_cast
from ...ops.training_linear import training_linear
from ...reference.products import swiglu
from ..case import rows_agree
from ..cast_peers import torch_amax, torch_quantize, torch_saturated_cast
from ..gemm import BF16, torch_linear

Function = Callable[..., Any]
EPS = 1e-5


@dataclass(frozen=True)
class Pair:
    ours: Function
    our_args: tuple[Any, ...]
    theirs: Function
    their_args: tuple[Any, ...]
    tolerance: float = 0.15  # PyTorch's side often multiplies x as it is, where hilt first quantizes it.

    def check(self) -> Callable[[Any], bool]:
        """Compares the last rows of a result with those of PyTorch's."""
        expected = last_rows(self.theirs(*self.their_args))
        return lambda result: rows_agree(last_rows(result), expected, self.tolerance)


def last_rows(result: Any) -> Tensor:
    """As one row, since a short one could be far off by chance."""
    first = result[0] if isinstance(result, tuple) else result
    values = dequantize(first.detach()) if isinstance(first, QuantizedTensor) else first.detach()
    return values.view(1) if values.dim() == 0 else values.reshape(-1, values.size(-1))[-64:].double().flatten()


def alike(ours: Function, theirs: Function, *args: Any) -> Pair:
    return Pair(ours, args, theirs, args)


def random_weight(x: Tensor, n: int, k: int | None = None) -> Tensor:
    k = k or x.size(-1)
    return x.new_empty(n, k).normal_(std=k**-0.5)


def rows_of(x: Tensor) -> Tensor:
    return x.flatten(0, -2)


def torch_quantized(x: Tensor, format: str) -> QuantizedTensor:
    """The shortest code for formats with one scale a row or a tensor, and the reference for those with blocks."""
    if DESCRIPTORS[format].block_cols:
        return reference.quantize(x, format)
    return unchecked(*torch_quantize(x, format), format)


def torch_norm(x: Tensor, weight: Tensor, format: str | None) -> Tensor | QuantizedTensor:
    out = functional.rms_norm(x, weight.shape, weight, EPS)
    return out if format is None else torch_quantized(out, format)


def torch_rows_and_columns(x: Tensor) -> tuple[QuantizedTensor, Tensor, Tensor]:
    data, scale = torch_quantize(rows_of(x).t(), "fp8_row")
    return torch_quantized(x, "fp8_row"), data.contiguous(), scale


def torch_fp8_linear(x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    return torch_linear(rows_of(x).contiguous(), weight.t(), scale.t()).view(*x.shape[:-1], -1)


def torch_layer(weight: QuantizedTensor) -> tuple[Function, tuple[Tensor, ...]]:
    """The FP8 product where PyTorch has one for this weight, and otherwise a bf16 one."""
    if weight.format == "fp8_row" and not any(size % 16 for size in weight.shape):
        return torch_fp8_linear, (weight.data, weight.scale)
    return functional.linear, (dequantize(weight, BF16),)


def torch_gated(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor) -> Tensor:
    return swiglu(functional.linear(x, weight, bias)) + residual


def torch_mlp(x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    return functional.linear(swiglu(functional.linear(x, gate_up)), down)


def torch_gather_gemm(a: Tensor, b: Tensor, out: Tensor, index: Tensor) -> Tensor:
    return out.index_copy_(0, index, a.index_select(0, index) @ b)


def hilt_gather_gemm(a: Tensor, b: Tensor, out: Tensor, index: Tensor) -> Tensor:
    return gather_gemm_scatter(a, b, out, a_index=index, out_index=index, beta=0.0, unique_out=True)


def quantize_pair(format: str, x: Tensor, _: int) -> Pair:
    return alike(quantize, torch_quantized, x, format)


def static_pair(x: Tensor, _: int) -> Pair:
    scale = amax(x.detach()) / 448
    return alike(
        lambda x, scale: quantize(x, "fp8_tensor", scale=scale),
        lambda x, scale: unchecked(torch_saturated_cast(x, 1 / scale, E4M3, False), scale, "fp8_tensor"),
        *(x, scale),
    )


def dequantize_pair(format: str, x: Tensor, _: int) -> Pair:
    return alike(dequantize, reference.dequantize, quantize(x, format), BF16)


def cast_pair(transpose: bool, x: Tensor, _: int) -> Pair:
    return alike(saturated_cast, torch_saturated_cast, rows_of(x), 448 / amax(x.detach()), E4M3, transpose)


def swizzle_pair(x: Tensor, _: int) -> Pair:
    return alike(swizzle_scales, reference.swizzle_scales, quantize(rows_of(x), "mxfp8").raw_scale)


def unswizzle_pair(x: Tensor, _: int) -> Pair:
    scale = quantize(rows_of(x), "mxfp8").raw_scale
    return alike(unswizzle_scales, reference.unswizzle_scales, swizzle_scales(scale), *scale.shape)


def norm_pair(format: str | None, x: Tensor, _: int) -> Pair:
    return alike(
        lambda x, weight, format: rms_norm(x, weight, EPS, format=format), torch_norm, x, norm_weight(x), format
    )


def norm_weight(x: Tensor) -> Tensor:
    return x.new_empty(x.size(-1)).uniform_(0.5, 1.5)


def uniform_pair(x: Tensor, n: int) -> Pair:
    """PyTorch has no such op. Its own uniform values are as far from hilt's as any two draws are."""
    keys = torch.arange(len(rows_of(x)), device=x.device)
    return Pair(keyed_uniform, (keys, n), lambda keys, n: torch.rand(len(keys), n, device=keys.device), (keys, n), 1.5)


def addmm_pair(x: Tensor, n: int) -> Pair:
    operands = rows_of(x), random_weight(x, n).t(), x.new_zeros(n)
    return alike(lambda a, b, c: gemm(a, b, c, beta=1.0), lambda a, b, c: torch.addmm(c, a, b), *operands)


def gather_gemm_pair(x: Tensor, n: int) -> Pair:
    a = rows_of(x).detach()
    operands = a, random_weight(x, min(n, 256)).t().contiguous(), a.new_zeros(len(a), min(n, 256))
    return alike(hilt_gather_gemm, torch_gather_gemm, *operands, torch.randperm(len(a), device=a.device))


def linear_pair(format: str, x: Tensor, n: int) -> Pair:
    weight = quantize(random_weight(x, n), format)
    theirs, weights = torch_layer(weight)
    return Pair(linear, (x, weight), theirs, (x, *weights))


def quantized_input_pair(format: str, x: Tensor, n: int) -> Pair:
    operands = quantize(x, format), quantize(random_weight(x, n), format)
    return Pair(linear, operands, functional.linear, tuple(dequantize(each, BF16) for each in operands))


def gated_pair(x: Tensor, n: int) -> Pair:
    weight, rest = quantize(random_weight(x, 2 * n), "fp8_row"), (x.new_zeros(2 * n), x.new_ones(*x.shape[:-1], n))
    return Pair(
        lambda x, weight, bias, residual: linear(x, weight, bias, activation="swiglu", residual=residual),
        (x, weight, *rest),
        torch_gated,
        (x, dequantize(weight, BF16), *rest),
    )


def scaled_mm_pair(format: str, layout: str | None, x: Tensor, n: int) -> Pair:
    a, b = quantize(rows_of(x), format), quantize(random_weight(x, n), format)
    scales = map(swizzle_scales, (a.scale, b.scale)) if layout == "swizzled" else (a.scale, b.scale.t())
    args = a.data, b.data.t(), *scales
    ours = partial(scaled_mm, scale_layout=layout)
    if torch_layer(b)[0] is torch_fp8_linear:
        return alike(ours, partial(torch._scaled_mm, out_dtype=BF16), *args)
    return Pair(ours, args, torch.mm, (dequantize(a, BF16), dequantize(b, BF16).t()))


def training_pair(x: Tensor, n: int) -> Pair:
    return alike(training_linear, functional.linear, x, random_weight(x, n).requires_grad_(x.requires_grad))


def float_layer(weight: Tensor) -> torch.nn.Linear:
    layer = torch.nn.Linear(weight.size(1), weight.size(0), bias=False, device="meta")
    layer.weight = torch.nn.Parameter(weight, requires_grad=False)
    return layer


def layer_pair(format: str, static: bool, x: Tensor, n: int) -> Pair:
    layer = QuantizedLinear(
        quantize(random_weight(x, n), format), input_scale=amax(x.detach()) / 448 if static else None
    )
    return Pair(layer, (x,), float_layer(dequantize(layer.quantized_weight, BF16)), (x,))


def norm_layer_pair(format: str | None, x: Tensor, _: int) -> Pair:
    layer = RMSNorm(norm_weight(x), EPS, format=format).requires_grad_(False)
    return Pair(layer, (x,), torch_norm, (x, layer.weight, format))


def mlp_pair(format: str, x: Tensor, n: int) -> Pair:
    weights = random_weight(x, n), random_weight(x, n), random_weight(x, x.size(-1), n)
    quantized = [quantize(weight, format) for weight in weights]
    gate, up, down = (dequantize(weight, BF16) for weight in quantized)
    return Pair(GatedMLP(*map(QuantizedLinear, quantized)), (x,), torch_mlp, (x, torch.cat([gate, up]), down))


Maker = Callable[[Tensor, int], Pair]  # From bf16 x [..., K], and N for an op that has one.

OPS: dict[str, Maker] = {
    "add": lambda x, _: alike(add, torch.add, x, torch.randn_like(x)),
    "keyed_uniform": uniform_pair,
    "amax": lambda x, _: alike(amax, torch_amax, x),
    **{f"quantize {format}": partial(quantize_pair, format) for format in FORMATS},
    "quantize, static scale": static_pair,
    **{f"dequantize {format}": partial(dequantize_pair, format) for format in FORMATS},
    "saturated_cast": partial(cast_pair, False),
    "saturated_cast, transposed": partial(cast_pair, True),
    "quantize_rows_and_columns": lambda x, _: alike(quantize_rows_and_columns, torch_rows_and_columns, x),
    "swizzle_scales": swizzle_pair,
    "unswizzle_scales": unswizzle_pair,
    **{f"rms_norm {format or 'bf16'}": partial(norm_pair, format) for format in (None, "fp8_row", "mxfp8")},
    "gemm": lambda x, n: alike(gemm, torch.matmul, x, random_weight(x, n).t()),
    "gemm, with c": addmm_pair,
    "gather_gemm_scatter": gather_gemm_pair,
    "linear bf16": lambda x, n: alike(linear, functional.linear, x, random_weight(x, n), x.new_zeros(n)),
    **{f"linear {format}": partial(linear_pair, format) for format in FORMATS},
    **{f"linear, {format} input": partial(quantized_input_pair, format) for format in ("fp8_row", "nvfp4")},
    "linear, swiglu and residual": gated_pair,
    "scaled_mm fp8_row": partial(scaled_mm_pair, "fp8_row", None),
    "scaled_mm int8_row": partial(scaled_mm_pair, "int8_row", None),
    "scaled_mm fp8_block": partial(scaled_mm_pair, "fp8_block", "logical"),
    "scaled_mm mxfp8": partial(scaled_mm_pair, "mxfp8", "logical"),
    "scaled_mm mxfp8, swizzled": partial(scaled_mm_pair, "mxfp8", "swizzled"),
    "training_linear": training_pair,
}
MODULES: dict[str, Maker] = {
    **{f"QuantizedLinear {format}": partial(layer_pair, format, False) for format in FORMATS},
    "QuantizedLinear, static scale": partial(layer_pair, "fp8_tensor", True),
    **{f"RMSNorm {format or 'bf16'}": partial(norm_layer_pair, format) for format in (None, "fp8_row")},
    **{f"GatedMLP {format}": partial(mlp_pair, format) for format in FORMATS},
}
