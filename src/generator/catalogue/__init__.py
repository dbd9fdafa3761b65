"""Every kernel that hilt builds."""

from . import cast, collective, gemm
from .row import Row

KERNEL_SETS = ("small", "default")


def rows(kernel_set: str) -> list[Row]:
    every = [*cast.rows(), *gemm.rows(), *collective.rows()]
    return [row for row in every if row.essential or kernel_set != "small"]
