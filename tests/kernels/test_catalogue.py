"""Forcing a kernel of the catalogue by name."""

import hilt
import pytest
from helpers import assert_exact_product, product_operands
from hilt import kernels

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sm80_nonsense", {}, "is not one that GPU 0 can run"),
        ("sm80_gemm_e5m2_e4m3_mma_16x32", {}, "cannot multiply e4m3 by e4m3"),
        ("sm80_gemm_e4m3_e4m3_mma_16x32", {"split": 9}, "split is 9, but must be from 1 to 8"),
        ("sm80_gemm_e4m3_e4m3_mma_16x32", {"splat": 2}, "a GEMM's options are"),
    ],
)
def test_a_forced_kernel_that_cannot_run_is_refused(name, options, message):
    operands = product_operands(4, 8, 16, "cuda")
    with pytest.raises(ValueError, match=message), kernels.force(name, **options):
        hilt.scaled_mm(*operands)
    assert_exact_product(operands)
