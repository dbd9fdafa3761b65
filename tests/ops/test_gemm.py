import itertools

import hilt
import pytest
from helpers import (
    E4M3,
    FLOATS,
    FORMATS,
    FP8,
    LAYOUTS,
    assert_exact_product,
    assert_same,
    exact_product,
    integers,
    powers_of_two,
    product_operands,
)

import torch


@pytest.mark.parametrize(("a_dtype", "b_dtype"), list(itertools.product(FP8, FP8)))
@pytest.mark.parametrize("out_dtype", FLOATS)
def test_every_type_and_scale_combination(device, a_dtype, b_dtype, out_dtype):
    for m in (7, 300):
        a, b, by_row, by_column, bias = product_operands(m, 136, 400, device, a_dtype, b_dtype)
        biases = itertools.cycle([None, *(bias.to(dtype) for dtype in FLOATS)])
        for scale_a, scale_b in itertools.product((by_row, by_row[0, 0]), (by_column, by_column[:, :1])):
            assert_exact_product([a, b, scale_a, scale_b, next(biases)], out_dtype)


def test_every_row_count_to_130(device):
    a, b, scale_a, scale_b, bias = product_operands(130, 200, 272, device)
    for m in range(1, 131):
        assert_exact_product([a[:m], b, scale_a[:m], scale_b, bias], torch.bfloat16)


@pytest.mark.parametrize(
    "shape", [(3, 50257, 100), (260, 50257, 48), (17, 2112, 2880), (1, 1, 1), (513, 1, 17), (1, 1001, 4099)]
)
def test_sizes_that_tiles_do_not_divide(device, shape):
    assert_exact_product(product_operands(*shape, device), torch.bfloat16)


@pytest.mark.gpu
@pytest.mark.parametrize("fast_accum", [False, True])
def test_random_shapes_under_automatic_selection(fast_accum):
    for m, n, k in (2 ** (torch.rand(40, 3) * 12.5)).long().tolist():
        assert_exact_product(product_operands(m, n, k, "cuda"), torch.float16, fast_accum=fast_accum)


@pytest.mark.parametrize("shape", [(0, 8, 16), (8, 0, 16), (8, 24, 0), (300, 300, 0), (0, 0, 0)])
def test_empty_work(device, shape):
    a, b, _, scale_b, bias = operands = product_operands(*shape, device)
    assert_exact_product(operands)
    weight = hilt.QuantizedTensor(b.t(), scale_b.t(), "fp8_row")
    for input_format in FORMATS:
        assert_same(hilt.linear(a.float(), weight, bias, input_format=input_format), bias.expand(len(a), -1))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(12, 72, 200), (270, 136, 256)])
def test_any_layout_of_any_operand(device, layout, shape):
    a, b, scale_a, scale_b, bias = product_operands(*shape, device)
    move = LAYOUTS[layout]
    assert_exact_product([move(a), b, move(scale_a), scale_b, bias])
    assert_exact_product([a, move(b.t()).t(), scale_a, move(scale_b), move(bias[None])[0]])
    assert_exact_product([move(a), move(b), scale_a, scale_b, bias])


def test_expanded_and_overlapping_operands(device):
    a, b, scale_a, scale_b, bias = product_operands(20, 48, 64, device)
    assert_exact_product([a[:1].expand_as(a), b[:, :1].expand_as(b), scale_a[:1].expand(20, 1), scale_b, bias])
    assert_exact_product([a.as_strided((20, 64), (16, 1)), b[:1].expand_as(b), scale_a, scale_b, bias[:1].expand(48)])


@pytest.mark.parametrize("dtype", FP8)
@pytest.mark.parametrize("side", ["a", "b"])
def test_every_code_is_multiplied_exactly(device, dtype, side):
    codes = torch.zeros(256, 32, dtype=torch.uint8, device=device)
    codes[:, 5] = torch.arange(256)
    codes, ones, one = codes.view(dtype), torch.ones(8, 32, device=device).to(E4M3), torch.ones((), device=device)
    assert_exact_product([codes, ones.t(), one, one] if side == "a" else [ones, codes.t(), one, one])


