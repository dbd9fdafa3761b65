"""add in Triton, which compiles it on first use. A program sums one tile of the output, seen as a matrix."""

from typing import Any

import triton
import triton.language as tl

import torch
from torch import Tensor

TILE_ELEMENTS = 1024


@triton.jit  # type: ignore[untyped-decorator]
def _add_kernel(  # type: ignore[no-untyped-def]
    out,
    a,
    b,
    rows,
    cols,
    a_row_stride,
    a_col_stride,
    b_row_stride,
    b_col_stride,
    height: tl.constexpr,
    width: tl.constexpr,
):
    # Triton reads annotations as types of its own, so this function has none for Python.
    tile, tiles_across = tl.program_id(0), (cols - 1) // width + 1
    row = (tile // tiles_across).to(tl.int64) * height + tl.arange(0, height)[:, None]
    col = (tile % tiles_across).to(tl.int64) * width + tl.arange(0, width)[None, :]
    inside = (row < rows) & (col < cols)
    left = tl.load(a + row * a_row_stride + col * a_col_stride, inside)
    right = tl.load(b + row * b_row_stride + col * b_col_stride, inside)
    tl.store(out + row * cols + col, left + right, inside)


def add_into(out: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """out is contiguous. An addend whose leading dimensions do not merge into one is copied first."""
    if not out.numel():
        return out
    a, b = a.expand_as(out), b.expand_as(out)
    cols = out.numel() if a.is_contiguous() and b.is_contiguous() else out.shape[-1]
    a, b = a.reshape(-1, cols), b.reshape(-1, cols)
    width = min(triton.next_power_of_2(cols), TILE_ELEMENTS)
    height = TILE_ELEMENTS // width
    launch: Any = _add_kernel[(triton.cdiv(len(a), height) * triton.cdiv(cols, width),)]
    with torch.cuda.device_of(out):
        launch(out, a, b, len(a), cols, *a.stride(), *b.stride(), height, width)
    return out
