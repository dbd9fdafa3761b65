"""gather_gemm_scatter."""

import itertools

import hilt
import pytest
from helpers import LAYOUTS, assert_same, integers
from sparse_helpers import DTYPES

import torch

FLAGS = list(itertools.product([False, True], repeat=2))
# For each way of computing the product, a kernel that leads to it whatever the sizes are.
ROUTES = {
    "at once": "sm80_sparse_gathered_{0}",
    "sparse": "sm80_sparse_rows_mma_64x64_{0}",
    "dense": "sm80_gemm_{0}_{0}_mma_128x128",
}
NAMES = {torch.float16: "f16", torch.bfloat16: "bf16"}


@pytest.fixture(params=["cpu", *(pytest.param(name, marks=pytest.mark.gpu) for name in ROUTES)])
def routed(request):
    """A device, on which small problems take each route in turn. They are in fp16, unless the test has a dtype."""
    if request.param == "cpu":
        yield "cpu"
        return
    dtype = request.node.callspec.params.get("dtype", torch.float16)
    with hilt.kernels.force(ROUTES[request.param].format(NAMES.get(dtype, "f32"))):
        yield "cuda"


def operands(m, n, k, device, dtype=torch.float16, transposes=(False, False), indexed=(True,) * 3, unique=False):
    """a, b and out, and their indices, which are int64 for a and int32 for the others."""
    matrices, options = [], {"transpose_a": transposes[0], "transpose_b": transposes[1], "unique_out": unique}
    shapes = [(k, m) if transposes[0] else (m, k), (n, k) if transposes[1] else (k, n), (m, n)]
    for name, (rows, cols), has_index in zip(("a", "b", "out"), shapes, indexed, strict=True):
        matrices.append(integers(rows + 5 * has_index, cols, device=device, dtype=dtype))
        if has_index:
            index = torch.randperm(rows + 5)[:rows] if name == "out" and unique else torch.randint(rows + 5, (rows,))
            options[f"{name}_index"] = index.to(device, torch.int64 if name == "a" else torch.int32)
    return matrices, options


def expected_of(a, b, out, a_index=None, b_index=None, out_index=None, alpha=1, beta=1, **flags):
    a, b = (
        a.double()[slice(None) if a_index is None else a_index],
        b.double()[slice(None) if b_index is None else b_index],
    )
    product = (a.t() if flags.get("transpose_a") else a) @ (b.t() if flags.get("transpose_b") else b)
    index = torch.arange(len(out), device=out.device) if out_index is None else out_index.long()
    named = torch.isin(torch.arange(len(out), device=out.device), index)[:, None]
    return (out.double() * beta).nan_to_num(0).where(named, out).index_add(0, index, alpha * product).to(out.dtype)


