"""Every GEMM kernel of the catalogue that this GPU can run, by name."""

import re

import hilt
import pytest
from helpers import E4M3, E5M2, assert_exact_product, product_operands
from hilt import kernels

import torch
from generator import catalogue

pytestmark = pytest.mark.gpu

DTYPES = {"e4m3": E4M3, "e5m2": E5M2, "bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
OPTIONS = {
    "mma": [{}],
    "split": [
        {"split": 1, "stages": 2},
        {"split": 2, "stages": 3, "width": 40},
        {"split": 3, "width": 64},
        {"split": 7},
        {"split": 8},
    ],
    "persistent": [{"cluster_m": 1, "cluster_n": 1}, {"cluster_m": 2}, {"cluster_n": 2}],
}


def names_in(unit):
    return [row.name for row in catalogue.rows("default") if row.unit.startswith(unit)]


@pytest.fixture
def name(request):
    if request.param not in kernels.names():
        pytest.skip("this GPU, HILT_FAMILY or kernel set leaves the kernel out")
    return request.param


@pytest.mark.parametrize("name", names_in("gemm"), indirect=True)
def test_gemm(name):
    a, b, schedule, tile_m, tile_n = re.search(r"gemm_(\w+?)_(\w+?)_(\w+?)_(\d+)x(\d+)", name).groups()
    tile_m, tile_n = int(tile_m), int(tile_n)
    shapes = [
        (3, 5, 16),
        (2 * tile_m + 3, 2 * tile_n + 8, 2544),  # Tails, an odd count of tiles, and a pipeline that wraps.
        (tile_m - 1, tile_n + 1, 1040),  # Output rows that are not aligned.
        (21 * tile_m - 5, 19 * tile_n - 8, 368),  # Several tiles for each block.
        *((tile_m, tile_n, 128 * steps - 16) for steps in range(2, 18)),
    ]
    for index, shape in enumerate(shapes):
        operands = product_operands(*shape, "cuda", DTYPES[a], DTYPES[b])
        tails = index < 4
        for options in OPTIONS[schedule] if tails else OPTIONS[schedule][:2]:
            for out_dtype in (torch.bfloat16, torch.float16, torch.float32) if tails else (torch.float16,):
                with kernels.force(name, **options):
                    assert_exact_product(operands, out_dtype, fast_accum=name.endswith("fast"))
                assert kernels.last() == name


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
