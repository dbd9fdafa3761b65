"""Products and sums of indexed rows."""

import torch
from torch import Tensor


def gather_gemm_scatter(
    a: Tensor,
    b: Tensor,
    out: Tensor,
    a_index: Tensor | None,
    b_index: Tensor | None,
    out_index: Tensor | None,
    alpha: float,
    beta: float,
    transpose_a: bool,
    transpose_b: bool,
) -> None:
    a, b = (a if a_index is None else a[a_index]).double(), (b if b_index is None else b[b_index]).double()
    add_rows(out, out_index, alpha * ((a.t() if transpose_a else a) @ (b.t() if transpose_b else b)), beta)


def add_rows(out: Tensor, index: Tensor | None, source: Tensor, beta: float = 1.0) -> None:
    """Rows with the same index sum, and beta applies once to each row that is named. A beta of 0 does not read it."""
    rows, places = (torch.arange(len(out), device=out.device) if index is None else index).unique(return_inverse=True)
    sums = beta * out[rows].double() if beta else out.new_zeros(len(rows), out.shape[1], dtype=torch.float64)
    out[rows] = sums.index_add(0, places, source.double()).to(out.dtype)
