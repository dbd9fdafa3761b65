import hilt
import pytest
from cast_helpers import (
    FORMATS,
    RULES,
    VARIANTS,
    assert_matches_reference,
    assert_restores_as_reference,
    every_16_bit_value,
    varied,
)
from helpers import E4M3, E5M2, FLOATS, FP8, LAYOUTS, assert_same
from hilt import reference
from hilt.formats import DESCRIPTORS, scale_shape

import torch

SHAPES = [
    (1, 1),
    (3, 7),
    (5, 100),
    (300, 24),
    (16, 4096),
    (130, 1031),
    (140, 2880),
    (2, 40003),
    (2, 3, 64),
    (2, 128, 160),
]
# Half a step of the element type, relative to a value, and relative to the largest value under its scale.
STEPS = {E4M3: (2**-4, 2**-17), E5M2: (2**-3, 2**-31), torch.int8: (0, 1 / 253), torch.uint8: (2**-2, 1 / 11)}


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
        for values in (x, x[1:]):
            assert_matches_reference(values, "fp8_tensor", dtype, torch.tensor(float(scale)))


@pytest.mark.gpu
@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize(("format", "dtype"), VARIANTS)
def test_gpu_equals_reference(format, dtype, source):
    for shape in SHAPES:
        x = varied(*shape, device="cuda", dtype=source)
        assert_restores_as_reference(assert_matches_reference(x, format, dtype), source)
        assert_same(hilt.amax(x), x.abs().max().float())


@pytest.mark.gpu
@pytest.mark.parametrize("format", FORMATS)
def test_inputs_that_give_each_thread_several_chunks(format):
    for shape in [(620, 7168), (260, 4200), (16, 14336), (9, 4096), (3, 400_001), (9000, 48), (2000, 128)]:
        x = varied(*shape, device="cuda")
        assert_restores_as_reference(assert_matches_reference(x, format), torch.bfloat16)


@pytest.mark.gpu
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("source", [torch.bfloat16, torch.float32])
def test_rows_that_start_at_every_offset(format, source):
    for cols in (3, 15, 17, 18, 33, 47, 100, 1027):
        x = varied(35, cols, device="cuda", dtype=source)
        assert_restores_as_reference(assert_matches_reference(x, format), source)
        if DESCRIPTORS[format].takes_static_scale:
            assert_matches_reference(x, format, scale=torch.tensor(0.03))


@pytest.mark.gpu
@pytest.mark.parametrize("format", FORMATS)
def test_column_major_inputs_of_many_panels(format):
    for shape in [(700, 2304), (517, 131), (5000, 5), (5, 5000), (3000, 48)]:
        x = LAYOUTS["transposed"](varied(*shape, device="cuda"))
        q = assert_matches_reference(x, format)
        moved = hilt.QuantizedTensor(LAYOUTS["transposed"](q.data), q.scale, format, q.tensor_scale, cols=shape[1])
        assert_same(hilt.dequantize(moved, x.dtype), hilt.dequantize(q, x.dtype))


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(7, 200, 256), (7, 201, 264), (5, 33, 45), (70_000, 2, 3)])
def test_each_matrix_of_a_batch_has_its_own_blocks(shape):
    x = varied(*shape, device="cuda")
    q = hilt.quantize(x, "fp8_block2d")
    for index in (0, 1, -1):
        alone = reference.quantize(x[index].cpu(), "fp8_block2d")
        assert_same(q.data[index], alone.data)
        assert_same(q.scale[index], alone.scale)
        assert_same(hilt.dequantize(q)[index], reference.dequantize(alone))


@pytest.mark.gpu
@pytest.mark.parametrize("source", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("format", "dtype"), VARIANTS)
def test_every_value_beside_its_neighbours_and_beside_larger_ones(format, dtype, source):
    x = every_16_bit_value(source, "cuda")
    for stride in (1, 9, 41):
        shuffled = x[torch.arange(len(x)) * stride % len(x)].view(-1, 128)
        for rule in RULES if format.startswith("mx") else RULES[:1]:
            assert_restores_as_reference(assert_matches_reference(shuffled, format, dtype, scale_rule=rule))


