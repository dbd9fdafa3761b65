"""Voxelization in plain PyTorch. `grid` is fp64 on the CPU, and holds each axis's origin, voxel size and extent."""

import torch
from torch import Tensor

from .sparse import keys_of, lowest_places


def cells_of(points: Tensor, grid: Tensor) -> Tensor:
    origin, size, _ = grid.to(points).unbind(1)
    return ((points[:, : len(grid)] - origin) / size).nan_to_num(-1).clamp(-1, 1 << 30).floor().int()


def number_voxels(points: Tensor, grid: Tensor, max_voxels: int) -> tuple[Tensor, Tensor]:
    """Each point's voxel, in order of first points, or -1. Also the count of occupied cells."""
    keys = keys_of(cells_of(points, grid), grid[:, 2].long().tolist())
    firsts = lowest_places(keys, keys)
    is_first = firsts == torch.arange(len(points), device=points.device)
    numbers = (is_first.cumsum(0) - 1)[firsts]
    return numbers.where((firsts >= 0) & (numbers < max_voxels), -1), is_first.sum(dtype=torch.int32)


def fill_voxels(contents: Tensor, points: Tensor, grid: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor]:
    """Writes each voxel's first points. Returns its coordinates in reverse order, and its count of points kept."""
    ordered, order = numbers.sort(stable=True)
    ranks = torch.arange(len(points), device=points.device) - torch.searchsorted(ordered, ordered)
    kept = ((ordered >= 0) & (ranks < contents.shape[1])).nonzero()[:, 0]
    ordered, ranks, points = ordered[kept], ranks[kept], points[order[kept]]
    contents[ordered, ranks] = points.float()
    return cells_of(points[ranks == 0], grid).flip(1), ordered.bincount(minlength=len(contents)).int()
