"""The narrow number types: fp32 to their codes, and back."""

from torch.nn.functional import pad

import torch
from torch import Tensor

from ..formats import E4M3, E5M2

E2M1_VALUES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
LARGEST = {E4M3: 448.0, E5M2: 57344.0, torch.int8: 127.0, torch.uint8: E2M1_VALUES[-1]}


def encode(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounds to nearest even and saturates. uint8 stands for pairs of e2m1. NaN is 0x7f in FP8, and otherwise 0."""
    values = values.clamp(-LARGEST[dtype], LARGEST[dtype])
    if dtype.is_floating_point:
        return values.where(~values.isnan(), torch.nan).to(dtype).contiguous()
    values = values.nan_to_num(0.0)
    if dtype == torch.int8:
        return values.round().to(dtype).contiguous()
    magnitude, codes = values.abs(), values.signbit().to(dtype) * 8
    for code in range(1, len(E2M1_VALUES)):
        tie = (E2M1_VALUES[code - 1] + E2M1_VALUES[code]) / 2
        codes += magnitude > tie if code % 2 else magnitude >= tie
    codes = pad(codes, (0, codes.shape[-1] % 2))
    return (codes[..., ::2] | codes[..., 1::2] << 4).contiguous()


def decode(data: Tensor) -> Tensor:
    """Exact, as fp32. uint8 stands for pairs of e2m1."""
    if data.dtype != torch.uint8:
        return data.float()
    codes = torch.stack([data & 15, data >> 4], -1).flatten(-2)
    exponent, mantissa = (codes >> 1 & 3).int(), codes & 1
    magnitude = torch.where(exponent == 0, mantissa / 2, (2 + mantissa) * (1 << exponent) / 4).float()
    return magnitude.where(codes < 8, -magnitude)


def decode_scale(scale: Tensor) -> Tensor:
    """Exact, as fp32. uint8 stands for e8m0."""
    return (scale.view(torch.float8_e8m0fnu) if scale.dtype == torch.uint8 else scale).float()