@pytest.mark.gpu
def test_nvfp4_under_any_static_scale():
    x = every_16_bit_value(torch.bfloat16, "cuda")[torch.arange(1 << 16) * 25 % (1 << 16)].view(-1, 64)
    for scale in [0, 1e-45, 1e-36, 3e-20, 1 / 2688, 1 / 3, 1, 7, 1e30, 3e38, -1, torch.inf, torch.nan]:
        assert_restores_as_reference(assert_matches_reference(x, "nvfp4", scale=torch.tensor(float(scale))))


@pytest.mark.parametrize("format", ["mxfp4", "nvfp4"])
def test_fp4_rounds_at_exactly_its_ties(device, format):
    ties = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5])
    x = torch.stack([ties.nextafter(ties - 1), ties, ties.nextafter(ties + 1)])
    x = torch.cat([x, -x, torch.tensor([6.0, -0.0]).expand(3, 2)], 1)
    q = hilt.quantize(x.to(device), format, scale=1.0 if format == "nvfp4" else None)
    codes = torch.stack([q.data & 15, q.data >> 4], -1).flatten(1).tolist()
    for got, wanted in zip(codes, [range(7), [0, 2, 2, 4, 4, 6, 6], range(1, 8)], strict=True):
        assert got == [*wanted, *(code + 8 for code in wanted), 7, 8]


@pytest.mark.parametrize(
    ("rule", "exponents"), [("floor", [0, 0, 0, 0, 1]), ("ceil", [0, 1, 1, 1, 1]), ("rceil", [0, 0, 0, 1, 1])]
)
@pytest.mark.parametrize(
    ("format", "dtype", "power", "largest"),
    [("mxfp8", E4M3, 256, 448), ("mxfp8", E5M2, 32768, 57344), ("mxfp4", None, 4, 6)],
)
def test_mx_scale_rules(device, format, dtype, power, largest, rule, exponents):
    x = torch.tensor([power, power, largest, largest, 2 * power], dtype=torch.float32)
    x[[1, 3]] = x[[1, 3]].nextafter(torch.tensor(torch.inf))
    q = hilt.quantize(x.unsqueeze(1).to(device), format, dtype=dtype, scale_rule=rule)
    assert q.scale.dtype == torch.float8_e8m0fnu
    assert (q.scale.view(torch.uint8).flatten().int() - 127).tolist() == exponents


@pytest.mark.parametrize(("format", "dtype"), [variant for variant in VARIANTS if variant[0].startswith("mx")])
@pytest.mark.parametrize("rule", RULES)
def test_mx_marks_blocks_of_zeros_and_of_nan(device, format, dtype, rule):
    x = torch.tensor([[0.0, -0.0], [1, torch.nan], [-torch.inf, 1]], device=device)
    q = hilt.quantize(x, format, dtype=dtype, scale_rule=rule)
    assert q.raw_scale.flatten().tolist() == [0, 255, 255]
    assert hilt.dequantize(q)[0].signbit().tolist() == [False, True]


@pytest.mark.parametrize(("format", "dtype"), VARIANTS)
def test_round_trip_is_within_half_a_step(device, format, dtype):
    x = varied(133, 201, device=device, dtype=torch.float32)
    q = hilt.quantize(x, format, dtype=dtype)
    rows, cols = DESCRIPTORS[format].block_rows or 133, DESCRIPTORS[format].block_cols or 201
    largest = torch.nn.functional.max_pool2d(x.abs()[None], (rows, cols), ceil_mode=True)[0]
    assert q.scale.shape == (() if format == "fp8_tensor" else largest.shape)
    largest = largest.repeat_interleave(rows, 0).repeat_interleave(cols, 1)[:133, :201]
    relative, absolute = STEPS[dtype]
    assert ((hilt.dequantize(q) - x).abs() <= relative * x.abs() + absolute * largest).all()


