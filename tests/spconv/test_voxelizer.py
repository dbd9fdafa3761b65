"""From points to voxels."""

import pytest
from helpers import assert_same
from hilt.spconv.utils import PointToVoxel, gather_features_by_pc_voxel_id
from sparse_helpers import assert_all_same

import torch

GRID = ([0.5, 0.25, 1.0], [-2, -2, 0, 2, 2, 3])


def test_known_voxels(device):
    points = [
        [1.9, -2, 0.5, 1],
        [2, 0, 0, 2],
        [0, 0, 2.5, 3],
        [1.6, -1.9, 0, 4],
        [torch.nan, 0, 0, 5],
        [1.5, -2, 0, 6],
        [-1, 0, 0, 7],
    ]
    points, voxelizer = torch.tensor(points, device=device), PointToVoxel(*GRID, 4, 2, 2, device)
    contents, coordinates, counts, numbers = voxelizer.generate_voxel_with_id(points)
    assert contents[..., 3].tolist() == [[1, 4], [3, 0]]
    assert coordinates.tolist() == [[0, 0, 7], [2, 8, 4]]
    assert (counts.tolist(), numbers.tolist()) == ([2, 1], [0, -1, 1, 0, -1, 0, -1])
    assert voxelizer(points, empty_mean=True)[0][..., 3].tolist() == [[1, 4], [3, 3]]
    assert gather_features_by_pc_voxel_id(counts, numbers, 9).tolist() == [2, 9, 1, 2, 9, 2, 9]


@pytest.mark.parametrize("count", [0, 1, 5000, 70_001])
@pytest.mark.parametrize("empty_mean", [False, True])
def test_the_native_voxelizer_and_the_gpu_match_the_definition(count, empty_mean, device):
    points, grid = torch.randn(5, count).t() * 2, ([0.3, 0.7, 0.1], GRID[1])
    expected = PointToVoxel(*grid, 5, 700, 3)._in_steps(points, empty_mean)
    actual = PointToVoxel(*grid, 5, 700, 3, device).generate_voxel_with_id(points.to(device), empty_mean=empty_mean)
    assert_all_same(actual, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize(("dims", "size"), [(1, 0.01), (2, 2.0), (3, 1e-4), (4, 0.25)])
def test_any_grid_and_dtype(dims, size, dtype, device):
    points, grid = torch.randn(9000, 4).to(dtype).repeat(2, 1), ([size] * dims, [-2] * dims + [2] * dims)
    expected = PointToVoxel(*grid, 4, 10**6, 33)._in_steps(points, False)
    assert expected[2].sum() == expected[3][expected[3] >= 0].bincount().clamp(max=33).sum() > 0
    assert_all_same(PointToVoxel(*grid, 4, 10**6, 33, device).generate_voxel_with_id(points.to(device)), expected)


def test_opcheck(device):
    points, grid = torch.rand(50, 4, device=device), torch.tensor([[0, 0.5, 2]] * 3, dtype=torch.float64)
    torch.library.opcheck(torch.ops.hilt.number_voxels, (points, grid, 5))
    numbers, _ = torch.ops.hilt.number_voxels(points, grid, 2)
    torch.library.opcheck(torch.ops.hilt.fill_voxels, (points.new_zeros(2, 3, 4), points, grid, numbers))


def test_in_forked_workers():
    voxelizer, clouds = PointToVoxel(*GRID, 4, 500, 5), list(torch.randn(3, 50_000, 4))
    expected = [voxelizer(cloud)[0] for cloud in clouds]
    loader = torch.utils.data.DataLoader(
        clouds, None, num_workers=2, collate_fn=voxelizer, multiprocessing_context="fork", timeout=60
    )
    for (contents, _, _), wanted in zip(loader, expected, strict=True):
        assert_same(contents, wanted)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1, 1], GRID[1], 4, 9, 9), "vsize_xyz is"),
        ((GRID[0], [2, 2, 3, -2, -2, 0], 4, 9, 9), "3 lower and then 3 upper bounds"),
        ((*GRID, 2, 9, 9), "num_point_features is 2"),
        ((*GRID, 5, 9, 9), r"pc has shape \[6, 4\], but must be \[N, 5\]"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        PointToVoxel(*arguments)(torch.zeros(6, 4))
