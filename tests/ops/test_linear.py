"""Every format and every part of the epilogue, through hilt.linear and hilt.scaled_mm."""

import itertools

import hilt
import pytest
from helpers import (
    ALL_FORMATS,
    E4M3,
    E5M2,
    FLOATS,
    LAYOUTS,
    assert_exact_linear,
    assert_same,
    exact_quantized,
    integers,
)
from hilt import reference

import torch

HALVES = [torch.bfloat16, torch.float16]
ACTIVATIONS = [None, "relu", "gelu", "silu", "swiglu"]
# One pair of formats for each way of multiplying. None is bf16 input.
ROUTES = [("fp8_row", "fp8_row"), ("fp8_block", "fp8_block2d"), ("fp8_block", "fp8_block"), ("int8_row", "int8_row")]
ROUTES += [(None, "fp8_row"), (None, "mxfp4"), ("nvfp4", "nvfp4"), ("mxfp8", "mxfp8")]


def operands(route, m, n, k, device):
    x_format, weight_format = route
    x = exact_quantized(x_format, m, k, device) if x_format else integers(m, k, device=device, dtype=torch.bfloat16)
    return x, exact_quantized(weight_format, n, k, device)


def moved(q, layout):
    if isinstance(q, torch.Tensor):
        return LAYOUTS[layout](q)
    scale = LAYOUTS[layout](q.raw_scale)
    return hilt.QuantizedTensor(LAYOUTS[layout](q.data), scale, q.format, q.tensor_scale, cols=q.shape[-1])


@pytest.mark.parametrize("weight_format", ALL_FORMATS)
def test_any_format_multiplies_any_other(device, weight_format):
    for x_format, (m, k) in itertools.product(ALL_FORMATS, [(5, 333), (270, 400)]):
        assert_exact_linear(*operands((x_format, weight_format), m, 200, k, device))


