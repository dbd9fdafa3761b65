"""For inputs that have no gradient: the forward pass works, and a backward pass that reaches them says so."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from torch.autograd import forward_ad

import torch
from torch import Tensor


def wanted(*inputs: object) -> bool:
    """Whether a backward pass may reach an input. Raises for what only forward mode or a torch.func transform sees."""
    if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        _refuse_transforms(inputs)
    if torch.is_grad_enabled():
        for value in inputs:
            if value is not None and getattr(value, "requires_grad", False):
                return True
    return False


def _refuse_transforms(inputs: tuple[object, ...]) -> None:
    for value in inputs:
        while isinstance(value, Tensor):
            wrapped = torch._C._functorch.is_functorch_wrapped_tensor(value)
            batched = torch._C._functorch.is_batchedtensor(value)
            if not batched and forward_ad.unpack_dual(value).tangent is not None:
                raise RuntimeError("hilt has no forward-mode gradients")
            if torch.is_grad_enabled() and value.requires_grad and torch._C._are_functorch_transforms_active():
                raise RuntimeError("hilt has no gradients under torch.func's transforms; use backward() outside them")
            value = torch._C._functorch.get_unwrapped(value) if wrapped else None


def once_differentiable(backward: Callable[[Any, Tensor], Any]) -> Callable[[Any, Tensor], Any]:
    """Refuses create_graph. PyTorch's decorator of this name lets a gradient penalty drop out without an error."""

    @functools.wraps(backward)
    def checked(ctx: Any, grad: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("hilt has no second derivatives; use create_graph=False")
        return backward(ctx, grad)

    return checked


def distinct(value: Any, *others: object) -> Any:
    """A view of a tensor that is also among the others: torch.compile cannot trace a Function that gets one twice."""
    for other in others:
        if value is other and isinstance(value, Tensor):
            return value.view_as(value)
    return value


def of_bias(grad: Tensor, dtype: torch.dtype) -> Tensor:
    """From the output's gradient. PyTorch sums 16-bit floats in fp32 by itself."""
    rows = grad if grad.dim() > 1 else grad.unsqueeze(0)
    total = rows.sum(tuple(range(rows.dim() - 1)), dtype=None if grad.dtype == dtype else torch.float32)
    return total if total.dtype == dtype else total.to(dtype)


def _refuse(message: str, grad: Tensor, shape: list[int], dtype: torch.dtype) -> NoReturn:
    raise RuntimeError(message)


# An op, so that torch.compile can trace a backward pass that may never run.
_library = torch.library.Library("hilt", "FRAGMENT")
_library.define("refuse_gradient(str message, Tensor grad, SymInt[] shape, ScalarType dtype) -> Tensor")
_library.impl("refuse_gradient", _refuse, "CompositeExplicitAutograd")
torch.library.register_fake(
    "hilt::refuse_gradient", lambda _, grad, shape, dtype: grad.new_empty(shape, dtype=dtype), lib=_library
)


# Also an op, so that the refusal survives torch.export.
_library.define("without_gradient(Tensor result, Tensor source, str message) -> Tensor")
_library.impl("without_gradient", lambda result, source, message: result.clone(), "CompositeExplicitAutograd")


def _remember(ctx: Any, inputs: tuple[Tensor, Tensor, str], output: Tensor) -> None:
    _, source, ctx.message = inputs
    ctx.shape, ctx.dtype = source.shape, source.dtype


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
    return grad, torch.ops.hilt.refuse_gradient(ctx.message, grad, ctx.shape, ctx.dtype), None


torch.library.register_autograd("hilt::without_gradient", _backward, setup_context=_remember, lib=_library)


class _Refusal(torch.autograd.Function):
    """without_gradient for eager calls, without its copy. The result comes in a list, or it would become a view."""

    @staticmethod
    def forward(ctx: Any, result: list[Tensor], message: str, *_: Tensor) -> Tensor:
        ctx.message = message
        return result[0].detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> NoReturn:
        raise RuntimeError(ctx.message)


_refusal: Callable[..., Tensor] = _Refusal.apply


def refuse(function: str, result: Tensor, **inputs: Tensor | None) -> Tensor:
    """Ties a result to the inputs that require a gradient, so that asking for one raises."""
    for name, source in inputs.items():
        if source is not None and wanted(source):
            message = f"hilt.{function} has no gradient for {name}. To treat it as a constant, detach it first."
            if torch.compiler.is_compiling():
                result = torch.ops.hilt.without_gradient(result, source, message)
            else:
                result = _refusal([result], message, result, source)
    return result


def refuse_once_exported(function: str, result: Tensor, **inputs: Tensor | None) -> Tensor:
    """An exported graph keeps only an autograd.Function's forward pass."""
    # Some versions of Dynamo always claim to be exporting.
    if not torch.compiler.is_dynamo_compiling() and torch.compiler.is_exporting():
        return refuse(f"{function}, once exported,", result, **inputs)
    return result


def detached(*inputs: Any) -> list[Any]:
    return [value.detach() if isinstance(value, Tensor) else value for value in inputs]
