"""The quantized formats, and the container for a tensor in one of them."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch.utils import _pytree

import torch

from . import _checks as check

# In the order of hilt::Format, because a format crosses to C++ as its index.
FORMATS = ("fp8_tensor", "fp8_row")
FORMAT_IDS = {name: index for index, name in enumerate(FORMATS)}


def scale_shape(format: str, shape: torch.Size) -> tuple[int, ...]:
    return (*shape[:-1], 1) if format == "fp8_row" else ()


@dataclass(frozen=True, eq=False)
class QuantizedTensor:
    """Stands for `data * scale`. The scale is fp32: one value for fp8_tensor, and [..., 1] for fp8_row."""

    data: torch.Tensor
    scale: torch.Tensor
    format: str

    def __post_init__(self) -> None:
        check.choice("format", self.format, FORMATS)
        check.tensor("data", self.data, check.FP8)
        check.tensor("scale", self.scale, (torch.float32,))
        check.same_device(data=self.data, scale=self.scale)
        wanted = scale_shape(self.format, self.data.shape)
        if self.scale.shape == wanted:
            return
        # Checkpoints also store a tensor's scale as [1] or [1, 1], and row scales without their last dimension.
        fits = self.scale.shape == wanted[:-1] if wanted else self.scale.numel() == 1
        check.shape("scale", self.scale, fits, f"{list(wanted)} for {self.format} data of shape {list(self.shape)}")
        object.__setattr__(self, "scale", self.scale.reshape(wanted))

    @property
    def shape(self) -> torch.Size:
        return self.data.shape

    @property
    def device(self) -> torch.device:
        return self.data.device

    def to(self, device: torch.device | str | int) -> "QuantizedTensor":
        """The same values on another device."""
        device = torch.device(device)
        return unchecked(self.data.to(device), self.scale.to(device), self.format)

    def detach(self) -> "QuantizedTensor":
        return unchecked(self.data.detach(), self.scale.detach(), self.format)


def unchecked(data: torch.Tensor, scale: torch.Tensor, format: str) -> QuantizedTensor:
    """For parts that are known to fit, and for pytree functions, whose leaves may be anything."""
    result = object.__new__(QuantizedTensor)
    object.__setattr__(result, "data", data)
    object.__setattr__(result, "scale", scale)
    object.__setattr__(result, "format", format)
    return result


def _unflatten(leaves: Iterable[torch.Tensor], format: str) -> QuantizedTensor:
    data, scale = leaves
    return unchecked(data, scale, format)


_pytree.register_pytree_node(
    QuantizedTensor,
    lambda q: ([q.data, q.scale], q.format),
    _unflatten,
    serialized_type_name="hilt.QuantizedTensor",
    flatten_with_keys_fn=lambda q: (
        [(_pytree.GetAttrKey("data"), q.data), (_pytree.GetAttrKey("scale"), q.scale)],
        q.format,
    ),
)
