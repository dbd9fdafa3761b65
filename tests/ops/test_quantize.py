import hilt
import pytest
from helpers import E4M3, E5M2, FLOATS, FORMATS, FP8, LAYOUTS, assert_same
from hilt import reference

import torch

SHAPES = [(1, 1), (3, 7), (5, 100), (300, 24), (16, 4096), (200, 1030), (140, 14336), (2, 40003), (2, 3, 64), (77,)]


def assert_matches_reference(x, format, dtype=E4M3, scale=None):
    q = hilt.quantize(x, format, dtype=dtype, scale=None if scale is None else scale.to(x.device))
    data, scales = reference.quantize(x.cpu().contiguous(), format, dtype, scale)
    assert_same(q.scale, scales)
    assert_same(q.data, data)
    assert q.data.is_contiguous() and q.format == format and q.shape == x.shape
    return q


def every_16_bit_value(dtype, device):
    return torch.arange(-(1 << 15), 1 << 15, dtype=torch.int16, device=device).view(dtype)


@pytest.mark.parametrize("dtype", FP8)
def test_elements_round_to_the_nearest_even_code_and_saturate(device, dtype):
    codes = torch.arange(128, dtype=torch.uint8).view(dtype).double()
    codes = codes[codes.isfinite()]
    x = every_16_bit_value(torch.bfloat16, "cpu")
    x = x[x.isfinite()]
    distance = (x.double().abs().clamp(max=codes[-1]).unsqueeze(1) - codes).abs()
    nearest = distance == distance.amin(1, keepdim=True)
    expected = (nearest * (2 - torch.arange(len(codes)) % 2)).argmax(1) + 128 * x.signbit()
    q = hilt.quantize(x.to(device), "fp8_tensor", dtype=dtype, scale=1.0)
    assert_same(q.data.view(torch.uint8), expected.to(torch.uint8))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FP8)
@pytest.mark.parametrize("source", [torch.bfloat16, torch.float16])
def test_division_is_exact_for_every_value(source, dtype):
    x = every_16_bit_value(source, "cuda")
    scales = [0, 1e-45, 1.2e-38, 3e-20, 3 / 448, 1 / 3, 1.9999999, 7, 1e30, 3e38, -1, torch.inf, torch.nan]
    for scale in [*scales, *(torch.rand(20).bfloat16().float() / 448).tolist()]:
        assert_matches_reference(x, "fp8_tensor", dtype, torch.tensor(float(scale)))


@pytest.mark.gpu
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize("dtype", FP8)
def test_gpu_equals_reference(format, source, dtype):
    for shape in SHAPES:
        x = (torch.randn(shape, device="cuda") * torch.rand(*shape[:-1], 1, device="cuda") * 100).to(source)
        q = assert_matches_reference(x, format, dtype)
        assert_same(hilt.amax(x), x.abs().max().float())
        assert_same(hilt.dequantize(q, source), (q.data.float() * q.scale).to(source))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("dtype", "largest", "step"), [(E4M3, 448, 2**-4), (E5M2, 57344, 2**-3)])
def test_round_trip_is_within_half_a_step(device, format, dtype, largest, step):
    x = torch.randn(33, 200, device=device)
    q = hilt.quantize(x, format, dtype=dtype)
    assert q.data.float().abs().max() == largest
    assert q.scale.shape == ((33, 1) if format == "fp8_row" else ())
    assert ((hilt.dequantize(q) - x).abs() <= step * x.abs() + q.scale * 2**-10).all()


@pytest.mark.parametrize("dtype", FP8)
def test_dequantize_decodes_every_code(device, dtype):
    data = torch.arange(256, dtype=torch.uint8, device=device).view(dtype)
    q = hilt.QuantizedTensor(data, torch.tensor(3.0, device=device), "fp8_tensor")
    assert_same(hilt.dequantize(q), data.cpu().float() * 3)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_result(device, format, layout):
    for shape in [(70, 264), (9, 37), (1, 50), (50, 1)]:
        x = torch.randn(shape, device=device).bfloat16()
        q = assert_matches_reference(LAYOUTS[layout](x), format)
        assert_same(hilt.amax(LAYOUTS[layout](x)), x.abs().max().float())
        scale = LAYOUTS[layout](q.scale) if format == "fp8_row" else q.scale
        moved = hilt.QuantizedTensor(LAYOUTS[layout](q.data), scale, format)
        assert_same(hilt.dequantize(moved), q.data.float() * q.scale)


@pytest.mark.parametrize("format", FORMATS)
def test_leading_dimensions_may_be_permuted_sliced_or_expanded(device, format):
    x = torch.randn(4, 5, 6, 24, device=device)
    for view in (x.permute(2, 0, 1, 3), x[:, 1:4, ::2], x.transpose(1, 3), x[:1, :, :1].expand(3, 5, 2, 24)):
        q = assert_matches_reference(view, format)
        swapped = hilt.QuantizedTensor(q.data.transpose(0, 1), q.scale.transpose(0, 1 if q.scale.dim() else 0), format)
        assert_same(hilt.dequantize(swapped), (q.data.float() * q.scale).transpose(0, 1))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("shape", [(0, 8), (8, 0), (0, 0), (2, 0, 3), (0,)])
def test_empty_input(device, format, shape):
    x = torch.empty(shape, device=device)
    q = assert_matches_reference(x, format)
    assert hilt.amax(x) == 0 and q.scale.isfinite().all() and hilt.dequantize(q).shape == shape


def test_a_scalar_is_a_tensor_too(device):
    x = torch.tensor(-3.5, device=device)
    assert hilt.amax(x) == 3.5
    assert_same(hilt.dequantize(hilt.quantize(x, "fp8_tensor")), x)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", FP8)
@pytest.mark.parametrize("largest", [0.0, 1e-44, 6e-38, 3e38])
def test_zero_tiny_and_huge_values_stay_finite(device, format, dtype, largest):
    x = torch.zeros(3, 40, device=device)
    x[1, ::2] = largest
    restored = hilt.dequantize(assert_matches_reference(x, format, dtype))
    assert (restored[x == 0] == 0).all()
    torch.testing.assert_close(restored, x, rtol=0.13, atol=1e-40)


@pytest.mark.parametrize("dtype", FP8)
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_nan_and_infinity_are_never_hidden(device, dtype, bad):
    x = torch.randn(5, 9000, device=device)
    x[3, 8999] = bad
    assert_same(hilt.amax(x), torch.tensor(bad).abs())
    by_row = hilt.dequantize(assert_matches_reference(x, "fp8_row", dtype))
    assert by_row.isnan().all(1).tolist() == by_row.isnan().any(1).tolist() == [False, False, False, True, False]
    assert hilt.dequantize(assert_matches_reference(x, "fp8_tensor", dtype)).isnan().all()
    static = hilt.dequantize(assert_matches_reference(x, "fp8_tensor", dtype, torch.tensor(0.01)))
    assert static.isnan().nonzero().tolist() == [[3, 8999]]
