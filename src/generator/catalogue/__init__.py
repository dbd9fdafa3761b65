"""Every kernel that hilt builds."""

from . import add, cast, collective, gemm, random, sparse
from .row import Row

KERNEL_SETS = ("small", "default")


def rows(kernel_set: str) -> list[Row]:
    every = [*cast.rows(), *gemm.rows(), *collective.rows(), *add.rows(), *random.rows(), *sparse.rows()]
    return [row for row in every if row.essential or kernel_set != "small"]
