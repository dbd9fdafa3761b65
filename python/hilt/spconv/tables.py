"""Modules that take or give lists of sparse tensors."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from .core import SparseConvTensor
from .functional import require_same_grid, sparse_add
from .layer import SparseModule


def _aligned_features(tensors: list[SparseConvTensor]) -> list[Tensor]:
    require_same_grid(tensors)
    for x in tensors[1:]:
        if x.indices is not tensors[0].indices and not torch.equal(x.indices, tensors[0].indices):
            raise ValueError("the tensors' indices differ, but must be the same; AddTableMisaligned adds such tensors")
    return [x.features for x in tensors]


class _Merge(SparseModule):
    def input_spatial_size(self, out_size: Any) -> Any:
        return out_size


class JoinTable(_Merge):
    def forward(self, input: list[SparseConvTensor]) -> SparseConvTensor:
        return input[0].replace_feature(torch.cat(_aligned_features(input), 1))


class AddTable(_Merge):
    def forward(self, input: list[SparseConvTensor]) -> SparseConvTensor:
        return input[0].replace_feature(functools.reduce(torch.add, _aligned_features(input)))


class AddTableMisaligned(_Merge):
    def forward(self, input: list[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)


class ConcatTable(SparseModule):
    """Gives the list of what each of its modules makes of the input."""

    def add(self, module: nn.Module) -> "ConcatTable":
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values() if module is not None]
