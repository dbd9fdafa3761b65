"""The reference against two independent implementations. The other tests hold the GPU to the reference."""

import hilt
import numpy as np
import pytest
from cast_helpers import RULES, every_16_bit_value, varied
from helpers import E4M3, E5M2, assert_same
from hilt.reference.elements import LARGEST, decode, decode_scale, encode

import torch

ML_DTYPES = {E4M3: "float8_e4m3fn", E5M2: "float8_e5m2", torch.uint8: "float4_e2m1fn"}
MX = [("mxfp8", E4M3), ("mxfp8", E5M2), ("mxfp4", torch.float4_e2m1fn_x2)]


def torchao(module):
    return pytest.importorskip(f"torchao.prototype.mx_formats.{module}")


def inputs():
    """Blocks of every size that torchao handles: below 2^-100 it scales elements by other than the scale it stores."""
    values = every_16_bit_value(torch.bfloat16)
    values = values[values.isfinite() & (values.abs() >= 2**-100)].view(-1, 128)
    return [
        values,
        values.t().contiguous()[:, :384].contiguous(),
        varied(130, 256),
        varied(64, 512, dtype=torch.float32),
    ]


@pytest.mark.parametrize("dtype", ML_DTYPES)
@pytest.mark.parametrize("source", [torch.bfloat16, torch.float16])
def test_elements_equal_ml_dtypes(dtype, source):
    theirs = getattr(pytest.importorskip("ml_dtypes"), ML_DTYPES[dtype])
    x = every_16_bit_value(source).float()
    x = x[~x.isnan()]
    cast = x.clamp(-LARGEST[dtype], LARGEST[dtype]).numpy().astype(theirs)
    codes, data = torch.from_numpy(cast.view(np.uint8)), encode(x, dtype)
    assert_same(data.view(torch.uint8), codes[::2] | codes[1::2] << 4 if dtype == torch.uint8 else codes)
    assert_same(decode(data), torch.from_numpy(cast.astype(np.float32)))


def test_e8m0_equals_ml_dtypes():
    codes = torch.arange(256, dtype=torch.uint8)
    theirs = codes.numpy().view(pytest.importorskip("ml_dtypes").float8_e8m0fnu)
    assert_same(decode_scale(codes), torch.from_numpy(theirs.astype(np.float32)))


@pytest.mark.parametrize(("format", "dtype"), MX)
@pytest.mark.parametrize("rule", RULES)
def test_mx_equals_torchao(format, dtype, rule):
    mx = torchao("mx_tensor")
    for x in [*inputs(), torch.tensor([0.0, -0.0]).repeat(2, 16)]:
        scale, data = mx.to_mx(x, dtype, 32, mx.ScaleCalculationMode(rule))
        q = hilt.quantize(x, format, dtype=dtype, scale_rule=rule)
        assert q.scale.dtype == scale.dtype
        assert_same(q.raw_scale, scale.view(torch.uint8))
        assert_same(q.data, data)
        assert_same(hilt.dequantize(q), mx.to_dtype(data, scale, dtype, 32, torch.float32))


@pytest.mark.parametrize("static", [None, 1.0, 0.003])
def test_nvfp4_equals_torchao(static):
    nvfp4 = torchao("nvfp4_tensor")
    for x in inputs():
        tensor_scale = nvfp4.per_tensor_amax_to_scale(x.abs().max()) if static is None else torch.tensor(static)
        scale, data = nvfp4.nvfp4_quantize(x, 16, None if static == 1 else tensor_scale)
        q = hilt.quantize(x, "nvfp4", scale=static)
        assert_same(q.tensor_scale, tensor_scale)
        assert_same(q.scale, scale)
        assert_same(q.data, data)


@pytest.mark.parametrize(
    ("format", "block"),
    [("fp8_tensor", (256, 384)), ("fp8_row", (1, 384)), ("fp8_block", (1, 128)), ("fp8_block2d", (128, 128))],
)
def test_fp8_equals_torchao(format, block):
    primitives = pytest.importorskip("torchao.quantization.quant_primitives")
    x = varied(256, 384, dtype=torch.float32)
    scale = primitives._choose_scale_float8(x, list(block), E4M3)
    q = hilt.quantize(x, format)
    assert_same(q.scale.reshape(scale.shape), scale)
    assert_same(q.data, primitives._quantize_affine_float8(x, scale, E4M3))


@pytest.mark.parametrize("shape", [(1, 1), (128, 4), (130, 9), (300, 64)])
def test_swizzle_equals_torchao(shape):
    scale = torch.randint(256, shape, dtype=torch.uint8)
    assert_same(hilt.swizzle_scales(scale), torchao("utils").to_blocked(scale))
