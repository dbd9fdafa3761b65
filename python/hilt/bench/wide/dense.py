"""hilt.gemm in every dtype and layout, beside cuBLAS."""

import argparse
import contextlib
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...ops.gemm import gemm
from ..case import Case
from ..gemm import product_check
from ..timing import copies, floor_us, quick_us
from .shapes import Shape, between, drawn, laid_out

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "tf32": torch.float32, "fp32": torch.float32}


@dataclass(frozen=True)
class Variant:
    dtype: str
    b_layout: str  # "transposed" is how a linear layer holds its weight.
    form: str = "plain"


VARIANTS = [
    *(Variant(dtype, layout) for dtype in DTYPES for layout in ("dense", "transposed")),
    Variant("bf16", "transposed", "with a bias"),
    Variant("fp16", "dense", "batched"),
    Variant("bf16", "transposed", "batched"),
]


@contextlib.contextmanager
def precision(dtype: str) -> Iterator[None]:
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32" if dtype == "tf32" else "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = before


def last_matrix(x: Any) -> Tensor:
    return x if x.dim() == 2 else x[-1]  # type: ignore[no-any-return]


def case(shape: Shape, variant: Variant) -> Case:
    dtype, batch = DTYPES[variant.dtype], tuple[int, ...]()
    if variant.form == "batched":
        batch = (between(random.Random(str(shape)), 2, 128),)
        shape = replace(shape, m=min(shape.m, 1024), n=min(shape.n, 1024), k=min(shape.k, 1024))
    m, n, k = shape.m, shape.n, shape.k
    randn = partial(torch.randn, *batch, dtype=dtype, device="cuda")
    a, first = laid_out(randn(m, k), shape.layout), laid_out(randn(k, n), variant.b_layout)
    weights = [first, *(first.clone() for _ in range(copies(first.nbytes) - 1))]
    check = product_check(last_matrix(a), last_matrix(first).t(), 1, 0.01)
    if variant.form == "with a bias":
        bias = a.new_zeros(n)
        ours, theirs = partial(gemm, a, c=bias, beta=1.0), partial(torch.addmm, bias, a)
    else:
        ours, theirs = partial(gemm, a), partial(torch.matmul, a)
    moved = a.nbytes + first.nbytes + a.nbytes // k * n
    return Case(
        f"gemm, {variant.dtype if variant.form == 'plain' else variant.form}",
        f"{''.join(f'{size} x ' for size in batch)}{shape}, {variant.b_layout} b",
        {"hilt": [partial(ours, b) for b in weights], "cuBLAS": [partial(theirs, b) for b in weights]},
        lambda out: check(last_matrix(out)),
        floor_us(moved, 2 * a.numel() * n),
        timer=quick_us,
    )


def cases(args: argparse.Namespace) -> Iterator[Case]:
    for shape, variant in drawn(args, VARIANTS):
        with precision(variant.dtype):
            yield case(shape, variant)
