"""The ops behind PointToVoxel, for fp32 points. hilt.reference.points describes them."""

from typing import Any

import torch
from torch import Tensor

from .. import _checks as check
from ..reference import points as reference
from .library import define_internal


def _check_floats(values: Tensor, *_: Any) -> None:
    check.tensor("points", values, (torch.float32,))


number_voxels = define_internal(
    "number_voxels(Tensor points, Tensor grid, int max_voxels) -> (Tensor, Tensor)",
    check=_check_floats,
    cpu=reference.number_voxels,
    fake=lambda points, *_: (
        points.new_empty(points.shape[0], dtype=torch.int64),
        points.new_empty((), dtype=torch.int32),
    ),
)
fill_voxels = define_internal(
    "fill_voxels(Tensor(a!) contents, Tensor points, Tensor grid, Tensor numbers) -> (Tensor, Tensor)",
    check=_check_floats,
    cpu=reference.fill_voxels,
    fake=lambda contents, points, grid, _: (
        points.new_empty(contents.shape[0], grid.shape[0], dtype=torch.int32),
        points.new_empty(contents.shape[0], dtype=torch.int32),
    ),
)
