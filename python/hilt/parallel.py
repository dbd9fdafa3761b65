"""Styles for PyTorch's parallelize_module that also take quantized layers. PyTorch does all the communication."""

from functools import partial
from typing import Any

from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Replicate, Shard, distribute_module, distribute_tensor, parallel

from torch import Tensor, nn

from .formats import DESCRIPTORS, QuantizedTensor
from .nn.linear import QuantizedLinear
from .nn.shards import local, sharded_linear

__all__ = ["ColwiseParallel", "RowwiseParallel"]


class ShardedQuantizedLinear(QuantizedLinear):
    """Its buffers and bias are DTensors."""

    def _local_buffers(self) -> dict[str, Any]:
        """This rank's shards."""
        return {name: local(buffer) for name, buffer in self._buffers.items()}

    def forward(self, input: Tensor | QuantizedTensor) -> Tensor:
        return sharded_linear(self._compute, input, self.weight_data, self.bias, self.in_features)


def _distribute(style: Any, layer: QuantizedLinear, mesh: DeviceMesh, dim: int) -> nn.Module:
    """Splits the weight [N, K] along `dim`."""
    if type(layer) is not QuantizedLinear:
        raise TypeError(f"the layer is a {type(layer).__name__}, but must be a QuantizedLinear that is not yet sharded")
    descriptor, ranks = DESCRIPTORS[layer.format], mesh.size()
    block = (descriptor.block_rows, descriptor.block_cols)[dim]
    name, size = ("out_features", layer.out_features) if dim == 0 else ("in_features", layer.in_features)
    multiple = (block or 1) * ranks
    if ranks > 1 and size % multiple and (dim == 1 or multiple > ranks):
        blocks = f" of whole {layer.format} blocks" if multiple > ranks else ""
        raise ValueError(f"{name} is {size}, but must be a multiple of {multiple}, for {ranks} equal shards{blocks}")
    is_split = {"weight_data": True, "weight_scale": block is not None, "bias": dim == 0}
    for part, value in (*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)):
        placement = Shard(dim) if is_split.get(part) else Replicate()
        shard = distribute_tensor(value.detach(), mesh, [placement], src_data_rank=style.src_data_rank)
        setattr(layer, part, nn.Parameter(shard, value.requires_grad) if isinstance(value, nn.Parameter) else shard)
    layer.__class__ = ShardedQuantizedLinear
    before = partial(style._prepare_input_fn, style.input_layouts, (Replicate() if dim == 0 else Shard(-1),))
    after = partial(style._prepare_output_fn, style.output_layouts, style.use_local_output)
    return distribute_module(layer, mesh, None, before, after)


class ColwiseParallel(parallel.ColwiseParallel):
    """PyTorch's style of this name, which splits a layer's outputs among the ranks."""

    def _apply(self, module: nn.Module, device_mesh: DeviceMesh) -> nn.Module:
        if isinstance(module, QuantizedLinear):
            return _distribute(self, module, device_mesh, 0)
        return super()._apply(module, device_mesh)


class RowwiseParallel(parallel.RowwiseParallel):
    """PyTorch's style of this name, which splits a layer's inputs among the ranks and sums their outputs."""

    def _apply(self, module: nn.Module, device_mesh: DeviceMesh) -> nn.Module:
        if isinstance(module, QuantizedLinear):
            return _distribute(self, module, device_mesh, 1)
        return super()._apply(module, device_mesh)
