import hilt
import pytest
from cast_helpers import assert_trees_same, poison_allocator, varied
from helpers import ALL_FORMATS, FLOATS, LAYOUTS, assert_same
from hilt import kernels, reference
from torch.nn import functional

import torch
from generator import catalogue


def assert_normalizes(x, weight, eps=1e-5):
    """Within rounding of fp64, and the quantized forms have exactly the bits of the floats' own."""
    poison_allocator(x.device)
    out = hilt.rms_norm(x, weight, eps)
    expected = functional.rms_norm(x.cpu().double(), weight.shape, weight.cpu().double(), eps)
    assert out.dtype == x.dtype and out.is_contiguous()
    precision = torch.finfo(x.dtype)
    torch.testing.assert_close(out.cpu().double(), expected, rtol=precision.eps / 2 + 1e-6, atol=precision.tiny)
    for format in ("fp8_row", "int8_row"):
        poison_allocator(x.device)
        assert_trees_same(hilt.rms_norm(x, weight, eps, format=format), reference.quantize(out.cpu(), format))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(1,), (3, 7), (130, 100), (2, 5, 576), (9, 4096), (3, 16400), (2, 40001)])
def test_any_shape(shape, dtype, device):
    assert_normalizes(varied(*shape, device=device, dtype=dtype), varied(shape[-1], device=device, dtype=dtype) / 16)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("m", [37, 300])
def test_any_layout(layout, m, device):
    x, weight = (LAYOUTS[layout](varied(rows, 1040, device=device)) for rows in (m, 3))
    assert_normalizes(x, weight[1])
    assert_same(hilt.rms_norm(x, weight[1]), hilt.rms_norm(x.contiguous(), weight[1].clone()))


@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (0, 0)])
def test_empty(shape, device):
    x = torch.ones(shape, device=device)
    assert hilt.rms_norm(x, x.sum(0)).shape == shape
    assert_trees_same(hilt.rms_norm(x, x.sum(0), format="fp8_row"), hilt.quantize(x, "fp8_row"))


def test_a_row_does_not_depend_on_its_batch(device):
    x = varied(600, 1000, device=device, dtype=torch.float32)
    assert_same(hilt.rms_norm(x, x[0])[-1:], hilt.rms_norm(x[-1:], x[0]))


@pytest.mark.parametrize("format", [None, *ALL_FORMATS])
def test_zeros_stay_zeros_and_nan_shows(format, device):
    x = torch.zeros(600, 256, device=device)
    x[150, 0], x[300, 3], x[450, 5] = 6e-38, torch.nan, torch.inf

    def restored(rows):
        out = hilt.rms_norm(rows, torch.ones(256, device=device), 0, format=format)
        return hilt.dequantize(out) if format else out

    assert not restored(x[:150]).any() and restored(x[150:300]).isfinite().all()
    assert restored(x[300:450])[0].isnan().all() and restored(x[450:])[0, 5].isnan()


def test_gradients(device):
    x, weight = (torch.randn(shape, device=device, requires_grad=True) for shape in ((5, 32), (32,)))
    outs = hilt.rms_norm(x, weight, 0.1), x * weight * (x.square().mean(-1, keepdim=True) + 0.1).rsqrt()
    torch.testing.assert_close(*(torch.autograd.grad(out.sin().sum(), (x, weight)) for out in outs))
    with pytest.raises(RuntimeError, match="has no gradient"):
        hilt.dequantize(hilt.rms_norm(x, weight, format="fp8_row")).sum().backward()


@pytest.mark.parametrize("format", [None, "fp8_row"])
def test_bad_input(format, device):
    x = torch.ones(2, 8, device=device)
    for args, error, words in [
        ((x, x[0, :7]), ValueError, r"weight has shape \[7\], but must be \[K\] with x's K = 8"),
        ((x, x[:1]), ValueError, r"weight has shape \[1, 8\]"),
        ((x[0, 0], x[0, :1]), ValueError, r"x has shape \[\]"),
        ((x, x[0].half()), TypeError, "weight's dtype is torch.float16"),
        ((x.double(), x[0].double()), TypeError, "x's dtype is torch.float64"),
        ((x, x[0], -1.0), ValueError, "eps is -1.0"),
        ((x, x[0], torch.nan), ValueError, "eps is nan"),
        ((x, None), TypeError, "weight is of type NoneType"),
    ]:
        with pytest.raises(error, match=words):
            hilt.rms_norm(*args, format=format)
    with pytest.raises(ValueError, match="format is 'fp9'"):
        hilt.rms_norm(x, x[0], format="fp9")


def test_opcheck_and_dynamic_sizes(device):
    x = varied(5, 40, device=device)
    torch.library.opcheck(torch.ops.hilt.rms_norm.default, (x, x[0], 1e-5))
    torch.library.opcheck(torch.ops.hilt.rms_norm_quantize.default, (x, x[0], 1e-5, ALL_FORMATS.index("int8_row")))

    def both(x, eps):
        return hilt.rms_norm(x, x[0], eps), hilt.rms_norm(x, x[0], eps, format="fp8_row")

    compiled = torch.compile(both, fullgraph=True, dynamic=True, backend="aot_eager")
    for each in (x, varied(9, 70, device=device)):
        assert_trees_same(compiled(each, 1e-3), both(each, 1e-3))


@pytest.mark.gpu
def test_past_32_bits():
    x = torch.ones(1, 4096, dtype=torch.bfloat16, device="cuda").repeat((1 << 19) + 3, 1)
    x[-2:] = varied(2, 4096, device="cuda")
    q = hilt.rms_norm(x, x[-1], format="fp8_row")
    last = hilt.rms_norm(x[-3:], x[-1], format="fp8_row")
    assert_trees_same((q.data[-3:], q.scale[-3:]), (last.data, last.scale))


@pytest.mark.gpu
@pytest.mark.parametrize("name", [row.name for row in catalogue.rows("default") if "rms_norm" in row.label])
def test_every_kernel(name):
    if name not in kernels.names():
        pytest.skip("this GPU or HILT_FAMILY leaves the kernel out")
    dtype = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}[name.rpartition("_")[2]]
    x = varied(70, 1000, device="cuda", dtype=dtype)
    with kernels.force(name):
        assert_normalizes(x, x[0] / 64)
        hilt.rms_norm(x, x[0], format="fp8_row" if "quantize" in name else None)
    assert kernels.last() == name
