"""Pooling over windows, and over whole samples. Only occupied cells count."""

from typing import Any

from torch import Tensor

from .. import _checks as check
from .autograd import pool, pool_samples
from .core import ConvAlgo, SparseConvTensor
from .layer import SparseModule, WindowLayer


class SparsePool(WindowLayer):
    average: bool

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(
            self.ndim, "strided", kernel_size, stride, padding, dilation, 0, indice_key, record_voxel_count, name
        )
        self.algo = algo

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        features, map = self.features_of(input), self.map_for(input)
        return self.output(input, pool(features, map, self.average), map)


class SparseMaxPool(SparsePool):
    average = False


class SparseAvgPool(SparsePool):
    average = True


class _GlobalPool(SparseModule):
    """Returns [batch_size, C], with zeros for a sample that has no voxels."""

    average: bool

    def forward(self, input: SparseConvTensor) -> Tensor:
        check.instance("input", input, SparseConvTensor, "a SparseConvTensor")
        features, zero = input.checked_features(), input.zero_if_inside()
        if features.shape[1] == 0:
            return features.sum(0).expand(input.batch_size, 0)
        return pool_samples(features, input.indices[:, 0], input.batch_size, self.average) + zero


class SparseGlobalMaxPool(_GlobalPool):
    average = False


class SparseGlobalAvgPool(_GlobalPool):
    average = True


class SparseMaxPool1d(SparseMaxPool):
    ndim = 1


class SparseMaxPool2d(SparseMaxPool):
    ndim = 2


class SparseMaxPool3d(SparseMaxPool):
    ndim = 3


class SparseMaxPool4d(SparseMaxPool):
    ndim = 4


class SparseAvgPool1d(SparseAvgPool):
    ndim = 1


class SparseAvgPool2d(SparseAvgPool):
    ndim = 2


class SparseAvgPool3d(SparseAvgPool):
    ndim = 3


class SparseAvgPool4d(SparseAvgPool):
    ndim = 4
