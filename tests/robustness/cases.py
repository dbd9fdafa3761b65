"""For each public op and module, a function that draws a call of it. Every test in this folder runs all of them."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import hilt
import hilt.spconv as spconv
from cast_helpers import RULES, VARIANTS, varied
from helpers import ALL_FORMATS, FLOATS, FP8, assert_same, exact_quantized, powers_of_two
from hilt import reference
from hilt.formats import DESCRIPTORS
from hilt.ops.linear import AUTOMATIC
from robustness.draw import Draw
from sparse_helpers import DTYPES, random_voxels, with_integers, with_statistics
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves, tree_map_only

import torch
from torch import nn


@dataclass
class Case:
    call: Callable
    reference: Callable  # Runs on the CPU.
    operands: tuple
    tolerance: float = 0  # Beyond one rounding, as a share of the largest result. Zero asks for equality.
    label: str = field(default="", init=False)

    def run(self):
        with torch.no_grad():
            return tree_leaves(self.call(*self.operands))

    def expected(self):
        with torch.no_grad():
            return tree_leaves(self.reference(*self.operands))

    def assert_right(self, results, expected):
        try:
            for got, wanted in zip(results, expected, strict=True):
                if self.tolerance and wanted.numel():
                    limits = torch.finfo(wanted.dtype)
                    slack = self.tolerance * float(wanted.abs().max()) + limits.tiny
                    torch.testing.assert_close(got.cpu(), wanted, rtol=limits.eps, atol=slack)
                else:
                    assert_same(got.cpu(), wanted)
        except AssertionError as error:
            raise AssertionError(f"{self.label}: {error}") from None


CASES = {}
# These count or check voxels, so they wait for the GPU and cannot be captured.
WAITING = ("sparse_conv", "sparse_pool", "sparse_training_norm", "sparse_to_dense", "fused_network")


def case(function):
    CASES[function.__name__] = function
    return function


def draw_case(name, seed, device, sizes=None):
    """One case with its operands as they were drawn, and the same on the device in a drawn layout."""
    draw = Draw(f"{name} {seed}", sizes)
    plain = CASES[name](draw, *draw.sizes())
    placed = copy.copy(plain)
    placed.operands = draw.place(plain.operands, device)
    placed.label = f"draw_case({name!r}, {seed}, {device!r}, {sizes})"
    return plain, placed


def differences(results, others):
    """How many bytes differ, as a tensor, so that nothing waits."""
    pairs = zip(results, others, strict=True)
    return sum((a.reshape(-1).view(torch.uint8) != b.reshape(-1).view(torch.uint8)).sum() for a, b in pairs)


def with_gradients(function):
    """Takes the output's gradient first, and returns the output and every operand's gradient."""

    def call(grad, *operands):
        operands = tree_map_only(torch.Tensor, lambda each: each.detach().requires_grad_(), operands)
        with torch.enable_grad():
            out = function(*operands)
        return out.detach(), torch.autograd.grad(out, [each for each in operands if each is not None], grad)

    return call


def in_fp64(function, dtype):
    def call(*operands):
        results = function(*tree_map_only(torch.Tensor, torch.Tensor.double, operands))
        return tree_map_only(torch.Tensor, lambda each: each.to(dtype), results)

    return call


@case
def add(draw, m, n, _):
    shape, dtype = (*draw.leading(), m, n), draw.choice(DTYPES)
    operands = [varied(*shape, dtype=dtype), draw.integers(*draw.broadcastable(shape), dtype=dtype)]
    draw.shuffle(operands)
    return Case(partial(hilt.add, impl=draw.choice(("cute", "cutlass"))), torch.add, operands)


@case
def amax(draw, m, _, k):
    return Case(hilt.amax, reference.amax, [varied(*draw.leading(), m, k, dtype=draw.float_dtype())])


@case
def quantize(draw, m, _, k):
    (format, dtype), rule = draw.choice(VARIANTS), draw.choice(RULES)
    leading = () if format == "fp8_block2d" else draw.leading()
    scale = draw.maybe(torch.tensor(0.3)) if DESCRIPTORS[format].takes_static_scale else None
    return Case(
        lambda x, scale: hilt.quantize(x, format, dtype=dtype, scale=scale, scale_rule=rule),
        lambda x, scale: reference.quantize(x, format, dtype, scale, rule),
        [varied(*leading, m, k, dtype=draw.float_dtype()), scale],
    )


@case
def dequantize(draw, m, _, k):
    (format, element), dtype = draw.choice(VARIANTS), draw.float_dtype()
    q = reference.quantize(varied(m, k), format, element)
    return Case(partial(hilt.dequantize, dtype=dtype), partial(reference.dequantize, dtype=dtype), [q])


@case
def saturated_cast(draw, m, _, k):
    options = {"dtype": draw.choice(FP8), "transpose": draw.chance()}
    operands = [varied(*draw.leading(), m, k, dtype=draw.float_dtype()), torch.tensor(draw.uniform(0.1, 9))]
    return Case(partial(hilt.saturated_cast, **options), partial(reference.saturated_cast, **options), operands)


@case
def quantize_rows_and_columns(draw, m, _, k):
    options = {"dtype": draw.choice(FP8), "padded": draw.chance()}
    calls = (partial(each.quantize_rows_and_columns, **options) for each in (hilt, reference))
    return Case(*calls, [varied(*draw.leading(), m, k, dtype=draw.float_dtype())])


@case
def swizzle(draw, m, _, k):
    def there_and_back(module, scale):
        swizzled = module.swizzle_scales(scale)
        return swizzled, module.unswizzle_scales(swizzled, m, k)

    return Case(partial(there_and_back, hilt), partial(there_and_back, reference), [torch.randint(255, (m, k)).byte()])


@case
def keyed_uniform(draw, m, n, _):
    keys = torch.randint(-(1 << 62), 1 << 62, (*draw.leading(), m))
    return Case(partial(hilt.keyed_uniform, columns=n), partial(reference.keyed_uniform, columns=n), [keys])


@case
def gemm(draw, m, n, k):
    dtype, batch = draw.choice([*FLOATS, torch.int8]), draw.leading()
    c_dtype, out_dtype = (torch.int32 if dtype == torch.int8 else draw.float_dtype() for _ in range(2))
    batches = [batch, draw.broadcastable(batch)]
    draw.shuffle(batches)
    a, b = draw.integers(*batches[0], m, k, dtype=dtype), draw.integers(*batches[1], k, n, dtype=dtype)
    c = draw.maybe(draw.integers(*draw.broadcastable((*batch, m, n)), dtype=c_dtype))
    options = {"alpha": draw.choice((1, -2)), "beta": 0 if c is None else draw.randint(0, 2), "out_dtype": out_dtype}
    return Case(partial(hilt.gemm, **options), partial(reference.gemm, **options), [a, b, c])


@case
def gemm_gradients(draw, m, n, k):
    dtype, batch = draw.float_dtype(), draw.leading()
    shapes = (*batch, m, n), (*batch, m, k), (*draw.broadcastable(batch), k, n), draw.broadcastable((*batch, m, n))
    return Case(
        with_gradients(partial(hilt.gemm, alpha=0.5, beta=2)),
        in_fp64(with_gradients(lambda a, b, c: 0.5 * a @ b + 2 * c), dtype),
        [draw.integers(*shape, dtype=dtype) for shape in shapes],
    )


def linear_case(draw, x, make_weight, n, input_format):
    activation, out_dtype = draw.choice((None, None, "relu", "gelu", "silu", "swiglu")), draw.float_dtype()
    rows = 2 * n if activation == "swiglu" else n
    if activation == "swiglu" and out_dtype == torch.float16:  # A product of two sums may overflow it.
        out_dtype = torch.bfloat16
    bias = draw.maybe(draw.integers(rows, dtype=draw.float_dtype()))
    residual = draw.maybe(draw.integers(*x.shape[:-1], n, dtype=draw.float_dtype()))
    options = {"input_format": input_format, "activation": activation, "out_dtype": out_dtype}
    is_exact = activation in (None, "relu") and input_format not in ("int8_row", "nvfp4")
    return Case(
        lambda x, weight, bias, residual: hilt.linear(x, weight, bias, residual=residual, **options),
        lambda x, weight, bias, residual: reference.linear(x, weight=weight, bias=bias, residual=residual, **options),
        [x, make_weight(rows), bias, residual],
        0 if is_exact else 2e-5,
    )


def quantized(draw, rows, cols):
    format, dtype = draw.choice(VARIANTS)
    return exact_quantized(format, rows, cols, "cpu", dtype)


@case
def plain_linear(draw, m, n, k):
    x = draw.integers(*draw.leading(), m, k, dtype=draw.float_dtype())
    return linear_case(draw, x, lambda rows: draw.integers(rows, k, dtype=x.dtype), n, None)


@case
def weight_only_linear(draw, m, n, k):
    x = draw.integers(*draw.leading(), m, k, dtype=draw.float_dtype())
    return linear_case(draw, x, lambda rows: quantized(draw, rows, k), n, None)


@case
def quantizing_linear(draw, m, n, k):
    x = draw.sevens(*draw.leading(), m, k, dtype=draw.float_dtype())
    return linear_case(draw, x, lambda rows: quantized(draw, rows, k), n, draw.choice(ALL_FORMATS))


@case
def quantized_linear(draw, m, n, k):
    return linear_case(draw, quantized(draw, m, k), lambda rows: quantized(draw, rows, k), n, None)


@case
def scaled_mm(draw, m, n, k):
    dtypes = (torch.int8, torch.int8) if draw.chance(0.3) else (draw.choice(FP8), draw.choice(FP8))
    matrices = draw.integers(m, k, dtype=dtypes[0]), draw.integers(k, n, dtype=dtypes[1])
    scales = (powers_of_two(*draw.choice((shape, (1,))), device="cpu") for shape in ((m, 1), (1, n)))
    calls = (partial(each.scaled_mm, out_dtype=dtype) for dtype in [draw.float_dtype()] for each in (hilt, reference))
    return Case(*calls, [*matrices, *scales, draw.maybe(draw.integers(n, dtype=draw.float_dtype()))])


@case
def gather_gemm_scatter(draw, m, n, k):
    dtype, transposes, beta = draw.float_dtype(), (draw.chance(), draw.chance()), draw.randint(0, 2)
    matrices, indices = [], []
    for shape, transposed in zip(((m, k), (k, n), (m, n)), (*transposes, False), strict=True):
        (count, cols), rows = shape[::-1] if transposed else shape, draw.randint(1, 200)
        indices.append(draw.maybe(torch.randint(rows, (count,), dtype=draw.choice((torch.int32, torch.int64)))))
        matrices.append(draw.integers(count if indices[-1] is None else rows, cols, dtype=dtype))
    names = ("a_index", "b_index", "out_index", "alpha", "beta", "transpose_a", "transpose_b")

    def updated(module, a, b, out, *indices):
        out = out.clone()
        module.gather_gemm_scatter(a, b, out, **dict(zip(names, (*indices, 0.5, beta, *transposes), strict=True)))
        return out

    return Case(partial(updated, hilt), partial(updated, reference), [*matrices, *indices])


@case
def rms_norm(draw, m, _, k):
    dtype, format = draw.float_dtype(), draw.choice((None, None, "fp8_row", "int8_row"))

    def call(x, weight):
        out = hilt.nn.RMSNorm(weight, format=format)(x)
        return hilt.dequantize(out, dtype) if format else out

    operands = [varied(*draw.leading(), m, k, dtype=dtype), draw.integers(k, dtype=dtype)]
    tolerance = {None: 1e-6, "fp8_row": 1 / 27, "int8_row": 1 / 126}[format]
    return Case(call, partial(reference.rms_norm, eps=1e-6), operands, tolerance)


@case
def quantized_module(draw, m, n, k):
    dtype, weight = draw.float_dtype(), quantized(draw, n, k)
    input_format = AUTOMATIC.get(weight.format)
    return Case(
        lambda x, weight, bias: hilt.nn.QuantizedLinear(weight, bias)(x),
        lambda x, weight, bias: reference.linear(x, input_format, weight, bias, None, None, dtype),
        [draw.sevens(*draw.leading(), m, k, dtype=dtype), weight, draw.maybe(draw.integers(n, dtype=dtype))],
    )


@case
def gated_mlp(draw, m, n, k):
    dtype, format = draw.float_dtype(), draw.choice(ALL_FORMATS)
    weights = [reference.quantize(torch.randn(shape) / 16, format) for shape in ((n, k), (n, k), (k, n))]
    x = torch.randn(*draw.leading(), m, k).to(dtype)
    return Case(
        lambda x, residual, *weights: hilt.nn.GatedMLP(*map(hilt.nn.QuantizedLinear, weights))(x, residual),
        lambda x, residual, *weights: reference.gated_mlp(x, AUTOMATIC.get(format), *weights, residual, dtype),
        [x, draw.maybe(torch.randn_like(x) / 8), *weights],
        (0.07 if format in AUTOMATIC else 0.02) * (3 if k < 16 else 1),  # A hidden value may round the other way.
    )


@case
def training_linear(draw, m, n, k):
    dtype, rows = draw.float_dtype(), (*draw.leading(), m)
    grad, x, weight, bias = (draw.sevens(*shape, dtype=dtype) for shape in ((*rows, n), (*rows, k), (n, k), (n,)))
    operands = [grad, x, weight, draw.maybe(bias)]
    return Case(with_gradients(hilt.training_linear), in_fp64(with_gradients(F.linear), dtype), operands)


def cloud(draw, count, channels, dtype, ndim):
    """Features, indices that may repeat, and the function that makes them a sparse tensor."""
    side = math.ceil((count * draw.choice((1, 4))) ** (1 / ndim))
    shape = [side + draw.randint(5, 7) for _ in range(ndim)]
    indices = random_voxels(count, shape)
    if count and draw.chance(0.3):
        indices = indices[torch.randint(count, (count,))]
    features = draw.integers(count, channels, dtype=dtype)
    return features, indices, partial(spconv.SparseConvTensor, spatial_shape=shape, batch_size=2)


def channels(size):
    return min(max(size, 1), 272) if size < 512 else size % 97 + 1


def sparse_case(layer, features, indices, make, tolerance=0):
    """The oracle is the layer on the CPU, which tests/spconv compares with dense PyTorch."""

    def call(layer, features, indices):
        with torch.enable_grad():
            features = features.detach().requires_grad_()
            out = layer(make(features, indices))
        rows, cols = (torch.arange(size, device=features.device) for size in out.features.shape)
        grad = (rows[:, None] + 3 * cols) % 7 - 3
        leaves = [features, *layer.parameters()]
        return out.features.detach(), torch.autograd.grad(
            out.features, leaves, grad.to(features.dtype), materialize_grads=True
        )

    return Case(call, call, [layer, features, indices], tolerance)


def window(draw, ndim):
    ranges = {"kernel_size": (1, 5 if ndim < 3 else 3 if ndim == 3 else 2), "stride": (1, 3), "padding": (0, 1)}
    return {key: [draw.randint(*limits) for _ in range(ndim)] for key, limits in ranges.items()}


@case
def sparse_conv(draw, m, n, k):
    ndim, dtype, groups = draw.choice((1, 2, 3, 3, 3, 4)), draw.choice(DTYPES), draw.choice((1, 1, 1, 1, 2))
    kind = draw.choice(("SubMConv", "SubMConv", "SparseConv", "SparseConvTranspose"))
    inputs, outputs, options = channels(k) * groups, channels(n) * groups, window(draw, ndim)
    if math.prod(options["kernel_size"]) == 1:
        options["padding"] = 0
    layer = getattr(spconv, f"{kind}{ndim}d")(inputs, outputs, **options, groups=groups, bias=draw.chance())
    return sparse_case(with_integers(layer, "cpu", dtype), *cloud(draw, m, inputs, dtype, ndim))


@case
def sparse_pool(draw, m, _, k):
    ndim, dtype, kind = draw.randint(1, 4), draw.choice(DTYPES), draw.choice(("Max", "Avg"))
    layer = getattr(spconv, f"Sparse{kind}Pool{ndim}d")(**window(draw, ndim))
    return sparse_case(layer, *cloud(draw, m, channels(k), dtype, ndim), 0 if kind == "Max" else torch.finfo(dtype).eps)


@case
def sparse_training_norm(draw, m, n, k):
    """Among few voxels, the gradients would be mostly rounding errors."""
    dtype, inputs, outputs = draw.float_dtype(), channels(k), channels(n)
    layers = spconv.SparseSequential(spconv.SubMConv3d(inputs, outputs, 3, bias=False), nn.BatchNorm1d(outputs))
    tolerance = 8 * max(torch.finfo(dtype).eps, 2e-5)
    drawn = sparse_case(layers.to(dtype), *cloud(draw, m and m + 50, inputs, dtype, 3), tolerance)

    def reference(layers, features, indices):
        """The gradient of PyTorch's 16-bit norm on the CPU is too coarse for an oracle."""
        wide = copy.deepcopy(layers)
        wide[1].float()
        return [each.to(dtype) for each in tree_leaves(drawn.call(wide, features, indices))]

    return Case(drawn.call, reference, drawn.operands, tolerance)


