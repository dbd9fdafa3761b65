"""hilt.scaled_mm: a product of plain tensors and their scales, as torch._scaled_mm takes them."""

from typing import Any

import torch
from torch import Tensor

from .. import _checks as check
from .. import reference
from ..formats import DESCRIPTORS, E4M3, E8M0, FP4_PAIR, QuantizedTensor, ceil_div
from . import gradients
from .library import CODES, define, explain
from .linear_ops import check_bias, check_layer
from .swizzle import unswizzle_scales

BYTES = (*check.FP8, torch.int8)
FP4 = (FP4_PAIR, torch.uint8)
BLOCK_OPERANDS = (*BYTES, *FP4)
BLOCK_SCALES = (torch.float32, E8M0, torch.uint8, E4M3)
SCALE_LAYOUTS = (None, "logical", "swizzled")


def _check_matrices(a: Tensor, b: Tensor) -> None:
    check.shape("a", a, a.dim() == 2, "[M, K]")
    if b.dim() != 2 or (b.shape[0] != a.shape[1] and (a.dtype in FP4) == (b.dtype in FP4)):
        check.shape("b", b, False, f"[K, N] with a's K = {a.shape[1]}")


def _check_scaled_mm(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Tensor | None, out_dtype: torch.dtype, fast: bool
) -> None:
    hint = " unless scale_layout is given"
    for name, values in (("a", a), ("b", b)):
        if isinstance(values, Tensor) and values.dtype in FP4:
            raise ValueError(f"scale_layout is None, but must be 'logical' or 'swizzled', because {name} is FP4")
        check.tensor(name, values, BYTES)
    _check_matrices(a, b)
    for name, scale, by_row in (("scale_a", scale_a, (a.shape[0], 1)), ("scale_b", scale_b, (1, b.shape[1]))):
        if isinstance(scale, Tensor) and scale.element_size() == 1:
            raise TypeError(f"{name}'s dtype is {scale.dtype}, but must be torch.float32{hint}")
        check.tensor(name, scale, (torch.float32,))
        if scale.shape != by_row and scale.numel() != 1:
            check.shape(name, scale, False, f"a single value or {list(by_row)}{hint}")
    check_bias(bias, b.shape[1])
    check.dtype("out_dtype", out_dtype, check.FLOATS)
    check.instance("fast_accum", fast, bool, "True or False")
    check.same_device(a=a, b=b, scale_a=scale_a, scale_b=scale_b, bias=bias)


scaled_mm_op = define(
    "scaled_mm(Tensor a, Tensor b, Tensor scale_a, Tensor scale_b, Tensor? bias, ScalarType out_dtype, bool fast_accum)"
    " -> Tensor",
    check=_check_scaled_mm,
    cpu=lambda *args: reference.scaled_mm(*args[:-1]),
    fake=lambda a, b, *rest: a.new_empty(a.shape[0], b.shape[1], dtype=rest[-2]),
)


def _operand(side: str, values: Tensor, scale: Tensor, tensor_scale: Tensor | None, swizzled: bool) -> QuantizedTensor:
    """One side, with rows along K. The scale's dtype and shape tell its format."""
    name, packed = f"scale_{side}", values.dtype in FP4
    check.tensor(name, scale, (E8M0, torch.uint8, E4M3) if packed else (torch.float32, E8M0, torch.uint8))

    def along_k(matrix: Tensor) -> Tensor:
        return matrix.t() if side == "b" and matrix.dim() == 2 else matrix

    values = along_k(values.view(torch.uint8) if packed else values)
    rows, cols = values.shape[0], values.shape[1] * (2 if packed else 1)
    if scale.dtype != torch.float32:
        format = "nvfp4" if scale.dtype == E4M3 else "mxfp4" if packed else "mxfp8"
        candidates = {format: (rows, ceil_div(cols, DESCRIPTORS[format].block_cols or 1))}
        if swizzled:
            return QuantizedTensor(values, unswizzle_scales(scale, *candidates[format]), format, tensor_scale)
    elif swizzled:
        raise ValueError(f"scale_layout is 'swizzled', but must be 'logical', because {name} is fp32")
    elif values.dtype == torch.int8:
        candidates = {"int8_row": (rows, 1)}
    elif scale.numel() == 1:
        return QuantizedTensor(values, scale, "fp8_tensor", tensor_scale)
    else:
        blocks = ceil_div(cols, 128)
        candidates = {"fp8_row": (rows, 1), "fp8_block": (rows, blocks), "fp8_block2d": (ceil_div(rows, 128), blocks)}
    for format, shape in candidates.items():
        if along_k(scale).shape == shape:
            return QuantizedTensor(values, along_k(scale), format, tensor_scale)
    wanted = (f"{list(shape[::-1] if side == 'b' else shape)} for {format}" for format, shape in candidates.items())
    raise ValueError(f"{name} has shape {list(scale.shape)}, but must be {' or '.join(wanted)}")


