"""Block scales between the logical layout and the swizzled one that cuBLAS and torchao use."""

import math

import torch
from torch import Tensor

from .. import _checks as check
from .. import reference
from ..formats import E4M3, E8M0
from ..reference.casts import swizzled_size
from . import gradients
from .library import define, explain

SCALE_DTYPES = (E8M0, E4M3, torch.uint8)


def _check_swizzle(scale: Tensor) -> None:
    check.tensor("scale", scale, (torch.uint8,))
    check.shape("scale", scale, scale.dim() == 2, "[rows, blocks]")


def _check_unswizzle(swizzled: Tensor, rows: int, blocks: int) -> None:
    check.tensor("swizzled", swizzled, (torch.uint8,))
    for name, size in (("rows", rows), ("blocks", blocks)):
        check.count(name, size)
    if swizzled.numel() != (wanted := swizzled_size(rows, blocks)):
        check.shape("swizzled", swizzled, False, f"{wanted} elements for {rows} rows of {blocks} blocks")


swizzle_op = define(
    "swizzle_scales(Tensor scale) -> Tensor",
    check=_check_swizzle,
    cpu=reference.swizzle_scales,
    fake=lambda scale: scale.new_empty(swizzled_size(*scale.shape)),
)
unswizzle_op = define(
    "unswizzle_scales(Tensor swizzled, SymInt rows, SymInt blocks) -> Tensor",
    check=_check_unswizzle,
    cpu=reference.unswizzle_scales,
    fake=lambda swizzled, rows, blocks: swizzled.new_empty(rows, blocks),
)


def swizzle_scales(scale: Tensor) -> Tensor:
    """MX or NVFP4 scales [..., blocks], as a flat swizzled tensor of the same dtype. Has no gradient."""
    check.tensor("scale", scale, SCALE_DTYPES)
    check.shape("scale", scale, scale.dim() > 0, "[..., blocks]")
    if gradients.wanted(scale):
        return gradients.refuse("swizzle_scales", swizzle_scales(scale.detach()), scale=scale)
    matrix = scale.view(torch.uint8)
    if matrix.dim() != 2:
        matrix = matrix.reshape(math.prod(scale.shape[:-1]), scale.shape[-1])
    try:
        result: Tensor = swizzle_op(matrix)
    except Exception as error:
        explain(error, _check_swizzle, matrix)
    return result.view(scale.dtype)


def unswizzle_scales(swizzled: Tensor, rows: int, blocks: int) -> Tensor:
    """Swizzled scales of any shape, as logical ones [rows, blocks] of the same dtype. Has no gradient."""
    check.tensor("swizzled", swizzled, SCALE_DTYPES)
    if gradients.wanted(swizzled):
        logical = unswizzle_scales(swizzled.detach(), rows, blocks)
        return gradients.refuse("unswizzle_scales", logical, swizzled=swizzled)
    args = (swizzled.view(torch.uint8), rows, blocks)
    try:
        result: Tensor = unswizzle_op(*args)
    except Exception as error:
        explain(error, _check_unswizzle, *args)
    return result.view(swizzled.dtype)