@case
def sparse_to_dense(draw, m, _, k):
    features, indices, make = cloud(draw, m, channels(k), draw.choice(DTYPES), draw.randint(1, 4))
    layers = spconv.ToDense(), spconv.SparseGlobalMaxPool(), spconv.SparseGlobalAvgPool()

    def call(features, indices):
        return [layer(make(features, indices)) for layer in layers]

    return Case(call, call, [features, indices], 1e-9)


class ResidualUNet(spconv.SparseModule):
    def __init__(self, outer, inner):
        super().__init__()
        self.body = spconv.SparseSequential(
            spconv.SparseConv3d(outer, inner, 2, 2, indice_key="down"),
            nn.BatchNorm1d(inner),
            nn.ReLU(),
            spconv.SparseInverseConv3d(inner, outer, 2, "down"),
        )
        self.conv, self.norm = spconv.SubMConv3d(outer, outer, 3, indice_key="fine"), nn.BatchNorm1d(outer)

    def forward(self, x):
        y = self.conv(self.body(x))
        return y.replace_feature(F.relu(self.norm(y.features) + x.features))


def network_case(draw, m, n, k, run):
    dtype = draw.float_dtype()
    net = with_statistics(ResidualUNet(channels(k), channels(n)), "cpu", dtype)
    features, indices, make = cloud(draw, m, channels(k), dtype, 3)
    wide = copy.deepcopy(net).double()
    return Case(
        lambda net, features, indices: run(net, make(features, indices)),
        lambda _, features, indices: wide(make(features.double(), indices)).features.to(dtype),
        [spconv.fuse(net), features, indices],
        4 * max(torch.finfo(dtype).eps, 1e-6),
    )


@case
def fused_network(draw, m, n, k):
    return network_case(draw, m, n, k, lambda net, x: net(x).features)


@case
def fixed_capacity_network(draw, m, n, k):
    capacity = spconv.Capacity(max(m + draw.choice((0, 1, 100)), 1))

    def padded(net, x):
        with capacity.fixed():
            return net(capacity.pad(x)).features[:m]

    return network_case(draw, m, n, k, padded)