@pytest.mark.parametrize(("format", "dtype"), VARIANTS)
@pytest.mark.parametrize("out_dtype", FLOATS)
def test_dequantize_decodes_every_code_under_every_scale(device, format, dtype, out_dtype):
    data = torch.arange(256, dtype=torch.uint8).repeat(256, 1).view(dtype)
    shape = scale_shape(format, (256, 256 * DESCRIPTORS[format].values_per_byte))
    narrow = DESCRIPTORS[format].scale != torch.float32
    scale = torch.arange(256, dtype=torch.uint8).unsqueeze(1).expand(shape) if narrow else torch.randn(shape)
    q = hilt.QuantizedTensor(data, scale, format, torch.tensor(0.3) if format == "nvfp4" else None)
    restored = assert_restores_as_reference(q.to(device), out_dtype)
    assert_same(restored, reference.dequantize(q, torch.float64).float().to(out_dtype))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_result(device, format, layout):
    arrange = LAYOUTS[layout]
    for shape in [(140, 272), (9, 37), (1, 50), (50, 1)]:
        x = varied(*shape, device=device)
        q = assert_matches_reference(arrange(x), format)
        assert_same(hilt.amax(arrange(x)), x.abs().max().float())
        scale = arrange(q.raw_scale) if q.scale.dim() else q.scale
        moved = hilt.QuantizedTensor(arrange(q.data), scale, format, q.tensor_scale, cols=shape[1])
        assert_same(hilt.dequantize(moved), hilt.dequantize(q))


@pytest.mark.parametrize("format", FORMATS)
def test_leading_dimensions_may_be_permuted_sliced_or_expanded(device, format):
    x = torch.randn(4, 5, 6, 40, device=device)
    for view in (x.permute(2, 0, 1, 3), x[:, 1:4, ::2], x.transpose(1, 3), x[:1, :, :1].expand(3, 5, 2, 40)):
        q = assert_matches_reference(view, format)
        scale = q.scale.transpose(0, 1) if q.scale.dim() else q.scale
        swapped = hilt.QuantizedTensor(q.data.transpose(0, 1), scale, format, q.tensor_scale, cols=view.shape[-1])
        assert_same(hilt.dequantize(swapped), assert_restores_as_reference(q).transpose(0, 1))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("shape", [(0, 8), (8, 0), (0, 0), (2, 0, 3), (0, 2, 3), (2, 3, 0)])
def test_empty_input(device, format, shape):
    x = torch.empty(shape, device=device)
    q = assert_matches_reference(x, format)
    assert hilt.amax(x) == 0 and q.scale.cpu().float().isfinite().all() and hilt.dequantize(q).shape == shape


@pytest.mark.parametrize("format", [format for format in FORMATS if format != "fp8_block2d"])
@pytest.mark.parametrize("size", [0, 77])
def test_a_vector_is_one_row(device, format, size):
    assert_restores_as_reference(assert_matches_reference(torch.randn(size, device=device), format))


def test_a_scalar_is_a_tensor_too(device):
    x = torch.tensor(-3.5, device=device)
    assert hilt.amax(x) == 3.5
    assert_same(hilt.dequantize(hilt.quantize(x, "fp8_tensor")), x)


@pytest.mark.parametrize(("format", "dtype"), VARIANTS)
@pytest.mark.parametrize("largest", [0.0, 1e-44, 6e-38, 2e38])
def test_zero_tiny_and_huge_values_stay_finite(device, format, dtype, largest):
    x = torch.zeros(3, 40, device=device)
    x[1, ::2] = largest
    restored = hilt.dequantize(assert_matches_reference(x, format, dtype))
    assert (restored[x == 0] == 0).all()
    torch.testing.assert_close(restored, x, rtol=0.25 if dtype == torch.uint8 else 0.13, atol=1e-40)


@pytest.mark.parametrize(("format", "dtype"), VARIANTS)
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_nan_and_infinity_spoil_exactly_what_shares_their_scale(device, format, dtype, bad):
    x = torch.randn(131, 300, device=device).half()
    x[129, 299] = bad
    assert_same(hilt.amax(x), torch.tensor(bad).abs())
    descriptor = DESCRIPTORS[format]

    def assert_spoils(rows, cols, scale=None):
        spoiled = torch.zeros(x.shape, dtype=torch.bool)
        spoiled[129 // rows * rows :][:rows, 299 // cols * cols :] = True
        assert_same(hilt.dequantize(assert_matches_reference(x, format, dtype, scale)).isnan(), spoiled)

    if descriptor.takes_static_scale:
        assert_spoils(131, 300)
        assert_spoils(1, descriptor.block_cols or 1, torch.tensor(0.01))
    else:
        assert_spoils(descriptor.block_rows, descriptor.block_cols or 300)
