import hilt
import pytest
from cast_helpers import varied
from helpers import FLOATS, LAYOUTS, assert_same
from hilt import reference
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

import torch


def exact(*shape, device, dtype=torch.float32):
    """Values of -1, 0 and 1 times 448, so that every scale is 1 and fp32 holds every sum."""
    return (torch.randint(-1, 2, shape, device=device) * 448).to(dtype)


def results(layer, x, weight, bias, grad):
    inputs = [each.detach().requires_grad_() for each in (x, weight, bias)]
    out = layer(*inputs)
    return out.detach(), *torch.autograd.grad(out, inputs, grad)


def operands(make, m, n, k, device, **options):
    return [make(*shape, device=device, **options) for shape in ((*m, k), (n, k), (n,), (*m, n))]


def assert_exact(*tensors):
    expected = results(torch.nn.functional.linear, *(each.double() for each in tensors))
    for got, wanted in zip(results(hilt.training_linear, *tensors), expected, strict=True):
        assert_same(got, wanted.to(tensors[0].dtype))


@pytest.mark.parametrize("m", [(), (1,), (16,), (130,), (3, 43), (0,), (2, 0)])
@pytest.mark.parametrize("n, k", [(1, 1), (48, 32), (257, 100), (0, 16), (16, 0)])
def test_any_shape(device, m, n, k):
    assert_exact(*operands(exact, m, n, k, device))


@pytest.mark.gpu
@pytest.mark.parametrize("m", [2048, 2051])
def test_many_tiles(m):
    assert_exact(*operands(exact, (m,), 2304, 1280, "cuda", dtype=torch.bfloat16))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(device, layout):
    x, weight, bias, grad = operands(exact, (150,), 144, 72, device)
    assert_exact(LAYOUTS[layout](x), LAYOUTS[layout](weight), bias, LAYOUTS[layout](grad))


def test_the_gradient_of_a_sum(device):
    x, weight, bias, _ = operands(exact, (150,), 144, 72, device)
    assert_exact(x, weight, bias, torch.tensor(448.0, device=device).expand(150, 144))


def test_each_product_is_of_operands_rounded_along_its_sum(device):
    def product(a, b):
        a, b = (reference.dequantize(reference.quantize(each, "fp8_row"), torch.float64) for each in (a, b))
        return a @ b.t()

    x, weight, bias, grad = operands(varied, (200,), 144, 160, "cpu", dtype=torch.float32)
    expected = product(x, weight) + bias, product(grad, weight.t()), product(grad.t(), x.t())
    actual = results(hilt.training_linear, *(each.to(device) for each in (x, weight, bias, grad)))
    for got, wanted in zip(actual[:3], expected, strict=True):
        assert ((got.cpu() - wanted).norm(dim=1) <= 1e-3 * wanted.norm(dim=1)).all()


def test_the_output_is_that_of_inference(device):
    x, weight, bias, grad = operands(varied, (200,), 144, 160, device)
    expected = hilt.linear(x, hilt.quantize(weight, "fp8_row"), bias)
    assert_same(results(hilt.training_linear, x, weight, bias, grad)[0], expected)
    assert_same(hilt.training_linear(x, weight, bias), expected)


@pytest.mark.parametrize("wanted", range(3))
def test_one_gradient_alone(device, wanted):
    *inputs, grad = operands(varied, (40,), 48, 32, device)
    expected = results(hilt.training_linear, *inputs, grad)[1 + wanted]
    inputs[wanted].requires_grad_()
    hilt.training_linear(*inputs).backward(grad)
    assert_same(inputs[wanted].grad, expected)


@pytest.mark.parametrize("lower", FLOATS[:2])
def test_master_weights_get_unrounded_gradients_under_autocast(device, lower):
    x, weight, bias, grad = operands(varied, (40,), 48, 32, device, dtype=torch.float32)
    with torch.autocast(device, lower):
        out, *gradients = results(hilt.training_linear, x, weight, bias, grad.to(lower))
    assert out.dtype == lower
    expected = results(hilt.training_linear, x, weight, bias, grad.to(lower).float())[1:]
    torch.testing.assert_close(gradients, list(expected), rtol=1e-6, atol=1e-4)


