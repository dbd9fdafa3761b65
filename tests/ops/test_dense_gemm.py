"""hilt.gemm, and hilt.linear with a weight that is not quantized."""

import itertools

import hilt
import pytest
from helpers import FLOATS, LAYOUTS, assert_exact_gemm, assert_exact_linear, assert_same, integers, tf32_allowed

import torch

BF16, INT8 = torch.bfloat16, torch.int8
DTYPES = [*FLOATS, INT8]


def operands(m, n, k, device, dtype=BF16, batch=()):
    shapes = zip(((m, k), (k, n), (m, n)), (dtype, dtype, torch.int32 if dtype == INT8 else dtype), strict=True)
    return [integers(*batch, *shape, device=device, dtype=each) for shape, each in shapes]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(5, 72, 200), (200, 136, 72), (131, 77, 100)])
def test_every_pair_of_layouts(device, dtype, shape):
    a, b, c = operands(*shape, device, dtype)
    for first, second in itertools.product(LAYOUTS.values(), repeat=2):
        assert_exact_gemm(first(a), second(b), first(c), alpha=2, beta=-3)
        assert_exact_gemm(first(a.t()).t(), second(b.t()).t())


@pytest.mark.parametrize("dtype", DTYPES)
def test_empty_and_single_sizes(device, dtype):
    for m, n, k, batch in itertools.product((0, 1, 24), (0, 1, 24), (0, 1, 24), ((), (0,), (1,), (3,))):
        assert_exact_gemm(*operands(m, n, k, device, dtype, batch), beta=2)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [BF16, INT8])
def test_every_small_m_and_a_vocabulary_sized_n(dtype):
    a, b, _ = operands(130, 264, 2880, "cuda", dtype)
    for m in range(1, 131):
        assert_exact_gemm(a[:m], b if m % 2 else LAYOUTS["transposed"](b))
    assert_exact_gemm(*operands(70, 50257, 100, "cuda", dtype)[:2])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("m", [1, 40, 136])
def test_batches_broadcast(device, dtype, m):
    a, b, c = operands(m, 72, 48, device, dtype, (2, 3))
    for left, right, addend in [
        (a[0], b[0], c[0]),
        (a[0], b[0, 0], c[0]),
        (a[:, 1], b[0, :1], c[0, 0]),
        (a[0, 0], b[0], c[0, 0, 0]),
        (a[0, :1], b[:, 2], c[:, 0, :, :1]),
        (a[0].mT.contiguous().mT, b[0].mT.contiguous().mT, c[0].mT.contiguous().mT),
        (a[0].transpose(0, 1).contiguous().transpose(0, 1), b[0, 0].expand(3, -1, -1), c[0, 0, 0, 0]),
        (a, b, c),
        (a[:, :1], b[0], c[0]),
        (a, b[0, 0], c[0, 0]),
    ]:
        assert_exact_gemm(left, right, addend, alpha=-1, beta=2)


@pytest.mark.gpu
@pytest.mark.parametrize("k", [3, 8])
def test_more_matrices_than_one_launch_takes(k):
    assert_exact_gemm(*operands(2, 8, k, "cuda", BF16, (70_000,)), beta=1)


@pytest.mark.parametrize(("dtype", "c_dtype", "out_dtype"), list(itertools.product(FLOATS, repeat=3)))
def test_c_and_the_output_take_any_float(device, dtype, c_dtype, out_dtype):
    for m in (9, 300):
        a, b, c = operands(m, 136, 64, device, dtype)
        assert_exact_gemm(a, b, c.to(c_dtype), alpha=0.5, beta=0.25, out_dtype=out_dtype)


def test_c_is_not_read_where_beta_is_zero(device):
    a, b, c = operands(9, 16, 16, device)
    assert_same(hilt.gemm(a, b, c.fill_(torch.nan)), hilt.gemm(a, b))


