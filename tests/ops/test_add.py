import hilt
import pytest
from cast_helpers import every_16_bit_value
from helpers import FLOATS, LAYOUTS, assert_same, poison
from hilt.ops import add as add_module

import torch

DTYPES = [*FLOATS, torch.float64]
SHAPES = [
    ((), ()),
    ((7,), ()),
    ((300, 1024), (300, 1024)),
    ((8_400_003,), (8_400_003,)),
    ((1500, 1024), (1024,)),
    ((130, 1001), (1001,)),
    ((130, 1), (130, 264)),
    ((130, 1), (1, 264)),
    ((3, 1, 5, 1, 16), (4, 1, 2, 16)),
    ((2, 1, 2, 1, 3, 1, 2, 1), (3, 1, 2, 1, 2, 1, 8)),
    ((0, 8), (1, 8)),
    ((3, 0), (1,)),
]


@pytest.fixture(params=add_module.IMPLS)
def impl(request):
    if request.param == "triton" and not add_module.has_triton():
        pytest.skip("needs Triton")
    return request.param


def assert_adds(a, b, impl):
    expected = a.cpu() + b.cpu()
    poison(expected.shape, a.dtype, a.device)
    total = hilt.add(a, b, impl=impl)
    assert_same(total, expected)
    assert total.is_contiguous()


@pytest.mark.parametrize("dtype", DTYPES)
def test_broadcasting(device, impl, dtype):
    # Triton compiles anew for most shapes, and treats every dtype alike.
    for shapes in SHAPES if impl != "triton" or dtype == torch.bfloat16 else SHAPES[4:5]:
        assert_adds(*(torch.randn(shape, device=device, dtype=dtype) for shape in shapes), impl)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(device, impl, layout):
    a, b = torch.randn(2, 70, 264, device=device).half()
    assert_adds(LAYOUTS[layout](a), b, impl)
    assert_adds(a, LAYOUTS[layout](b), impl)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_every_value_rounds_as_in_pytorch(device, impl, dtype):
    values = every_16_bit_value(dtype, device)
    for shift in (0, 1, 300, 32768):
        assert_adds(values, values.roll(shift), impl)


def test_gradients(device, impl):
    a, b = (torch.randn(shape, device=device, dtype=torch.float64, requires_grad=True) for shape in ((2, 1, 3), (4, 1)))
    assert torch.autograd.gradcheck(lambda a, b: hilt.add(a, b, impl=impl), (a, b))
    torch.compiler.reset()
    twice = torch.compile(lambda a: hilt.add(a, a, impl=impl), fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same(torch.autograd.grad(twice(a).sum(), a)[0], torch.full_like(a, 2))


@pytest.mark.gpu
def test_a_graph_follows_its_inputs(impl):
    a, b = torch.randn(2, 300, 1024, device="cuda")
    hilt.add(a, b, impl=impl)  # Triton compiles on first use.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = hilt.add(a, b, impl=impl)
    b.normal_()
    graph.replay()
    assert_same(total, a + b)


def test_triton_is_refused_where_it_is_missing(device, monkeypatch):
    monkeypatch.setattr(add_module, "has_triton", lambda: False)
    x = torch.ones(3, device=device)
    with pytest.raises(ValueError, match="Triton is not installed"):
        hilt.add(x, x, impl="triton")
