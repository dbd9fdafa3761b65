"""Operands with exact answers, awkward layouts, and comparisons that NaN cannot slip through."""

import hilt

import torch

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
FP8 = [E4M3, E5M2]
FLOATS = [torch.bfloat16, torch.float16, torch.float32]
FORMATS = ["fp8_tensor", "fp8_row"]


def integers(*shape, device, dtype=torch.float32):
    return torch.randint(-3, 4, shape, device=device, dtype=torch.int8).to(dtype)


def powers_of_two(*shape, device):
    return (1 << torch.randint(0, 4, shape, device=device)).float() / 8


def poison(shape, dtype, device):
    """Leaves NaN in the memory that the allocator will hand out next for a tensor of this size."""
    torch.full(shape, torch.nan, dtype=dtype, device=device)


def assert_same(actual, expected):
    """Equal values, shapes and dtypes, with NaN in the same places."""
    assert actual.dtype == expected.dtype
    if actual.dtype in FP8:
        actual, expected = actual.view(torch.uint8), expected.view(torch.uint8)
    torch.testing.assert_close(actual, expected.to(actual.device), rtol=0, atol=0, equal_nan=True)


def product_operands(m, n, k, device, a_dtype=E4M3, b_dtype=E4M3):
    """Arguments for scaled_mm whose product fp32 holds exactly."""
    a, b = integers(m, k, device=device, dtype=a_dtype), integers(n, k, device=device, dtype=b_dtype).t()
    return [a, b, powers_of_two(m, 1, device=device), powers_of_two(1, n, device=device), integers(n, device=device)]


def exact_product(a, b, scale_a, scale_b, bias=None):
    return a.double() @ b.double() * scale_a * scale_b + (0 if bias is None else bias)


def assert_exact_product(operands, out_dtype=torch.float32, **options):
    expected = exact_product(*operands).to(out_dtype)
    poison(expected.shape, out_dtype, expected.device)
    assert_same(hilt.scaled_mm(*operands, out_dtype=out_dtype, **options), expected)


def within_nan(x, shape, select):
    """x's values, as a view into a larger buffer whose other bytes read as NaN."""
    buffer = torch.full((*shape[:-1], shape[-1] * x.element_size()), 0xFF, dtype=torch.uint8, device=x.device)
    return select(buffer.view(x.dtype)).copy_(x)


# Each gives a matrix with the same values and another layout.
LAYOUTS = {
    "dense": lambda x: x.contiguous(),
    "transposed": lambda x: x.t().contiguous().t(),
    "corner": lambda x: within_nan(x, (len(x) + 9, x.shape[1] // 16 * 16 + 48), lambda b: b[: len(x), : x.shape[1]]),
    "columns": lambda x: within_nan(x, (len(x), x.shape[1] + 8), lambda b: b[:, 3:-5]),
    "offset": lambda x: within_nan(x, (x.numel() + 1,), lambda b: b[1:].view(x.shape)),
    "stepped": lambda x: within_nan(x, (2 * len(x), 3 * x.shape[1]), lambda b: b[::2, ::3]),
}
