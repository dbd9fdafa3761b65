import hilt
import pytest
from helpers import E4M3, assert_same, product_operands
from torch._dynamo.testing import CompileCounterWithBackend

import torch


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def test_opcheck(device, monkeypatch):
    # opcheck looks for changed inputs with torch.allclose, which has no FP8 kernel.
    allclose = torch.allclose
    monkeypatch.setattr(torch, "allclose", lambda a, b, **options: allclose(a.float(), b.float(), **options))
    a, b, scale_a, scale_b, bias = product_operands(6, 24, 32, device)
    x, ops, one = torch.randn(2, 3, 32, device=device), torch.ops.hilt, torch.ones((), device=device)
    calls = [
        (ops.amax, x),
        (ops.quantize, x, 1, E4M3, None, 0),
        (ops.quantize, x.transpose(0, 2), 0, E4M3, one, 0),
        (ops.dequantize, b.t(), scale_b.t(), 1, None, 0, torch.float16),
        (ops.scaled_mm, a, b, scale_a, scale_b, bias, torch.bfloat16, False),
        (ops.block_scaled_mm, a, b, scale_a, scale_b, bias, torch.bfloat16, False, None, None),
        (ops.fp8_linear, x, b.t(), scale_b.t(), 1, bias, torch.float32),
        (ops.fp8_linear, x, b.t().view(torch.uint8), scale_b.t().view(torch.int32), 1, bias, torch.float32),
        (ops.linear, x, 1, b.t(), scale_b.t(), 1, None, 0, bias, 4, None, torch.float32),
        (ops.quantized_linear, a, one, 0, None, 0, b.t(), one, 0, None, 0, None, 1, bias.expand(6, 24), torch.float16),
    ]
    for op, *args in calls:
        assert set(torch.library.opcheck(op.default, tuple(args)).values()) == {"SUCCESS"}


def every_op(x, weight, bias):
    by_row, whole = hilt.quantize(x, "fp8_row"), hilt.quantize(x, "fp8_tensor", scale=0.25)
    rebuilt = hilt.QuantizedTensor(weight.data, weight.scale, weight.format)
    return (
        hilt.amax(x),
        hilt.dequantize(whole, torch.float16),
        hilt.linear(x.unsqueeze(0), weight, bias),
        hilt.linear(by_row, rebuilt),
        hilt.scaled_mm(by_row.data, weight.data.t(), by_row.scale, weight.scale.t(), bias),
        by_row,
    )


def test_one_graph_serves_every_size(device):
    weight, bias = hilt.quantize(torch.randn(24, 48, device=device), "fp8_row"), torch.randn(24, device=device)
    counter = CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")
    compiled = torch.compile(every_op, fullgraph=True, dynamic=True, backend=counter)
    for m in (5, 17, 300):
        x = torch.randn(m, 48, device=device)
        (*actual, q), (*expected, wanted) = compiled(x, weight, bias), every_op(x, weight, bias)
        for got, want in zip([*actual, q.data, q.scale], [*expected, wanted.data, wanted.scale], strict=True):
            assert_same(got, want)
    assert counter.frame_count == 1


def test_gradients_under_compile(device):
    weight = hilt.quantize(torch.randn(24, 48, device=device), "fp8_row")
    x, bias = (torch.randn(shape, device=device, requires_grad=True) for shape in ((2, 5, 48), (24,)))
    compiled = torch.compile(hilt.linear, fullgraph=True, dynamic=True, backend="aot_eager")
    actual, expected = (
        torch.autograd.grad(f(x, weight, bias).square().sum(), [x, bias]) for f in (compiled, hilt.linear)
    )
    torch.testing.assert_close(actual, expected)


def test_a_missing_gradient_is_refused_only_when_asked_for(device):
    x = torch.randn(5, 48, device=device, requires_grad=True)
    out = torch.compile(hilt.amax, fullgraph=True, backend="aot_eager")(x)
    assert out == x.abs().max()
    with pytest.raises(RuntimeError, match="has no gradient for x"):
        out.backward()


@pytest.mark.parametrize("format", ["fp8_block2d", "mxfp4", "nvfp4"])
@pytest.mark.parametrize("training", [False, True])
def test_formats_and_epilogues_under_compile(device, format, training):
    def layer(x, weight, residual):
        out = hilt.linear(x, weight, activation="swiglu", residual=residual)
        q, scales = hilt.quantize(x.detach(), "mxfp8"), hilt.quantize(x.detach(), "mxfp8").scale
        return out, hilt.scaled_mm(q.data, q.data.t(), scales, scales.t(), scale_layout="logical")

    weight = hilt.quantize(torch.randn(24, 160, device=device), format)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for m in (5, 33):
        x = torch.randn(m, 160, device=device).bfloat16().requires_grad_(training)
        actual, expected = (f(x, weight, torch.ones(m, 12, device=device)) for f in (compiled, layer))
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
        if training:
            torch.testing.assert_close(*(torch.autograd.grad(out[0].sum(), x) for out in (actual, expected)))