def test_zeros_stay_zeros_and_overflow_is_not_hidden(device):
    x, weight, bias, grad = operands(varied, (40,), 48, 32, device)
    assert not any(each.any() for each in results(hilt.training_linear, x * 0, weight, bias * 0, grad * 0))
    grad[3, 5] = torch.inf
    _, grad_x, grad_weight, _ = results(hilt.training_linear, x, weight, bias, grad)
    assert grad_x.isnan().any(1).nonzero().tolist() == [[3]] and grad_weight.isnan().any(1).nonzero().tolist() == [[5]]


@pytest.mark.parametrize("backend", [None, "aot_eager_decomp_partition"])
def test_it_keeps_one_byte_for_each_input_and_no_copy_of_the_weight(device, backend):
    torch.compiler.reset()
    layer = torch.compile(hilt.training_linear, fullgraph=True, backend=backend) if backend else hilt.training_linear
    x, weight, *_ = (each.requires_grad_() for each in operands(varied, (64,), 48, 32, device))
    out = layer(x, weight)
    saved = out.grad_fn.saved_tensors
    assert sum(each.nbytes for each in saved if each.data_ptr() != weight.data_ptr()) == 64 * 32 + 4 * 32


def test_activation_checkpointing(device):
    tensors = operands(varied, (40,), 48, 32, device)
    actual = results(lambda *args: checkpoint(hilt.training_linear, *args, use_reentrant=False), *tensors)
    torch.testing.assert_close(actual, results(hilt.training_linear, *tensors), rtol=0, atol=0)


def test_one_compiled_graph_serves_every_batch(device):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")
    compiled = torch.compile(hilt.training_linear, fullgraph=True, dynamic=True, backend=counter)
    for m in (21, 64, 150):
        tensors = operands(exact, (2, m), 48, 32, device)
        torch.testing.assert_close(results(compiled, *tensors), results(hilt.training_linear, *tensors), rtol=0, atol=0)
    assert counter.frame_count == 1


@pytest.mark.gpu
def test_a_captured_step_follows_its_inputs():
    tensors, graph = operands(varied, (300,), 272, 160, "cuda"), torch.cuda.CUDAGraph()
    results(hilt.training_linear, *tensors)
    with torch.cuda.graph(graph):
        captured = results(hilt.training_linear, *tensors)
    for each in tensors:
        each.normal_()
    graph.replay()
    torch.testing.assert_close(captured, results(hilt.training_linear, *tensors), rtol=0, atol=0)


def test_opcheck(device, monkeypatch):
    allclose = torch.allclose  # It has no FP8 kernel.
    monkeypatch.setattr(torch, "allclose", lambda a, b, **options: allclose(a.float(), b.float(), **options))
    x, weight, bias, grad = operands(varied, (3, 7), 48, 32, device)
    (_, q), ops = hilt.quantize_rows_and_columns(x, padded=True), torch.ops.hilt
    for flag in (False, True):
        torch.library.opcheck(ops.training_forward.default, (x, weight, bias, torch.float32, flag))
        columns = (None, None) if flag else (q.data, q.scale)
        torch.library.opcheck(ops.training_backward.default, (grad, weight, *columns, x.dtype, flag, not flag))
    torch.library.opcheck(ops.quantize_rows_and_columns.default, (grad, q.data.dtype, True))


def test_refusals(device):
    x, weight, bias, _ = (each.requires_grad_() for each in operands(varied, (4,), 48, 32, device))
    with pytest.raises(ValueError, match=r"x has shape \[4, 31\].*K = 32"):
        hilt.training_linear(x[:, 1:], weight)
    with pytest.raises(ValueError, match="bias has shape"):
        hilt.training_linear(x, weight, bias[1:])
    with pytest.raises(TypeError, match=r"weight's dtype is torch\.float64"):
        hilt.training_linear(x, weight.double())
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.grad(hilt.training_linear(x, weight).sum(), x, create_graph=True)
