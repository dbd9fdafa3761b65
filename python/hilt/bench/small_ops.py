"""add, in each of its versions, and keyed_uniform."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from .. import reference
from ..ops.add import IMPLS, add
from ..ops.random import keyed_uniform
from .case import Case
from .quantize import Contest, equals, matrix_shapes, random_matrices
from .timing import copies, floor_us

# The second addend, from a matrix of the first one's shape.
SECOND_ADDENDS: dict[str, Callable[[Tensor], Tensor]] = {
    "add": lambda b: b,
    "add a row": lambda b: b[0].clone(),
    "add a column": lambda b: b[:, :1].clone(),
}


def torch_add(a: Tensor, b: Tensor) -> Tensor:
    """Contiguous, like hilt's."""
    return (a + b).contiguous()


def add_contest(second: Callable[[Tensor], Tensor], xs: Sequence[Tensor]) -> Contest:
    pairs = [(x, second(torch.randn(x.shape, dtype=x.dtype, device=x.device))) for x in xs]
    return Contest(add, torch_add, pairs, partial(equals, torch_add(*pairs[0])), 2 * xs[0].nbytes + pairs[0][1].nbytes)


def add_cases(args: argparse.Namespace) -> Iterator[Case]:
    for m, k in matrix_shapes(args):
        for op, second in SECOND_ADDENDS.items():
            contest = add_contest(second, random_matrices(m, k))
            others = {f"hilt {impl}": contest.calls(partial(add, impl=impl)) for impl in IMPLS[1:]}
            yield replace(contest.case(op, f"{m} x {k}"), yardsticks=others)


def keyed_uniform_case(m: int, k: int) -> Case:
    """PyTorch has no such op, so torch.rand is there only for scale."""
    keys = torch.randint(1 << 62, (copies(4 * m * k), m), device="cuda")
    calls = {"hilt": [partial(keyed_uniform, each, k) for each in keys]}
    rand = {"torch.rand": [partial(torch.rand, m, k, device="cuda")] * len(keys)}
    is_right = partial(equals, reference.keyed_uniform(keys[0, : (1 << 14) // k + 1], k))
    return Case("keyed_uniform", f"{m} x {k}", calls, is_right, floor_us(4 * m * k), rand)


def keyed_uniform_cases(args: argparse.Namespace) -> Iterator[Case]:
    return (keyed_uniform_case(m, k) for m, k in matrix_shapes(args))
