"""Small problems whose exact answers come from integer arithmetic, not from hilt's reference. For `hilt smoke`."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from . import known_cast_answers
from .formats import DESCRIPTORS, QuantizedTensor, scale_shape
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


def exact_operand(format: str, rows: int, cols: int) -> tuple[QuantizedTensor, Tensor]:
    """A quantized matrix, and the values that it stands for."""
    values, descriptor = integers(rows, cols), DESCRIPTORS[format]
    if descriptor.values_per_byte == 2:
        codes = (2 * values.abs() + 8 * (values < 0)).byte()
        data = codes[:, ::2] + 16 * codes[:, 1::2]
    else:
        data = values.to(descriptor.elements[0])
    down, across = scale_shape(format, (rows, cols))
    exponents = (torch.arange(down).unsqueeze(1) + torch.arange(across)) % 3 - 1
    scale = (exponents + 127).byte() if descriptor.scale == torch.uint8 else (2.0**exponents).to(descriptor.scale)
    exponents = exponents.repeat_interleave(descriptor.block_rows or rows, 0)
    exponents = exponents.repeat_interleave(descriptor.block_cols or cols, 1)
    return QuantizedTensor(data, scale, format), values * 2.0 ** exponents[:rows, :cols]


def check_formats(x_format: str | None, weight_format: str, m: int, device: torch.device) -> tuple[Tensor, Tensor]:
    x, values = exact_operand(x_format, m, 416) if x_format else (integers(m, 416).bfloat16(), integers(m, 416))
    (weight, dense), residual = exact_operand(weight_format, 1032, 416), integers(m, 1032)
    out = linear(x.to(device), weight.to(device), input_format=None, activation="relu", residual=residual.to(device))
    return out, ((values @ dense.t()).relu() + residual).bfloat16()


PAIRS = [
    ("fp8_block", "fp8_block2d"),
    ("int8_row", "int8_row"),
    *((each, each) for each in ("mxfp8", "mxfp4", "nvfp4")),
]
PRODUCTS = [*PAIRS, *((None, weight) for weight in ("fp8_row", "int8_row", "mxfp4"))]

CHECKS: dict[str, Check] = {
    **known_cast_answers.CHECKS,
    "scaled_mm, few rows": partial(check_scaled_mm, 5, 200, 1040, E5M2),
    "scaled_mm, many rows": partial(check_scaled_mm, 2000, 2056, 400, E4M3),
    "linear": partial(check_linear, 16, 520, 2048),
    "linear, odd sizes": partial(check_linear, 131, 77, 100),
    **{
        f"{x or 'bf16'} x {weight}, M={m}": partial(check_formats, x, weight, m)
        for x, weight in PRODUCTS
        for m in (7, 1000)
    },
}
