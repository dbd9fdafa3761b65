"""Tensors past 2^31 elements, and the limit on scratch memory."""

import hilt
import pytest
from helpers import E4M3, assert_same, exact_product, integers, product_operands

import torch

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def room():
    if torch.cuda.get_device_properties().total_memory < 15 << 30:
        pytest.skip("needs a GPU with 16 GB")
    yield
    torch.cuda.empty_cache()


def tall_fp8(rows, cols):
    return integers(rows // 64, cols, device="cuda", dtype=E4M3).view(torch.uint8).repeat(64, 1).view(E4M3)


@pytest.mark.parametrize(
    "shape", [(46400, 46400, 32), (64, 64 << 19 | 64, 16), (1 << 19 | 64, 64, 4096), (64, 1 << 19 | 64, 4096)]
)
def test_products_past_2_31_elements(shape):
    m, n, k = shape
    a, b, one = tall_fp8(m, k), tall_fp8(n, k), torch.ones((), device="cuda")
    out = hilt.scaled_mm(a, b.t(), one, one)
    for part in (slice(0, 40), slice(-40, None)):
        assert_same(out[part, part], exact_product(a[part], b[part].t(), one, one).bfloat16())


@pytest.mark.parametrize("shape", [(16, 28672, 4096), (4500, 9000, 4100)])
@pytest.mark.parametrize("row_major_b", [False, True])
def test_scratch_memory_stays_under_32_mb(shape, row_major_b):
    a, b, *rest = product_operands(*shape, "cuda")
    b = b.contiguous() if row_major_b else b
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    out = hilt.scaled_mm(a, b, *rest, out_dtype=torch.float32)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 32e6
    assert_same(out, exact_product(a, b, *rest).float())


def test_running_out_of_memory_is_pytorchs_error_and_leaves_the_gpu_usable():
    x, one = torch.ones(1, 16, device="cuda").to(E4M3), torch.ones((), device="cuda")
    with pytest.raises(torch.OutOfMemoryError):
        hilt.scaled_mm(x.expand(1 << 20, 16), x.expand(1 << 20, 16).t(), one, one)
    assert hilt.scaled_mm(x, x.t(), one, one).item() == 16
