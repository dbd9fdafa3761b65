"""Small problems whose exact answers come from integer arithmetic, not from hilt's reference. For `hilt smoke`."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from . import known_cast_answers
from .formats import QuantizedTensor
from .ops.linear import linear
from .ops.scaled_mm import scaled_mm

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2

# A check returns what an op gave on this device, and what it should have given.
Check = Callable[[torch.device], tuple[Tensor, Tensor]]


def integers(*shape: int) -> Tensor:
    """From -2 to 2, the same on every run."""
    return torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(sum(shape))).float()


def powers_of_two(rows: int) -> Tensor:
    return 2.0 ** (torch.arange(rows).unsqueeze(1) % 3 - 1)


def check_scaled_mm(m: int, n: int, k: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    a, b, scale_a, scale_b = integers(m, k), integers(n, k).t(), powers_of_two(m), powers_of_two(n).t()
    operands = (tensor.to(device) for tensor in (a.to(dtype), b.to(E4M3), scale_a, scale_b))
    return scaled_mm(*operands), (a @ b * scale_a * scale_b).bfloat16()


def check_linear(m: int, n: int, k: int, device: torch.device) -> tuple[Tensor, Tensor]:
    x, weight, bias = integers(m, k) * 2, integers(n, k), integers(n)
    x[:, 0] = 7  # Makes each row's scale a power of two.
    quantized = QuantizedTensor(weight.to(E4M3), torch.tensor(0.5), "fp8_tensor").to(device)
    return linear(x.to(device), quantized, bias.to(device)), x @ weight.t() / 2 + bias


CHECKS: dict[str, Check] = {
    **known_cast_answers.CHECKS,
    "scaled_mm, few rows": partial(check_scaled_mm, 5, 200, 1040, E5M2),
    "scaled_mm, many rows": partial(check_scaled_mm, 2000, 2056, 400, E4M3),
    "linear": partial(check_linear, 16, 520, 2048),
    "linear, odd sizes": partial(check_linear, 131, 77, 100),
}
