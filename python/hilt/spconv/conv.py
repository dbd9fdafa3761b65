"""Submanifold, strided, transposed and inverse convolutions."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from .. import _checks as check
from ..ops.precision import autocast_dtype
from ..ops.sparse import identity_table
from .autograd import convolve, convolve_with_tail
from .core import ConvAlgo, SparseConvTensor
from .layer import WindowLayer
from .maps import SparseMap, Table
from .tails import Tail, TrainingTail
from .window import expand


def _autocast_dtype(features: Tensor, weight: Tensor) -> torch.dtype | None:
    dtype = autocast_dtype(features)
    return None if dtype is None or torch.float64 in (features.dtype, weight.dtype) else dtype


class SparseConvolution(WindowLayer):
    """The weight is [out_channels, *kernel_size, in_channels / groups].

    As in spconv, an ungrouped layer with one tap and no stride reads that memory as [in_channels, out_channels].
    `algo`, `fp32_accum` and `large_kernel_fast_algo` change nothing: sums are always in at least fp32.
    """

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Any = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        *,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        kind = "submanifold" if subm else "transposed" if transposed else "strided"
        counts = record_voxel_count and not subm and not inverse
        super().__init__(ndim, kind, kernel_size, stride, padding, dilation, output_padding, indice_key, counts, name)
        sizes = expand("[in_channels, out_channels, groups]", [in_channels, out_channels, groups], 3, 1)
        self.in_channels, self.out_channels, self.groups = sizes
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"groups is {groups}, but must divide {in_channels} and {out_channels} channels")
        self.subm, self.transposed, self.inverse = subm, transposed, inverse
        self.algo, self.fp32_accum = algo, fp32_accum
        self.conv1x1 = math.prod(self.window.kernel + self.window.stride) == 1 and groups == 1
        self._needs_no_map = self.conv1x1 and not any(self.window.padding + self.window.output_padding)
        shape = (out_channels, *self.kernel_size, in_channels // groups)
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias: nn.Parameter | None
        self.register_parameter("bias", nn.Parameter(self.weight.new_empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = math.prod(self.weight.shape[1:]) ** -0.5
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def is_inverseable(self) -> bool:
        return self.indice_key is not None and not self.subm

    def forward(self, input: SparseConvTensor, add_input: SparseConvTensor | None = None) -> SparseConvTensor:
        out = self.forward_with_tail(input, None)
        return out if add_input is None else out + add_input

    def forward_with_tail(self, x: SparseConvTensor, tail: Tail | TrainingTail | None) -> SparseConvTensor:
        """Only a layer that is not conv1x1 takes a training tail."""
        weight: Tensor = self.weight
        bias = self.bias
        features = self._fitted(self.features_of(x), weight, bias)
        if self.conv1x1:
            matrix = weight.reshape(self.in_channels, self.out_channels)
            weight = matrix.t().unsqueeze(1)
            if self._needs_no_map and not (self.inverse and self.indice_key in x.indice_dict):
                if not isinstance(tail, Tail):
                    return x.replace_feature(nn.functional.linear(features, matrix.t(), bias))
                table = Table(*identity_table(len(features), features.device), 1)
                return x.replace_feature(convolve_with_tail(features, weight, bias, table, tail))
        map = self._map_to_invert(x) if self.inverse else self.map_for(x)
        return self.output(x, convolve(features, weight, bias, map, self.inverse, tail), map, self.inverse)

    def output_is_like(self, x: SparseConvTensor, other: Tensor) -> bool:
        """Whether the output is known, before a map is built, to have another tensor's shape, dtype and device."""
        features, saved = x.features, x.find_indice_pair(self.indice_key)
        if self.inverse and saved is not None:
            rows = saved.inputs.indices.shape[0]
        elif self.subm or self._needs_no_map:
            rows = features.shape[0]
        else:
            return False
        same_kind = other.dtype == (_autocast_dtype(features, self.weight) or features.dtype)
        return same_kind and other.shape == (rows, self.out_channels) and other.device == features.device

    def _fitted(self, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Checks the features against the weight. Under autocast they are cast here, and the weight by the kernel."""
        if features.shape[1] != self.in_channels:
            check.shape("features", features, False, f"[voxels, {self.in_channels}] for this layer's in_channels")
        if features.device != weight.device or (bias is not None and bias.device != weight.device):
            check.same_device(features=features, weight=weight, bias=bias)
        if (dtype := _autocast_dtype(features, weight)) is not None:
            return features if features.dtype == dtype else features.to(dtype)
        if features.dtype != weight.dtype:
            raise TypeError(f"features are {features.dtype}, but must be {weight.dtype}, like the weight")
        return features

    def _map_to_invert(self, x: SparseConvTensor) -> SparseMap:
        saved = x.find_indice_pair(self.indice_key)
        if saved is None or saved.is_subm:
            keys = [key for key, map in x.indice_dict.items() if not map.is_subm]
            raise ValueError(f"indice_key is {self.indice_key!r}, but must be that of an earlier strided layer: {keys}")
        if saved.window.kernel != self.window.kernel:
            raise ValueError(
                f"indice_key {self.indice_key!r} belongs to a {saved.window}, but this has kernel {self.kernel_size}"
            )
        self.require_voxels(x, saved, inverse=True)
        return saved

    def extra_repr(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}"
        return f"{sizes}, groups={self.groups}, bias={self.bias is not None}, indice_key={self.indice_key!r}"


class _Strided(SparseConvolution):
    _kind: tuple[bool, bool] = (False, False)  # Submanifold, and transposed.

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        **options: Any,
    ) -> None:
        subm, transposed = self._kind
        super().__init__(
            self.ndim,
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            subm,
            transposed=transposed,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            **options,
        )


class _Submanifold(_Strided):
    _kind = (True, False)


class _Transposed(_Strided):
    _kind = (False, True)


class _Inverse(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        indice_key: str,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            self.ndim,
            in_channels,
            out_channels,
            kernel_size,
            bias=bias,
            inverse=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            **options,
        )


class SparseConv1d(_Strided):
    ndim = 1


class SparseConv2d(_Strided):
    ndim = 2


class SparseConv3d(_Strided):
    ndim = 3


class SparseConv4d(_Strided):
    ndim = 4


class SubMConv1d(_Submanifold):
    ndim = 1


class SubMConv2d(_Submanifold):
    ndim = 2


class SubMConv3d(_Submanifold):
    ndim = 3


class SubMConv4d(_Submanifold):
    ndim = 4


class SparseConvTranspose1d(_Transposed):
    ndim = 1


class SparseConvTranspose2d(_Transposed):
    ndim = 2


class SparseConvTranspose3d(_Transposed):
    ndim = 3


class SparseConvTranspose4d(_Transposed):
    ndim = 4


class SparseInverseConv1d(_Inverse):
    ndim = 1


class SparseInverseConv2d(_Inverse):
    ndim = 2


class SparseInverseConv3d(_Inverse):
    ndim = 3


class SparseInverseConv4d(_Inverse):
    ndim = 4
