"""Convolutions against dense ones, exactly, on small integers."""

import copy

import hilt.spconv as spconv
import pytest
from helpers import LAYOUTS, assert_same, integers
from sparse_helpers import (
    DTYPES,
    as_grid,
    assert_all_same,
    assert_matches_dense,
    at,
    dense_conv,
    output_and_gradients,
    random_voxels,
    sparse_input,
    with_integers,
)
from torch.nn import functional as F

import torch

SHAPES = {1: (400,), 2: (19, 22), 3: (7, 8, 9), 4: (4, 5, 5, 6)}
WINDOWS = [
    ("SubMConv", 1, {"kernel_size": 5}),
    ("SubMConv", 2, {"kernel_size": (3, 7), "dilation": (2, 1)}),
    ("SubMConv", 3, {"kernel_size": 3}),
    ("SubMConv", 3, {"kernel_size": 5, "padding": 1, "stride": 2}),
    ("SubMConv", 3, {"kernel_size": (2, 4, 3)}),
    ("SubMConv", 4, {"kernel_size": 3}),
    ("SparseConv", 1, {"kernel_size": 4, "stride": 3, "padding": 2}),
    ("SparseConv", 2, {"kernel_size": 3, "stride": 2, "dilation": 2, "padding": 1}),
    ("SparseConv", 3, {"kernel_size": 2, "stride": 2}),
    ("SparseConv", 3, {"kernel_size": 3, "stride": 2, "padding": (0, 1, 1)}),
    ("SparseConv", 3, {"kernel_size": (3, 1, 1), "stride": (2, 1, 1)}),
    ("SparseConv", 3, {"kernel_size": 1, "stride": 2}),
    ("SparseConv", 3, {"kernel_size": 3, "padding": 2}),
    ("SparseConv", 4, {"kernel_size": (2, 3, 3, 2), "stride": 2, "padding": 1}),
    ("SparseConvTranspose", 1, {"kernel_size": 3, "stride": 4, "dilation": 2}),
    ("SparseConvTranspose", 2, {"kernel_size": 4, "stride": 2, "padding": 1, "output_padding": 1}),
    ("SparseConvTranspose", 3, {"kernel_size": 3, "stride": 2, "padding": 1}),
    ("SparseConvTranspose", 4, {"kernel_size": 2, "stride": 2}),
]


@pytest.mark.parametrize(("kind", "ndim", "options"), WINDOWS)
def test_every_kind_of_window(kind, ndim, options, device):
    layer = with_integers(getattr(spconv, f"{kind}{ndim}d")(8, 24, **options), device, torch.float16)
    x = sparse_input(8, device, torch.float16, 150, SHAPES[ndim])
    y = assert_matches_dense(layer, x)
    if layer.subm:
        assert y.indices is x.indices
        return
    ones = torch.ones(1, *layer.kernel_size, 1, device=device)
    reached = dense_conv(
        as_grid(ones.view(-1, 1)[:1].expand(150, 1), x), ones, layer.window, y.spatial_shape, layer.transposed
    )
    assert sorted(y.indices.tolist()) == reached[..., 0].nonzero().tolist()


