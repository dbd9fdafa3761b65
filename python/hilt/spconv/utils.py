"""From points to voxels, and back."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _checks as check
from .. import _native
from ..ops import points as ops
from ..reference import points as reference
from ..reference.sparse import MAX_DIMS
from .window import LARGEST_EXTENT, expand

Voxelized = tuple[Tensor, Tensor, Tensor, Tensor]


class _Cloud(ctypes.Structure):
    """HiltCloud, of hilt/voxelize.h."""

    _fields_ = (
        ("points", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("count", "features", "dims")),
        *((name, ctypes.c_float * MAX_DIMS) for name in ("origin", "voxel_size")),
        ("grid", ctypes.c_int32 * MAX_DIMS),
    )


def _single(value: float) -> float:
    return ctypes.c_float(value).value


def _address(tensor: Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


class PointToVoxel:
    """Groups points by voxel, with the same result on every device. It keeps no buffers, so it can be pickled.

    Voxels come in order of their first point, and each keeps its first points. Sizes and ranges are given as x, y, z;
    the coordinates that come back, and the attributes, run z, y, x.
    """

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device | str = "cpu",
    ) -> None:
        self.ndim, self.device = len(vsize_xyz), torch.device(device)
        sizes, bounds = [_single(size) for size in vsize_xyz], [_single(bound) for bound in coors_range_xyz]
        if not 1 <= self.ndim <= MAX_DIMS or not all(size > 0 for size in sizes):
            raise ValueError(f"vsize_xyz is {vsize_xyz}, but must be one to four positive sizes")
        lows, highs = bounds[: self.ndim], bounds[self.ndim :]
        spans = [_single(_single(high - low) / size) + 0.5 for size, low, high in zip(sizes, lows, highs, strict=False)]
        if (
            len(highs) != self.ndim
            or not all(1 <= span <= LARGEST_EXTENT for span in spans)
            or math.prod(spans) >= 2**63
        ):
            raise ValueError(
                f"coors_range_xyz is {coors_range_xyz}, but must be {self.ndim} lower and then {self.ndim} upper "
                "bounds, from 1 to 2^30 voxels apart"
            )
        self.vsize, self.coors_range = sizes[::-1], lows[::-1] + highs[::-1]
        self.grid_size = [int(span) for span in reversed(spans)]
        (self.num_point_features,) = expand("num_point_features", num_point_features, 1, self.ndim)
        (self.max_num_voxels,) = expand("max_num_voxels", max_num_voxels, 1, 1)
        (self.max_num_points_per_voxel,) = expand("max_num_points_per_voxel", max_num_points_per_voxel, 1, 1)

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The voxels' points [V, max points, features], int32 coordinates [V, ndim] and counts of points kept [V]."""
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False) -> Voxelized:
        """Also returns each point's voxel, or -1. Unused places hold zeros, or with `empty_mean` their voxel's mean."""
        check.tensor("pc", pc, check.FLOATS_AND_DOUBLE)
        check.shape(
            "pc", pc, pc.dim() == 2 and pc.shape[1] == self.num_point_features, f"[N, {self.num_point_features}]"
        )
        if pc.device.type != self.device.type:
            raise ValueError(f"pc is on {pc.device}, but must be on this voxelizer's device, {self.device}")
        if pc.is_cpu and pc.dtype == torch.float32 and _native.available():
            return self._in_one_thread(pc.detach().contiguous(), empty_mean)
        return self._in_steps(pc.detach(), empty_mean)

    def _in_one_thread(self, pc: Tensor, empty_mean: bool) -> Voxelized:
        runtime, size = _native.libraries().runtime, ctypes.c_int64
        axes = (tuple(values[self.ndim - 1 :: -1]) for values in (self.coors_range, self.vsize, self.grid_size))
        cloud = ctypes.byref(_Cloud(pc.data_ptr(), *pc.shape, self.ndim, *axes))
        numbers = pc.new_empty(len(pc), dtype=torch.int64)
        runtime.hilt_number_voxels.restype = size
        count = runtime.hilt_number_voxels(cloud, size(min(self.max_num_voxels, len(pc))), _address(numbers))
        if count < 0:
            raise MemoryError(f"there is not enough memory to voxelize {len(pc)} points")
        contents = pc.new_empty(count, self.max_num_points_per_voxel, pc.shape[1])
        voxels = contents, pc.new_empty(count, self.ndim, dtype=torch.int32), pc.new_empty(count, dtype=torch.int32)
        limit = size(self.max_num_points_per_voxel)
        runtime.hilt_fill_voxels(cloud, _address(numbers), size(count), limit, int(empty_mean), *map(_address, voxels))
        return *voxels, numbers

    def _in_steps(self, pc: Tensor, empty_mean: bool) -> Voxelized:
        steps: Any = reference if pc.dtype == torch.float64 else ops
        pc = pc if pc.dtype == torch.float64 else pc.float().contiguous()
        axes = list(zip(self.coors_range, self.vsize, self.grid_size, strict=False))[::-1]
        grid = torch.tensor(axes, dtype=torch.float64, device="cpu")
        numbers, cells = steps.number_voxels(pc, grid, self.max_num_voxels)
        shape = min(int(cells), self.max_num_voxels), self.max_num_points_per_voxel, pc.shape[1]
        contents = pc.new_zeros(shape, dtype=torch.float32)
        coordinates, counts = steps.fill_voxels(contents, pc, grid, numbers)
        if empty_mean:
            means = contents.sum(1, keepdim=True, dtype=torch.float64) / counts[:, None, None]
            used = torch.arange(contents.shape[1], device=pc.device) < counts[:, None]
            contents = contents.where(used[..., None], means.float())
        return contents, coordinates, counts, numbers


def gather_features_by_pc_voxel_id(seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0) -> Tensor:
    """Each point's row of its voxel's features, or `invalid_value` for a point that has no voxel."""
    filler = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, filler])[pc_voxel_id.to(seg_res_features.device)]
