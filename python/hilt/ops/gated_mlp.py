"""The op behind hilt.nn.GatedMLP, which takes each layer's buffers as they are stored."""

from typing import Any

from torch import Tensor

from .. import _checks as check
from .. import reference
from ..formats import FORMAT_IDS, FORMATS, QuantizedTensor, padding_of
from .library import define
from .linear_ops import UNQUANTIZED, check_layer, checked, checked_weight


def _weight(name: str, buffers: tuple[Any, ...], format: str, cols: int) -> QuantizedTensor:
    data, scale, tensor_scale = buffers
    weight = checked_weight(name, (data, scale, FORMAT_IDS[format], tensor_scale, padding_of(format, (cols,))))
    check.shape(name, weight, len(weight.shape) == 2 and weight.shape[1] == cols, f"[N, {cols}]")
    return weight


def check_gated_mlp(x: Tensor, x_scale: Tensor | None, input_id: int, *rest: Any) -> Any:
    """Returns the arguments of the reference."""
    format_id, residual, out_dtype = rest[9:]
    check.choice("input_format", input_id, range(UNQUANTIZED, len(FORMATS)))
    check.choice("format", format_id, range(len(FORMATS)))
    if x_scale is None:
        check.tensor("x", x, check.FLOATS)
    values = x if x_scale is None else checked("x", (x, x_scale, input_id, None, 0))
    check.shape("x", x, x.dim() > 0, "[..., K]")
    gate, up = (_weight(name, rest[i : i + 3], FORMATS[format_id], x.shape[-1]) for name, i in (("gate", 0), ("up", 3)))
    check.shape("up", up, up.shape == gate.shape, f"{list(gate.shape)}, like gate")
    down = _weight("down", rest[6:9], FORMATS[format_id], gate.shape[0])
    check.same_device(x=x, gate=gate.data, up=up.data)
    check_layer(x.new_empty(()).expand(*x.shape[:-1], gate.shape[0]), down, None, None, residual, out_dtype)
    return values, None if input_id == UNQUANTIZED else FORMATS[input_id], gate, up, down, residual, out_dtype


_WEIGHTS = ", ".join(f"Tensor {x}, Tensor {x}_scale, Tensor? {x}_tensor_scale" for x in ("gate", "up", "down"))
gated_mlp_op = define(
    f"gated_mlp(Tensor x, Tensor? x_scale, int input_format, {_WEIGHTS}, int format, Tensor? residual, "
    "ScalarType out_dtype) -> Tensor",
    check=check_gated_mlp,
    cpu=lambda *args: reference.gated_mlp(*check_gated_mlp(*args)),
    fake=lambda x, *args: x.new_empty((*x.shape[:-1], args[8].shape[0]), dtype=args[-1]),
)
