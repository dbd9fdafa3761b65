"""The casts as a PyTorch user would write them. MX and NVFP4 use torchao, if it is installed.

Like hilt's, they take any shape and strides, and their results are contiguous.
"""

from collections.abc import Callable
from typing import Any

from torch.nn.functional import pad

import torch
from torch import Tensor

from .. import reference
from ..formats import DESCRIPTORS
from ..reference.elements import LARGEST


def torch_amax(x: Tensor) -> Tensor:
    largest: Tensor = torch.linalg.vector_norm(x, torch.inf)
    return largest


def _in_whole_blocks(x: Tensor, rows: int, cols: int) -> Tensor:
    return pad(x, (0, -x.shape[1] % cols, 0, -x.shape[0] % rows)) if x.shape[0] % rows or x.shape[1] % cols else x


def _scaled(x: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    values = (x.float() / scale).clamp(-LARGEST[dtype], LARGEST[dtype])
    return (values.round() if dtype == torch.int8 else values).to(dtype)


def _scale_for(largest: Tensor, dtype: torch.dtype) -> Tensor:
    return largest.float().clamp(min=1e-12) / LARGEST[dtype]


def with_float_scales(x: Tensor, format: str, dtype: torch.dtype, scale: Tensor | None = None) -> tuple[Tensor, Tensor]:
    rows, cols = DESCRIPTORS[format].block_rows, DESCRIPTORS[format].block_cols
    if rows is None or cols is None:
        if scale is None:
            scale = _scale_for(x.abs().amax(-1, keepdim=True) if rows else x.abs().amax(), dtype)
        return _scaled(x, scale, dtype).contiguous(), scale
    whole = _in_whole_blocks(x, rows, cols)
    blocks = whole.unflatten(1, (-1, cols)).unflatten(0, (-1, rows))
    scale = _scale_for(blocks.abs().amax((1, 3), keepdim=True), dtype)
    data = _scaled(blocks, scale, dtype).reshape(whole.shape)[: x.shape[0], : x.shape[1]]
    return data.contiguous(), scale.squeeze(3).squeeze(1).contiguous()


def torch_quantize(x: Tensor, format: str) -> tuple[Tensor, Tensor]:
    """For the formats with fp32 scales."""
    return with_float_scales(x, format, DESCRIPTORS[format].elements[0])


def _by_reference(x: Tensor, format: str, dtype: torch.dtype, scale: Tensor | None) -> tuple[Any, ...]:
    q = reference.quantize(x, format, dtype, scale)
    return q.data, q.raw_scale, q.tensor_scale


def quantizer(format: str) -> Callable[..., tuple[Any, ...]]:
    """A function of x, the format, the element type and a static scale or None. It returns the data and scales."""
    if DESCRIPTORS[format].scale == torch.float32:
        return with_float_scales
    try:
        from torchao.prototype.mx_formats.mx_tensor import to_mx
        from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale
    except ImportError:
        return _by_reference

    def by_torchao(x: Tensor, format: str, dtype: torch.dtype, scale: Tensor | None) -> tuple[Any, ...]:
        block = DESCRIPTORS[format].block_cols or 1
        whole = _in_whole_blocks(x.float() if x.dtype == torch.float16 else x, 1, block).contiguous()
        if format == "nvfp4":
            scale = per_tensor_amax_to_scale(x.abs().amax()) if scale is None else scale
            block_scale, data = nvfp4_quantize(whole, block, scale)
        else:
            block_scale, data = to_mx(whole, torch.float4_e2m1fn_x2 if format == "mxfp4" else dtype, block)
        per_byte = DESCRIPTORS[format].values_per_byte
        return data[:, : (x.shape[1] + per_byte - 1) // per_byte].contiguous(), block_scale, scale

    return by_torchao


def torch_saturated_cast(x: Tensor, scale: Tensor, dtype: torch.dtype, transpose: bool) -> Tensor:
    cast = (x.float() * scale).clamp(-LARGEST[dtype], LARGEST[dtype]).to(dtype)
    return (cast.mT if transpose else cast).contiguous()


def torch_rows_and_columns(x: Tensor, dtype: torch.dtype) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    return with_float_scales(x, "fp8_row", dtype), with_float_scales(x.t(), "fp8_row", dtype)


def torch_rms_norm(x: Tensor, weight: Tensor, format: str | None) -> Tensor | tuple[Tensor, Tensor]:
    normal = torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-6).contiguous()
    return normal if format is None else torch_quantize(normal, format)
