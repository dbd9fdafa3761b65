"""What each way of calling adds: the host's cost of an eager call, and the time of a compiled one."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..case import Case
from ..gemm import BF16
from ..timing import Call, eager_us, host_us, quick_us
from .pairs import MODULES, OPS, Function, Pair
from .shapes import Shape, drawn, laid_out

MAKERS = {**OPS, **MODULES}
LONGEST = 4096  # A longer side costs the host no more, and the benchmark much more.


def input_of(shape: Shape) -> Tensor:
    """An even number of tokens comes as a batch of two sequences."""
    sizes = (2, shape.m // 2, shape.k) if shape.m % 2 == 0 and shape.layout == "dense" else (shape.m, shape.k)
    return laid_out(torch.randn(sizes, dtype=BF16, device="cuda"), shape.layout)


def shortened(shape: Shape) -> Shape:
    return replace(shape, m=min(shape.m, LONGEST), n=min(shape.n, LONGEST), k=min(shape.k, LONGEST))


def calls_of(pair: Pair, ours: Function | None = None, theirs: Function | None = None) -> dict[str, list[Call]]:
    return {
        "hilt": [partial(ours or pair.ours, *pair.our_args)],
        "PyTorch": [partial(theirs or pair.theirs, *pair.their_args)],
    }


def host_case(name: str, shape: Shape) -> Case:
    pair, tiny = MAKERS[name](input_of(shape), shape.n), torch.ones(8, 8, dtype=BF16, device="cuda")
    yardstick: dict[str, list[Call]] = {"torch.add": [partial(torch.add, tiny, tiny)]}
    return Case(f"{name}, host", str(shape), calls_of(pair), pair.check(), 0, yardstick, host_us)


def host_cases(args: argparse.Namespace) -> Iterator[Case]:
    for shape, name in drawn(args, list(MAKERS)):
        yield host_case(name, shortened(shape))


def compiled_pair(pair: Pair) -> dict[str, list[Call]]:
    """The wrappers give each side a code object of its own to compile. Sizes are dynamic, so that few graphs serve."""

    def ours(function: Function, *args: object) -> object:
        return function(*args)

    def theirs(function: Function, *args: object) -> object:
        return function(*args)

    compiled = partial(torch.compile, dynamic=True, fullgraph=True)
    return calls_of(pair, partial(compiled(ours), pair.ours), partial(compiled(theirs), pair.theirs))


def compiled_cases_of(name: str, shape: Shape) -> Iterator[Case]:
    pair = MAKERS[name](input_of(shape), shape.n)
    shared = (str(shape), compiled_pair(pair), pair.check(), 0)
    uncompiled = {"hilt, not compiled": calls_of(pair)["hilt"]}
    yield Case(f"{name}, compiled, in a loop", *shared, uncompiled, partial(eager_us, count=10))
    yield Case(f"{name}, compiled, in a CUDA graph", *shared, uncompiled, quick_us)


def compiled_cases(args: argparse.Namespace) -> Iterator[Case]:
    """One op at a time, so that its graphs stay within torch.compile's limit."""
    draws = list(drawn(args, list(MAKERS)))
    for name in MAKERS:
        torch.compiler.reset()
        for shape in (shape for shape, each in draws if each == name):
            yield from compiled_cases_of(name, shortened(shape))