def _check_block_scaled_mm(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, *rest: Any) -> Any:
    """Returns the arguments of linear's reference."""
    bias, out_dtype, swizzled, tensor_scale_a, tensor_scale_b = rest
    check.tensor("a", a, BLOCK_OPERANDS)
    check.tensor("b", b, BLOCK_OPERANDS)
    _check_matrices(a, b)
    left, right = (
        _operand("a", a, scale_a, tensor_scale_a, swizzled),
        _operand("b", b, scale_b, tensor_scale_b, swizzled),
    )
    check_layer(left, right, bias, None, None, out_dtype)
    return left, None, right, bias, None, None, out_dtype


block_scaled_mm_op = define(
    "block_scaled_mm(Tensor a, Tensor b, Tensor scale_a, Tensor scale_b, Tensor? bias, ScalarType out_dtype, "
    "bool swizzled, Tensor? tensor_scale_a, Tensor? tensor_scale_b) -> Tensor",
    check=_check_block_scaled_mm,
    cpu=lambda *args: reference.linear(*_check_block_scaled_mm(*args)),
    fake=lambda a, b, *rest: a.new_empty(a.shape[0], b.shape[1], dtype=rest[3]),
)


def _block_scaled_mm(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Any, dtype: Any, *rest: Any
) -> Tensor:
    try:
        # The binding cannot tell e8m0 and FP4 from other types of one byte.
        operands_fit = a.dtype in BLOCK_OPERANDS and b.dtype in BLOCK_OPERANDS
        if not (operands_fit and scale_a.dtype in BLOCK_SCALES and scale_b.dtype in BLOCK_SCALES):
            raise TypeError("an operand or a scale has a dtype that no format has")
        result: Tensor = block_scaled_mm_op(a, b, scale_a, scale_b, bias, CODES[dtype], *rest)
    except Exception as error:
        explain(error, _check_block_scaled_mm, a, b, scale_a, scale_b, bias, dtype, *rest)
    return result


def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    *,
    out_dtype: torch.dtype = torch.bfloat16,
    fast_accum: bool = False,
    scale_layout: str | None = None,
    tensor_scale_a: Tensor | None = None,
    tensor_scale_b: Tensor | None = None,
) -> Tensor:
    """(a * scale_a) @ (b * scale_b) + bias, for a [M, K] and b [K, N] in FP8, INT8 or FP4. Has no gradient.

    Without `scale_layout`, each scale is fp32: one value, or [M, 1] for a and [1, N] for b. Block scales need it:
    "logical" ones lie like their matrix ([M, blocks] and [blocks, N]), and "swizzled" ones as cuBLAS takes them.
    NVFP4 operands may have tensor scales. A column-major b is the fastest.
    `fast_accum` lets the tensor cores sum FP8 with tensor or row scales at their own, lower precision.
    """
    tensors = (a, b, scale_a, scale_b, bias, tensor_scale_a, tensor_scale_b)
    if gradients.wanted(*tensors):
        *values, first, second = gradients.detached(*tensors)
        options = {"out_dtype": out_dtype, "fast_accum": fast_accum, "scale_layout": scale_layout}
        out = scaled_mm(*values, **options, tensor_scale_a=first, tensor_scale_b=second)  # type: ignore[arg-type]
        out = gradients.refuse("scaled_mm", out, a=a, b=b, scale_a=scale_a, scale_b=scale_b, bias=bias)
        return gradients.refuse("scaled_mm", out, tensor_scale_a=tensor_scale_a, tensor_scale_b=tensor_scale_b)
    if scale_layout is not None:
        if scale_layout not in SCALE_LAYOUTS:
            check.choice("scale_layout", scale_layout, SCALE_LAYOUTS)
        swizzled = scale_layout == "swizzled"
        return _block_scaled_mm(a, b, scale_a, scale_b, bias, out_dtype, swizzled, tensor_scale_a, tensor_scale_b)
    if tensor_scale_a is not None or tensor_scale_b is not None:
        raise ValueError("scale_layout is None, but must be 'logical' or 'swizzled' when a tensor scale is given")
    try:
        result: Tensor = scaled_mm_op(a, b, scale_a, scale_b, bias, CODES[out_dtype], fast_accum)
    except Exception as error:
        explain(error, _check_scaled_mm, a, b, scale_a, scale_b, bias, out_dtype, fast_accum)
    return result