@pytest.mark.gpu
@pytest.mark.parametrize("m", [16, 2048])
@pytest.mark.parametrize("sample", [torch.randn, torch.rand])
def test_error_is_at_most_twice_torchs_in_every_row(m, sample):
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("PyTorch has no FP8 product on this GPU")
    a, b = (hilt.quantize(sample(rows, 14336, device="cuda"), "fp8_tensor") for rows in (m, 2048))
    operands = a.data, b.data.t(), a.scale, b.scale
    exact = exact_product(*operands)
    ours, theirs = (
        (multiply(*operands, out_dtype=torch.float32) - exact).norm(dim=1)
        for multiply in (hilt.scaled_mm, torch._scaled_mm)
    )
    assert (ours <= 2 * theirs).all()
    assert (ours <= 1e-3 * exact.norm(dim=1)).all()


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(16, 2112, 7168), (256, 2112, 7168), (2100, 4096, 1024)])
def test_the_same_bits_on_every_run(shape):
    m, n, k = shape
    x, weight = torch.randn(m, k, device="cuda"), hilt.quantize(torch.randn(n, k, device="cuda"), "fp8_row")
    for dtype in (torch.float32, torch.bfloat16):
        first, *others = (hilt.linear(x, weight, out_dtype=dtype) for _ in range(30))
        assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("weight_format", FORMATS)
@pytest.mark.parametrize("input_format", ["auto", *FORMATS])
@pytest.mark.parametrize("dtype", FLOATS)
def test_linear_is_quantize_then_multiply(device, weight_format, input_format, dtype):
    weight = hilt.quantize(torch.randn(72, 100, device=device), weight_format)
    bias = torch.randn(72, device=device).to(dtype)
    for leading in [(), (5,), (2, 3, 50)]:
        x = torch.randn(*leading, 100, device=device).to(dtype)
        q = hilt.quantize(x, "fp8_row" if input_format == "auto" else input_format)
        out = hilt.linear(x, weight, bias, input_format=input_format)
        assert_same(out, hilt.linear(q, weight, bias, out_dtype=dtype))
        exact = hilt.dequantize(q).double() @ hilt.dequantize(weight).double().t() + bias
        torch.testing.assert_close(out.double(), exact, rtol=torch.finfo(dtype).eps, atol=0.02)
        assert hilt.linear(q, weight).dtype == torch.bfloat16


@pytest.mark.parametrize("layout", LAYOUTS)
def test_linear_takes_any_layout(device, layout):
    x, weight = torch.randn(24, 80, device=device), hilt.quantize(torch.randn(40, 80, device=device), "fp8_row")
    moved = hilt.QuantizedTensor(LAYOUTS[layout](weight.data), LAYOUTS[layout](weight.scale), "fp8_row")
    expected = hilt.linear(x, weight)
    assert_same(hilt.linear(LAYOUTS[layout](x), moved), expected)
    assert_same(hilt.linear(x.view(4, 6, 80).transpose(0, 1), weight), expected.view(4, 6, 40).transpose(0, 1))


@pytest.mark.parametrize("m", [6, 400])
def test_linear_keeps_zero_tiny_and_bad_rows_apart(device, m):
    x, dense = torch.randn(m, 256, device=device), torch.randn(64, 256, device=device)
    x[0], x[1], x[2, 7], x[3, 9], dense[5] = 0, 6e-38, torch.nan, torch.inf, 0
    out = hilt.linear(x, hilt.quantize(dense, "fp8_row"))
    assert out[2:4].isnan().all() and out[:2].isfinite().all() and out[4:].isfinite().all()
    assert (out[0] == 0).all() and (out[4:, 5] == 0).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_linear_follows_autocast(device, dtype):
    x = integers(4, 64, device=device)
    weight = hilt.QuantizedTensor(
        integers(8, 64, device=device, dtype=E4M3), powers_of_two(8, device=device), "fp8_row"
    )
    with torch.autocast(device, dtype):
        out, explicit = hilt.linear(x, weight), hilt.linear(x, weight, out_dtype=torch.float32)
    assert_same(out, hilt.linear(x, weight, out_dtype=dtype))
    assert_same(explicit, hilt.linear(x, weight))
