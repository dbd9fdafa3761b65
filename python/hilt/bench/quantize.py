"""amax, quantize and dequantize beside the same thing in PyTorch, eager and compiled."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..formats import FORMATS, QuantizedTensor
from ..ops.quantize import amax, dequantize, quantize
from .case import Case, rows_agree
from .timing import Call, copies, floor_us


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """For one fixed shape. The reset keeps a long run under torch.compile's limit on recompilations."""
    torch.compiler.reset()
    return torch.compile(function, dynamic=False, fullgraph=True)


def torch_amax(x: Tensor) -> Tensor:
    return x.abs().amax()


def torch_quantize(x: Tensor, format: str) -> tuple[Tensor, Tensor]:
    largest = x.abs().amax(-1, keepdim=True) if format == "fp8_row" else x.abs().amax()
    scale = largest.float().clamp(min=1e-12) / 448
    return (x.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale


def torch_dequantize(q: QuantizedTensor, dtype: torch.dtype) -> Tensor:
    return (q.data.float() * q.scale).to(dtype)


def rivals(
    ours: Callable[..., Any], theirs: Callable[..., Any], inputs: Sequence[Any], *rest: Any
) -> dict[str, list[Call]]:
    functions = {"hilt": ours, "torch eager": theirs, "torch.compile": compiled(theirs)}
    return {name: [partial(function, each, *rest) for each in inputs] for name, function in functions.items()}


def cases_of_shape(m: int, k: int) -> Iterator[Case]:
    xs = [torch.randn(m, k, dtype=torch.bfloat16, device="cuda") for _ in range(copies(2 * m * k))]
    shape, exact = f"{m} x {k}", xs[0].double()

    def restores_x(result: Any) -> bool:
        if isinstance(result, Tensor):
            return rows_agree(result, exact, 0.07)
        data, scale = (result.data, result.scale) if isinstance(result, QuantizedTensor) else result
        return restores_x(data.float() * scale)

    largest = exact.abs().max()
    yield Case("amax", shape, rivals(amax, torch_amax, xs), lambda out: bool(largest == out), floor_us(2 * m * k))
    for format in FORMATS:
        calls = rivals(quantize, torch_quantize, xs, format)
        yield Case(f"quantize {format}", shape, calls, restores_x, floor_us(3 * m * k))
    calls = rivals(dequantize, torch_dequantize, [quantize(x, "fp8_row") for x in xs], torch.bfloat16)
    yield Case("dequantize fp8_row", shape, calls, restores_x, floor_us(3 * m * k))


def cases(args: argparse.Namespace) -> Iterator[Case]:
    for k in dict.fromkeys(k for _, k in args.weights or [(0, 8192)]):
        for m in args.m or (64, 8192):
            yield from cases_of_shape(m, k)
