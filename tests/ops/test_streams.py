"""Streams, graphs, threads and devices."""

from concurrent.futures import ThreadPoolExecutor

import hilt
import pytest
from helpers import E4M3, assert_same, exact_product, product_operands

import torch

pytestmark = pytest.mark.gpu


def every_op(x, dense):
    weight, q = hilt.quantize(dense, "fp8_row"), hilt.quantize(x, "fp8_tensor")
    product = hilt.scaled_mm(q.data, weight.data.t().contiguous(), q.scale, weight.scale.t())
    return hilt.amax(x), hilt.dequantize(q), hilt.linear(x, weight), hilt.linear(q, weight), product


def inputs(m, device="cuda"):
    return torch.randn(m, 1024, device=device), torch.randn(2048, 1024, device=device)


def assert_all_same(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert_same(got, wanted)


@pytest.mark.parametrize("m", [16, 2000])
def test_work_goes_to_the_current_stream_and_the_host_does_not_wait(m):
    (x, dense), fresh = inputs(m), inputs(m)[0]
    expected = every_op(fresh, dense)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        every_op(x, dense)  # Fills this stream's share of the allocator.
        torch.cuda._sleep(1_000_000_000)
        x.copy_(fresh)
        actual = every_op(x, dense)
        assert not side.query()
    side.synchronize()
    assert_all_same(actual, expected)


@pytest.mark.parametrize("m", [16, 2000])
def test_a_graph_follows_its_inputs(m):
    x, dense = inputs(m)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = every_op(x, dense)
    for _ in range(3):
        x.normal_()
        dense.normal_()
        graph.replay()
        assert_all_same(captured, every_op(x, dense))


@pytest.mark.parametrize("m", [8, 1500])
def test_a_kernel_that_starts_early_sees_what_the_one_before_wrote(m):
    """Each product's weights and scales come from the kernel just before it, into memory that was just freed."""
    a, b, scale_a, _, _ = product_operands(m, 4096, 2048, "cuda")
    dense = [b.t().float().roll(shift, 0) * 2 for shift in range(6)]
    for each in dense:
        each[:, 0] = 7
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        q = hilt.QuantizedTensor(a, scale_a, "fp8_row")
        outs = [hilt.linear(q, hilt.quantize(each, "fp8_row", dtype=E4M3), out_dtype=torch.float32) for each in dense]
    for _ in range(3):
        graph.replay()
    assert_all_same(outs, [exact_product(a, each.t(), scale_a, 1).float() for each in dense])


def test_new_threads():
    operands = product_operands(64, 512, 512, "cuda")
    expected = exact_product(*operands).bfloat16()
    [hilt.scaled_mm(*operands) for _ in range(16)]  # With memory cached, hilt makes a thread's first CUDA call.
    with ThreadPoolExecutor(4) as pool:
        assert_all_same(list(pool.map(lambda _: hilt.scaled_mm(*operands), range(8))), [expected] * 8)


def test_tensors_on_a_gpu_that_is_not_current():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x, dense = inputs(16, "cuda:1")
    actual = every_op(x, dense)
    assert torch.cuda.current_device() == 0
    with torch.cuda.device(1):
        assert_all_same(actual, every_op(x, dense))
