"""Products in the block-scaled, integer and weight-only formats, each beside the best way to do without hilt."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..formats import QuantizedTensor
from ..ops.linear import linear
from ..ops.quantize import dequantize, quantize
from .case import Case
from .gemm import BF16, SCALE, deep_gemm, over, product_check, scales
from .shapes import WEIGHT_SETS
from .timing import copies, floor_us, graph_us, quick_us

ROWS = (1, 16, 64, 256, 1024, 8192)


def randn(*shape: int) -> Tensor:
    return torch.randn(*shape, dtype=BF16, device="cuda")


def random_int8(rows: int, cols: int) -> QuantizedTensor:
    data = (randn(rows, cols) * 32).round().clamp(-127, 127).to(torch.int8)
    return QuantizedTensor(data, scales(rows, 1), "int8_row")


def rotation(make: Callable[[], QuantizedTensor]) -> list[QuantizedTensor]:
    first = make()
    return [first, *(make() for _ in range(copies(first.data.nbytes) - 1))]


def along_m(scale: Tensor) -> Tensor:
    """Block scales in the layout that cuBLASLt and DeepGEMM need."""
    rows, blocks = scale.shape
    return scale.new_empty(blocks, -(-rows // 4) * 4)[:, :rows].t().copy_(scale)


def band(m: int, edges: Sequence[int]) -> str:
    """The range of row counts that m is averaged with."""
    return next((f"M <= {edge}" for edge in edges if m <= edge), f"M > {edges[-1]}")


def product_case(
    op: str, x: Tensor | QuantizedTensor, weights: Sequence[QuantizedTensor], peers: dict[str, Any], *, fp8_rate: bool
) -> Case:
    (m, k), weight = x.shape, weights[0]
    values = x if isinstance(x, Tensor) else dequantize(x)
    check = product_check(values, dequantize(weight), 1, 0.01)
    moved = weight.data.nbytes + weight.raw_scale.nbytes + x.data.nbytes + 2 * m * weight.shape[0]
    return Case(
        op,
        f"{m} x {weight.shape[0]} x {k}",
        {"hilt": over(weights, partial(linear, x, input_format=None)), **peers},
        lambda out: check(out if torch.is_floating_point(out) else out * SCALE**2),  # type: ignore[arg-type,operator]
        floor_us(moved, 2 * m * weight.shape[0] * k, fp8=fp8_rate),
    )


def blockwise_case(m: int, weights: Sequence[QuantizedTensor]) -> Case:
    n, k = weights[0].shape
    q, out = quantize(randn(m, k), "fp8_block"), torch.empty(m, n, dtype=BF16, device="cuda")
    scale = along_m(q.scale)
    peers = {
        "DeepGEMM": over(weights, lambda w: deep_gemm((q.data, scale), (w.data, w.scale), out)),
        "cuBLASLt": over(weights, lambda w: torch._scaled_mm(q.data, w.data.t(), scale, w.scale.t(), out_dtype=BF16)),
    }
    x = QuantizedTensor(q.data, scale, "fp8_block")
    return product_case(f"blockwise FP8, {band(m, [64])}", x, weights, peers, fp8_rate=True)


def blockwise_cases(args: argparse.Namespace) -> Iterator[Case]:
    for n, k in args.weights or WEIGHT_SETS["default"]:
        weights = rotation(partial(quantize, randn(n, k), "fp8_block2d"))
        yield from (blockwise_case(m, weights) for m in args.m or ROWS)


def int8_case(m: int, weights: Sequence[QuantizedTensor]) -> Case:
    x = random_int8(m, weights[0].shape[1])
    peers = {"torch._int_mm": over(weights, lambda w: torch._int_mm(x.data, w.data.t()))}
    return product_case("INT8", x, weights, peers, fp8_rate=True)


def int8_cases(args: argparse.Namespace) -> Iterator[Case]:
    for n, k in args.weights or WEIGHT_SETS["default"]:
        weights = rotation(partial(random_int8, n, k))
        yield from (int8_case(m, weights) for m in args.m or ROWS[2:])  # torch._int_mm refuses 16 rows or fewer.


def decoded_cases(formats: Sequence[str], both_sides: bool, args: argparse.Namespace) -> Iterator[Case]:
    """Against a bf16 product of the same values."""
    for format in formats:
        for n, k in args.weights or WEIGHT_SETS["default"]:
            weights = rotation(partial(quantize, randn(n, k), format))
            dense = [dequantize(weights[0], BF16) for _ in range(copies(2 * n * k))]
            for m in args.m or ROWS:
                x = quantize(randn(m, k), format) if both_sides else randn(m, k)
                values = x if isinstance(x, Tensor) else dequantize(x, BF16)
                peers = {"cuBLAS bf16": over(dense, partial(torch.nn.functional.linear, values))}
                op = f"{format} {'on both sides' if both_sides else 'weights'}, {band(m, [16, 256])}"
                case = product_case(op, x, weights, peers, fp8_rate=False)
                yield replace(case, timer=quick_us if m > 1024 else graph_us)


weight_only_cases = partial(decoded_cases, ("fp8_row", "int8_row", "mxfp8", "mxfp4", "nvfp4"), False)
microscaled_cases = partial(decoded_cases, ("mxfp8", "mxfp4", "nvfp4"), True)
