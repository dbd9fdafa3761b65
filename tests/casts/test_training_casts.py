import hilt
import pytest
from cast_helpers import assert_trees_same, every_16_bit_value, poison_allocator, varied
from helpers import E4M3, FLOATS, FP8, LAYOUTS, assert_same
from hilt import reference

import torch

SHAPES = [
    (1, 1),
    (1, 50),
    (50, 1),
    (3, 7),
    (128, 128),
    (130, 1031),
    (400, 264),
    (2, 3, 64),
    (0, 8),
    (8, 0),
    (300, 0),
    (0, 40000),
    (0, 0),
    (0, 2, 3),
]


def assert_casts_as_reference(x, dtype, scale=30.0):
    scale = torch.tensor(scale)
    for transpose in (False, True):
        poison_allocator(x.device)
        cast = hilt.saturated_cast(x, scale.to(x.device), dtype, transpose)
        assert_same(cast, reference.saturated_cast(x.cpu(), scale, dtype, transpose))
        assert cast.is_contiguous()


def assert_quantizes_both_ways(x, dtype):
    matrix = x.cpu().flatten(0, -2)
    expected = reference.quantize(x.cpu(), "fp8_row", dtype), reference.quantize(matrix.t(), "fp8_row", dtype)
    poison_allocator(x.device)
    assert_trees_same(hilt.quantize_rows_and_columns(x, dtype=dtype), expected)
    poison_allocator(x.device)
    assert_trees_same(hilt.quantize(x.flatten(0, -2).t(), "fp8_row", dtype=dtype), expected[1])
    poison_allocator(x.device)
    padded = reference.quantize(torch.nn.functional.pad(matrix.t(), (0, -len(matrix) % 16)), "fp8_row", dtype)
    assert_trees_same(hilt.quantize_rows_and_columns(x, dtype=dtype, padded=True), (expected[0], padded))


@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize("dtype", FP8)
def test_any_shape(device, source, dtype):
    for shape in SHAPES:
        x = varied(*shape, device=device, dtype=source)
        assert_casts_as_reference(x, dtype)
        assert_quantizes_both_ways(x, dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize(
    "shape",
    [
        (2100, 2312),
        (2051, 2309),
        (100, 14336),
        (3, 40000),
        (70_000, 2, 3),
        (9, 64, 400),
        (9, 61, 401),
        (517, 300),
        (30, 9001),
        (9001, 45),
        (64, 33001),
        (33001, 64),
    ],
)
def test_many_tiles_and_long_rows(source, shape):
    x = varied(*shape, device="cuda", dtype=source)
    assert_casts_as_reference(x, E4M3)
    assert_quantizes_both_ways(x, E4M3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(device, layout):
    for shape in [(100, 272), (300, 72), (9, 37), (1, 50), (50, 1)]:
        x = LAYOUTS[layout](varied(*shape, device=device))
        assert_casts_as_reference(x, E4M3)
        assert_quantizes_both_ways(x, E4M3)


@pytest.mark.gpu
@pytest.mark.parametrize("source", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("dtype", FP8)
def test_every_value(source, dtype):
    x = every_16_bit_value(source, "cuda").view(512, 128)
    for scale in [0.0, -0.0, 1.0, -3.0, 1e-40, 1 / 3, 3e38, torch.inf, torch.nan]:
        assert_casts_as_reference(x, dtype, scale)
    assert_quantizes_both_ways(x, dtype)
    assert_quantizes_both_ways(x.t().nan_to_num(0, 0, 0).contiguous(), dtype)


@pytest.mark.parametrize("dtype", FP8)
def test_products_saturate_but_infinite_inputs_do_not(device, dtype):
    x = torch.tensor([3, 3e38, -1e6, torch.inf, torch.nan], device=device)
    largest = torch.finfo(dtype).max
    assert_same(hilt.saturated_cast(x, 2.0, dtype).float(), torch.tensor([6, largest, -largest, torch.nan, torch.nan]))


@pytest.mark.parametrize("m", [100, 400])
def test_nan_spoils_one_row_and_one_column_and_zeros_stay_zeros(device, m):
    x = torch.randn(m, 300, device=device)
    x[70, 7], x[3], x[:, 200] = torch.inf, 0, 0
    rows, columns = map(hilt.dequantize, hilt.quantize_rows_and_columns(x))
    assert rows.isnan().any(1).nonzero().tolist() == [[70]] and columns.isnan().any(1).nonzero().tolist() == [[7]]
    assert not rows[3].any() and not columns[200].any()
