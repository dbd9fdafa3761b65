"""The sparse tensor, pooling, containers and tables."""

import copy
import pickle
from collections import OrderedDict

import hilt.spconv as spconv
import pytest
from helpers import assert_same, integers
from sparse_helpers import DTYPES, as_grid, at, random_voxels, sparse_input, with_integers
from torch.nn import functional as F

import torch
from torch import nn


def test_conversions(device):
    x = sparse_input(3, device)
    x = x.replace_feature(x.features.abs() + 1)
    grid = as_grid(x.features, x)
    assert_same(x.dense(), grid.movedim(-1, 1))
    assert_same(x.to_sparse_coo().to_dense(), grid)
    assert_same(spconv.SparseConvTensor.from_dense(grid).dense(False), grid)
    restored = spconv.SparseConvTensor.from_sparse_coo(x.to_sparse_coo()).dense(False)
    assert_same(restored, grid)
    assert_same(torch.autograd.grad(restored, x.features, grid)[0], x.features)


def test_the_lowest_duplicate_stands_for_its_cell(device):
    x = sparse_input(3, device, indices=random_voxels(5, (7, 8, 9)).repeat(40, 1))
    assert_same(at(x.dense(False), x.indices[:5]), x.features[:5])
    for out in (x.dense(), spconv.SparseMaxPool3d(1)(x).features, spconv.SparseAvgPool3d(1)(x).features):
        assert torch.autograd.grad(out.sum(), x.features)[0][:, 0].tolist() == [1] * 5 + [0] * 195


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("window", [(2, 2, 0), (3, 2, 1), (4, 1, 2)])
def test_pooling_counts_only_occupied_cells(window, average, dtype, device):
    x = sparse_input(5, device, dtype)
    y = (spconv.SparseAvgPool3d if average else spconv.SparseMaxPool3d)(*window)(x)
    features = x.features.detach().double().requires_grad_()
    grid, occupied = (as_grid(each, x).movedim(-1, 1) for each in (features, torch.ones_like(features)))
    if average:
        pooled = F.avg_pool3d(grid, *window) / F.avg_pool3d(occupied, *window).clamp(min=1e-9)
    else:
        pooled = F.max_pool3d(grid.where(occupied > 0, -torch.inf), *window)
    expected, grad = at(pooled.movedim(1, -1), y.indices), integers(*y.features.shape, device=device, dtype=dtype)
    torch.testing.assert_close(y.features, expected.to(dtype))
    wanted = torch.autograd.grad(expected, features, grad.double())[0]
    torch.testing.assert_close(torch.autograd.grad(y.features, x.features, grad)[0], wanted.to(dtype))


@pytest.mark.parametrize("count", [20, 900])
def test_dense_and_its_gradient_on_an_empty_and_a_crowded_grid(count, device):
    x = sparse_input(3, device, count=count)
    grid = x.dense()
    assert grid.is_contiguous()
    assert_same(grid.movedim(1, -1), x.to_sparse_coo().to_dense())
    assert_same(torch.autograd.grad(grid, x.features, 2 * grid.detach())[0], 2 * x.features.detach())


def test_pooling_keeps_nan(device):
    x = sparse_input(1, device, count=1008)
    x.features.data[x.indices.sum(1) == 1] = torch.nan
    assert spconv.SparseMaxPool3d(2)(x).dense()[:, 0, 0, 0, 0].isnan().all()
    assert spconv.SparseGlobalMaxPool()(x).isnan().all()


@pytest.mark.parametrize(
    ("layer", "reduce"), [(spconv.SparseGlobalMaxPool, torch.amax), (spconv.SparseGlobalAvgPool, torch.mean)]
)
def test_global_pooling(layer, reduce, device):
    x = sparse_input(5, device, count=900)
    x = spconv.SparseConvTensor(x.features - 3, x.indices, x.spatial_shape, 3)
    rows = [reduce(x.features[x.indices[:, 0] == sample], 0) for sample in range(2)]
    out, expected = layer()(x), torch.stack([*rows, torch.zeros_like(rows[0])])
    torch.testing.assert_close(out, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), x.features) for each in (out, expected)))


@pytest.mark.parametrize("layer", [spconv.SparseGlobalMaxPool, spconv.SparseGlobalAvgPool])
@pytest.mark.parametrize(("channels", "batch_size", "ordered"), [(3, 1, True), (72, 7, True), (16, 600, False)])
def test_global_pooling_of_many_rows(channels, batch_size, ordered, layer, device):
    samples, features = torch.randint(batch_size, (30_011,)), torch.randn(30_011, channels)
    indices = torch.stack([samples.sort()[0] if ordered else samples, torch.arange(len(samples))], 1).int()
    reduce = torch.mean if layer is spconv.SparseGlobalAvgPool else torch.amax
    expected = torch.stack([reduce(features[indices[:, 0] == sample], 0) for sample in range(batch_size)])
    x = spconv.SparseConvTensor(features.to(device), indices.to(device), [len(samples)], batch_size)
    torch.testing.assert_close(layer()(x).cpu(), expected)


@pytest.mark.parametrize("layer", [spconv.SparseGlobalMaxPool, spconv.SparseGlobalAvgPool])
def test_global_pooling_compiles_and_passes_opcheck(layer, device):
    torch.compiler.reset()
    x, pool = sparse_input(5, device, count=90), layer()
    outputs = pool(x), torch.compile(pool, fullgraph=True, dynamic=True, backend="aot_eager")(x)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), x.features) for each in outputs))
    torch.library.opcheck(torch.ops.hilt.sparse_global_pool, (x.features.detach(), x.indices[:, 0], 2, pool.average))


