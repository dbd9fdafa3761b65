"""Every GEMM kernel of the catalogue that this GPU can run, by name."""

import itertools
import re

import pytest
from helpers import (
    E4M3,
    E5M2,
    FLOATS,
    assert_exact_gemm,
    assert_exact_linear,
    assert_exact_product,
    exact_quantized,
    integers,
    product_operands,
    tf32_allowed,
)
from hilt import QuantizedTensor, dequantize, kernels, linear, scaled_mm

import torch
from generator import catalogue

pytestmark = pytest.mark.gpu

DTYPES = {"e4m3": E4M3, "e5m2": E5M2, "i8": torch.int8, "bf16": torch.bfloat16, "f16": torch.float16, "e2m1": None}
OPTIONS = {
    "mma": [{"split": 1}, {"split": 3}],
    "fp64": [{"split": 1}, {"split": 3}],
    "split": [
        {"split": 1, "stages": 2},
        {"split": 2, "stages": 3, "width": 40},
        {"split": 3, "width": 64},
        {"split": 8},
    ],
    "persistent": [
        {"cluster_m": 1, "cluster_n": 1, "split": 1, "swap": 0},
        {"cluster_m": 2, "split": 3, "swap": 0},
        {"cluster_n": 2, "split": 1, "swap": 0},
    ],
}


def format_of(element, blocks):
    if blocks == "mx":
        return "mxfp4" if element == "e2m1" else "mxfp8"
    return {"": "int8_row" if element == "i8" else "fp8_row", "nv": "nvfp4"}.get(blocks, f"fp8_{blocks}")


NAMES = [row.name for row in catalogue.rows("wide") if row.unit.startswith("gemm")]
PLAIN = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "tf32": torch.float32, "i8": torch.int8}
TAKE_PLAIN = [name for name in NAMES if name.split("_")[3] in PLAIN and name.split("_")[2] == name.split("_")[3]]


def skip_if_absent(name):
    if name not in kernels.names():
        pytest.skip("this GPU, HILT_FAMILY or kernel set leaves the kernel out")


@pytest.mark.parametrize("name", TAKE_PLAIN)
def test_plain_operands_are_exact_on_small_integers(name):
    skip_if_absent(name)
    _, _, element, _, schedule, tile = name.split("_")
    (tile_m, tile_n), dtype = map(int, tile.split("x")), PLAIN[element]
    out_dtypes = itertools.cycle([torch.int32] if element == "i8" else FLOATS)
    layouts = list(itertools.product([False, True], repeat=2))

    def matrices(batch, rows, cols, by_columns, dtype=dtype):
        """With aligned lines, so that the kernel reads them as they lie if it can."""
        rows, cols = (cols, rows) if by_columns else (rows, cols)
        values = integers(batch, rows, -(-cols // 16) * 16, device="cuda", dtype=dtype)[..., :cols]
        return values.mT if by_columns else values

    def check(batch, m, n, k, options, layouts, beta=0):
        for (a_transposed, b_transposed), each in itertools.product(layouts, options):
            a, b = matrices(batch, m, k, a_transposed), matrices(batch, n, k, b_transposed).mT
            c = matrices(batch, m, n, False, next(out_dtypes))
            with kernels.force(name, **each), tf32_allowed(element == "tf32"), kernels.record() as plans:
                assert_exact_gemm(a, b, c, 2, beta, c.dtype)
            assert [plan.name for plan in plans.values()] == [name]

    options = OPTIONS[schedule]
    check(1, 3, 5, 32, options, layouts)
    check(3, 2 * tile_m + 3, 2 * tile_n + 8, 1100, options, layouts, beta=3)
    check(1, 2 * tile_m + 3, tile_n + 1, 1100, options, layouts[::3], beta=3)
    check(2, tile_m - 1, tile_n + 1, 520, options, layouts[-1:])
    check(1, 13 * tile_m - 5, 22 * tile_n - 8, 200, options, layouts[-1:])
    step = (1024 if schedule in ("mma", "fp64") and tile_m == 16 else 128) // dtype.itemsize
    for steps in range(2, 15):
        check(1, tile_m, tile_n, step * steps - 3, options[:1], layouts[steps % 2 - 1 :][:1])
    if element != "i8" and schedule == "persistent":
        swapped = [each | {"split": 1, "swap": 1} for each in options]
        for (m, n), each, (a_transposed, b_transposed) in itertools.product(
            [(3, 8), (2 * tile_n + 3, 2 * tile_m + 8)], swapped, layouts
        ):
            a, b = matrices(2, m, 520, a_transposed), matrices(2, n, 520, b_transposed).mT
            with kernels.force(name, **each), tf32_allowed(element == "tf32"), kernels.record() as plans:
                assert_exact_gemm(a, b)
                assert_exact_gemm(a, b, integers(n, device="cuda"), 2, 1)
            assert all(dict(plan.options)["swap"] for plan in plans.values())
    if element != "i8" and (schedule != "persistent" or tile_n % 128 == 0):
        x, weight = matrices(1, 2 * tile_m + 3, 288, False)[0], matrices(1, 2 * 200, 288, False)[0]
        for each in options:
            with kernels.force(name, **each), tf32_allowed(element == "tf32"):
                assert_exact_linear(x, weight, integers(400, device="cuda"), "swiglu", out_dtype=next(out_dtypes))


@pytest.mark.parametrize("name", [name for name in NAMES if name not in TAKE_PLAIN or "_i8_" in name])
def test_exact_on_small_integers(name):
    skip_if_absent(name)
    a, b, blocks, schedule, *tile = re.search(r"gemm_(\w+?)_(e\dm\d|i8)(\w*?)_(\w+?)_(\d+)x(\d+)", name).groups()
    tile_m, tile_n = map(int, tile)

    def check(m, n, k, options, *epilogue):
        if a in ("bf16", "f16"):
            x = integers(m, k, device="cuda", dtype=DTYPES[a])
        else:
            x = exact_quantized(format_of(a, blocks and "block"), m, k, "cuda", DTYPES[a])
        if blocks == "block2d" and k != 1056:  # Scales that run along M take another path.
            along_m = x.scale.new_empty(x.scale.shape[1], -(-m // 4) * 4)[:, :m].t().copy_(x.scale)
            x = QuantizedTensor(x.data, along_m, x.format)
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


@pytest.mark.parametrize("name", [name for name in NAMES if re.search(r"gemm_bf16_(e\dm\d|i8)\w*_split", name)])
def test_a_stage_is_not_refilled_while_it_is_read(name):
    """Many blocks on each multiprocessor slow shared loads, and operands in L2 refill a short pipeline fast."""
    skip_if_absent(name)
    b, blocks = re.search(r"bf16_(e\dm\d|i8)(\w*?)_split", name).groups()
    x = integers(1024, 2304, device="cuda", dtype=torch.bfloat16)
    weight = exact_quantized(format_of(b, blocks), 6144, 2304, "cuda", DTYPES[b])
    expected = (x.double() @ dequantize(weight).double().t()).float()
    with kernels.force(name, split=1, stages=2):
        assert all(
            torch.equal(linear(x, weight, input_format=None, out_dtype=torch.float32), expected) for _ in range(30)
        )
