"""Containers, and plain layers that also take sparse tensors."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, TypeGuard

from torch.nn.modules import module as module_internals

import torch
from torch import Tensor, nn

from .autograd import Tail
from .conv import SparseConvolution
from .core import SparseConvTensor
from .layer import SparseModule as SparseModule


class _OnFeatures(nn.Module):
    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    pass


class SparseSyncBatchNorm(_OnFeatures, nn.SyncBatchNorm):
    pass


class SparseReLU(_OnFeatures, nn.ReLU):
    pass


class SparseIdentity(_OnFeatures, nn.Identity):
    pass


class Identity(nn.Identity):
    def input_spatial_size(self, out_size: Any) -> Any:
        return out_size


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class RemoveGrid(SparseModule):
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x


def is_spconv_module(module: object) -> bool:
    return isinstance(module, (SparseModule, _OnFeatures))


def is_sparse_conv(module: object) -> TypeGuard[SparseConvolution]:
    return isinstance(module, SparseConvolution)


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    for name, each in module.named_modules():
        if isinstance(each, SparseModule):
            each._sparse_unique_name = name


def _is_plain(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether calling the module runs `kind.forward` and nothing else."""
    if type(module).forward is not kind.forward or not isinstance(module, kind):
        return False
    hooked = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return not (hooked or "forward" in module.__dict__)


def _fusable_tail(conv: Any, following: list[Any]) -> Tail | None:
    """Batch normalization, and any ReLU after it, can be part of the convolution's call."""
    if not following or not _is_plain(following[0], nn.BatchNorm1d) or not _is_plain(conv, SparseConvolution):
        return None
    norm = following[0]
    mean = norm.running_mean
    if conv.conv1x1 or mean is None or norm.num_features != conv.out_channels:
        return None
    relu = len(following) > 1 and _is_plain(following[1], nn.ReLU)
    parts = (mean, norm.running_var, norm.weight, norm.bias, norm.eps, relu)
    if not norm.training:
        return None if torch.is_grad_enabled() else Tail(*parts)
    needed = (norm.momentum, norm.num_batches_tracked, norm.weight, norm.bias)
    usual = norm.track_running_stats and all(part is not None for part in needed)
    fits = norm.num_features % 8 == 0 and norm.num_features <= 2048 and conv.weight.dtype != torch.float64
    return Tail(*parts, norm.momentum, norm.num_batches_tracked) if usual and fits else None


def _may_fuse() -> bool:
    hooked = module_internals._has_any_global_hook()
    return not (torch.compiler.is_compiling() or hooked)


class SparseSequential(SparseModule):
    """Applies its modules in turn. A plain module gets the features, and is skipped if there are no voxels."""

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        given = args[0].items() if len(args) == 1 and isinstance(args[0], OrderedDict) else enumerate(args)
        for name, module in (*given, *kwargs.items()):
            if str(name) in self._modules:
                raise ValueError(f"two modules are named {name!r}")
            self.add_module(str(name), module)

    def __getitem__(self, index: int) -> Any:
        return list(self)[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __len__(self) -> int:
        return len(self._modules)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        if name is None and str(len(self)) in self._modules:
            raise KeyError(f"a module is already named '{len(self)}'")
        self.add_module(str(len(self)) if name is None else name, module)

    def forward(self, input: Any) -> Any:
        modules: list[Any] = list(self._modules.values())
        fuse = _may_fuse()
        while modules:
            module = modules.pop(0)
            if fuse and (tail := _fusable_tail(module, modules)):
                input = module.forward_with_tail(input, tail)
                del modules[: 2 if tail.relu else 1]
            elif is_spconv_module(module) or not isinstance(input, SparseConvTensor):
                input = module(input)
            elif input.indices.shape[0]:
                input = input.replace_feature(module(input.features))
        return input