@pytest.mark.parametrize("format", ALL_FORMATS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_weight_only(device, format, dtype):
    for m, n, k in [(1, 1, 1), (3, 77, 100), (16, 2112, 2880), (70, 136, 1023), (300, 264, 272), (4, 8, 0), (0, 8, 8)]:
        assert_exact_linear(integers(m, k, device=device, dtype=dtype), exact_quantized(format, n, k, device))


@pytest.mark.parametrize("route", ROUTES[1:], ids=str)
def test_tails_and_empty_work(device, route):
    for shape in [(17, 2112, 2880), (300, 2112, 320), (2, 50257, 100), (0, 8, 32), (8, 0, 32), (9, 24, 0)]:
        assert_exact_linear(*operands(route, *shape, device), out_dtype=torch.bfloat16)


@pytest.mark.gpu
@pytest.mark.parametrize("route", ROUTES[1:], ids=str)
def test_every_row_count_to_130_and_random_shapes(route):
    for shape in [*((m, 72, 288) for m in range(1, 131)), *(2 ** (torch.rand(15, 3) * 11.5)).long().tolist()]:
        assert_exact_linear(*operands(route, *shape, "cuda"))


@pytest.mark.parametrize("route", ROUTES, ids=str)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_epilogue(device, route, activation):
    dtypes = itertools.cycle(itertools.product(FLOATS, FLOATS))
    layouts = itertools.cycle(["dense", "dense", "transposed", "offset", "corner"])
    for m, n in itertools.product((9, 600), (22, 2 * 200, 2 * 1088)):
        x, weight = operands(route, m, n, 160, device)
        out_dtype, residual_dtype = next(dtypes)
        residual = integers(m, n // 2 if activation == "swiglu" else n, device=device, dtype=residual_dtype)
        assert_exact_linear(x, weight, None, activation, None, torch.bfloat16)
        assert_exact_linear(
            x, weight, integers(n, device=device), activation, moved(residual, next(layouts)), out_dtype
        )


@pytest.mark.parametrize("activation", ACTIVATIONS[1:])
def test_activations_keep_nan(device, activation):
    x, weight = operands((None, "int8_row"), 4, 8, 32, device)
    x[1, 3] = torch.nan
    assert hilt.linear(x, weight, activation=activation).isnan().all(1).tolist() == [False, True, False, False]


@pytest.mark.parametrize("route", ROUTES[1:], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_of_data_and_scales(device, route, layout):
    for m, activation in ((7, None), (260, "swiglu")):
        x, weight = operands(route, m, 272, 416, device)
        assert_exact_linear(moved(x, layout), moved(weight, layout), activation=activation)


@pytest.mark.gpu
@pytest.mark.parametrize("route", [("fp8_block", "fp8_block2d"), ("mxfp8", "mxfp8"), ("fp8_block2d", "nvfp4")], ids=str)
def test_operands_that_take_several_panels_stay_under_32_mb_of_scratch(route):
    x, weight = operands(route, 3700, 2 * 4000, 4100, "cuda")
    bias, residual = integers(8000, device="cuda"), integers(3700, 4000, device="cuda")
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    out = hilt.linear(x, weight, bias, activation="swiglu", residual=residual)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 32e6
    torch.testing.assert_close(out, reference.linear(x, None, weight, bias, "swiglu", residual, torch.bfloat16))


def identity_product(weight, dtype):
    """The weights as the kernel decodes them, each alone in its sum but for zeros."""
    x = torch.eye(weight.shape[1], dtype=dtype, device=weight.device)
    return hilt.linear(x, weight, input_format=None, out_dtype=torch.float32).t()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("cols", [16, 256])
@pytest.mark.parametrize(
    ("format", "elements"),
    [
        ("fp8_row", E4M3),
        ("fp8_row", E5M2),
        ("int8_row", torch.int8),
        ("mxfp8", E4M3),
        ("mxfp8", E5M2),
        ("mxfp4", torch.uint8),
        ("nvfp4", torch.uint8),
    ],
)
def test_every_code_under_every_scale_is_decoded_as_dequantize_would(dtype, cols, format, elements):
    descriptor = hilt.formats.DESCRIPTORS[format]
    every = torch.arange(256, dtype=torch.uint8, device="cuda")
    data = every.repeat(256).unsqueeze(1).repeat(1, cols // descriptor.values_per_byte).view(elements)
    scale = every.repeat_interleave(256).unsqueeze(1).repeat(1, -(-cols // (descriptor.block_cols or cols)))
    scale = torch.ones_like(scale, dtype=torch.float32) if descriptor.scale == torch.float32 else scale
    weight = hilt.QuantizedTensor(data, scale, format)
    expected, actual = reference.dequantize(weight, dtype).float(), identity_product(weight, dtype)
    finite = expected.isfinite().all(1)
    torch.testing.assert_close(actual[finite], expected[finite], rtol=0, atol=2**-126)
    assert not actual[~finite].isfinite().any()


def test_integer_sums_past_32_bits(device):
    k = 140_000
    q = hilt.QuantizedTensor(
        torch.full((2, k), -128, dtype=torch.int8, device=device), torch.ones(2, device=device), "int8_row"
    )
    assert_same(hilt.linear(q, q, out_dtype=torch.float32), torch.full((2, 2), 128.0 * 128 * k))


@pytest.mark.parametrize("weight_format", ALL_FORMATS)
def test_what_auto_means_and_every_input_format(device, weight_format):
    x, weight = (
        torch.randn(2, 70, 300, device=device).bfloat16(),
        hilt.quantize(torch.randn(40, 300, device=device), weight_format),
    )
    automatic = {"fp8_tensor": "fp8_row", "fp8_row": "fp8_row", "fp8_block": "fp8_block", "fp8_block2d": "fp8_block"}
    assert_same(hilt.linear(x, weight), hilt.linear(x, weight, input_format=automatic.get(weight_format)))
    for format in ALL_FORMATS:
        q = hilt.quantize(x.flatten(0, 1), format)
        assert_same(hilt.linear(x, weight, input_format=format), hilt.linear(q, weight).view(2, 70, 40))


@pytest.mark.gpu
@pytest.mark.parametrize("route", [*ROUTES[1:], (None, "fp8_block2d"), (None, "int8_row")], ids=str)
@pytest.mark.parametrize("m", [16, 1100])
def test_random_data_is_as_accurate_as_bf16_and_repeatable(route, m):
    x, dense = torch.randn(m, 7168, device="cuda").bfloat16(), torch.randn(2112, 7168, device="cuda")
    x, weight = hilt.quantize(x, route[0]) if route[0] else x, hilt.quantize(dense, route[1])
    exact = reference.linear(x, None, weight, None, None, None, torch.float64)
    in_torch = (hilt.dequantize(x, torch.bfloat16) if route[0] else x) @ hilt.dequantize(weight, torch.bfloat16).t()
    first, *others = (hilt.linear(x, weight, input_format=None) for _ in range(20))
    assert ((first - exact).norm(dim=1) <= 2 * (in_torch - exact).norm(dim=1)).all()
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("dtype", HALVES)
def test_weight_only_follows_autocast(device, dtype):
    x, weight = torch.randn(4, 64, device=device), exact_quantized("mxfp4", 8, 64, device)
    with torch.autocast(device, dtype):
        out = hilt.linear(x, weight)
    assert_same(out, hilt.linear(x.to(dtype), weight))


@pytest.mark.parametrize(
    "route", [*(route for route in ROUTES if route[0]), ("mxfp4", "mxfp4"), ("mxfp8", "mxfp4")], ids=str
)
def test_scaled_mm_takes_every_format(device, route):
    x, weight = operands(route, 130, 264, 384, device)
    bias, tensor_scales = (
        integers(264, device=device),
        {"tensor_scale_a": x.tensor_scale, "tensor_scale_b": weight.tensor_scale},
    )
    expected = reference.linear(x, None, weight, bias, None, None, torch.bfloat16)
    layouts = {"logical": (x.scale, weight.scale.t())}
    if x.scale.dtype != torch.float32:
        layouts["swizzled"] = (hilt.swizzle_scales(x.scale), hilt.swizzle_scales(weight.scale))
    if x.format.endswith("row"):
        layouts[None] = layouts["logical"]
    for layout, scales in layouts.items():
        assert_same(
            hilt.scaled_mm(x.data, weight.data.t(), *scales, bias, scale_layout=layout, **tensor_scales), expected
        )


@pytest.mark.parametrize("format", ["fp8_tensor", "fp8_block2d", "nvfp4"])
def test_fp32_input_meets_the_weight_a_panel_at_a_time(device, format, monkeypatch):
    monkeypatch.setattr(hilt.ops.unfused_linear, "PANEL_BYTES", 1)
    assert_exact_linear(integers(3, 2, 131, device=device), exact_quantized(format, 300, 131, device))


@pytest.mark.gpu
@pytest.mark.parametrize("format", ALL_FORMATS)
@pytest.mark.parametrize("dtype", HALVES)
def test_weights_decoded_ahead_give_the_same_product(format, dtype):
    name = f"sm80_gemm_{'bf16_bf16' if dtype == torch.bfloat16 else 'f16_f16'}_mma_128x128"
    x, weight = integers(150, 4100, device="cuda", dtype=dtype), exact_quantized(format, 2 * 2048, 4100, "cuda")
    inputs = [x, exact_quantized("mxfp8", 150, 4100, "cuda")] if dtype == torch.bfloat16 else [x]
    for each, activation in itertools.product(inputs, ["relu", "swiglu"]):
        with hilt.kernels.force(name):
            assert_exact_linear(each, weight, integers(4096, device="cuda"), activation)
        assert hilt.kernels.last() == name


@pytest.mark.gpu
@pytest.mark.parametrize("route", [(None, "mxfp4"), (None, "fp8_row"), ("fp8_row", "fp8_tensor")], ids=str)
def test_thousands_of_tokens(route):
    assert_exact_linear(*operands(route, 6200, 4200, 4096, "cuda"), integers(4200, device="cuda"))


@pytest.mark.gpu
@pytest.mark.parametrize(("m", "n", "weight_element"), [(16, 512, "e2m1"), (300, 32768, "e2m1"), (65536, 512, "bf16")])
def test_a_weight_is_decoded_ahead_only_where_many_tokens_share_it(m, n, weight_element):
    if hilt.kernels.resolve(torch.cuda.get_device_capability()).family != "sm90":
        pytest.skip("the other families' choices follow from other estimates")
    with hilt.kernels.record() as seen:
        assert_exact_linear(*operands((None, "nvfp4"), m, n, 512, "cuda"))
    assert seen and all(f" b={weight_element} " in problem for problem in seen)