def assert_exact(matrices, options, **more):
    expected = expected_of(*matrices, **options, **more)
    assert hilt.gather_gemm_scatter(*matrices, **options, **more) is matrices[2]
    assert_same(matrices[2], expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("transposes", FLAGS)
def test_every_index_and_transpose(transposes, dtype, routed):
    for *indexed, unique in itertools.product([False, True], repeat=4):
        assert_exact(*operands(136, 72, 40, routed, dtype, transposes, indexed, unique), alpha=0.5, beta=-2)
    hilt.check()


@pytest.mark.parametrize("transposes", FLAGS)
@pytest.mark.parametrize(
    "shape", [(0, 8, 8), (8, 0, 8), (8, 8, 0), (1, 1, 1), (130, 257, 100), (64, 32, 5000), (3000, 264, 72), (9, 16, 24)]
)
def test_any_size(shape, transposes, routed):
    for unique in (False, True):
        assert_exact(*operands(*shape, routed, torch.float16, transposes, unique=unique), beta=2)


@pytest.mark.parametrize("transposes", FLAGS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(layout, transposes, routed):
    matrices, options = operands(72, 64, 48, routed, transposes=transposes, indexed=(True, False, True), unique=True)
    options["a_index"] = options["a_index"].repeat_interleave(2)[::2]
    assert_exact([LAYOUTS[layout](each) for each in matrices], options)


@pytest.mark.parametrize(("transpose_a", "unique"), FLAGS)
def test_an_fp32_out_and_a_beta_of_zero_that_does_not_read_it(transpose_a, unique, routed):
    (a, b, out), options = operands(70, 64, 64, routed, transposes=(transpose_a, False), unique=unique)
    assert_exact([a, b, torch.full_like(out, torch.nan, dtype=torch.float32)], options, beta=0)
    assert_exact([a, b, out.float()], options, alpha=4097)


@pytest.mark.parametrize("unique", [False, True])
def test_sums_stay_in_fp32_at_a_width_that_is_not_aligned(unique, routed):
    a, index = torch.full((5, 72), 33.0, dtype=torch.float16, device=routed), torch.arange(5, device=routed)
    out = hilt.gather_gemm_scatter(a, a.t(), torch.zeros(5, 5, device=routed), out_index=index, unique_out=unique)
    assert (out == 72 * 33 * 33).all()  # Past fp16's range.


@pytest.mark.gpu
@pytest.mark.parametrize("n", [3, 8, 72])
@pytest.mark.parametrize("count", [33, 2048, 2049, 16_384, 16_385, 262_144, 262_145])
def test_repeats_of_any_length(count, n):
    a, b = integers(count, 8, device="cuda", dtype=torch.float16), integers(8, n, device="cuda", dtype=torch.float16)
    for rows, skew in [(1, 1), (300, 1), (count, 1), (300_000, 12)]:
        index = (torch.rand(count, device="cuda", dtype=torch.float64) ** skew * rows).long()
        assert_exact([a, b, integers(rows, n, device="cuda", dtype=torch.float32)], {"out_index": index}, beta=2)


def test_out_may_be_an_operand(routed):
    (a, b, _), options = operands(3000, 64, 64, routed, unique=True)
    assert_exact([a, b, a], options)


@pytest.mark.parametrize("transposes", FLAGS)
@pytest.mark.parametrize("indexed", [False, True])
def test_gradients(transposes, indexed, device):
    matrices, options = operands(4, 3, 5, device, torch.float64, transposes, (indexed,) * 3)

    def function(a, b, out):
        return hilt.gather_gemm_scatter(a, b, out.clone(), alpha=0.5, beta=3.0, **options)

    assert torch.autograd.gradcheck(function, [each.requires_grad_() for each in matrices])


def test_autograd_notices_the_change_to_out(device):
    (a, b, out), options = operands(8, 8, 8, device)
    loss = (out * torch.ones_like(out, requires_grad=True)).sum()
    hilt.gather_gemm_scatter(a, b, out, **options)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("gradient", [False, True])
def test_compile(gradient, device):
    torch.compiler.reset()
    compiled = torch.compile(hilt.gather_gemm_scatter, fullgraph=True, dynamic=True, backend="aot_eager")
    for m in (20, 33):
        (a, b, out), options = operands(m, 16, 24, device, torch.float32)
        expected = expected_of(a.requires_grad_(gradient), b, out.clone(), **options)
        assert_same(compiled(a, b, out, **options), expected)
        if gradient:
            assert_same(*(torch.autograd.grad(each.sum(), a)[0] for each in (out, expected)))


def test_opcheck(device):
    (a, b, out), options = operands(20, 16, 24, device)
    arguments = (a, b, out, options["a_index"], None, options["out_index"], 1.0, 2.0, False, False, False, False)
    assert set(torch.library.opcheck(torch.ops.hilt.gather_gemm_scatter, (a, b[:24], *arguments[2:])).values()) == {
        "SUCCESS"
    }


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda a, b, out: {"b": b.float()}, TypeError, "b's dtype is torch.float32, but must be torch.float16"),
        (lambda a, b, out: {"out": out.bfloat16()}, TypeError, "must be torch.float16 or torch.float32"),
        (lambda a, b, out: {"a": a[0]}, ValueError, r"a has shape \[24\], but must be a matrix"),
        (lambda a, b, out: {"b": b[1:]}, ValueError, "must have a's K = 24 rows"),
        (lambda a, b, out: {"out": out[1:]}, ValueError, r"out has shape \[7, 16\], but must be \[8, 16\]"),
        (lambda a, b, out: {"out": out[:1].expand(8, 16)}, ValueError, "must not share memory"),
        (lambda a, b, out: {"a_index": a[:, 0]}, TypeError, "a_index's dtype"),
        (lambda a, b, out: {"alpha": "2"}, TypeError, "alpha is of type str"),
    ],
)
def test_bad_arguments(change, error, message, device):
    matrices, _ = operands(8, 16, 24, device, indexed=(False,) * 3)
    with pytest.raises(error, match=message):
        hilt.gather_gemm_scatter(**{**dict(zip(("a", "b", "out"), matrices, strict=True)), **change(*matrices)})


