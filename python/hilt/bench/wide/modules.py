"""hilt.nn's modules beside their PyTorch equivalents: time in a CUDA graph, and peak memory."""

import argparse
import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...ops.gradients import wanted
from ..case import Case
from ..timing import copies, peak_mib, quick_us
from .calls import calls_of, input_of
from .pairs import MODULES, Function, Pair, training_pair
from .shapes import Shape, drawn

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


def module_cases(name: str, backward: bool, shape: Shape) -> Iterator[Case]:
    pair = MAKERS[name](input_of(shape).requires_grad_(backward), shape.n)
    if backward:
        pair, name = with_backward(pair), f"{name}, both passes"
    # Each call has its own weights and input, so that they come from memory.
    sets = [pair, *(copy.deepcopy(pair) for _ in range(copies(shape.k * (shape.m + shape.n)) - 1))]
    rivals = {rival: [calls_of(each)[rival][0] for each in sets] for rival in calls_of(pair)}
    yield Case(name, str(shape), rivals, pair.check(), 0, timer=quick_us)
    yield Case(f"{name}, peak MiB", str(shape), calls_of(pair), pair.check(), 0, timer=peak_mib)


def cases(args: argparse.Namespace) -> Iterator[Case]:
    for shape, (name, backward) in drawn(args, VARIANTS):
        yield from module_cases(name, backward, shape)
