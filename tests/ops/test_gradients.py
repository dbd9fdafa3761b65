import hilt
import pytest
from helpers import FLOATS, FORMATS, product_operands

import torch


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("leading", [(), (0,), (3, 5)])
def test_linear_has_the_gradients_of_the_dequantized_layer(device, format, dtype, leading):
    weight = hilt.quantize(torch.randn(24, 40, device=device), format)
    x = torch.randn(*leading, 40, device=device, dtype=dtype, requires_grad=True)
    bias = torch.randn(24, device=device, requires_grad=True)
    grad = torch.randn(*leading, 24, device=device, dtype=dtype)
    actual = torch.autograd.grad(hilt.linear(x, weight, bias), [x, bias], grad)
    dense = torch.nn.functional.linear(x.double(), hilt.dequantize(weight).double(), bias.double())
    tolerance = 50 * torch.finfo(dtype).eps
    torch.testing.assert_close(actual, torch.autograd.grad(dense, [x, bias], grad.double()), rtol=0, atol=tolerance)


@pytest.mark.parametrize("format", ["int8_row", "mxfp4", "nvfp4"])
@pytest.mark.parametrize("activation", [None, "relu", "gelu", "silu", "swiglu"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_gradients_pass_through_the_epilogue(device, format, activation, dtype):
    weight = hilt.quantize(torch.randn(24, 41, device=device) / 6, format)
    shapes = ((5, 41), (24,), (5, 12 if activation == "swiglu" else 24))
    x, bias, residual = inputs = [
        torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes
    ]
    out = hilt.linear(x, weight, bias, activation=activation, residual=residual)
    exact = hilt.reference.linear(x, None, weight, bias, activation, residual, dtype)
    tolerance, grad = 50 * torch.finfo(dtype).eps, torch.randn_like(out)
    actual, expected = ((each, *torch.autograd.grad(each, inputs, grad)) for each in (out, exact))
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)


def test_bias_has_a_gradient_when_x_is_already_quantized(device):
    q = hilt.quantize(torch.randn(6, 16, device=device), "fp8_row")
    bias = torch.zeros(6, device=device, requires_grad=True)
    hilt.linear(q, q, bias).sum().backward()
    assert bias.grad.tolist() == [6] * 6


def test_an_adapter_trains_through_a_frozen_layer(device):
    weight = hilt.quantize(torch.randn(32, 32, device=device) / 6, "fp8_row")
    x = torch.randn(128, 32, device=device)
    target = 2 * x @ hilt.dequantize(weight).t()
    gain = torch.ones(32, device=device, requires_grad=True)
    for _ in range(40):
        (step,) = torch.autograd.grad((hilt.linear(x * gain, weight) - target).square().mean(), gain)
        gain.data -= 8 * step
    torch.testing.assert_close(gain, torch.full_like(gain, 2), rtol=0, atol=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, _: hilt.amax(x), "hilt.amax has no gradient for x"),
        (lambda x, _: hilt.quantize(x, "fp8_row").scale, "hilt.quantize has no gradient for x"),
        (lambda x, _: hilt.dequantize(hilt.quantize(x, "fp8_row")), "hilt.dequantize has no gradient for q"),
        (lambda x, w: hilt.linear(hilt.quantize(x, "fp8_row"), w), "hilt.linear has no gradient for x"),
        (lambda x, w: hilt.linear(hilt.quantize(x, "mxfp4"), w), "hilt.linear has no gradient for x"),
        (lambda x, _: hilt.linear(x, hilt.quantize(x, "fp8_tensor")), "hilt.linear has no gradient for weight"),
        (lambda x, _: hilt.scaled_mm(*product_operands(4, 16, 16, x.device)[:4], x[0]), "no gradient for bias"),
    ],
)
def test_a_missing_gradient_is_refused_not_dropped(device, call, message):
    x = torch.randn(4, 16, device=device, requires_grad=True)
    weight = hilt.quantize(torch.randn(8, 16, device=device), "fp8_row")
    out = call(x, weight)
    with pytest.raises(RuntimeError, match=message):
        (out.sum() + x.sum()).backward()
    with torch.no_grad():
        assert not call(x, weight).requires_grad


@pytest.mark.parametrize(
    "differentiate",
    [
        lambda f, x: torch.func.jvp(f, (x,), (x,)),
        lambda f, x: torch.func.jacfwd(f)(x),
        lambda f, x: torch.func.grad(lambda x: f(x).sum())(x),
        lambda f, x: torch.func.vmap(f)(x.requires_grad_()).sum().backward(),
        lambda f, x: torch.export.export(f, (x.requires_grad_(),)).module()(x).sum().backward(),
    ],
)
def test_gradients_that_hilt_lacks_are_refused_under_every_transform(device, differentiate):
    class Layer(torch.nn.Module):
        def forward(self, x):
            return hilt.linear(x, weight)

    weight = hilt.quantize(torch.randn(8, 16, device=device), "fp8_row")
    with pytest.raises(RuntimeError, match=r"has no (forward-mode )?gradient"):
        differentiate(Layer(), torch.randn(4, 16, device=device))


def test_a_result_without_a_gradient_can_be_changed_in_place(device):
    x = torch.randn(4, 32, device=device, requires_grad=True)
    doubled = hilt.amax(x).mul_(2)
    assert doubled == 2 * x.abs().max()
    with pytest.raises(RuntimeError, match="no gradient for x"):
        doubled.backward()


@pytest.mark.parametrize(
    "call", [lambda x, weight: hilt.linear(x, weight, residual=x), lambda x, _: hilt.gemm(x, x, x, beta=1.0)]
)
def test_one_tensor_in_two_roles_compiles(device, call):
    torch.compiler.reset()
    x = torch.randn(16, 16, device=device, requires_grad=True)
    weight = hilt.quantize(torch.randn(16, 16, device=device), "fp8_row")
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(*(torch.autograd.grad(f(x, weight).sum(), x) for f in (compiled, call)))
