"""add, in each of its versions, and keyed_uniform."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import reference
from ..ops.add import IMPLS, add
from ..ops.random import keyed_uniform
from .case import Case
from .quantize import matrix_shapes, random_matrices, rivals
from .timing import copies, floor_us

# The second addend, from a matrix of the first one's shape.
SECOND_ADDENDS: dict[str, Callable[[Tensor], Tensor]] = {
    "add": lambda b: b,
    "add a row": lambda b: b[0].clone(),
    "add a column": lambda b: b[:, :1].clone(),
}


def hilt_add(pair: Sequence[Tensor], impl: str | None = None) -> Tensor:
    return add(pair[0], pair[1], impl=impl)


def torch_add(pair: Sequence[Tensor]) -> Tensor:
    return pair[0] + pair[1]


def equals(expected: Tensor, actual: Any) -> bool:
    return torch.equal(actual[: len(expected)], expected)


def add_cases(args: argparse.Namespace) -> Iterator[Case]:
    for m, k in matrix_shapes(args):
        for op, second in SECOND_ADDENDS.items():
            pairs = list(zip(random_matrices(m, k), map(second, random_matrices(m, k)), strict=True))
            others = {f"hilt {impl}": [partial(hilt_add, pair, impl) for pair in pairs] for impl in IMPLS[1:]}
            floor = floor_us(2 * pairs[0][0].nbytes + pairs[0][1].nbytes)
            is_right = partial(equals, torch_add(pairs[0]))
            yield Case(op, f"{m} x {k}", rivals(hilt_add, torch_add, pairs), is_right, floor, others)


def keyed_uniform_cases(args: argparse.Namespace) -> Iterator[Case]:
    """PyTorch has no such op, so torch.rand is there only for scale."""
    for m, k in matrix_shapes(args):
        keys = torch.randint(1 << 62, (copies(4 * m * k), m), device="cuda")
        calls = {"hilt": [partial(keyed_uniform, each, k) for each in keys]}
        rand = {"torch.rand": [partial(torch.rand, m, k, device="cuda")] * len(keys)}
        is_right = partial(equals, reference.keyed_uniform(keys[0, :64].cpu(), k).cuda())
        yield Case("keyed_uniform", f"{m} x {k}", calls, is_right, floor_us(4 * m * k), rand)
