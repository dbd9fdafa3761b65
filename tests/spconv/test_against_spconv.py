"""The same state dict in spconv 2.3 and in hilt. spconv runs on the CPU."""

import hilt.spconv
import pytest
from hilt.spconv.utils import PointToVoxel
from sparse_helpers import as_grid, assert_all_same, sparse_input

import torch
from torch import nn

theirs = pytest.importorskip("spconv.pytorch")
pytestmark = pytest.mark.skipif(theirs is hilt.spconv, reason="spconv is hilt's own stand-in")


@pytest.fixture(autouse=True)
def one_thread():
    """spconv's CPU kernels share a variable among their threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def network(sp):
    shared = {"bias": False, "algo": sp.ConvAlgo.Native}
    return sp.SparseSequential(
        sp.SubMConv3d(5, 16, 5, padding=1, indice_key="stem", **shared),
        nn.BatchNorm1d(16),
        nn.ReLU(),
        sp.SubMConv3d(16, 24, 1),
        sp.SparseConv3d(24, 32, 3, 2, (0, 1, 1), indice_key="down", record_voxel_count=True, **shared),
        sp.SubMConv3d(32, 32, 3, dilation=2, **shared),
        sp.SparseInverseConv3d(32, 16, 3, "down", **shared),
        sp.SparseConv3d(16, 8, 1),
        sp.SparseConv3d(8, 12, 1, 2, **shared),
        sp.SparseConvTranspose3d(12, 8, 3, 2, 1, **shared),
        nn.ReLU(),
        sp.SparseMaxPool3d(2, 1, algo=sp.ConvAlgo.Native),
        sp.SparseConv3d(8, 8, (3, 1, 1), (2, 1, 1), **shared),
    ).eval()


@torch.no_grad()
def test_one_state_dict_gives_the_same_outputs(device):
    original, ours, x = network(theirs), network(hilt.spconv), sparse_input(5, "cpu", count=900, shape=(13, 16, 17))
    ours.load_state_dict(original.state_dict())
    expected = original(theirs.SparseConvTensor(x.features, x.indices, x.spatial_shape, 2))
    actual = ours.to(device)(
        hilt.spconv.SparseConvTensor(x.features.to(device), x.indices.to(device), x.spatial_shape, 2)
    )
    assert sorted(actual.indices.tolist()) == sorted(expected.indices.tolist())
    torch.testing.assert_close(actual.dense(False).cpu(), as_grid(expected.features, expected), rtol=1e-4, atol=1e-7)


def test_the_voxelizer_gives_the_same_voxels():
    arguments, points = ([0.05, 0.05, 0.1], [0, -4, -3, 7.04, 4, 1], 4, 3000, 3), torch.randn(20_000, 4)
    expected = pytest.importorskip("spconv.pytorch.utils").PointToVoxel(*arguments).generate_voxel_with_id(points)
    assert_all_same(PointToVoxel(*arguments).generate_voxel_with_id(points), expected)