@pytest.mark.parametrize(("m", "k"), [(3, 4099), (300, 4099), (3, 140_000)])
def test_int32_keeps_every_bit_and_wraps(device, m, k):
    a, b = (torch.randint(120, 128, shape, device=device, dtype=INT8) for shape in ((m, k), (k, 24)))
    c = torch.randint(-(2**31), 2**31, (m, 24), device=device, dtype=torch.int32)
    product = (a.double() @ b.double()).long()
    assert product.min() > 2**24
    assert_same(hilt.gemm(a, b), product.int())
    assert_same(hilt.gemm(a, b, c, alpha=2**24 + 1, beta=-7), (product * (2**24 + 1) - 7 * c.long()).int())


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("m", [4, 300])
def test_nan_and_infinity_reach_only_their_outputs(device, dtype, m):
    a, b, _ = operands(m, 136, 200, device, dtype)
    a[1, 199], b[7, 5] = torch.nan, torch.inf
    for tf32 in (False, True):
        with tf32_allowed(tf32):
            assert_exact_gemm(a, b)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "tf32"), [*((dtype, False) for dtype in FLOATS), (torch.float32, True)])
@pytest.mark.parametrize("m", [16, 1100])
@pytest.mark.parametrize("draw", [torch.randn, torch.rand])
def test_random_data_is_as_accurate_as_pytorch_and_repeatable(dtype, tf32, m, draw):
    a, b = draw(m, 4096, device="cuda", dtype=dtype), draw(4096, 1024, device="cuda", dtype=dtype)
    exact = a.double() @ b.double()
    with tf32_allowed(tf32):
        ours, theirs = hilt.gemm(a, b), a @ b
        assert all(torch.equal(hilt.gemm(a, b), ours) for _ in range(20))
    assert ((ours - exact).norm(dim=1) <= 2 * (theirs - exact).norm(dim=1)).all()


@pytest.mark.gpu
@pytest.mark.parametrize("m", [16, 1024])
def test_fp32_is_rounded_only_where_tf32_is_allowed(m):
    a, identity = torch.randn(m, 256, device="cuda"), torch.eye(256, device="cuda")
    assert_same(hilt.gemm(a, identity), a)
    with tf32_allowed(True):
        rounded = hilt.gemm(a, identity)
    assert 0 < (rounded / a - 1).abs().max() <= 2**-11


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("activation", [None, "relu", "gelu", "silu", "swiglu"])
def test_linear_has_every_epilogue(device, dtype, activation):
    for rows, layout in itertools.product([(), (7,), (3, 100)], ["dense", "transposed", "offset"]):
        x, weight = integers(*rows, 72, device=device, dtype=dtype), integers(272, 72, device=device, dtype=dtype)
        residual = integers(*rows, 136 if activation == "swiglu" else 272, device=device, dtype=dtype)
        assert_exact_linear(x, LAYOUTS[layout](weight), integers(272, device=device), activation, residual, dtype)


