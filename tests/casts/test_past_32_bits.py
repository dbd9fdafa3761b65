"""The casts and the small ops on more than 2^31 elements."""

import hilt
import pytest
from cast_helpers import FORMATS, assert_trees_same
from helpers import E4M3, assert_same
from hilt import reference

import torch

pytestmark = pytest.mark.gpu
TAIL = 128


@pytest.fixture(scope="module")
def x():
    if torch.cuda.get_device_properties().total_memory < 15 << 30:
        pytest.skip("needs a GPU with 16 GB")
    values = torch.randn((1 << 21) + TAIL, 1024, dtype=torch.bfloat16, device="cuda")
    values[-1] = -99  # The last rows decide every scale that they share with the others.
    return values


@pytest.fixture(autouse=True)
def release_memory():
    yield
    torch.cuda.empty_cache()


@pytest.mark.parametrize("format", FORMATS)
def test_quantize_and_dequantize(x, format):
    q, wanted = hilt.quantize(x, format), reference.quantize(x[-TAIL:].cpu(), format)
    assert_same(q.data[-TAIL:], wanted.data)
    assert_same(hilt.dequantize(q, x.dtype)[-TAIL:], reference.dequantize(wanted, x.dtype))


def test_amax_and_a_row_stride_past_32_bits(x):
    assert hilt.amax(x) == 99
    ends = x[:: len(x) - 1]
    for format in FORMATS:
        assert_trees_same(hilt.quantize(ends, format), reference.quantize(ends.cpu(), format))


def test_transposing_casts(x):
    tail, scale = x[-TAIL:].cpu(), torch.tensor(9.0)
    assert_same(hilt.saturated_cast(x, 9.0, E4M3)[-TAIL:], reference.saturated_cast(tail, scale, E4M3))
    assert_same(hilt.saturated_cast(x, 9.0, E4M3, True)[:, -TAIL:], reference.saturated_cast(tail, scale, E4M3, True))
    (rows, columns), wanted = hilt.quantize_rows_and_columns(x), reference.quantize_rows_and_columns(tail)
    assert_same(rows.data[-TAIL:], wanted[0].data)
    assert_same(columns.data[:, -TAIL:], wanted[1].data)


@pytest.mark.parametrize("impl", ["cute", "cutlass", "triton"])
def test_add(x, impl):
    if impl == "triton":
        pytest.importorskip("triton")
    for other in (x, x[:, :1]):
        assert_same(hilt.add(x, other, impl=impl)[-TAIL:], x[-TAIL:] + other[-TAIL:])


def test_keyed_uniform(x):
    keys = torch.arange(len(x))
    assert_same(hilt.keyed_uniform(keys.cuda(), x.shape[1])[-2:], reference.keyed_uniform(keys[-2:], x.shape[1]))
