"""The gated MLP of Llama and its relatives, as one call."""

from collections.abc import Callable
from typing import Any

from torch.nn import functional

import torch
from torch import Tensor, nn

from .. import _checks as check
from ..formats import DESCRIPTORS, FORMAT_IDS, QuantizedTensor
from ..ops import gradients
from ..ops.gated_mlp import check_gated_mlp, gated_mlp_op
from ..ops.library import explain
from ..ops.linear_ops import INPUT_FORMAT_IDS
from ..ops.norm import ONE_PASS_FORMATS
from ..ops.precision import autocast_dtype
from .hooks import is_watched
from .linear import QuantizedLinear, is_plain


class GatedMLP(nn.Module):
    """down(silu(gate(x)) * up(x)) + residual. The layers become its children, under `names`.

    They run as one op if they share a format and have no bias, static input scale or hook, and no gradient is needed.
    Otherwise each is called in turn. gate's and up's buffers become halves of one tensor, which one product covers.
    """

    def __init__(
        self,
        gate: QuantizedLinear,
        up: QuantizedLinear,
        down: QuantizedLinear,
        *,
        names: tuple[str, str, str] = ("gate_proj", "up_proj", "down_proj"),
    ) -> None:
        super().__init__()
        for name, layer in (("gate", gate), ("up", up), ("down", down)):
            check.instance(name, layer, QuantizedLinear, "a hilt.nn.QuantizedLinear")
        shape, last = gate.quantized_weight.shape, down.quantized_weight
        check.shape(
            "up's weight", up.quantized_weight, up.quantized_weight.shape == shape, f"{list(shape)}, like gate's"
        )
        check.shape("down's weight", last, last.shape[1] == shape[0], f"[N, {shape[0]}], for gate's output")
        if len(names) != 3 or len(set(names)) != 3:
            raise ValueError(f"names is {names!r}, but must be three different names")
        self.names = tuple(names)
        # Set by quantize_model: the name and class of the child that was shown to be SiLU, which may yet be changed.
        self.silu_child: tuple[str, type[nn.Module]] | None = None
        for name, layer in zip(names, (gate, up, down), strict=True):
            self.add_module(name, layer)
        self.register_load_state_dict_post_hook(_stack)
        _stack(self)

    def forward(self, x: Tensor | QuantizedTensor, residual: Tensor | None = None) -> Tensor:
        layers: dict[str, Any] = self._modules
        gate, up, down = layers[self.names[0]], layers[self.names[1]], layers[self.names[2]]
        activation = functional.silu
        if self.silu_child is not None:
            child = layers[self.silu_child[0]]
            if type(child) is not self.silu_child[1] or is_watched(child):
                activation = child
        if activation is functional.silu and (args := _as_one_op(x, gate, up, down, residual)):
            try:
                out: Tensor = gated_mlp_op(*args)
            except Exception as error:
                explain(error, check_gated_mlp, *args)
            return out
        out = down(activation(gate(x)) * up(x))
        if residual is None:
            return out
        check.tensor("residual", residual, check.FLOATS)
        check.shape("residual", residual, residual.shape == out.shape, f"{list(out.shape)}, like the output")
        return (out + residual).to(out.dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "GatedMLP":
        super()._apply(fn, recurse)
        _stack(self)
        return self


def _as_one_op(x: Any, gate: Any, up: Any, down: Any, residual: Tensor | None) -> tuple[Any, ...] | None:
    """The op's arguments, if it computes what the three layers would."""
    if gradients.wanted(x, residual):
        return None
    buffers: list[Tensor | None] = []
    for layer in (gate, up, down):
        if not is_plain(layer) or layer._parameters["bias"] is not None:
            return None
        if layer.format != gate.format or layer.input_format != gate.input_format:
            return None
        if layer.element_dtype == torch.float8_e5m2:
            return None
        held = layer._buffers
        buffers += held["weight_data"], held["weight_scale"], held["weight_tensor_scale"]
    input_format = gate.input_format
    if type(x) is Tensor:
        values, scale, dtype = x, None, autocast_dtype(x) or x.dtype
        if input_format is None and (dtype != x.dtype or dtype == torch.float32):
            return None
    elif type(x) is QuantizedTensor and x.format == input_format and input_format in ONE_PASS_FORMATS:
        values, scale, dtype = x.data, x.raw_scale, autocast_dtype(x.data) or gate.dtype
    else:
        return None
    if (
        values.dim() == 0
        or values.size(-1) != gate.in_features
        or (scale is not None and gradients.wanted(values, scale))
    ):
        return None
    return values, scale, INPUT_FORMAT_IDS[input_format], *buffers, FORMAT_IDS[gate.format], residual, dtype


def _stack(mlp: Any, *_: object) -> None:
    """Makes up's data and scales follow gate's in memory. The op is right without this, but needs two products."""
    gate, up = (mlp._modules[name] for name in mlp.names[:2])
    if type(gate) is not QuantizedLinear or type(up) is not QuantizedLinear or gate.format != up.format or gate is up:
        return
    descriptor = DESCRIPTORS[gate.format]
    if descriptor.takes_static_scale or gate.out_features % (descriptor.block_rows or 1):
        return
    for name in ("weight_data", "weight_scale"):
        top, bottom = gate.get_buffer(name), up.get_buffer(name)
        if type(top) is not Tensor or type(bottom) is not Tensor or top.device != bottom.device:
            return
        one_storage = top.untyped_storage().data_ptr() == bottom.untyped_storage().data_ptr()
        if not one_storage or top.data_ptr() + top.nbytes != bottom.data_ptr():
            gate._buffers[name], up._buffers[name] = (
                half.detach() for half in torch.cat([top, bottom]).tensor_split(2)
            )
