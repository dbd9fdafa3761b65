"""scaled_mm and linear beside PyTorch's FP8 products and, where it is installed, DeepGEMM."""

import argparse
import importlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..formats import QuantizedTensor
from ..ops.linear import linear
from ..ops.scaled_mm import scaled_mm
from .case import Case, rows_agree
from .cast_peers import torch_quantize
from .quantize import compiled
from .shapes import WEIGHT_SETS
from .timing import Call, copies, eager_us, floor_us

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn
SCALE = 1 / 64  # Every rival gets this one value in its own scale layout, so that all compute the same product.


def random_fp8(*shape: int) -> Tensor:
    return (torch.randn(*shape, dtype=BF16, device="cuda") / SCALE).clamp(-448, 448).to(E4M3)


def scales(*shape: int) -> Tensor:
    return torch.full(shape, SCALE, device="cuda")


def over(weights: Sequence[Any], call: Callable[[Any], object]) -> list[Call]:
    return [partial(call, weight) for weight in weights]


def product_check(a: Tensor, b: Tensor, scale: float, tolerance: float) -> Callable[[Any], bool]:
    """Compares up to 64 rows, from the first to the last, with fp64."""
    rows = torch.linspace(0, len(a) - 1, min(len(a), 64), device=a.device).long()
    expected = a.float()[rows].double() @ b.double().t() * scale
    return lambda out: rows_agree(out[rows], expected, tolerance)


def product_floor(m: int, n: int, k: int, input_bytes: int) -> float:
    return floor_us(n * k + input_bytes * m * k + 2 * m * n, 2 * m * n * k, fp8=True)


def deep_gemm(a: tuple[Tensor, Tensor], b: tuple[Tensor, Tensor], out: Tensor) -> Tensor:
    importlib.import_module("deep_gemm").fp8_gemm_nt(a, b, out, compiled_dims="nk")
    return out


def scaled_mm_case(m: int, weights: Sequence[Tensor], dense_weights: Sequence[Tensor]) -> Case:
    n, k = weights[0].shape
    a, one, by_row, by_column = random_fp8(m, k), scales(), scales(m, 1), scales(1, n)
    a_blocks, b_blocks = scales(-(-k // 128), -(-m // 4) * 4)[:, :m].t(), scales(-(-n // 128), -(-k // 128))
    dense_a, out = a.to(BF16), torch.empty(m, n, dtype=BF16, device="cuda")

    def in_torch(scale_a: Tensor, scale_b: Tensor) -> list[Call]:
        return over(weights, lambda w: torch._scaled_mm(a, w.t(), scale_a, scale_b, out_dtype=BF16))

    rivals = {
        "hilt": over(weights, lambda w: scaled_mm(a, w.t(), by_row, by_column)),
        "torch rowwise": in_torch(by_row, by_column),
        "cuBLASLt tensorwise": in_torch(one, one),
        "cuBLASLt blockwise": in_torch(a_blocks, b_blocks.t()),
        "DeepGEMM": over(weights, lambda w: deep_gemm((a, a_blocks), (w, b_blocks), out)),
    }
    return Case(
        f"scaled_mm, M {'<=' if m <= 64 else '>'} 64",
        f"{m} x {n} x {k}",
        rivals,
        product_check(a, weights[0], SCALE * SCALE, 0.005),
        product_floor(m, n, k, 1),
        yardsticks={"cuBLAS bf16": over(dense_weights, lambda w: dense_a @ w.t())},
    )


def scaled_mm_cases(args: argparse.Namespace) -> Iterator[Case]:
    for n, k in args.weights or WEIGHT_SETS["default"]:
        weights = [random_fp8(n, k) for _ in range(copies(n * k))]
        dense_weights = [weight.to(BF16) for weight in weights[: copies(2 * n * k)]]
        for m in args.m or (1, 16, 64, 256, 1024, 8192):
            yield scaled_mm_case(m, weights, dense_weights)


def torch_linear(x: Tensor, weight: Tensor, weight_scale: Tensor) -> Tensor:
    data, scale = torch_quantize(x, "fp8_row")
    return torch._scaled_mm(data, weight, scale, weight_scale, out_dtype=BF16)


def linear_pair(m: int, weights: Sequence[QuantizedTensor]) -> Iterator[Case]:
    n, k = weights[0].shape
    x, tiny = torch.randn(m, k, dtype=BF16, device="cuda"), torch.randn(8, 8, dtype=BF16, device="cuda")
    transposed = [(weight.data.t(), weight.scale.t()) for weight in weights]
    fused = compiled(torch_linear)
    rivals = {
        "hilt": [partial(linear, x, weight) for weight in weights],
        "torch eager": [partial(torch_linear, x, *weight) for weight in transposed],
        "torch.compile": [partial(fused, x, *weight) for weight in transposed],
    }
    shared = (f"{m} x {n} x {k}", rivals, product_check(x, weights[0].data, SCALE, 0.05), product_floor(m, n, k, 2))
    yield Case("linear, in a CUDA graph", *shared)
    yield Case("linear, eager wall time", *shared, {"torch.add": [partial(torch.add, tiny, tiny)]}, eager_us)


def linear_cases(args: argparse.Namespace) -> Iterator[Case]:
    for n, k in args.weights or [(4096, 4096)]:
        weights = [QuantizedTensor(random_fp8(n, k), scales(n, 1), "fp8_row") for _ in range(copies(n * k))]
        for m in args.m or (16, 1024):
            yield from linear_pair(m, weights)
