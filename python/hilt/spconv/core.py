"""The sparse tensor."""

import enum
import math
from collections.abc import Iterable
from typing import Any, SupportsInt

import torch
from torch import Tensor

from .. import _checks as check
from ..reference.sparse import PADDING
from . import passes
from .maps import SparseMap, Voxels, checked_voxels, may_wait


class ConvAlgo(enum.Enum):
    """Accepted wherever spconv takes one. hilt chooses its own kernels."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


class SparseConvTensor:
    """`features` [N, C] at `indices` [N, 1 + ndim], whose int32 rows are a batch index and then coordinates.

    Of the optional arguments, only `indice_dict` has an effect: it holds the maps that layers share by `indice_key`.
    """

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Iterable[SupportsInt],
        batch_size: SupportsInt,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Any, SparseMap] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        self._features, self.indices = features, indices
        self.spatial_shape, self.batch_size = [int(extent) for extent in spatial_shape], int(batch_size)
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.grid, self.voxel_num, self.benchmark, self.force_algo = grid, voxel_num, benchmark, force_algo
        self.benchmark_record: dict[str, Any] = {}
        self.thrust_allocator = self._timer = self.int8_scale = None
        self._voxels: Voxels | None = None

        check.instance("features", features, Tensor, "a torch.Tensor")
        check.shape("features", features, features.dim() == 2, "[voxels, channels]")
        check.tensor("indices", indices, (torch.int32,))
        if indices.dim() != 2 or indices.shape[1] != len(self.spatial_shape) + 1:
            check.shape("indices", indices, False, f"[voxels, {len(self.spatial_shape) + 1}] to fit spatial_shape")
        if self.batch_size < 1 or min(self.spatial_shape) < 1:
            raise ValueError(
                f"batch_size is {batch_size} and spatial_shape is {self.spatial_shape}, but all must be positive"
            )

    @property
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, _: Tensor) -> None:
        raise ValueError("features cannot be assigned; write x = x.replace_feature(features)")

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """The same voxels and maps, with other features."""
        other = object.__new__(SparseConvTensor)
        other._features, other.indices, other._voxels = feature, self.indices, self._voxels
        other.spatial_shape, other.batch_size, other.indice_dict = (
            list(self.spatial_shape),
            self.batch_size,
            self.indice_dict,
        )
        other.grid, other.voxel_num, other.force_algo = self.grid, self.voxel_num, self.force_algo
        other.benchmark, other.benchmark_record, other._timer = self.benchmark, self.benchmark_record, self._timer
        other.thrust_allocator, other.int8_scale = self.thrust_allocator, self.int8_scale
        return other

    def shadow_copy(self) -> "SparseConvTensor":
        return self.replace_feature(self._features)

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        """Some of the voxels, without any maps."""
        return SparseConvTensor(
            self._features[valid_indices], self.indices[valid_indices], self.spatial_shape, self.batch_size
        )

    def find_indice_pair(self, key: Any) -> SparseMap | None:
        return None if key is None else self.indice_dict.get(key)

    def voxels(self) -> Voxels:
        return checked_voxels(self.indices, tuple(map(int, self.spatial_shape)), int(self.batch_size), self._voxels)

    def checked_features(self) -> Tensor:
        """The features, once it is sure that a layer can read them. Models assign a tensor's parts one by one."""
        features, indices = self._features, self.indices
        if features.dtype not in check.FLOATS_AND_DOUBLE:
            check.tensor("features", features, check.FLOATS_AND_DOUBLE)
        if features.dim() != 2 or features.shape[0] != indices.shape[0]:
            check.shape("features", features, False, f"[{indices.shape[0]}, channels], a row for each row of indices")
        if features.device != indices.device:
            check.same_device(features=features, indices=indices)
        return features

    def require_inside(self) -> None:
        """Waits for the GPU and raises if a voxel is outside the grid, unless a layer has found that none is."""
        if may_wait(self.indices) and not (voxels := self.voxels()).checked:
            voxels.settle(*voxels.find_representatives()[1].tolist())
            self._voxels = voxels

    def zero_if_inside(self) -> Tensor:
        """Inside a graph, where `require_inside` cannot raise, this is NaN after a fault, such as a voxel outside."""
        zero = self._features.new_zeros(())
        if (fixed := passes.current.fixed) is not None:
            fault = fixed.fault(self.indices.device)
            self.voxels().find_representatives(fault)
            return zero.masked_fill(fault.any(), torch.nan)
        self.require_inside()
        if not may_wait(self.indices):
            for column, extent in zip(self.indices.unbind(1), (self.batch_size, *self.spatial_shape), strict=True):
                zero = zero.where(((column >= 0) & (column < extent)).all(), torch.nan)
        return zero

    def dense(self, channels_first: bool = True) -> Tensor:
        """[batch, C, *spatial_shape], or with C last. The lowest row stands for a cell that several rows name."""
        features, extents = self.checked_features(), (self.batch_size, *self.spatial_shape)
        may_check = passes.current.fixed is None and may_wait(self.indices)
        if may_check:
            self.require_inside()
        if may_check and self._voxels is not None and self._voxels.representatives is None:  # No cell repeats.
            samples, *cells = self.indices.t().to(torch.int64, memory_format=torch.contiguous_format)
            if channels_first and 8 * len(samples) < math.prod(extents):  # Few writes cost less than a transpose.
                grid = features.new_zeros((extents[0], features.shape[1], *extents[1:]))
                grid[(samples, slice(None), *cells)] = features
                return grid
            grid = features.new_zeros((*extents, features.shape[1])).index_put_((samples, *cells), features)
        else:
            grid = self._dense_from_lowest_rows(features, extents)
        return grid.movedim(-1, 1).contiguous() if channels_first else grid

    def _dense_from_lowest_rows(self, features: Tensor, extents: tuple[int, ...]) -> Tensor:
        background, channels = self.zero_if_inside(), features.shape[1]
        cells, keys = math.prod(extents), self.indices[:, 0].long()
        for axis, extent in enumerate(self.spatial_shape, 1):
            keys = keys * extent + self.indices[:, axis]
        keys = keys.clamp(0, cells - 1).masked_fill(self.indices[:, 0] == PADDING, cells)
        rows = torch.arange(features.shape[0], device=features.device)
        lowest = rows.new_empty(cells + 1).scatter_reduce_(0, keys, rows, "amin", include_self=False)
        grid = background.expand(cells + 1, channels).clone()  # Other rows, and padding, go to one extra cell.
        return grid.index_copy_(0, keys.where(lowest[keys] == rows, cells), features)[:cells].view(*extents, channels)

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """The cells of x [batch, *spatial_shape, C] that have any channel other than zero."""
        occupied = (x != 0).any(-1)
        return cls(x[occupied], occupied.nonzero().int().contiguous(), x.shape[1:-1], x.shape[0])

    @classmethod
    def from_sparse_coo(cls, x: Tensor) -> "SparseConvTensor":
        """From a COO tensor [batch, *spatial_shape, C] whose channels are dense. Entries for one cell are summed."""
        if not isinstance(x, Tensor) or x.layout != torch.sparse_coo or x.dense_dim() != 1 or x.sparse_dim() < 2:
            raise TypeError("x must be a sparse COO tensor [batch, *spatial_shape, C] with one dense dimension")
        x = x.coalesce()
        return cls(x.values(), x.indices().t().int().contiguous(), x.shape[1:-1], x.shape[0])

    def to_sparse_coo(self) -> Tensor:
        """A COO tensor [batch, *spatial_shape, C], in which rows for one cell stand for their sum."""
        passes.refuse_padding("to_sparse_coo")
        features = self.checked_features()
        self.require_inside()
        shape = (self.batch_size, *self.spatial_shape, features.shape[1])
        return torch.sparse_coo_tensor(self.indices.t().long(), features, shape, check_invariants=False)

    def minus(self) -> "SparseConvTensor":
        return self.replace_feature(-self._features)

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        return self.replace_feature(self._features + (other.features if isinstance(other, SparseConvTensor) else other))

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self._features.shape}]"
