"""The rules that every op keeps, for the casts and the small ops: streams, graphs, tracing, gradients and errors."""

import hilt
import pytest
from cast_helpers import FORMATS, assert_trees_same
from helpers import E4M3, E5M2
from torch._dynamo.testing import CompileCounterWithBackend

import torch


def every_op(x):
    quantized = [hilt.quantize(x, format) for format in FORMATS]
    quantized += [hilt.quantize(x, format, scale=0.25) for format in ("fp8_tensor", "nvfp4")]
    mx = quantized[FORMATS.index("mxfp4")]
    swizzled = hilt.swizzle_scales(mx.raw_scale)
    return (
        quantized,
        [hilt.dequantize(q) for q in quantized],
        hilt.dequantize(hilt.QuantizedTensor(mx.data, mx.scale, "mxfp4", cols=x.shape[1])),
        hilt.amax(x),
        hilt.quantize_rows_and_columns(x),
        [hilt.saturated_cast(x, 100.0, E5M2, transpose) for transpose in (False, True)],
        hilt.unswizzle_scales(swizzled, *mx.raw_scale.shape),
        [hilt.add(x, x[0], impl=impl) for impl in ("cute", "cutlass")],
        hilt.keyed_uniform((x[:, 0] * 64).long(), x.shape[1]),
    )


@pytest.mark.gpu
@pytest.mark.parametrize("m", [4, 50, 1500])
def test_work_goes_to_the_current_stream_and_the_host_does_not_wait(m):
    x, fresh = torch.randn(2, m, 1024, device="cuda")
    expected = every_op(fresh)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        every_op(x)  # Fills this stream's share of the allocator.
        torch.cuda._sleep(300_000_000)
        x.copy_(fresh)
        actual = every_op(x)
        assert not side.query()
    side.synchronize()
    assert_trees_same(actual, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("m", [4, 50, 1500])
def test_a_graph_follows_its_inputs_and_each_kernel_sees_what_the_one_before_wrote(m):
    def chain(x, between):
        for format in FORMATS:
            x = between(hilt.add(x, x))
            x = between(hilt.dequantize(between(hilt.quantize(x, format))))
        return every_op(x)

    def waited(result):
        torch.cuda.synchronize()
        return result

    x = torch.randn(m, 1024, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = chain(x, lambda result: result)
    for gain in (100, 1, 0.01):
        x.normal_(0, gain)
        graph.replay()
        assert_trees_same(captured, chain(x, waited))


@pytest.mark.gpu
def test_tensors_on_a_gpu_that_is_not_current():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = torch.randn(200, 1024)
    assert_trees_same(every_op(x.to("cuda:1")), every_op(x))
    assert torch.cuda.current_device() == 0


def test_opcheck(device, monkeypatch):
    # opcheck looks for changed inputs with torch.allclose, which has no FP8 kernel.
    allclose = torch.allclose
    monkeypatch.setattr(torch, "allclose", lambda a, b, **options: allclose(a.float(), b.float(), **options))
    x, ops, one = torch.randn(2, 3, 41, device=device), torch.ops.hilt, torch.ones((), device=device)
    q = hilt.quantize(x, "nvfp4")
    calls = [
        (ops.quantize, x, FORMATS.index("fp8_block2d"), E4M3, None, 0),
        (ops.quantize, x.transpose(0, 2), FORMATS.index("mxfp4"), torch.uint8, None, 2),
        (ops.quantize_two_level, x, FORMATS.index("nvfp4"), torch.uint8, one, 0),
        (ops.dequantize, q.data, q.raw_scale, FORMATS.index("nvfp4"), one, 1, torch.float16),
        (ops.saturated_cast, x, one, E5M2, True),
        (ops.quantize_rows_and_columns, x, E4M3),
        (ops.swizzle_scales, q.data[0]),
        (ops.unswizzle_scales, q.data.new_ones(512), 128, 4),
        (ops.add, x.transpose(0, 1), x[0, 0], 1),
        (ops.keyed_uniform, x[0].long(), 5),
    ]
    for op, *args in calls:
        assert set(torch.library.opcheck(op.default, tuple(args)).values()) == {"SUCCESS"}


def test_one_compiled_graph_serves_every_size(device):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")
    compiled = torch.compile(every_op, fullgraph=True, dynamic=True, backend=counter)
    for shape in [(130, 258), (300, 200), (777, 1000)]:
        x = torch.randn(shape, device=device)
        assert_trees_same(compiled(x), every_op(x))
    assert counter.frame_count == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        *(
            (f"dequantize(quantize(x, '{format}').to(x.device))", "dequantize has no gradient for q")
            for format in FORMATS
        ),
        ("quantize(x, 'nvfp4').tensor_scale", "quantize has no gradient for x"),
        ("saturated_cast(x, 2.0, E4M3).float()", "saturated_cast has no gradient for x"),
        ("saturated_cast(x.detach(), x[0, 0], E4M3).float()", "saturated_cast has no gradient for scale"),
        ("quantize_rows_and_columns(x)[1].scale", "quantize_rows_and_columns has no gradient for x"),
        ("swizzle_scales(x.to(E4M3)).float()", "swizzle_scales has no gradient for scale"),
    ],
)
def test_a_missing_gradient_is_refused_not_dropped(device, call, message):
    names = {**vars(hilt), "E4M3": E4M3, "x": torch.randn(4, 16, device=device, requires_grad=True)}
    out = eval(call, names)
    with pytest.raises(RuntimeError, match=message):
        (out.sum() + names["x"].sum()).backward()
    with torch.no_grad():
        assert not eval(call, names).requires_grad


