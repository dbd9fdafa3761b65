"""The quantized formats, and the container for a tensor in one of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from torch.utils import _pytree

import torch
from torch import Tensor

from . import _checks as check

E4M3, E5M2 = check.FP8
E8M0 = torch.float8_e8m0fnu
FP4_PAIR = torch.float4_e2m1fn_x2


@dataclass(frozen=True)
class Descriptor:
    """One format. Its dtypes are those that cross to an op, where FP4 pairs and e8m0 scales are uint8."""

    block_rows: int | None  # One scale serves this many rows and columns. None is all of them.
    block_cols: int | None
    elements: tuple[torch.dtype, ...]  # The first is the default.
    scale: torch.dtype = torch.float32
    has_tensor_scale: bool = False

    @property
    def values_per_byte(self) -> int:
        return 2 if self.elements[0] == torch.uint8 else 1

    @property
    def dims(self) -> int:
        """The fewest dimensions that a tensor in this format has."""
        return min(self.block_rows or 0, 2)

    @property
    def takes_static_scale(self) -> bool:
        return self.block_rows is None or self.has_tensor_scale


# In the order of hilt::Format, because a format crosses to C++ as its index.
DESCRIPTORS = {
    "fp8_tensor": Descriptor(None, None, check.FP8),
    "fp8_row": Descriptor(1, None, check.FP8),
    "fp8_block": Descriptor(1, 128, (E4M3,)),
    "fp8_block2d": Descriptor(128, 128, (E4M3,)),
    "int8_row": Descriptor(1, None, (torch.int8,)),
    "mxfp8": Descriptor(1, 32, check.FP8, torch.uint8),
    "mxfp4": Descriptor(1, 32, (torch.uint8,), torch.uint8),
    "nvfp4": Descriptor(1, 16, (torch.uint8,), E4M3, has_tensor_scale=True),
}
FORMATS = tuple(DESCRIPTORS)
FORMAT_IDS = {name: index for index, name in enumerate(FORMATS)}
PACKED_FORMATS = tuple(name for name, descriptor in DESCRIPTORS.items() if descriptor.values_per_byte == 2)


def ceil_div(value: int, divisor: int) -> int:
    return (value + divisor - 1) // divisor


def data_shape(format: str, shape: Sequence[int]) -> tuple[int, ...]:
    """Of the data that stands for a tensor of this shape."""
    return (*shape[:-1], ceil_div(shape[-1], 2)) if format in PACKED_FORMATS else tuple(shape)


def scale_shape(format: str, shape: Sequence[int]) -> tuple[int, ...]:
    descriptor = DESCRIPTORS[format]
    if descriptor.block_rows is None:
        return ()
    across = 1 if descriptor.block_cols is None else ceil_div(shape[-1], descriptor.block_cols)
    if descriptor.block_rows == 1:
        return (*shape[:-1], across)
    return (*shape[:-2], ceil_div(shape[-2], descriptor.block_rows), across)


def logical_shape(format: str, data: Tensor, padding: int) -> torch.Size:
    return torch.Size((*data.shape[:-1], 2 * data.shape[-1] - padding)) if format in PACKED_FORMATS else data.shape


def padding_of(format: str, shape: Sequence[int]) -> int:
    """The unused nibbles at the end of each row of data."""
    return 1 if format in PACKED_FORMATS and shape[-1] % 2 == 1 else 0


def check_dims(name: str, value: Tensor, format: str) -> None:
    dims = DESCRIPTORS[format].dims
    check.shape(name, value, value.dim() >= dims, f"[..., {'M, K' if dims == 2 else 'K'}] for {format}")


def check_parts(
    name: str, data: Tensor, scale: Tensor, format: str, tensor_scale: Tensor | None = None, padding: int = 0
) -> None:
    """For the parts of a QuantizedTensor as they reach an op, without their container."""
    descriptor, owner = DESCRIPTORS[format], "" if name == "data" else f"{name}'s "
    check.tensor(name, data, descriptor.elements)
    check.tensor(f"{owner}scale", scale, (descriptor.scale,))
    check_dims(name, data, format)
    check.choice(f"{owner}padding", padding, range(descriptor.values_per_byte))
    shape = logical_shape(format, data, padding)
    if scale.shape != (wanted := scale_shape(format, shape)):
        check.shape(f"{owner}scale", scale, False, f"{list(wanted)} for {format} values of shape {list(shape)}")
    if tensor_scale is not None:
        if not descriptor.has_tensor_scale:
            raise ValueError(f"{owner}tensor_scale is given, but must be None for {format}: only nvfp4 has one")
        check.tensor(f"{owner}tensor_scale", tensor_scale, (torch.float32,))
        check.shape(f"{owner}tensor_scale", tensor_scale, tensor_scale.dim() == 0, "[]")
    check.same_device(**{name: data, f"{owner}scale": scale, f"{owner}tensor_scale": tensor_scale})


def _viewed(name: str, value: Tensor, dtype: torch.dtype, shown_as: torch.dtype) -> Tensor:
    """A float type of one byte may be given as uint8, and the other way round."""
    check.instance(name, value, Tensor, "a torch.Tensor")
    is_view = value.dtype == shown_as if dtype == torch.uint8 else dtype == E4M3 and value.dtype == torch.uint8
    return value.view(dtype) if is_view else value


class QuantizedTensor:
    """Stands for each element of `data`, times its block's `scale`, times `tensor_scale` if there is one.

    FP4 data is uint8, two values a byte; `cols` gives the length of a row where that is odd. Data and scales of e4m3,
    e8m0 or FP4 may be given as uint8 views. The parts that cross to an op are plain attributes: `data`, `raw_scale`,
    `format`, `tensor_scale` and `padding`.
    """

    data: Tensor
    raw_scale: Tensor  # The scale, with e8m0 viewed as uint8.
    format: str
    tensor_scale: Tensor | None
    padding: int  # 1 if each FP4 row ends in an unused nibble.
    # Autograd cannot follow integers. MX data made from a tensor that requires a gradient is tied to it through this.
    history: Tensor | None = None

    def __init__(
        self, data: Tensor, scale: Tensor, format: str, tensor_scale: Tensor | None = None, *, cols: int | None = None
    ) -> None:
        check.choice("format", format, FORMATS)
        descriptor = DESCRIPTORS[format]
        data = _viewed("data", data, descriptor.elements[0], FP4_PAIR)
        scale = _viewed("scale", scale, descriptor.scale, E8M0)
        check_dims("data", data, format)
        padding = 0
        if cols is not None:
            check.count("cols", cols)
            padding = padding_of(format, (cols,))
            if data.dim() == 0 or logical_shape(format, data, padding)[-1] != cols:
                check.shape("data", data, False, f"[..., {data_shape(format, (cols,))[0]}] for cols={cols} of {format}")
        # Checkpoints also store a tensor's scale as [1] or [1, 1], and row scales without their last dimension.
        if descriptor.block_rows is None and scale.dim() > 0 and scale.numel() == 1:
            scale = scale.reshape(())
        elif descriptor.block_rows == 1 and descriptor.block_cols is None and scale.shape == data.shape[:-1]:
            scale = scale.unsqueeze(-1)
        if isinstance(tensor_scale, Tensor) and tensor_scale.dim() > 0 and tensor_scale.numel() == 1:
            tensor_scale = tensor_scale.reshape(())
        check_parts("data", data, scale, format, tensor_scale, padding)
        self.data, self.raw_scale, self.format = data, scale, format
        self.tensor_scale, self.padding = tensor_scale, padding

    @property
    def scale(self) -> Tensor:
        """One multiplier for each block, in the logical layout: fp32, e8m0 or e4m3."""
        return self.raw_scale.view(E8M0) if self.raw_scale.dtype == torch.uint8 else self.raw_scale

    @property
    def shape(self) -> torch.Size:
        """Of the tensor that this stands for."""
        return logical_shape(self.format, self.data, self.padding)

    @property
    def device(self) -> torch.device:
        return self.data.device

    def to(self, device: torch.device | str | int) -> "QuantizedTensor":
        """The same values on another device."""
        target = torch.device(device)
        return self._map(lambda part: part.to(target))

    def detach(self) -> "QuantizedTensor":
        return self._map(lambda part: part.detach())

    def _map(self, function: Callable[[Tensor], Tensor]) -> "QuantizedTensor":
        leaves, context = _flatten(self)
        return _unflatten([function(leaf) for leaf in leaves], context)

    def __repr__(self) -> str:
        parts = ", ".join(f"{key.name.removeprefix('raw_')}={part!r}" for key, part in _flatten_with_keys(self)[0])
        return f"QuantizedTensor({parts}, format={self.format!r})"


def unchecked(
    data: Tensor, scale: Tensor, format: str, tensor_scale: Tensor | None = None, padding: int = 0
) -> QuantizedTensor:
    """For parts that are known to fit, and for pytree functions, whose leaves may be anything."""
    q = object.__new__(QuantizedTensor)
    q.data, q.raw_scale, q.format, q.tensor_scale, q.padding = data, scale, format, tensor_scale, padding
    return q


# A list, because that is what it becomes when an exported program is saved as JSON and loaded again.
_Context = list[str | int]


def _flatten(q: QuantizedTensor) -> tuple[list[Tensor], _Context]:
    return [part for part in (q.data, q.raw_scale, q.tensor_scale, q.history) if part is not None], [
        q.format,
        q.padding,
    ]


def _flatten_with_keys(q: QuantizedTensor) -> tuple[list[tuple[_pytree.GetAttrKey, Tensor]], _Context]:
    leaves, context = _flatten(q)
    names = ("data", "raw_scale", "history" if q.tensor_scale is None else "tensor_scale")
    return list(zip(map(_pytree.GetAttrKey, names), leaves, strict=False)), context


def _unflatten(leaves: Iterable[Tensor], context: _Context) -> QuantizedTensor:
    data, scale, *rest = leaves
    q = unchecked(data, scale, str(context[0]), None, int(context[1]))
    if rest and DESCRIPTORS[q.format].has_tensor_scale:
        q.tensor_scale = rest[0]
    elif rest:
        q.history = rest[0]
    return q


_pytree.register_pytree_node(
    QuantizedTensor,
    _flatten,
    _unflatten,
    serialized_type_name="hilt.QuantizedTensor",
    flatten_with_keys_fn=_flatten_with_keys,  # type: ignore[arg-type]
)
