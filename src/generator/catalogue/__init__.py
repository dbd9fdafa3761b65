"""Every kernel that hilt builds."""

from . import cast, gemm, sparse
from .row import Row

KERNEL_SETS = ("small", "default")


def rows(kernel_set: str) -> list[Row]:
    every = [*cast.rows(), *gemm.rows(), *sparse.rows()]
    return [row for row in every if row.essential or kernel_set != "small"]
