"""The quantizers beside the same thing in PyTorch, eager and compiled.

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
from ..formats import DESCRIPTORS, E4M3, E5M2, FORMATS, PACKED_FORMATS, QuantizedTensor
from ..ops.norm import rms_norm
from ..ops.quantize import amax, dequantize, quantize
from ..ops.swizzle import swizzle_scales, unswizzle_scales
from ..ops.training_casts import quantize_rows_and_columns, saturated_cast
from . import cast_peers as peers
from .case import Case, rows_agree
from .timing import Call, copies, floor_us

Function = Callable[..., Any]


def compiled(function: Function) -> Function:
    """For one fixed shape. The reset keeps a long run under torch.compile's limit on recompilations."""
    torch.compiler.reset()
    return torch.compile(function, dynamic=False, fullgraph=True)


@dataclass(frozen=True)
class Contest:
    ours: Function
    theirs: Function
    arguments: Sequence[tuple[Any, ...]]  # For each call.
    is_right: Callable[[Any], bool]
    moved: float  # Bytes.

    def calls(self, function: Function) -> list[Call]:
        return [partial(function, *each) for each in self.arguments]

    def case(self, op: str, shape: str, compiler: Callable[[Function], Function] = compiled) -> Case:
        functions = {"hilt": self.ours, "torch eager": self.theirs, "torch.compile": compiler(self.theirs)}
        rivals = {name: self.calls(function) for name, function in functions.items()}
        return Case(op, shape, rivals, self.is_right, floor_us(self.moved))


Prepare = Callable[[Sequence[Tensor]], Contest]


def restores(x: Tensor, format: str, result: Any) -> bool:
    if isinstance(result, tuple):
        result = QuantizedTensor(result[0], result[1], format, *result[2:], cols=x.shape[1])
    tolerance = 0.3 if format in PACKED_FORMATS else 0.15 if format == "mxfp8" or result.data.dtype == E5M2 else 0.07
    return rows_agree(reference.dequantize(result), x.double(), tolerance)


def equals(expected: Tensor, actual: Any) -> bool:
    return torch.equal(actual[: len(expected)], expected)


def quantized_bytes(x: Tensor, format: str) -> float:
    descriptor = DESCRIPTORS[format]
    block = (descriptor.block_rows or 0) * (descriptor.block_cols or 0)
    return x.numel() * (1 / descriptor.values_per_byte + (descriptor.scale.itemsize / block if block else 0))


def amax_contest(xs: Sequence[Tensor]) -> Contest:
    return Contest(amax, peers.torch_amax, [(x,) for x in xs], lambda out: bool(out == xs[0].abs().max()), xs[0].nbytes)


def quantize_contest(
    format: str, xs: Sequence[Tensor], *, static: bool = False, dtype: torch.dtype | None = None, rule: str = "rceil"
) -> Contest:
    def ours(x: Tensor, format: str, dtype: torch.dtype, scale: Tensor | None) -> QuantizedTensor:
        return quantize(x, format, dtype=dtype if dtype == E5M2 else None, scale=scale, scale_rule=rule)

    dtype = dtype or DESCRIPTORS[format].elements[0]
    scale = amax(xs[0]) / (6 * 448 if format == "nvfp4" else 448) if static else None
    reads = 2 if DESCRIPTORS[format].takes_static_scale and not static else 1
    moved = reads * xs[0].nbytes + quantized_bytes(xs[0], format)
    arguments = [(x, format, dtype, scale) for x in xs]
    return Contest(ours, peers.quantizer(format), arguments, partial(restores, xs[0], format), moved)


def saturated_cast_contest(transpose: bool, xs: Sequence[Tensor]) -> Contest:
    def is_right(out: Tensor) -> bool:
        return restores(xs[0].flatten(0, -2), "fp8_tensor", ((out.mT if transpose else out).flatten(0, -2), 1 / scale))

    scale = 448 / amax(xs[0])
    arguments = [(x, scale, E4M3, transpose) for x in xs]
    return Contest(saturated_cast, peers.torch_saturated_cast, arguments, is_right, xs[0].nbytes + xs[0].numel())


def rows_and_columns_contest(xs: Sequence[Tensor]) -> Contest:
    return Contest(
        lambda x, dtype: quantize_rows_and_columns(x, dtype=dtype),
        peers.torch_rows_and_columns,
        [(x, E4M3) for x in xs],
        lambda out: restores(xs[0], "fp8_row", out[0]) and restores(xs[0].t(), "fp8_row", out[1]),
        2 * (xs[0].nbytes + xs[0].numel()),
    )


def dequantize_contest(format: str, xs: Sequence[Tensor], arrange: Callable[[Tensor], Tensor] = lambda x: x) -> Contest:
    def arranged(q: QuantizedTensor) -> QuantizedTensor:
        return QuantizedTensor(arrange(q.data), q.scale, format, q.tensor_scale, cols=q.shape[-1])

    arguments = [(arranged(quantize(x, format)), x.dtype) for x in xs]
    is_right = partial(equals, reference.dequantize(*arguments[0]))
    return Contest(dequantize, reference.dequantize, arguments, is_right, xs[0].nbytes + quantized_bytes(xs[0], format))


def rms_norm_contest(format: str | None, xs: Sequence[Tensor]) -> Contest:
    weight = xs[0].new_empty(xs[0].shape[1]).uniform_(0.5, 1.5)
    normal = reference.rms_norm(xs[0], weight, 1e-6)
    return Contest(
        lambda x, weight, format: rms_norm(x, weight, format=format),
        peers.torch_rms_norm,
        [(x, weight, format) for x in xs],
        partial(restores, normal, format) if format else lambda out: rows_agree(out, normal.double(), 0.02),
        normal.nbytes + (normal.numel() if format else normal.nbytes),
    )


def swizzle_contest(scales: Sequence[Tensor]) -> Contest:
    is_right = partial(equals, reference.swizzle_scales(scales[0]))
    return Contest(swizzle_scales, reference.swizzle_scales, [(x,) for x in scales], is_right, 2 * scales[0].nbytes)


def unswizzle_contest(scales: Sequence[Tensor]) -> Contest:
    arguments = [(swizzle_scales(x), *x.shape) for x in scales]
    is_right = partial(equals, scales[0])
    return Contest(unswizzle_scales, reference.unswizzle_scales, arguments, is_right, 2 * scales[0].nbytes)


CONTESTS: dict[str, Prepare] = {
    "amax": amax_contest,
    **{f"quantize {format}": partial(quantize_contest, format) for format in FORMATS},
    "quantize nvfp4, static scale": partial(quantize_contest, "nvfp4", static=True),
    "saturated_cast": partial(saturated_cast_contest, False),
    "saturated_cast, transposed": partial(saturated_cast_contest, True),
    "quantize_rows_and_columns": rows_and_columns_contest,
    **{f"dequantize {format}": partial(dequantize_contest, format) for format in ("fp8_row", "mxfp4")},
}


def matrix_shapes(args: argparse.Namespace) -> list[tuple[int, int]]:
    return [(m, k) for k in dict.fromkeys(k for _, k in args.weights or [(0, 8192)]) for m in args.m or (64, 8192)]


def random_matrices(m: int, k: int) -> list[Tensor]:
    return [torch.randn(m, k, dtype=torch.bfloat16, device="cuda") for _ in range(copies(2 * m * k))]


def cases(args: argparse.Namespace) -> Iterator[Case]:
    for m, k in matrix_shapes(args):
        xs = random_matrices(m, k)
        for op, prepare in CONTESTS.items():
            yield prepare(xs).case(op, f"{m} x {k}")
