"""Every GEMM kernel of the catalogue that this GPU can run, by name."""

import itertools
import re

import pytest
from helpers import (
    E4M3,
    E5M2,
    FLOATS,
    assert_exact_linear,
    assert_exact_product,
    exact_quantized,
    integers,
    product_operands,
)
from hilt import kernels, scaled_mm

import torch
from generator import catalogue

pytestmark = pytest.mark.gpu

DTYPES = {"e4m3": E4M3, "e5m2": E5M2, "i8": torch.int8, "bf16": torch.bfloat16, "f16": torch.float16, "e2m1": None}
OPTIONS = {
    "mma": [{}],
    "split": [
        {"split": 1, "stages": 2},
        {"split": 2, "stages": 3, "width": 40},
        {"split": 3, "width": 64},
        {"split": 8},
    ],
    "persistent": [{"cluster_m": 1, "cluster_n": 1}, {"cluster_m": 2}, {"cluster_n": 2}],
}


def format_of(element, blocks):
    if blocks == "mx":
        return "mxfp4" if element == "e2m1" else "mxfp8"
    return {"": "int8_row" if element == "i8" else "fp8_row", "nv": "nvfp4"}.get(blocks, f"fp8_{blocks}")


@pytest.mark.parametrize("name", [row.name for row in catalogue.rows("default") if row.unit.startswith("gemm")])
def test_exact_on_small_integers(name):
    if name not in kernels.names():
        pytest.skip("this GPU, HILT_FAMILY or kernel set leaves the kernel out")
    a, b, blocks, schedule, *tile = re.search(r"gemm_(\w+?)_(e\dm\d|i8)(\w*?)_(\w+?)_(\d+)x(\d+)", name).groups()
    tile_m, tile_n = map(int, tile)

    def check(m, n, k, options, *epilogue):
        if a in ("bf16", "f16"):
            x = integers(m, k, device="cuda", dtype=DTYPES[a])
        else:
            x = exact_quantized(format_of(a, blocks and "block"), m, k, "cuda", DTYPES[a])
        weight = exact_quantized(format_of(b, blocks), n, k, "cuda", DTYPES[b])
        for each in options:
            with kernels.force(name, **each):
                if name.endswith("fast"):
                    assert_exact_product(
                        [x.data, weight.data.t(), x.scale, weight.scale.t()], torch.half, fast_accum=True
                    )
                else:
                    assert_exact_linear(x, weight, integers(n, device="cuda"), *epilogue, out_dtype=next(dtypes))
            assert kernels.last() == name

    options, dtypes = OPTIONS[schedule], itertools.cycle([*FLOATS, torch.bfloat16, torch.float16])
    check(3, 5, 32, options)
    m, n = 2 * tile_m + 3, 2 * tile_n + 8  # Tails, and an odd count of tiles.
    check(m, n, 2544 + 16 * (b == "e2m1"), options, "relu", integers(m, n, device="cuda", dtype=torch.bfloat16))
    check(tile_m - 1, tile_n + 1, 1056, options)  # Output rows that are not aligned.
    check(13 * tile_m - 5, 22 * tile_n - 8, 352, options)  # Several tiles for each block.
    if schedule != "persistent" or tile_n % 128 == 0:
        check(m, 2 * 192, 288, options, "swiglu")
    step = 1024 if schedule == "mma" and tile_m == 16 else 128
    for steps in range(2, 8 if step > 128 else 15):  # The pipeline wraps just after each of these.
        check(tile_m, tile_n, step * steps - 32, options[:1])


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
        scaled_mm(*operands)
    assert_exact_product(operands)
