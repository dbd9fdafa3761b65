"""For inputs that have no gradient: the forward pass works, and a backward pass that reaches them says so."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor


def wanted(*inputs: object) -> bool:
    if torch.is_grad_enabled():
        for value in inputs:
            if value is not None and getattr(value, "requires_grad", False):
                return True
    return False


def _refuse(message: str, grad: Tensor, shape: list[int], dtype: torch.dtype) -> NoReturn:
    raise RuntimeError(message)


# An op, so that torch.compile can trace a backward pass that may never run.
_library = torch.library.Library("hilt", "FRAGMENT")
_library.define("refuse_gradient(str message, Tensor grad, SymInt[] shape, ScalarType dtype) -> Tensor")
_library.impl("refuse_gradient", _refuse, "CompositeExplicitAutograd")
torch.library.register_fake(
    "hilt::refuse_gradient", lambda _, grad, shape, dtype: grad.new_empty(shape, dtype=dtype), lib=_library
)


class _Refusal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: Tensor, source: Tensor, message: str) -> Tensor:
        ctx.message, ctx.shape, ctx.dtype = message, source.shape, source.dtype
        return result.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        return grad, torch.ops.hilt.refuse_gradient(ctx.message, grad, ctx.shape, ctx.dtype), None


_refusal: Callable[..., Tensor] = _Refusal.apply


def refuse(function: str, result: Tensor, **inputs: Tensor | None) -> Tensor:
    """Ties a result to the inputs that require a gradient, so that asking for one raises."""
    for name, source in inputs.items():
        if source is not None and wanted(source):
            message = f"hilt.{function} has no gradient for {name}. To treat it as a constant, detach it first."
            result = _refusal(result, source, message)
    return result


def detached(*inputs: Any) -> list[Any]:
    return [value.detach() if isinstance(value, Tensor) else value for value in inputs]