def gradients_of(function, *inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    out = function(*inputs)
    torch.manual_seed(1)
    return out, *torch.autograd.grad(out, inputs, integers(*out.shape, device=out.device, dtype=out.dtype))


@pytest.mark.parametrize(
    "batches", [((), (), ()), ((3,), (3,), ()), ((3,), (), (1,)), ((), (3,), (3,)), ((2, 1), (3,), ())]
)
def test_gemm_has_pytorchs_gradients(device, batches):
    inputs = [
        integers(*batch, *shape, device=device) for batch, shape in zip(batches, ((5, 7), (7, 9), (1, 9)), strict=True)
    ]
    ours = gradients_of(lambda a, b, c: hilt.gemm(a, b, c, alpha=2, beta=0.5), *inputs)
    for actual, expected in zip(ours, gradients_of(lambda a, b, c: 2 * a @ b + 0.5 * c, *inputs), strict=True):
        assert_same(actual, expected)


def test_gemm_has_second_derivatives(device):
    def penalty(multiply):
        return lambda a, b: torch.autograd.grad(multiply(a, b).square().sum(), a, create_graph=True)[0]

    a, b, _ = operands(5, 9, 7, device, torch.float32)
    for pair in zip(gradients_of(penalty(hilt.gemm), a, b), gradients_of(penalty(torch.mm), a, b), strict=True):
        assert_same(*pair)


def test_linear_has_a_gradient_for_a_plain_weight(device):
    inputs = [integers(*shape, device=device) for shape in ((2, 5, 7), (9, 7), (9,), (2, 5, 9))]
    ours = gradients_of(lambda x, w, b, r: hilt.linear(x, w, b, activation="relu", residual=r), *inputs)
    for pair in zip(ours, gradients_of(lambda x, w, b, r: (x @ w.t() + b).relu() + r, *inputs), strict=True):
        assert_same(*pair)


def test_autocast_lowers_both_operands(device):
    a, b, _ = operands(5, 9, 7, device, torch.float32)
    with torch.autocast(device, BF16):
        assert_same(hilt.gemm(a, b.half()), a @ b)
        assert_same(hilt.linear(a, b.t()), a @ b)


def test_compiles_with_dynamic_sizes(device):
    def layers(a, b, c):
        return hilt.linear(hilt.gemm(a, b, c, alpha=2, beta=0.5), b, activation="relu")

    compiled = torch.compile(layers, fullgraph=True, dynamic=True, backend="aot_eager")
    for m in (5, 70):
        a, b, c = operands(m, 9, 7, device, torch.float32, (3,))
        with torch.no_grad():
            assert_same(compiled(a, b[0], c), layers(a, b[0], c))
        for pair in zip(gradients_of(compiled, a, b[0], c), gradients_of(layers, a, b[0], c), strict=True):
            assert_same(*pair)


def test_opcheck(device):
    a, b, c = operands(5, 8, 16, device, BF16, (3,))
    torch.library.opcheck(torch.ops.hilt.gemm.default, (a, b, c, 2.0, 1.0, torch.float32, False))
    torch.library.opcheck(torch.ops.hilt.dense_linear.default, (a, b[0].t(), None, 4, None, BF16, False))


@pytest.mark.gpu
def test_a_graph_follows_new_inputs():
    a, b, c = operands(40, 77, 100, "cuda")
    hilt.gemm(a, b, c, beta=1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = hilt.gemm(a, b, c, beta=1)
    b.neg_()
    graph.replay()
    assert_same(out, (a.double() @ b.double() + c).to(BF16))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a, b: hilt.gemm(a.double(), b.double()), TypeError, "a's dtype is torch.float64"),
        (lambda a, b: hilt.gemm(a, b.half()), TypeError, "b's dtype is torch.float16, but must be torch.bfloat16"),
        (lambda a, b: hilt.gemm(a, None), TypeError, "b is of type NoneType"),
        (lambda a, b: hilt.gemm(a, b, 1.0), TypeError, "c is of type float"),
        (lambda a, b: hilt.gemm(a[0], b), ValueError, r"a has shape \[8\]"),
        (lambda a, b: hilt.gemm(a, b[:1]), ValueError, "a's K = 8"),
        (lambda a, b: hilt.gemm(a[:, :1], b), ValueError, "a's K = 1"),
        (lambda a, b: hilt.gemm(a.expand(2, 4, 8), b.expand(3, 8, 6)), ValueError, "broadcast with a's"),
        (lambda a, b: hilt.gemm(a, b, beta=1), ValueError, "must be 0 when there is no c"),
        (lambda a, b: hilt.gemm(a, b, a, beta=1), ValueError, r"c has shape \[4, 8\]"),
        (lambda a, b: hilt.gemm(a, b, b[None, :4], beta=1), ValueError, r"c has shape \[1, 4, 6\]"),
        (lambda a, b: hilt.gemm(a, b, alpha=a[0, 0]), TypeError, "alpha is of type Tensor"),
        (lambda a, b: hilt.gemm(a, b, out_dtype=torch.int32), TypeError, "out_dtype is torch.int32"),
        (lambda a, b: hilt.gemm(a.char(), b.char(), out_dtype=BF16), TypeError, "must be torch.int32"),
        (lambda a, b: hilt.gemm(a.char(), b.char(), alpha=0.5), ValueError, "alpha is 0.5, but must be an integer"),
        (lambda a, b: hilt.linear(a, b.t().float()), TypeError, "weight's dtype is torch.float32"),
        (lambda a, b: hilt.linear(a, b), ValueError, "weight's K = 6"),
        (lambda a, b: hilt.linear(a, b.t(), input_format="fp8_row"), ValueError, "weight is not quantized"),
        (lambda a, b: hilt.linear(hilt.quantize(a, "fp8_row"), b.t()), TypeError, "weight is not quantized"),
    ],
)
def test_bad_input_is_named(device, call, error, message):
    with pytest.raises(error, match=message):
        call(*operands(4, 6, 8, device)[:2])