@pytest.mark.parametrize("transposed", [False, True])
def test_the_dense_oracle_is_pytorchs_convolution(transposed):
    options = {"stride": (2, 1, 3), "padding": (1, 0, 2), "dilation": 1 if transposed else (1, 2, 1)}
    layer = (spconv.SparseConvTranspose3d if transposed else spconv.SparseConv3d)(4, 6, 3, bias=False, **options)
    x, weight = sparse_input(4, "cpu"), with_integers(layer, "cpu").weight.movedim(-1, 1)
    expected = (
        F.conv_transpose3d(x.dense(), weight.transpose(0, 1), **options)
        if transposed
        else F.conv3d(x.dense(), weight, **options)
    )
    assert_same(assert_matches_dense(layer, x).dense(), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", [(3, 16), (5, 7), (16, 16), (32, 64), (96, 96), (100, 257), (264, 128)])
def test_any_count_of_channels(channels, dtype, device):
    assert_matches_dense(
        with_integers(spconv.SubMConv3d(*channels, 3), device, dtype), sparse_input(channels[0], device, dtype)
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("inputs", "outputs", "groups"), [(40, 40, 40), (6, 18, 6), (12, 8, 4), (64, 96, 2), (60, 51, 3)]
)
def test_grouped_and_depthwise(inputs, outputs, groups, dtype, device):
    x = sparse_input(inputs, device, dtype)
    for layer in (
        spconv.SubMConv3d(inputs, outputs, 3, groups=groups),
        spconv.SparseConv3d(inputs, outputs, 1, groups=groups),
    ):
        assert_matches_dense(with_integers(layer, device, dtype), x)


@pytest.mark.parametrize(
    "down", [spconv.SparseConv3d(8, 8, 3, 2, 1, indice_key="down"), spconv.SparseMaxPool3d(3, 2, indice_key="down")]
)
def test_an_inverse_layer_restores_the_voxels(down, device):
    x = sparse_input(8, device)
    coarse = copy.deepcopy(down).to(device)(x)
    coarse = coarse.replace_feature(integers(len(coarse.indices), 8, device=device).requires_grad_())
    y = assert_matches_dense(
        with_integers(spconv.SparseInverseConv3d(8, 16, 3, "down"), device), coarse, down.window, True
    )
    assert y.indices is x.indices
    assert y.spatial_shape == x.spatial_shape


@pytest.mark.parametrize("kind", [spconv.SubMConv3d, spconv.SparseConv3d])
def test_a_pointwise_layer_reads_its_weight_as_inputs_by_outputs(kind, device):
    layer, x = with_integers(kind(6, 10, 1), device), sparse_input(6, device)
    assert layer.weight.shape == (10, 1, 1, 1, 6)
    assert_same(layer(x).features, x.features @ layer.weight.view(6, 10) + layer.bias)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(layout, device):
    layer, x = (
        with_integers(spconv.SubMConv3d(32, 32, 3), device, torch.float16),
        sparse_input(32, device, torch.float16),
    )
    expected = output_and_gradients(layer, x)
    layer.weight.data = LAYOUTS[layout](layer.weight.data.flatten(1)).unflatten(1, (3, 3, 3, 32))
    features = LAYOUTS[layout](x.features.detach()).requires_grad_()
    moved = spconv.SparseConvTensor(features, LAYOUTS[layout](x.indices), x.spatial_shape, 2)
    assert_all_same(output_and_gradients(layer, moved), expected)


@pytest.mark.parametrize("count", [0, 1, 31, 33, 129])
def test_few_voxels(count, device):
    x = sparse_input(64, device, torch.bfloat16, count)
    for layer in (
        spconv.SubMConv3d(64, 16, 3),
        spconv.SparseConv3d(64, 64, 2, 3),
        spconv.SparseConvTranspose3d(64, 8, 2, 2),
    ):
        assert_matches_dense(with_integers(layer, device, torch.bfloat16), x)


def by_definition(x, weight, out_indices, window, inverse=False):
    """One row at a time: the lowest row stands for a cell, and a submanifold centre tap reads its own row."""
    lowest = {tuple(cell): row for row, cell in reversed(list(enumerate(x.indices.tolist())))}
    rows = []
    for row, (sample, *cell) in enumerate(out_indices.tolist()):
        terms = [weight.new_zeros(len(weight))]
        for tap in torch.cartesian_prod(*map(torch.arange, window.kernel)).tolist():
            axes = zip(cell, tap, window.stride, window.padding, strict=True)
            source = lowest.get((sample, *((c + p - t) / s if inverse else c * s - p + t for c, t, s, p in axes)))
            if window.kind == "submanifold" and tap == [size // 2 for size in window.kernel]:
                source = row
            if source is not None:
                terms.append(weight[(slice(None), *tap)] @ x.features[source])
        rows.append(sum(terms))
    return torch.stack(rows)


@pytest.mark.parametrize("kind", ["odd", "even", "strided", "inverse"])
def test_duplicate_voxels(kind, device):
    x = sparse_input(4, device, shape=(5, 5), indices=random_voxels(30, (5, 5))[torch.randint(30, (70,))])
    layer = spconv.SubMConv2d(4, 4, 3 if kind == "odd" else 2, bias=False)
    if kind in ("strided", "inverse"):
        layer = spconv.SparseConv2d(4, 4, 3, 2, 1, bias=False, indice_key="down")
    window = with_integers(layer, device).window
    if kind == "inverse":
        x, layer = layer(x), with_integers(spconv.SparseInverseConv2d(4, 4, 3, "down", bias=False), device)
    y = layer(x)
    expected = by_definition(x, layer.weight, y.indices, window, kind == "inverse")
    grad = integers(*expected.shape, device=device)
    assert_same(y.features, expected)
    assert_all_same(*(torch.autograd.grad(out, [x.features, layer.weight], grad) for out in (y.features, expected)))


def test_gradcheck(device):
    net = spconv.SparseSequential(
        spconv.SubMConv2d(2, 2, 3, groups=2),
        spconv.SparseConv2d(2, 3, 3, 2, 1, indice_key="down"),
        spconv.SparseInverseConv2d(3, 2, 3, "down"),
        spconv.SparseAvgPool2d(2),
    ).to(device, torch.float64)
    x = sparse_input(2, device, torch.float64, 10, (4, 4))
    assert torch.autograd.gradcheck(
        lambda features, *_: net(x.replace_feature(features)).features, [x.features, *net.parameters()]
    )


@pytest.mark.parametrize(("frozen", "absent"), [("weight", "sparse_conv_filter_gradient"), ("features", "sparse_conv")])
def test_gradients_that_nobody_asked_for_are_not_computed(frozen, absent):
    layer, x = spconv.SubMConv3d(4, 4, 3), sparse_input(4, "cpu")
    {"weight": layer.weight, "features": x.features}[frozen].requires_grad_(False)
    loss = layer(x).features.sum()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        loss.backward()
    ran = {event.name for event in profile.events() if event.name.startswith("hilt::sparse")}
    assert ran == {"hilt::sparse_conv", "hilt::sparse_conv_filter_gradient"} - {f"hilt::{absent}"}


def test_a_second_derivative_is_refused(device):
    x = sparse_input(4, device)
    loss = spconv.SubMConv3d(4, 4, 3).to(device)(x).features.sum()
    with pytest.raises(RuntimeError, match="second derivatives"):
        torch.autograd.grad(loss, x.features, create_graph=True)


@pytest.mark.parametrize("changed", ["input", "output"])
def test_a_stale_map_is_refused_in_inference_mode(device, changed):
    layer = spconv.SubMConv3d(4, 4, 3, indice_key="a").to(device)
    with torch.inference_mode():
        x = sparse_input(4, device)
        y = layer(x)
        y.indices = x.indices if changed == "input" else y.indices
        layer(y)
        y.indices.copy_(y.indices.flip(0))
        with pytest.raises(ValueError, match="indice_key"):
            layer(y)


@torch.no_grad()
def test_a_deep_copy_keeps_its_maps(device):
    layer = spconv.SubMConv3d(4, 4, 3, indice_key="a").to(device)
    y = layer(sparse_input(4, device))
    assert torch.equal(layer(copy.deepcopy(y)).features, layer(y).features)


def test_a_checkpoint_may_lack_the_voxel_count():
    saved, layer = spconv.SparseConv3d(4, 4, 3), spconv.SparseConv3d(4, 4, 3, record_voxel_count=True)
    layer.load_state_dict(saved.state_dict())
    assert torch.equal(layer.weight, saved.weight)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kernel", [1, 3])
def test_autocast_in_training_and_in_eval(kernel, dtype, device):
    layer, x = with_integers(spconv.SubMConv3d(16, 32, kernel), device), sparse_input(16, device)
    expected = layer(x).features.to(dtype)
    for training in (True, False):
        with torch.autocast(device, dtype), torch.set_grad_enabled(training):
            out = layer.train(training)(x).features
        assert_same(out, expected)
        if training:
            out.sum().backward()
    assert layer.weight.grad.dtype == x.features.grad.dtype == torch.float32


@pytest.mark.parametrize("dtype", DTYPES[:3])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_bad_value_reaches_its_neighbours_and_no_other_row(value, dtype, device):
    layer, x = spconv.SubMConv3d(40, 16, 3).to(device, dtype), sparse_input(40, device, dtype)
    x.features.data[5, 39] = value
    near = ((x.indices - x.indices[5]).abs() <= torch.tensor([0, 1, 1, 1], device=device)).all(1)
    assert_same(layer(x).features.isfinite(), ~near[:, None].expand(-1, 16))


@pytest.mark.parametrize("dtype", DTYPES[:3])
def test_error_on_random_data_is_at_most_twice_pytorchs(dtype, device):
    layer, x = spconv.SubMConv3d(128, 128, 3, bias=False).to(device, dtype), sparse_input(128, device, count=900)
    x = x.replace_feature(torch.randn_like(x.features, dtype=dtype).abs().requires_grad_())
    padded = F.pad(as_grid(x.features.detach(), x), (0, 0, 1, 1, 1, 1, 1, 1))
    patches = at(padded.unfold(1, 3, 1).unfold(2, 3, 1).unfold(3, 3, 1), x.indices).movedim(1, -1).flatten(1)
    out, _, grad_weight = output_and_gradients(layer, x)
    for got, left, right in [(out, patches, layer.weight.flatten(1).t()), (grad_weight.flatten(1), out.t(), patches)]:
        exact = left.double() @ right.double()
        ours, theirs = ((result - exact).norm(dim=1) for result in (got, left @ right))
        assert (ours <= 2 * theirs.maximum(theirs.mean())).all()


@pytest.mark.gpu
def test_tf32_only_where_pytorch_allows_it(monkeypatch):
    layer, x = spconv.SubMConv3d(32, 32, 3, bias=False).cuda(), sparse_input(32, "cuda")
    precise = output_and_gradients(layer, x)
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    for fast, exact in zip(output_and_gradients(layer, x), precise, strict=True):
        assert 1e-5 < (fast - exact).norm() / exact.norm() < 2e-3
