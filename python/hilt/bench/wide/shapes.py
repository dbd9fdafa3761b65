"""Seeded problem sizes and memory layouts."""

import argparse
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor

Variant = TypeVar("Variant")
Sizes = tuple[int, int, int]

LAYOUTS = ("padded", "misaligned", "transposed")


@dataclass(frozen=True)
class Shape:
    """m rows of k features, and n features out for an op that has them."""

    kind: str
    m: int
    n: int
    k: int
    layout: str = "dense"  # Of the m x k input.

    def __str__(self) -> str:
        return f"{self.m} x {self.n} x {self.k}, {self.label}"

    @property
    def label(self) -> str:
        return self.kind if self.layout == "dense" else self.layout


def between(rng: random.Random, low: int, high: int, step: int = 1) -> int:
    """Each power of two is as likely as the next."""
    return step * round(math.exp(rng.uniform(math.log(low / step), math.log(high / step))))


def _layer(rng: random.Random, tokens: int, widths: Sequence[int]) -> Sizes:
    """One of a transformer block's four products."""
    width = rng.choice(widths)
    n, k = rng.choice([(1, 1), (3, 1), (4, 1), (1, 4)])
    return tokens, n * width, k * width


def _tiny(rng: random.Random) -> Sizes:
    return between(rng, 1, 64), between(rng, 16, 256, 16), between(rng, 16, 256, 16)


def _odd(rng: random.Random) -> Sizes:
    return between(rng, 1, 6000), between(rng, 30, 6000), between(rng, 30, 6000)


def _any(rng: random.Random) -> Sizes:
    return between(rng, 1, 8192), between(rng, 64, 16384, 32), between(rng, 64, 16384, 32)


def _vision(rng: random.Random) -> Sizes:
    tokens = rng.choice([49, 197, 257, 577, 1370]) * between(rng, 1, 64)
    return _layer(rng, tokens, [96, 192, 384, 768, 1024, 1280])


def _diffusion(rng: random.Random) -> Sizes:
    tokens = rng.choice([77, 256, 1024, 4096, 4429, 4608]) * between(rng, 1, 4)
    return _layer(rng, tokens, [320, 640, 1152, 1280, 1536, 3072])


def _huge(rng: random.Random) -> Sizes:
    sizes = [between(rng, 40960, 131072, 128), between(rng, 128, 4096, 32), between(rng, 512, 4096, 32)]
    m, n, k = rng.sample(sizes, 3)
    return m, n, k


KINDS: dict[str, Callable[[random.Random], Sizes]] = {
    "tiny": _tiny,
    "odd": _odd,
    "any": _any,
    "strided": _any,
    "vision": _vision,
    "diffusion": _diffusion,
    "huge": _huge,
}
SHARES = (2, 4, 4, 3, 3, 3, 1)


def drawn(args: argparse.Namespace, variants: Sequence[Variant]) -> Iterator[tuple[Shape, Variant]]:
    """--count shapes. The variants, such as ops or dtypes, take them in turn."""
    rng = random.Random(args.seed)
    for index in range(args.count):
        (kind,) = rng.choices(list(KINDS), SHARES)
        layout = rng.choice(LAYOUTS) if kind == "strided" else "dense"
        yield Shape(kind, *KINDS[kind](rng), layout), variants[index % len(variants)]


def laid_out(x: Tensor, layout: str) -> Tensor:
    """The same values, with the last two dimensions stored in another way."""
    if layout == "transposed":
        return x.mT.contiguous().mT
    if layout == "padded":
        return x.new_empty(*x.shape[:-1], x.shape[-1] + 64)[..., : x.shape[-1]].copy_(x)
    if layout == "misaligned":
        return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)
    return x
