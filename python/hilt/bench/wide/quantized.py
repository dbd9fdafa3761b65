"""hilt.linear and hilt.scaled_mm in every format, beside PyTorch's 8-bit products and cuBLAS on dequantized values."""

import argparse
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...formats import QuantizedTensor
from ...ops.linear import linear
from ...ops.quantize import dequantize, quantize
from ...ops.scaled_mm import scaled_mm
from ...reference.products import finish
from ..case import Case, rows_agree
from ..formats import along_m
from ..gemm import BF16, over
from ..timing import copies, floor_us, quick_us
from .shapes import Shape, drawn, laid_out

Product = Callable[[Any], Tensor]


@dataclass(frozen=True)
class Variant:
    op: str
    weight: str
    input: str | None = None  # The format in which x is multiplied.
    quantizes: bool = False  # The timed call brings x to that format.


VARIANTS = [
    *(Variant("scaled_mm", format, format) for format in ("fp8_tensor", "fp8_row")),
    Variant("blockwise FP8", "fp8_block2d", "fp8_block"),
    Variant("blockwise FP8", "fp8_block", "fp8_block"),
    Variant("INT8", "int8_row", "int8_row"),
    *(Variant("quantizing x", format, format, True) for format in ("fp8_row", "int8_row")),
    Variant("quantizing x", "fp8_block2d", "fp8_block", True),
    *(Variant("8-bit weights", format) for format in ("fp8_row", "int8_row", "fp8_block2d", "mxfp8")),
    *(Variant("4-bit weights", format) for format in ("mxfp4", "nvfp4")),
    *(Variant("MX or NVFP4 on both sides", format, format) for format in ("mxfp8", "mxfp4", "nvfp4")),
]
EXTRAS = (*[None] * 5, "bias", "bias", "relu", "gelu", "silu", "swiglu", "residual", "fp16", "fp32")


@dataclass(frozen=True)
class Ending:
    """What follows the product."""

    dtype: torch.dtype
    bias: Tensor | None
    activation: str | None
    residual: Tensor | None

    @staticmethod
    def of(extra: str | None, m: int, n: int) -> "Ending":
        randn = partial(torch.randn, dtype=BF16, device="cuda")
        activation = extra if extra in ("relu", "gelu", "silu", "swiglu") else None
        return Ending(
            {"fp16": torch.float16, "fp32": torch.float32}.get(extra or "", BF16),
            randn(n) if extra in ("bias", "gelu") else None,
            activation,
            randn(m, n) if extra == "residual" else None,
        )

    def in_torch(self, product: Tensor) -> Tensor:
        """The steps that PyTorch's products leave over, one kernel each."""
        if self.activation == "swiglu":
            gate, up = product.chunk(2, -1)
            return torch.nn.functional.silu(gate).mul_(up)
        if self.activation:
            product = getattr(torch.nn.functional, self.activation)(product)
        return product if self.residual is None else product.add_(self.residual)


def twin(q: QuantizedTensor) -> QuantizedTensor:
    return QuantizedTensor(q.data.clone(), q.scale.clone(), q.format, q.tensor_scale, cols=q.shape[-1])


def in_hilt(variant: Variant, x: Any, ending: Ending) -> Product:
    if variant.op == "scaled_mm" and not ending.activation and ending.residual is None:
        return lambda w: scaled_mm(x.data, w.data.t(), x.scale, w.scale.t(), ending.bias, out_dtype=ending.dtype)
    options = {"activation": ending.activation, "residual": ending.residual, "out_dtype": ending.dtype}
    return partial(linear, x, bias=ending.bias, input_format=variant.input, **options)  # type: ignore[arg-type]


def in_16_bits(x: Tensor, ending: Ending) -> Product:
    if ending.dtype == torch.float32:
        return lambda w: torch.mm(x, w.t(), out_dtype=torch.float32)
    return lambda w: ending.in_torch(torch.nn.functional.linear(x, w, ending.bias))


def in_fp8(x: QuantizedTensor, ending: Ending) -> Product:
    product = partial(torch._scaled_mm, bias=ending.bias, out_dtype=ending.dtype)
    return lambda w: ending.in_torch(product(x.data, w.data.t(), x.scale, w.scale.t()))


def case(shape: Shape, variant: Variant) -> Case:
    extra = random.Random(str(shape)).choice(EXTRAS)
    if extra == "swiglu":
        shape = replace(shape, n=shape.n + shape.n % 2)
    m, n, k = shape.m, shape.n, shape.k
    ending = Ending.of(extra, m, n)
    half = torch.float16 if extra == "fp16" else BF16
    values = laid_out(torch.randn(m, k, dtype=half, device="cuda"), shape.layout)
    first = quantize(torch.randn(n, k, dtype=half, device="cuda") * k**-0.5, variant.weight)
    if variant.weight == "fp8_block":
        first = QuantizedTensor(first.data, along_m(first.scale), first.format)
    weights = [first, *(twin(first) for _ in range(copies(first.data.nbytes) - 1))]
    dense = dequantize(first, half)

    x: Any = values
    if variant.input and not variant.quantizes:
        q = quantize(values, variant.input)
        scale = along_m(q.scale) if q.format == "fp8_block" else q.scale
        x = QuantizedTensor(laid_out(q.data, shape.layout), scale, q.format, q.tensor_scale, cols=k)
        values = laid_out(dequantize(q, half), shape.layout)
    rivals = {
        "hilt": over(weights, in_hilt(variant, x, ending)),
        "cuBLAS": over([dense.clone() for _ in range(copies(dense.nbytes))], in_16_bits(values, ending)),
    }
    if variant.op in ("scaled_mm", "blockwise FP8") and shape.layout != "misaligned":  # It needs aligned operands.
        rivals["torch._scaled_mm"] = over(weights, in_fp8(x, ending))
    elif variant.op == "INT8":
        rivals["torch._int_mm"] = over(weights, lambda w: torch._int_mm(x.data, w.data.t()))

    rows = torch.linspace(0, m - 1, min(m, 64), device="cuda").long()
    residual = None if ending.residual is None else ending.residual[rows]
    expected = finish(values[rows].float() @ dense.float().t(), ending.bias, ending.activation, residual, torch.float64)

    def is_right(out: Any) -> bool:
        out = out[rows]
        if not out.is_floating_point():  # torch._int_mm is timed without its scales and ending.
            out = finish(out * x.scale[rows] * first.scale.t(), ending.bias, ending.activation, residual, torch.float64)
        return rows_agree(out.flatten(), expected.flatten(), 0.1 if variant.quantizes else 0.02)

    moved = first.data.nbytes + first.raw_scale.nbytes + x.data.nbytes + m * expected.shape[1] * ending.dtype.itemsize
    formats = f"{variant.input or 'float'} by {variant.weight}"
    return Case(
        variant.op,
        ", ".join(filter(None, [str(shape), formats, extra])),
        rivals,
        is_right,
        floor_us(moved, 2 * m * n * k, fp8=variant.input in ("fp8_tensor", "fp8_row", "fp8_block", "int8_row")),
        timer=quick_us,
    )


def cases(args: argparse.Namespace) -> Iterator[Case]:
    for shape, variant in drawn(args, VARIANTS):
        yield case(shape, variant)
