"""Small problems whose exact answers come from integer arithmetic, not from hilt's reference. For `hilt smoke`."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor

from . import known_cast_answers, spconv
from .formats import DESCRIPTORS, E4M3, E5M2, QuantizedTensor, scale_shape
from .ops.gather_gemm import gather_gemm_scatter
from .ops.gemm import gemm
from .ops.linear import linear
from .ops.scaled_mm import scaled_mm
from .ops.training_linear import training_linear

# A check returns what an op gave on this device, and what it should have given.
Check = Callable[[torch.device], tuple[Tensor, Tensor]]


def integers(*shape: int) -> Tensor:
    """From -2 to 2, the same on every run."""
    return torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(sum(shape))).float()


def powers_of_two(rows: int) -> Tensor:
    return 2.0 ** (torch.arange(rows).unsqueeze(1) % 3 - 1)


def flattened(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([each.flatten() for each in tensors])


def check_scaled_mm(m: int, n: int, k: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    a, b, scale_a, scale_b = integers(m, k), integers(n, k).t(), powers_of_two(m), powers_of_two(n).t()
    operands = (tensor.to(device) for tensor in (a.to(dtype), b.to(E4M3), scale_a, scale_b))
    return scaled_mm(*operands), (a @ b * scale_a * scale_b).bfloat16()


def check_gemm(m: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    a, b, c = integers(2, m, 208), integers(2, 208, 528), integers(m, 528)
    result = torch.int32 if dtype == torch.int8 else dtype
    out = gemm(a.to(device, dtype), b.to(device, dtype), c.to(device, result), alpha=2, beta=-1)
    return out, (2 * a @ b - c).to(result)


def check_linear(m: int, n: int, k: int, device: torch.device) -> tuple[Tensor, Tensor]:
    x, weight, bias = integers(m, k) * 2, integers(n, k), integers(n)
    x[:, 0] = 7  # Makes each row's scale a power of two.
    quantized = QuantizedTensor(weight.to(E4M3), torch.tensor(0.5), "fp8_tensor").to(device)
    return linear(x.to(device), quantized, bias.to(device)), x @ weight.t() / 2 + bias


def check_training_linear(device: torch.device) -> tuple[Tensor, Tensor]:
    """Every line's largest value is 7 or 3.5, so its scale is a power of two."""
    x, weight, grad = integers(72, 96) * 3.5, integers(48, 96) * 3.5, integers(72, 48) * 3.5
    inputs = [each.to(device, copy=True).requires_grad_() for each in (x, weight)]
    with torch.enable_grad():
        y = training_linear(*inputs)
    ours, theirs = (y, *torch.autograd.grad(y, inputs, grad.to(device))), (x @ weight.t(), grad @ weight, grad.t() @ x)
    return flattened(ours), flattened(theirs)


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


def check_gather_gemm_scatter(device: torch.device) -> tuple[Tensor, Tensor]:
    a, b, out, rows = integers(90, 72), integers(72, 40), integers(50, 40), torch.arange(200)
    expected = out.index_add(0, rows % 47, a[rows * 7 % 90] @ b)
    a, b, out = (tensor.half().to(device) for tensor in (a, b, out))
    return gather_gemm_scatter(
        a, b, out, a_index=(rows * 7 % 90).to(device), out_index=(rows % 47).to(device)
    ), expected


def check_sparse_conv(channels: int, stride: int, gradients: bool, device: torch.device) -> tuple[Tensor, Tensor]:
    occupied, weight = integers(2, 7, 8, 9, 1) > 0, integers(channels, 3, 3, 3, channels)
    grid = integers(2, 7, 8, 9, channels) * occupied
    layer = (spconv.SubMConv3d if stride == 1 else spconv.SparseConv3d)(channels, channels, 3, stride, 1, bias=False)
    layer.weight.data = weight.half().to(device)
    with torch.enable_grad():
        x = spconv.SparseConvTensor.from_dense(grid.half().to(device).requires_grad_())
        y = layer(x)
        dense = torch.conv3d(
            grid.requires_grad_().movedim(-1, 1), weight.requires_grad_().movedim(-1, 1), None, stride, 1
        )
        expected = dense.movedim(1, -1)[y.indices.cpu().long().unbind(1)]
    if not gradients:
        return y.features, expected
    grad = integers(*expected.shape)
    ours = torch.autograd.grad(y.features, [x.features, layer.weight], grad.to(y.features))
    of_grid, of_weight = torch.autograd.grad(expected, [grid, weight], grad)
    theirs = of_grid[x.indices.cpu().long().unbind(1)], of_weight
    return flattened(ours), flattened(theirs)


CHECKS: dict[str, Check] = {
    **known_cast_answers.CHECKS,
    "scaled_mm, few rows": partial(check_scaled_mm, 5, 200, 1040, E5M2),
    "scaled_mm, many rows": partial(check_scaled_mm, 2000, 2056, 400, E4M3),
    **{
        f"gemm, {name}, M={m}": partial(check_gemm, m, getattr(torch, name))
        for name in ("bfloat16", "float32", "int8")
        for m in (7, 1000)
    },
    "linear": partial(check_linear, 16, 520, 2048),
    "linear, odd sizes": partial(check_linear, 131, 77, 100),
    **{
        f"{x or 'bf16'} x {weight}, M={m}": partial(check_formats, x, weight, m)
        for x, weight in PRODUCTS
        for m in (7, 1000)
    },
    "training_linear": check_training_linear,
    "gather_gemm_scatter": check_gather_gemm_scatter,
    "spconv, submanifold": partial(check_sparse_conv, 64, 1, False),
    "spconv, strided": partial(check_sparse_conv, 16, 2, False),
    "spconv, gradients": partial(check_sparse_conv, 40, 2, True),
}
