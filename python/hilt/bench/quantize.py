"""The quantizers beside the same thing in PyTorch, eager and compiled. MX and NVFP4 meet torchao, if it is installed.

A floor counts two reads of the input where a scale depends on more than fits on the chip.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import reference
from ..formats import DESCRIPTORS, E4M3, FORMATS, PACKED_FORMATS, QuantizedTensor
from ..ops.quantize import amax, dequantize, quantize
from ..ops.training_casts import quantize_rows_and_columns, saturated_cast
from .case import Case, rows_agree
from .timing import Call, copies, floor_us

DEQUANTIZED = ("fp8_row", "mxfp4")


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """For one fixed shape. The reset keeps a long run under torch.compile's limit on recompilations."""
    torch.compiler.reset()
    return torch.compile(function, dynamic=False, fullgraph=True)


def torch_amax(x: Tensor) -> Tensor:
    return x.abs().amax()


def torch_scaled(x: Tensor, largest: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    limit = 127 if dtype == torch.int8 else 448
    scale = largest.float().clamp(min=1e-12) / limit
    values = (x.float() / scale).clamp(-limit, limit)
    return (values.round() if dtype == torch.int8 else values).to(dtype), scale


def torch_quantize(x: Tensor, format: str) -> tuple[Tensor, Tensor]:
    """For the formats with fp32 scales."""
    descriptor = DESCRIPTORS[format]
    rows, cols, dtype = descriptor.block_rows, descriptor.block_cols, descriptor.elements[0]
    if rows is None or cols is None:
        return torch_scaled(x, x.abs().amax(-1, keepdim=True) if rows else x.abs().amax(), dtype)
    rows = min(rows, x.shape[0])
    blocks = x.view(-1, rows, x.shape[1] // cols, cols)
    data, scale = torch_scaled(blocks, blocks.abs().amax((1, 3), keepdim=True), dtype)
    return data.view_as(x), scale.squeeze(3).squeeze(1)


def reference_quantize(x: Tensor, format: str, scale: Tensor | None = None) -> tuple[Any, ...]:
    q = reference.quantize(x, format, scale=scale)
    return q.data, q.raw_scale, q.tensor_scale


def peer_of(format: str) -> Callable[..., tuple[Any, ...]]:
    """A function of x and the format, which returns data, scale and any tensor scale."""
    if DESCRIPTORS[format].scale == torch.float32:
        return torch_quantize
    try:
        from torchao.prototype.mx_formats.mx_tensor import to_mx
        from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale
    except ImportError:
        return reference_quantize

    def torchao_mx(x: Tensor, format: str) -> tuple[Tensor, Tensor]:
        scale, data = to_mx(x, torch.float4_e2m1fn_x2 if format == "mxfp4" else E4M3, 32)
        return data, scale

    def torchao_nvfp4(x: Tensor, format: str, scale: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        tensor_scale = per_tensor_amax_to_scale(x.abs().amax()) if scale is None else scale
        block_scale, data = nvfp4_quantize(x, 16, tensor_scale)
        return data, block_scale, tensor_scale

    return torchao_nvfp4 if format == "nvfp4" else torchao_mx


def torch_saturated_cast(x: Tensor, scale: Tensor, dtype: torch.dtype, transpose: bool) -> Tensor:
    cast = (x.float() * scale).clamp(-448, 448).to(dtype)
    return cast.t().contiguous() if transpose else cast


def torch_rows_and_columns(x: Tensor) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    data, scale = torch_quantize(x.t(), "fp8_row")
    return torch_quantize(x, "fp8_row"), (data.contiguous(), scale)


def rivals(
    ours: Callable[..., Any], theirs: Callable[..., Any], inputs: Sequence[Any], *rest: Any
) -> dict[str, list[Call]]:
    functions = {"hilt": ours, "torch eager": theirs, "torch.compile": compiled(theirs)}
    return {name: [partial(function, each, *rest) for each in inputs] for name, function in functions.items()}


def restores(x: Tensor, format: str, result: Any) -> bool:
    if isinstance(result, tuple):
        result = QuantizedTensor(result[0], result[1], format, *result[2:], cols=x.shape[1])
    values = reference.dequantize(result) if isinstance(result, QuantizedTensor) else result
    return rows_agree(values, x.double(), 0.25 if format in PACKED_FORMATS else 0.07)


def quantized_bytes(format: str) -> float:
    """For each element, with its share of the scales."""
    descriptor = DESCRIPTORS[format]
    block = (descriptor.block_rows or 0) * (descriptor.block_cols or 0)
    return 1 / descriptor.values_per_byte + (descriptor.scale.itemsize / block if block else 0)


@dataclass(frozen=True)
class Contest:
    calls: dict[str, list[Call]]
    is_right: Callable[[Any], bool]
    moved: float  # Bytes for each element.


def amax_contest(xs: Sequence[Tensor]) -> Contest:
    return Contest(rivals(amax, torch_amax, xs), lambda out: bool(out == xs[0].abs().max()), 2)


def quantize_contest(format: str, xs: Sequence[Tensor]) -> Contest:
    reads = 2 if DESCRIPTORS[format].takes_static_scale else 1
    calls = rivals(quantize, peer_of(format), xs, format)
    return Contest(calls, partial(restores, xs[0], format), 2 * reads + quantized_bytes(format))


def static_nvfp4_contest(xs: Sequence[Tensor]) -> Contest:
    scale = amax(xs[0]) / (6 * 448)
    calls = rivals(lambda x, format, scale: quantize(x, format, scale=scale), peer_of("nvfp4"), xs, "nvfp4", scale)
    return Contest(calls, partial(restores, xs[0], "nvfp4"), 2 + quantized_bytes("nvfp4"))


def saturated_cast_contest(transpose: bool, xs: Sequence[Tensor]) -> Contest:
    scale = 448 / amax(xs[0])
    calls = rivals(saturated_cast, torch_saturated_cast, xs, scale, E4M3, transpose)
    return Contest(calls, lambda out: restores(xs[0], "fp8_tensor", (out.t() if transpose else out, 1 / scale)), 3)


def rows_and_columns_contest(xs: Sequence[Tensor]) -> Contest:
    calls = rivals(quantize_rows_and_columns, torch_rows_and_columns, xs)
    return Contest(calls, lambda out: restores(xs[0], "fp8_row", out[0]) and restores(xs[0].t(), "fp8_row", out[1]), 6)


def dequantize_contest(format: str, xs: Sequence[Tensor]) -> Contest:
    qs = [quantize(x, format) for x in xs]
    calls = rivals(dequantize, reference.dequantize, qs, torch.bfloat16)
    return Contest(calls, partial(restores, xs[0], format), 2 + quantized_bytes(format))


CONTESTS: dict[str, Callable[[Sequence[Tensor]], Contest]] = {
    "amax": amax_contest,
    **{f"quantize {format}": partial(quantize_contest, format) for format in FORMATS},
    "quantize nvfp4, static scale": static_nvfp4_contest,
    "saturated_cast": partial(saturated_cast_contest, False),
    "saturated_cast, transposed": partial(saturated_cast_contest, True),
    "quantize_rows_and_columns": rows_and_columns_contest,
    **{f"dequantize {format}": partial(dequantize_contest, format) for format in DEQUANTIZED},
}


def matrix_shapes(args: argparse.Namespace) -> list[tuple[int, int]]:
    return [(m, k) for k in dict.fromkeys(k for _, k in args.weights or [(0, 8192)]) for m in args.m or (64, 8192)]


def random_matrices(m: int, k: int) -> list[Tensor]:
    return [torch.randn(m, k, dtype=torch.bfloat16, device="cuda") for _ in range(copies(2 * m * k))]


def cases(args: argparse.Namespace) -> Iterator[Case]:
    for m, k in matrix_shapes(args):
        xs = random_matrices(m, k)
        for op, prepare in CONTESTS.items():
            contest = prepare(xs)
            yield Case(op, f"{m} x {k}", contest.calls, contest.is_right, floor_us(contest.moved * m * k))
