"""A linear layer whose weight is quantized and frozen."""

from collections.abc import Callable
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from .. import _checks as check
from ..formats import DESCRIPTORS, E5M2, QuantizedTensor, unchecked
from ..ops import gradients
from ..ops.linear import AUTOMATIC, INPUT_FORMATS, linear
from ..ops.linear_ops import check_bias, joined, parts_of, typed_parts
from ..ops.precision import autocast_dtype
from ..ops.quantize import check_single_scale, dequantize, quantize
from ..ops.unfused_linear import straight_through
from .hooks import is_watched
from .stand_in import StandIn, refuse_writing


def as_integers(part: Tensor | None) -> Tensor | None:
    return None if part is None else part.detach().view(torch.int32 if part.dtype == torch.float32 else torch.uint8)


def resolve_input_format(input_format: str | None, format: str, static: bool = False) -> str | None:
    check.choice("input_format", input_format, INPUT_FORMATS)
    if input_format == "auto":
        return "fp8_tensor" if static else AUTOMATIC.get(format)
    if static and (input_format is None or not DESCRIPTORS[input_format].takes_static_scale):
        raise ValueError(f"input_format is {input_format!r}, but must be 'fp8_tensor' or 'nvfp4' with an input_scale")
    return input_format


class QuantizedLinear(nn.Module):
    """x @ weight.T + bias, by hilt.linear, for a quantized weight [N, K].

    `input_scale` is a static fp32 scale for x, and makes "auto" mean fp8_tensor. `dtype` is that of the float layer
    which this one replaces, and of the output when x arrives quantized. It follows casts of the module, which leave
    the buffers alone: they hold the bits of the data and the scales, as uint8 or, for fp32, as int32.
    """

    weight_data: Tensor
    weight_scale: Tensor
    weight_tensor_scale: Tensor | None
    input_scale: Tensor | None
    bias: nn.Parameter | None

    def __init__(
        self,
        weight: QuantizedTensor,
        bias: Tensor | None = None,
        *,
        input_format: str | None = "auto",
        input_scale: Tensor | None = None,
        dtype: torch.dtype = torch.bfloat16,
    ) -> None:
        super().__init__()
        check.instance("weight", weight, QuantizedTensor, "a hilt.QuantizedTensor, as hilt.quantize returns")
        check.shape("weight", weight, len(weight.shape) == 2, "[N, K]")
        check.dtype("dtype", dtype, check.FLOATS)
        check_bias(bias, weight.shape[0])
        check.same_device(weight=weight.data, bias=bias)
        if input_scale is not None:
            check_single_scale(weight.data, input_scale)
            input_scale = input_scale.reshape(())
        self.out_features, self.in_features = weight.shape
        self.format, self.element_dtype, self.padding = weight.format, weight.data.dtype, weight.padding
        self.input_format = resolve_input_format(input_format, weight.format, input_scale is not None)
        self.dtype = dtype
        self.register_buffer("weight_data", as_integers(weight.data))
        self.register_buffer("weight_scale", as_integers(weight.raw_scale))
        self.register_buffer("weight_tensor_scale", as_integers(weight.tensor_scale))
        self.register_buffer("input_scale", as_integers(input_scale))
        if bias is not None and not isinstance(bias, nn.Parameter):
            bias = nn.Parameter(bias, requires_grad=bias.requires_grad)
        self.register_parameter("bias", bias)
        self.register_state_dict_post_hook(_note_encoding)

    @property
    def quantized_weight(self) -> QuantizedTensor:
        """A view of the buffers."""
        return joined(*typed_parts(*parts_of(self._stored_weight())))

    def _local_buffers(self) -> dict[str, Any]:
        return self._buffers

    def _stored_weight(self) -> QuantizedTensor:
        """The bits, which hilt.linear takes as they are, unless it would mistake their type."""
        held = self._local_buffers()
        data = held["weight_data"].view(E5M2) if self.element_dtype == E5M2 else held["weight_data"]
        return unchecked(data, held["weight_scale"], self.format, held["weight_tensor_scale"], self.padding)

    @property
    def weight(self) -> Tensor:
        """Reads as the float weight [N, K], which is dequantized for each use."""
        if torch.compiler.is_compiling():
            return dequantize(self.quantized_weight, self.dtype)
        return StandIn(self.quantized_weight, self.dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            refuse_writing()
        super().__setattr__(name, value)

    def forward(self, input: Tensor | QuantizedTensor) -> Tensor:
        parameters = self._parameters  # Module's __getattr__ is slow. FSDP makes the bias a plain attribute.
        return self._compute(input, parameters["bias"] if "bias" in parameters else self.bias)  # noqa: SIM401

    def _compute(self, x: Tensor | QuantizedTensor, bias: Tensor | None) -> Tensor:
        weight, scale = self._stored_weight(), self._local_buffers()["input_scale"]
        if isinstance(x, QuantizedTensor):
            return linear(x, weight, bias, out_dtype=autocast_dtype(x.data) or self.dtype)
        if scale is None or not isinstance(x, Tensor):
            return linear(x, weight, bias, input_format=self.input_format)
        assert self.input_format is not None
        scale = scale.view(torch.float32)
        if gradients.wanted(x):
            return straight_through(x, quantize(x.detach(), self.input_format, scale=scale), weight, bias)
        return linear(quantize(x, self.input_format, scale=scale), weight, bias, out_dtype=autocast_dtype(x) or x.dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "QuantizedLinear":
        def keeping_bits(tensor: Tensor) -> Tensor:
            """Module.type(), unlike the other casts, converts integers too."""
            probe = fn(torch.empty(0, dtype=tensor.dtype, device=tensor.device))
            return fn(tensor) if tensor.is_floating_point() or probe.dtype == tensor.dtype else tensor.to(probe.device)

        self.dtype = fn(torch.empty(0, dtype=self.dtype, device=self.weight_data.device)).dtype
        super()._apply(keeping_bits, recurse)
        return self

    @property
    def _encoding(self) -> str:
        return f"{self.format} ({self.element_dtype})"

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:
        """Refuses bits that mean something else: buffers of different formats can have the same shapes."""
        errors = [
            f"{prefix}{name} is {state[prefix + name].dtype}, but must be {buffer.dtype}: it holds bits, not numbers"
            for name, buffer in self.named_buffers()
            if getattr(state.get(prefix + name), "dtype", buffer.dtype) != buffer.dtype
        ]
        if metadata.get("encoding", self._encoding) != self._encoding:
            errors.append(f"{prefix}weight_data is {metadata['encoding']}, but the layer is {self._encoding}")
        rest[-1].extend(errors)
        if not errors:
            super()._load_from_state_dict(state, prefix, metadata, *rest)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
        return f"{sizes}, format={self.format!r}, input_format={self.input_format!r}"


def _note_encoding(layer: QuantizedLinear, state: Any, prefix: str, metadata: Any) -> None:
    metadata["encoding"] = layer._encoding


def is_plain(layer: object) -> TypeGuard[QuantizedLinear]:
    """Whether calling the layer is one hilt.linear and nothing else, so that fused code may do part of its work."""
    return type(layer) is QuantizedLinear and layer._buffers["input_scale"] is None and not is_watched(layer)