# The call, and what its message must say.
BAD_CALLS = {
    "quantize(x, 'fp8_block', dtype=E5M2)": (TypeError, "dtype is torch.float8_e5m2, but must be torch.float8_e4m3fn"),
    "quantize(x, 'int8_row', dtype=E4M3)": (TypeError, "but must be torch.int8"),
    "quantize(x, 'mxfp4', dtype=E4M3)": (TypeError, "but must be torch.uint8"),
    "quantize(x, 'mxfp8', dtype=torch.uint8)": (TypeError, "dtype is torch.uint8"),
    "quantize(x[0], 'fp8_block2d')": (ValueError, "x has shape [64], but must be [..., M, K] for fp8_block2d"),
    "quantize(x[0, 0], 'nvfp4')": (ValueError, "x has shape [], but must be [..., K] for nvfp4"),
    "quantize(x, 'mxfp8', scale=1.0)": (ValueError, "only fp8_tensor and nvfp4 take a static scale"),
    "quantize(x[:0], 'mxfp8', scale=1.0)": (ValueError, "only fp8_tensor and nvfp4 take a static scale"),
    "quantize(x, 'nvfp4', scale=x[0])": (ValueError, "scale has shape [64], but must be a single value"),
    "quantize(x[:0].long(), 'mxfp4')": (TypeError, "x's dtype is torch.int64"),
    "QuantizedTensor(q.data, q.scale[:, :1], 'mxfp4')": (ValueError, "scale has shape [4, 1], but must be [4, 2]"),
    "QuantizedTensor(q.data, q.scale, 'nvfp4')": (TypeError, "scale's dtype is torch.float8_e8m0fnu"),
    "QuantizedTensor(q.data, q.scale, 'mxfp4', x[0, 0])": (ValueError, "tensor_scale is given, but must be None"),
    "QuantizedTensor(q.data, q.scale, 'mxfp4', cols=62)": (ValueError, "data has shape [4, 32], but must be [..., 31]"),
    "QuantizedTensor(q.data, None, 'mxfp4')": (TypeError, "scale is of type NoneType"),
    "dequantize(q, torch.float64)": (TypeError, "dtype is torch.float64"),
    "saturated_cast(x, 1.0, torch.int8)": (TypeError, "dtype is torch.int8, but must be torch.float8_e4m3fn or"),
    "saturated_cast(x[None][:0], 1.0, torch.int8, True)": (TypeError, "dtype is torch.int8"),
    "saturated_cast(x, x, E4M3)": (ValueError, "scale has shape [4, 64], but must be a single value"),
    "saturated_cast(x, None, E4M3)": (TypeError, "scale is of type NoneType"),
    "saturated_cast(x[0], 1.0, E4M3, True)": (ValueError, "x has shape [64], but must be [..., M, K]"),
    "quantize_rows_and_columns(x.double())": (TypeError, "x's dtype is torch.float64"),
    "quantize_rows_and_columns(x[0, 0])": (ValueError, "x has shape []"),
    "quantize_rows_and_columns(x, dtype=torch.int8)": (TypeError, "dtype is torch.int8"),
    "swizzle_scales(x)": (TypeError, "scale's dtype is torch.float32"),
    "unswizzle_scales(q.data, 4, 2)": (ValueError, "swizzled has shape [4, 32], but must be 512 elements"),
    "unswizzle_scales(q.data, -4, 2)": (ValueError, "rows is -4, but must not be negative"),
    "add(x, x[:3])": (ValueError, "b has shape [3, 64], but must be one that broadcasts with a's [4, 64]"),
    "add(x, x[:0])": (ValueError, "b has shape [0, 64]"),
    "add(x, x.half())": (TypeError, "b's dtype is torch.float16, but must be torch.float32"),
    "add(x.long(), x.long())": (TypeError, "a's dtype is torch.int64"),
    "add(x, 1)": (TypeError, "b is of type int"),
    "add(x, x, impl='cuda')": (ValueError, "impl is 'cuda', but must be 'cutlass', 'cute' or 'triton'"),
    "keyed_uniform(x.int(), 4)": (TypeError, "keys's dtype is torch.int32, but must be torch.int64"),
    "keyed_uniform(x.long(), -1)": (ValueError, "columns is -1, but must not be negative"),
    "keyed_uniform(x.long(), 2.5)": (TypeError, "columns is of type float, but must be an int"),
}
WRONG_DEVICE = {
    "add(x, x.cpu())": "b is on cpu, but must be on cuda:0, like a",
    "add(x.cpu(), x)": "b is on cuda:0, but must be on cpu, like a",
    "saturated_cast(x, torch.ones(()), E4M3)": "scale is on cpu",
    "quantize(x, 'nvfp4', scale=torch.ones(()))": "scale is on cpu",
    "QuantizedTensor(q.data, q.raw_scale.cpu(), 'mxfp4')": "scale is on cpu",
}


def assert_refused(call, kind, message, device):
    x = torch.randn(4, 64, device=device)
    q = hilt.quantize(x, "mxfp4")
    with pytest.raises(kind) as raised:
        eval(call, {**vars(hilt), "torch": torch, "E4M3": E4M3, "E5M2": E5M2, "x": x, "q": q})
    assert message in str(raised.value)
    assert_trees_same(hilt.quantize(x, "mxfp4"), q)


@pytest.mark.parametrize("call", BAD_CALLS)
def test_bad_input_is_named_and_does_no_harm(device, call):
    assert_refused(call, *BAD_CALLS[call], device)


@pytest.mark.gpu
@pytest.mark.parametrize("call", WRONG_DEVICE)
def test_a_tensor_on_another_device(call):
    assert_refused(call, ValueError, WRONG_DEVICE[call], "cuda")
