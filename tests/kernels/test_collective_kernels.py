"""Every kernel from CUTLASS's collective builders that this GPU can run, by name."""

import hilt
import pytest
from helpers import FLOATS, assert_exact_linear, exact_quantized, integers
from hilt import kernels

import torch
from generator.catalogue import collective

pytestmark = pytest.mark.gpu

FORMATS = {"e4m3": "fp8_row", "e4m3mx": "mxfp8", "e2m1mx": "mxfp4", "e2m1nv": "nvfp4"}


@pytest.fixture(params=[row.name for row in collective.rows()])
def operands(request):
    """Forces the kernel, and makes operands in its format."""
    name = request.param
    if name not in kernels.names():
        pytest.skip("this GPU, HILT_FAMILY or kernel set leaves the kernel out")

    format = FORMATS[name.split("_")[3]]

    def make(m, n, k):
        return exact_quantized(format, m, k, "cuda"), exact_quantized(format, n, k, "cuda")

    with kernels.force(name):
        assert_exact_linear(*make(1, 8, 32), out_dtype=torch.float16)
        assert kernels.last() == name
        yield make


def test_exact_at_every_kind_of_edge(operands):
    shapes = [(127, 264, 1056), (515, 2112, 2880), (3323, 4088, 352), *((130, 136, 128 * i - 32) for i in range(2, 20))]
    for m, n, k in shapes:
        assert_exact_linear(*operands(m, n, k), out_dtype=torch.bfloat16)


@pytest.mark.parametrize("activation", [None, "relu", "gelu", "silu"])
def test_epilogue(operands, activation):
    m, n = 259, 392
    for dtype, out_dtype in zip(FLOATS, (torch.float16, torch.bfloat16, torch.float16), strict=True):
        bias = integers(2 * n, device="cuda", dtype=dtype)[::2]
        residual = integers(n, m, device="cuda", dtype=dtype).t()
        assert_exact_linear(*operands(m, n, 288), bias, activation, residual, out_dtype)


@pytest.mark.parametrize(
    ("n", "k", "options"),
    [(128, 256, {"out_dtype": torch.float32}), (132, 256, {}), (128, 200, {}), (128, 256, {"activation": "swiglu"})],
)
def test_refuses_what_it_cannot_take(operands, n, k, options):
    with pytest.raises(ValueError, match="the forced kernel"):
        hilt.linear(*operands(128, n, k), **{"out_dtype": torch.bfloat16, **options})
