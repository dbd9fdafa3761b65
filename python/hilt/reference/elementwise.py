"""Ops that treat each element alone."""

from torch import Tensor


def add(a: Tensor, b: Tensor) -> Tensor:
    return (a + b).contiguous()