def test_four_dimensions_compile_with_gradients_and_can_change_in_place(device):
    def attention(a, b):
        return hilt.gemm(a, b).mul_(2)

    a, b, _ = operands(5, 9, 7, device, torch.float32, (2, 3))
    for function in (attention, torch.compile(attention, fullgraph=True, backend="aot_eager")):
        for pair in zip(gradients_of(function, a, b), gradients_of(lambda a, b: 2 * a @ b, a, b), strict=True):
            assert_same(*pair)


def test_alpha_scales_a_wide_gradient_before_it_is_narrowed(device):
    a = torch.ones(1, 1, dtype=torch.half, device=device, requires_grad=True)
    hilt.gemm(a, a.detach(), alpha=2**-10, out_dtype=torch.float32).backward(a.new_ones(1, 1).float() * 2**17)
    assert a.grad.item() == 2**7


def test_an_exported_program_refuses_its_gradients():
    class Layer(torch.nn.Linear):
        def forward(self, x):
            return hilt.linear(x, self.weight) + x

    x = torch.ones(2, 4, requires_grad=True)
    out = torch.export.export(Layer(4, 4, bias=False), (x,)).module()(x)
    with pytest.raises(RuntimeError, match="once exported"):
        out.sum().backward()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_may_start_and_end_on_any_byte(dtype):
    for k, skip in itertools.product(range(1, 40, 2), range(4)):
        a, b, _ = operands(5, 9, k + skip, "cuda", dtype, (2,))
        assert_exact_gemm(a[..., skip:], b.mT.contiguous().mT[:, skip:])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("m", "n"), [(1, 3), (70, 101), (200, 136)])
def test_a_long_sum_into_a_small_output_has_every_epilogue(device, dtype, m, n):
    a, b, c = operands(m, n, 20_001, device, dtype)
    assert_exact_gemm(a, b, c, alpha=2, beta=-3)
    assert_exact_gemm(a.t().contiguous().t(), b, c[0], alpha=-1, beta=1, out_dtype=torch.float32)
    assert_exact_linear(a, b.t(), integers(n, device=device), "relu", c, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("m", "n"), [(788, 4096), (5000, 200), (1101, 1001)])
def test_a_bias_reaches_its_columns_however_the_tiles_lie(device, dtype, m, n):
    a, b, c = operands(m, n, 64, device, dtype)
    for tf32 in (False, True):
        with tf32_allowed(tf32):
            assert_exact_gemm(a, b, c[:, 0].repeat(30)[: 2 * n : 2], alpha=2, beta=1)
            assert_exact_linear(a, b.t(), c[0], "relu", None, dtype)


def test_the_gradient_of_a_broadcast_operand_is_rounded_once(device):
    """Each matrix of the batch gives 257, which bf16 does not hold. Their sum, 771, rounds to 772."""
    a = torch.ones(3, 1, 257, 8, dtype=torch.bfloat16, device=device)
    b = a.new_ones(1, 8, 8).requires_grad_()
    hilt.gemm(a, b).sum().backward()
    assert (b.grad == 772).all()
