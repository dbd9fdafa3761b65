"""gather_gemm_scatter on drawn shapes and indices, beside index_select, mm and index_add_."""

import argparse
import itertools
import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...ops.gather_gemm import gather_gemm_scatter
from ..case import Case
from ..timing import floor_us, quick_us
from . import dense
from .shapes import LAYOUTS, Shape, between, laid_out

DTYPES = {**dense.DTYPES, "fp64": torch.float64}
# How the output's rows are named. "skewed" gives the row of rank r a share of 1 / r, as words have.
FORMS = ("unique rows", "repeated rows", "unique rows", "repeated rows", "skewed rows", "weight gradient")
# Each is the least and the most rows, the least and the most channels, and what those are a multiple of.
KINDS = {
    "tiny": (1, 256, 8, 256, 8),
    "odd": (16, 200_000, 3, 600, 1),
    "narrow": (1_000, 500_000, 16, 512, 16),
    "strided": (100, 200_000, 16, 512, 16),
    "wide": (16, 16_384, 512, 8192, 128),
    "huge": (1_000_000, 5_000_000, 16, 128, 16),
}
SHARES = (2, 3, 6, 2, 3, 1)
CHECKED_ROWS = 16


def draw_shape(rng: random.Random) -> Shape:
    (kind,) = rng.choices(list(KINDS), SHARES)
    fewest, most, *channels = KINDS[kind]
    sizes = between(rng, fewest, most), between(rng, *channels), between(rng, *channels)
    return Shape(kind, *sizes, rng.choice(LAYOUTS) if kind == "strided" else "dense")


def case(rng: random.Random, shape: Shape, form: str, dtype: str, device: str) -> Case:
    m, n, k = shape.m, shape.n, shape.k
    rows = m + m // 4 if form in ("unique rows", "weight gradient") else m // between(rng, 1, 32) + 1
    generator = torch.Generator(device).manual_seed(rng.getrandbits(32))
    randn, uniform = partial(torch.randn, dtype=DTYPES[dtype], device=device), partial(torch.rand, device=device)
    a, a_index = laid_out(randn(m + m // 4, k), shape.layout), uniform(m + m // 4, generator=generator).argsort()[:m]
    draws = uniform(rows if rows > m else m, generator=generator)
    if form == "skewed rows":
        index = ((rows + 1) ** draws[:m]).long().clamp(1, rows) - 1
    else:
        index = (draws[:m] * rows).long().clamp(max=rows - 1) if form == "repeated rows" else draws.argsort()[:m]

    if form == "weight gradient":
        b, ours, theirs = randn(rows, n) / m**0.5, randn(k, n).zero_(), randn(k, n).zero_()
        options: dict[str, Any] = {"b_index": index, "transpose_a": True}
        checked = torch.arange(k, device=device)[:: k // CHECKED_ROWS + 1]
        expected = a[:, checked][a_index].t().double() @ b[index].double()

        def in_torch() -> Tensor:
            return theirs.addmm_(a.index_select(0, a_index).t(), b.index_select(0, index))
    else:
        b = laid_out(randn(k, n) / k**0.5, rng.choice(["dense", "transposed"]))
        ours, theirs = randn(rows, n).zero_(), randn(rows, n).zero_()
        options = {"out_index": index, "unique_out": form == "unique rows"}
        checked = index[:: m // CHECKED_ROWS + 1]
        places, sources = (checked[:, None] == index).nonzero().unbind(1)
        sums = a.new_zeros(len(checked), k, dtype=torch.float64).index_add_(0, places, a[a_index[sources]].double())
        expected = sums @ b.double()

        def in_torch() -> Tensor:
            return theirs.index_add_(0, index, a.index_select(0, a_index) @ b)

    def is_right(out: Any) -> bool:
        """PyTorch rounds after each repeat, and is timed even where that has lost the sum."""
        errors = (out[checked] - expected).norm(dim=1)
        return out is theirs or bool((errors <= 0.02 * expected.norm(dim=1).max()).all())

    call = partial(gather_gemm_scatter, a, b, ours, a_index=a_index, **options)
    return Case(
        f"gather_gemm_scatter, {form}",
        f"{shape}, {dtype}, {'transposed ' if b.stride(1) > 1 else ''}b, {len(ours)} rows out",
        {"hilt": [call], "torch": [in_torch]},
        is_right,
        floor_us(m * (k + n) * a.itemsize, 2 * m * n * k),
        timer=quick_us,
    )


def cases(args: argparse.Namespace, device: str = "cuda") -> Iterator[Case]:
    rng = random.Random(args.seed)
    for form in itertools.islice(itertools.cycle(FORMS), args.count):
        shape, dtype = draw_shape(rng), rng.choice(["bf16", "fp16", "bf16", "fp16", *DTYPES])
        with dense.precision(dtype):
            yield case(rng, shape, form, dtype, device)
