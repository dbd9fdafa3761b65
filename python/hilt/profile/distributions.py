"""Operand values, as cutlass_profiler's --dist describes them."""

import math
from argparse import ArgumentTypeError
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .values import parse_number

PARAMETERS = {
    "gaussian": {"mean": 0.0, "stddev": 1.0, "scale": -1.0},
    "uniform": {"min": -1.0, "max": 1.0, "scale": -1.0},
    "sequential": {"start": 0.0, "delta": 1.0, "scale": -1.0},
    "identity": {},
}
MOST_FRACTION_BITS = 24


@dataclass(frozen=True)
class Distribution:
    kind: str = "gaussian"
    given: dict[str, float] = field(default_factory=dict)

    def sample(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        """In fp32. A `scale` of 0 or more keeps only that many bits after the point."""
        value, out = PARAMETERS[self.kind] | self.given, torch.empty(shape, device=generator.device)
        if self.kind == "gaussian":
            out.normal_(value["mean"], value["stddev"], generator=generator)
        elif self.kind == "uniform":
            out.uniform_(value["min"], value["max"], generator=generator)
        elif self.kind == "sequential":
            torch.arange(math.prod(shape), out=out.view(-1)).mul_(value["delta"]).add_(value["start"])
        else:
            out.zero_().diagonal(dim1=-2, dim2=-1).fill_(1)
        bits = value.get("scale", -1)
        return out if bits < 0 else out.mul_(2**bits).round_().div_(2**bits)


def parse_distribution(text: str) -> Distribution:
    kind, *pairs = (part.strip() for part in text.lower().split(","))
    if kind not in PARAMETERS:
        raise ArgumentTypeError(f"there is no distribution {kind!r}; choose from {', '.join(PARAMETERS)}")
    given = {key.strip(): parse_number(value) for key, _, value in (pair.partition(":") for pair in pairs)}
    if unknown := given.keys() - PARAMETERS[kind].keys():
        raise ArgumentTypeError(f"{kind} has no {min(unknown)!r}; it takes {', '.join(PARAMETERS[kind]) or 'nothing'}")
    value = PARAMETERS[kind] | given
    if value.get("stddev", 0) < 0 or value.get("min", 0) > value.get("max", 0):
        raise ArgumentTypeError("stddev must not be negative, and min must not be above max")
    if value.get("scale", 0) > MOST_FRACTION_BITS or any(abs(each) > 1e30 for each in value.values()):
        raise ArgumentTypeError(f"scale must be at most {MOST_FRACTION_BITS}, and the other values within 1e30")
    return Distribution(kind, given)