def test_sequential_names_its_modules_and_skips_plain_ones_without_voxels(device):
    net = spconv.SparseSequential(OrderedDict(conv=spconv.SubMConv3d(4, 6, 3)), norm=nn.BatchNorm1d(6))
    net.add(spconv.ToDense())
    assert [name for name, _ in net.named_children()] == ["conv", "norm", "2"]
    net = pickle.loads(pickle.dumps(net)).to(device)
    assert not net(sparse_input(4, device, count=0)).any()
    assert net[-2].num_batches_tracked == 0


def block(channels, groups=1):
    norm = nn.BatchNorm1d(channels, eps=0.01)
    for values in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
        values.uniform_(0.5, 2)
    return spconv.SparseSequential(spconv.SubMConv3d(32, channels, 3, groups=groups), norm, nn.ReLU()).eval()


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize(("channels", "groups"), [(32, 1), (200, 1), (7, 1), (64, 2), (32, 32)])
def test_fused_normalization_matches_the_separate_modules(channels, groups, dtype, device):
    net, x = block(channels, groups).to(device, dtype), sparse_input(32, device, dtype)
    x.features.data[0, 0] = torch.nan
    expected = copy.deepcopy(net).double()(x.replace_feature(x.features.double())).features
    with torch.no_grad():
        torch.testing.assert_close(net(x).features, expected.to(dtype), equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES[:3])
@pytest.mark.parametrize(
    ("channels", "count", "relu"), [(8, 2, True), (16, 20_000, True), (96, 9001, False), (2048, 77, True)]
)
def test_fused_normalization_in_training_matches_the_separate_modules(channels, count, relu, dtype, device):
    net, x = block(channels).train().to(device), sparse_input(32, device, dtype, count, (30, 30, 30))
    with_integers(net[0], device, dtype).weight.data[..., 2:] = 0
    net[0].bias.data += 40  # A mean that is large beside the deviation.
    net = spconv.SparseSequential(*list(net)[: 2 + relu])
    separate, grad = copy.deepcopy(net).double(), torch.randn(count, channels, device=device).to(dtype)
    features = x.features.detach().double().requires_grad_()
    out, expected = net(x).features, separate(x.replace_feature(features)).features
    assert out.grad_fn.name() == "_ConvolutionBackward"
    ours = [out, *net.buffers(), *torch.autograd.grad(out, [x.features, net[0].weight, *net[1].parameters()], grad)]
    wanted = torch.autograd.grad(expected, [features, separate[0].weight, *separate[1].parameters()], grad.double())
    for got, exact in zip(ours, [expected, *separate.buffers(), *wanted], strict=True):
        tolerance = 2e-4 if got.dtype == torch.float32 else 2 * torch.finfo(dtype).eps
        torch.testing.assert_close(
            got.double(), exact.double(), rtol=0, atol=tolerance * max(1, exact.abs().max().item())
        )


def test_fused_normalization_in_training_with_few_voxels_or_bad_values(device):
    net, x = block(8).train().to(device), sparse_input(32, device)
    assert net(sparse_input(32, device, count=0)).features.shape == (0, 8)
    with pytest.raises(ValueError, match="one voxel"):
        net(sparse_input(32, device, count=1))
    assert net[1].num_batches_tracked == 0
    assert net(x.replace_feature(x.features * 0)).features.isfinite().all()
    misaligned = torch.ones(300 * 8 + 1, device=device)[1:].view(300, 8)
    assert_same(
        *(torch.autograd.grad(net(x).features, x.features, grad)[0] for grad in (misaligned, misaligned.clone()))
    )
    x.features.data[7, 7] = torch.inf
    assert net(x).features.isnan().all()


@pytest.mark.parametrize("place", range(3))
def test_hooks_see_every_module(place):
    net, seen = block(8), []
    net[place].register_forward_hook(lambda module, *_: seen.append(module))
    with torch.no_grad():
        net(sparse_input(32, "cpu"))
    assert seen == [net[place]]


def test_tables(device):
    x, other = sparse_input(3, device), sparse_input(3, device, count=200)
    branches = spconv.ConcatTable().add(spconv.Identity()).add(spconv.SparseReLU())
    assert_same(spconv.SparseSequential(branches, spconv.AddTable())(x).features, x.features + x.features.relu())
    assert_same(spconv.JoinTable()(branches(x)).features, torch.cat([x.features, x.features.relu()], 1))
    assert_same(spconv.AddTableMisaligned()([other, x]).dense(), x.dense() + other.dense())
    assert spconv.functional.sparse_add(x.select_by_index(x.indices[:, 0] == 1), x).indices is x.indices
    with pytest.raises(ValueError, match="indices differ"):
        spconv.AddTable()([x, other])


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("pool", [spconv.SparseGlobalMaxPool, spconv.SparseGlobalAvgPool])
def test_an_exported_global_pool_keeps_its_gradient(pool, strict):
    class Pooled(pool):
        def forward(self, features, indices):
            return super().forward(spconv.SparseConvTensor(features, indices, [4, 4, 4], 2))

    indices = torch.tensor([[0, 0, 0, 0], [0, 1, 1, 1], [1, 1, 1, 1], [1, 2, 1, 1]], dtype=torch.int32)
    features = torch.randn(4, 2, requires_grad=True)
    exported = torch.export.export(Pooled(), (features.detach(), indices), strict=strict).module()
    ours, eager = (torch.autograd.grad(each(features, indices).sum(), features)[0] for each in (exported, Pooled()))
    assert torch.equal(ours, eager) and ours.sum() == 4
