"""Maps on the GPU against the reference, and what every device refuses."""

import hilt.spconv as spconv
import pytest
from helpers import assert_same
from hilt.bench.clouds import simulated_sweep, voxelize
from sparse_helpers import assert_all_same, output_and_gradients, random_voxels, sparse_input, with_integers

import torch


def net():
    return spconv.SparseSequential(
        spconv.SubMConv3d(2, 2, 3),
        spconv.SparseConv3d(2, 2, 3, 2, 1, indice_key="down"),
        spconv.SparseInverseConv3d(2, 2, 3, "down"),
    )


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("count", "cells", "side"), [(5000, 30, 30), (100_000, 20, 20), (270_000, 80, 80), (9000, 30, 1 << 20)]
)
def test_the_gpu_agrees_with_the_cpu(count, cells, side):
    """With duplicates, with several sorted segments, and with more cells than a 32-bit key can tell apart."""
    indices = torch.cat([torch.randint(2, (count, 1)), side - 1 - torch.randint(cells, (count, 3))], 1).int()
    layers, x = (
        with_integers(net(), "cpu", torch.float64),
        sparse_input(2, "cpu", torch.float64, shape=(side,) * 3, indices=indices),
    )
    expected, coarse = output_and_gradients(layers, x)[:2], layers[1](x).indices
    x = spconv.SparseConvTensor(x.features.cuda(), indices.cuda(), x.spatial_shape, 2)
    assert_all_same(output_and_gradients(layers.cuda(), x)[:2], expected)
    assert_same(layers[1](x).indices, coarse)


@pytest.mark.gpu
def test_rows_are_ordered_so_that_a_granule_wastes_little():
    indices, shape = voxelize(simulated_sweep(), 0.1, 1)
    x = spconv.SparseConvTensor(torch.zeros(len(indices), 1).cuda(), indices.cuda(), shape, 1)
    table = spconv.SubMConv3d(1, 1, 3, indice_key="k").cuda()(x).indice_dict["k"].table
    masks = table.entries[-((len(indices) + 31) // 32) :].tolist()
    assert 32 * sum(mask.bit_count() for mask in masks) < 1.5 * table.pairs()[:, 0, 0].sum()


@pytest.mark.gpu
def test_cells_with_equal_keys_stay_apart():
    # In a grid this large, two steps along the first axis add this much to the 32-bit key.
    indices = torch.tensor([[0, 2, 0], [0, 0, 2 * 0x9E3779B1 % 2**32]], dtype=torch.int32)
    x = sparse_input(2, "cuda", shape=(1 << 20, (1 << 30) - 9), indices=indices)
    assert len(spconv.SparseMaxPool2d(1)(x).indices) == len(indices)


@pytest.mark.parametrize("layer", [spconv.SubMConv3d, spconv.SparseConv3d, spconv.SparseConvTranspose3d])
@pytest.mark.parametrize(("column", "value"), [(0, 2), (0, -1), (1, 7), (3, 9), (2, -1), (2, 2**31 - 1)])
def test_a_voxel_outside_the_grid_is_named(layer, column, value, device):
    x, conv = sparse_input(4, device), layer(4, 4, 3).to(device)
    x.indices[17, column] = value
    for use in (conv, spconv.ToDense(), spconv.SparseGlobalAvgPool()):
        with pytest.raises(ValueError, match=r"indices\[17\] is .* within batch_size 2 and spatial_shape \[7, 8, 9\]"):
            use(x)
    assert conv(sparse_input(4, device)).features.isfinite().all()


def test_a_key_shares_one_map_and_leaves_the_input_alone(device):
    x, conv = sparse_input(4, device), spconv.SubMConv3d(4, 4, 3, indice_key="k").to(device)
    y = conv(x)
    equal = spconv.SparseConvTensor(x.features, x.indices.clone(), x.spatial_shape, 2, indice_dict=y.indice_dict)
    assert not x.indice_dict
    assert conv(equal).indice_dict["k"] is y.indice_dict["k"]
    assert_same(conv(equal).features, y.features)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (
            lambda: spconv.SubMConv3d(4, 4, 5, indice_key="k"),
            r"'k' belongs to a submanifold layer \(kernel \[3, 3, 3\]",
        ),
        (lambda: spconv.SubMConv3d(4, 4, 3, dilation=2, indice_key="k"), r"but this is a .* dilation \[2, 2, 2\]"),
        (lambda: spconv.SparseConv3d(4, 4, 3, indice_key="k"), "but this is a strided layer"),
        (lambda: spconv.SparseInverseConv3d(4, 4, 3, "k"), "must be that of an earlier strided layer"),
        (lambda: spconv.SubMConv3d(5, 4, 3), r"features has shape \[300, 4\], but must be \[voxels, 5\]"),
        (lambda: spconv.SubMConv2d(4, 4, 3), "must have this layer's 2 dimensions"),
        (lambda: spconv.SparseConv3d(4, 4, 8), r"turns spatial_shape \[7, 8, 9\] into \[0, 1, 2\]"),
        (lambda: spconv.SparseConv3d(4, 4, (3, 3)), r"kernel_size is \(3, 3\), but must be one or 3 whole numbers"),
        (lambda: spconv.SparseConv3d(4, 4, 3, 0), "stride is 0"),
        (lambda: spconv.SparseConv3d(4, 6, 3, groups=4), "groups is 4, but must divide"),
    ],
)
def test_a_layer_that_does_not_fit_is_refused(layer, message, device):
    y = spconv.SubMConv3d(4, 4, 3, indice_key="k").to(device)(sparse_input(4, device))
    with pytest.raises(ValueError, match=message):
        layer().to(device)(y)


def test_a_key_is_refused_for_other_voxels(device):
    conv = spconv.SubMConv3d(4, 4, 3, indice_key="k").to(device)
    y, other = conv(sparse_input(4, device)), sparse_input(4, device)
    other.indice_dict = y.indice_dict
    with pytest.raises(ValueError, match="but the input has 300 other voxels"):
        conv(other)
    y.indices[:, 1:] //= 2
    with pytest.raises(ValueError, match="changed in place"):
        conv(y)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_indices_that_change_in_place_are_checked_again(mode, device):
    with mode():
        y = spconv.SparseMaxPool3d(2)(sparse_input(4, device))
        y.indices[:, 1:] *= 9
        with pytest.raises(ValueError, match="must lie within"):
            spconv.SparseMaxPool3d(2)(y)


def test_tensors_that_do_not_fit_are_refused(device):
    x, conv = sparse_input(4, device), spconv.SubMConv3d(4, 4, 3).to(device)
    with pytest.raises(TypeError, match=r"indices's dtype is torch\.int64"):
        spconv.SparseConvTensor(x.features, random_voxels(300, (7, 8, 9)).long(), x.spatial_shape, 2)
    with pytest.raises(TypeError, match=r"features are torch\.float16, but must be torch\.float32"):
        conv(x.replace_feature(x.features.half()))
    with pytest.raises(ValueError, match="a row for each row of indices"):
        conv(x.replace_feature(x.features[1:]))
    if device == "cuda":
        with pytest.raises(ValueError, match="weight is on cpu, but must be on cuda:0"):
            conv.cpu()(x)