@pytest.mark.parametrize(("transpose_a", "unique"), FLAGS)
@pytest.mark.parametrize(("name", "value"), [("a", 2**32), ("a", -1), ("b", 69), ("out", 69)])
@pytest.mark.parametrize("n", [64, 13])
def test_an_index_out_of_range_is_never_silent(n, name, value, transpose_a, unique, routed):
    (a, b, out), options = operands(64, n, 64, routed, transposes=(transpose_a, False), unique=unique)
    options[f"{name}_index"][3] = value
    with pytest.raises(IndexError, match=r"out of range|_index holds"):
        hilt.gather_gemm_scatter(a, b, out, **options)
        hilt.check()
    if routed == "cuda":
        rows = options["out_index"].tolist()
        spoiled = set() if name == "out" else {rows[3]} if name == "a" and not transpose_a else set(rows)
        assert out.isnan().sum(1).tolist() == [n * (row in spoiled) for row in range(69)]
    hilt.check()


@pytest.mark.gpu
@pytest.mark.parametrize("count", [5000, 30_000, 270_000])
def test_a_long_index_drops_only_the_rows_out_of_range(count):
    out, index = torch.zeros(256, 8, device="cuda"), torch.randint(-9, 300, (count,), device="cuda")
    hilt.gather_gemm_scatter(out.new_ones(count, 1), out.new_ones(1, 8), out, out_index=index)
    with pytest.raises(IndexError, match="out of range"):
        hilt.check()
    assert out[:, 0].tolist() == index[index >= 0].bincount()[:256].tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("transpose_a", [False, True])
def test_a_graph_follows_its_inputs_and_repeats_its_bits(transpose_a):
    (a, b, out), options = operands(5000, 64, 600, "cuda", transposes=(transpose_a, False))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        hilt.gather_gemm_scatter(a, b, out, beta=0, **options)
    options["out_index"] %= 50
    expected = hilt.gather_gemm_scatter(a.normal_(), b, out.clone(), beta=0, **options)
    for _ in range(5):
        graph.replay()
        assert_same(out, expected)


def test_every_count_of_rows(routed):
    for m, transpose_a in itertools.product(range(1, 131), (False, True)):
        shape = (32, 32, m) if transpose_a else (m, 32, 32)
        assert_exact(*operands(*shape, routed, transposes=(transpose_a, False), unique=True), beta=m % 2)


@pytest.mark.gpu
@pytest.mark.parametrize(("transpose_a", "unique"), FLAGS)
def test_rows_past_2_to_the_31_elements(transpose_a, unique):
    if torch.cuda.get_device_properties().total_memory < 15 << 30:
        pytest.skip("needs a GPU with 16 GB")
    (a, b, out), options = operands(256, 256, 256, "cuda", transposes=(transpose_a, False), unique=unique)
    expected, skipped = expected_of(a, b, out, **options), 9_000_000
    tall_a, tall_out = a.new_empty(2, skipped + len(a), 256)
    tall_a[skipped:], tall_out[skipped:] = a, out
    options["a_index"] += skipped
    options["out_index"] += skipped
    assert_same(hilt.gather_gemm_scatter(tall_a, b, tall_out, **options)[skipped:], expected)


@pytest.mark.gpu
def test_each_tensor_must_be_on_the_same_gpu():
    (a, b, out), options = operands(8, 8, 8, f"cuda:{torch.cuda.device_count() - 1}")
    with pytest.raises(ValueError, match="b is on cpu, but must be on cuda"):
        hilt.gather_gemm_scatter(a, b.cpu(), out, **options)
    assert_exact([a, b, out], options)


@pytest.mark.parametrize("name", ["alpha", "beta"])
def test_a_learnable_factor_is_refused(device, name):
    a, b, out = torch.ones(3, 8, 8, device=device)
    with pytest.raises(TypeError, match=name):
        hilt.gather_gemm_scatter(a, b, out, **{name: torch.nn.Parameter(torch.tensor(2.0))})
