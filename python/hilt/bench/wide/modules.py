"""hilt.nn's modules beside their PyTorch equivalents: time in a CUDA graph, and peak memory."""

import argparse
import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...ops.gradients import wanted
from ..case import Case
from ..timing import Calls, copies, peak_mib, quick_us
from .calls import calls_of, input_of
from .pairs import MODULES, Function, Pair, training_pair
from .shapes import Shape, drawn

USUAL = Shape("huge", 2048, 4096, 4096)
MAKERS = {**MODULES, "TrainingLinear": training_pair}
WITH_GRADIENTS = ("QuantizedLinear fp8_row", "QuantizedLinear nvfp4", "RMSNorm bf16", "GatedMLP fp8_row")
VARIANTS = [
    *((name, False) for name in MODULES),
    *((name, True) for name in (*WITH_GRADIENTS, "TrainingLinear", "TrainingLinear", "TrainingLinear")),
]


def both_passes(function: Function, grad: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """The gradients of the arguments that require one. New leaves keep autograd on the stream of the call."""
    with torch.enable_grad():
        args = tuple(each.detach().requires_grad_() if wanted(each) else each for each in args)
        return torch.autograd.grad(function(*args), [each for each in args if wanted(each)], grad)


def with_backward(pair: Pair) -> Pair:
    grad = torch.randn_like(pair.theirs(*pair.their_args))
    return replace(pair, ours=partial(both_passes, pair.ours, grad), theirs=partial(both_passes, pair.theirs, grad))


def pair_of(name: str, backward: bool, shape: Shape) -> tuple[str, Pair]:
    pair = MAKERS[name](input_of(shape).requires_grad_(backward), shape.n)
    return (f"{name}, both passes", with_backward(pair)) if backward else (name, pair)


def module_cases(name: str, backward: bool, shape: Shape) -> Iterator[Case]:
    name, pair = pair_of(name, backward, shape)
    # Each call has its own weights and input, so that they come from memory.
    sets = [pair, *(copy.deepcopy(pair) for _ in range(copies(shape.k * (shape.m + shape.n)) - 1))]
    rivals = {rival: [calls_of(each)[rival][0] for each in sets] for rival in calls_of(pair)}
    yield Case(name, str(shape), rivals, pair.check(), 0, timer=quick_us)
    yield Case(f"{name}, peak MiB", str(shape), calls_of(pair), pair.check(), 0, timer=peak_mib)


def cases(args: argparse.Namespace) -> Iterator[Case]:
    for shape, (name, backward) in drawn(args, VARIANTS):
        yield from module_cases(name, backward, shape)


def with_tenfold_yardstick(timer: Callable[[Calls], dict[str, float]], rivals: Calls) -> dict[str, float]:
    return {name: value if name == "hilt" else 10 * value for name, value in timer(rivals).items()}


def growth_cases(_: argparse.Namespace) -> Iterator[Case]:
    """Each size in turn is made ten times the usual one. A speedup of 1 means that the cost grew tenfold too."""
    for variant in dict.fromkeys(VARIANTS):
        yardstick = {"10 x the usual size": calls_of(pair_of(*variant, USUAL)[1])["hilt"]}
        for m, n, k in ((10, 1, 1), (1, 10, 1), (1, 1, 10)):
            shape = replace(USUAL, m=m * USUAL.m, n=n * USUAL.n, k=k * USUAL.k)
            name, pair = pair_of(*variant, shape)
            shared = (f"{name}, {shape}", {"hilt": calls_of(pair)["hilt"]}, pair.check(), 0, yardstick)
            yield Case("growth of time", *shared, partial(with_tenfold_yardstick, quick_us))
            yield Case("growth of peak MiB", *shared, partial(with_tenfold_yardstick, peak_mib))
