"""Voxelizers for cumm.tensorview arrays."""

from typing import Any

from cumm import tensorview
from hilt.spconv.utils import PointToVoxel

import torch


class _Point2VoxelCPU(PointToVoxel):
    """Takes its count of dimensions from `vsize_xyz`."""

    def point_to_voxel(self, points: tensorview.Tensor, clear_voxels: bool = True) -> tuple[Any, ...]:
        return self._on_arrays(points, empty_mean=False)

    def point_to_voxel_empty_mean(self, points: tensorview.Tensor, clear_voxels: bool = True) -> tuple[Any, ...]:
        return self._on_arrays(points, empty_mean=True)

    def _on_arrays(self, points: tensorview.Tensor, empty_mean: bool) -> tuple[Any, ...]:
        results = self(torch.from_numpy(points.numpy()), empty_mean=empty_mean)
        return tuple(tensorview.from_numpy(each.numpy()) for each in results)


Point2VoxelCPU1d = Point2VoxelCPU2d = Point2VoxelCPU3d = Point2VoxelCPU4d = _Point2VoxelCPU
