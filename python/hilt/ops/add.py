"""add."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _checks as check
from .. import reference
from . import gradients
from .library import define, explain

DTYPES = (*check.FLOATS, torch.float64)
NATIVE_IMPLS = ("cutlass", "cute")  # In the order of hilt::AddImpl.
IMPLS = (*NATIVE_IMPLS, "triton")


@functools.cache
def has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def _check_addends(a: Tensor, b: Tensor) -> None:
    check.tensor("a", a, DTYPES)
    check.tensor("b", b, (a.dtype,))
    check.same_device(a=a, b=b)
    for a_size, b_size in zip(reversed(a.shape), reversed(b.shape), strict=False):
        if a_size != b_size and a_size != 1 and b_size != 1:
            check.shape("b", b, False, f"one that broadcasts with a's {list(a.shape)}")


def _check_add(a: Tensor, b: Tensor, impl_id: int) -> None:
    _check_addends(a, b)
    check.choice("impl", impl_id, range(len(NATIVE_IMPLS)))


def _check_triton_add(a: Tensor, b: Tensor) -> None:
    _check_addends(a, b)
    if not has_triton():
        raise ValueError(f"impl is 'triton', but must be {check.one_of(NATIVE_IMPLS)}: Triton is not installed")


def _empty_sum(a: Tensor, b: Tensor, *_: int) -> Tensor:
    return a.new_empty(torch.broadcast_shapes(a.shape, b.shape))


def _triton_add(a: Tensor, b: Tensor) -> Tensor:
    from .triton_add import add_into  # Triton is optional, and slow to import.

    return add_into(_empty_sum(a, b), a, b)


add_op = define(
    "add(Tensor a, Tensor b, int impl) -> Tensor",
    check=_check_add,
    cpu=lambda a, b, _: reference.add(a, b),
    fake=_empty_sum,
)
triton_add_op = define(
    "triton_add(Tensor a, Tensor b) -> Tensor",
    check=_check_triton_add,
    cpu=reference.add,
    fake=_empty_sum,
    cuda=_triton_add,
)


def _run(a: Tensor, b: Tensor, impl: str) -> Tensor:
    try:
        result: Tensor = triton_add_op(a, b) if impl == "triton" else add_op(a, b, NATIVE_IMPLS.index(impl))
    except Exception as error:
        explain(error, _check_addends, a, b)
    return result


class _Add(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, impl: str) -> Tensor:
        out = _run(a, b, impl)
        ctx.a_shape, ctx.b_shape = a.shape, b.shape
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        grad_a = grad.sum_to_size(ctx.a_shape) if ctx.needs_input_grad[0] else None
        grad_b = grad.sum_to_size(ctx.b_shape) if ctx.needs_input_grad[1] else None
        return grad_a, grad_b, None


_differentiable_add: Callable[..., Tensor] = _Add.apply


def add(a: Tensor, b: Tensor, *, impl: str | None = None) -> Tensor:
    """a + b with broadcasting, for two tensors of one dtype: fp16, bf16, fp32 or fp64. Both have gradients.

    `impl` is "cutlass" (the default), "cute" or, where Triton is installed, "triton". They give the same bits.
    """
    impl = IMPLS[0] if impl is None else impl
    check.choice("impl", impl, IMPLS)
    if not gradients.wanted(a, b):
        return _run(a, b, impl)
    return _differentiable_add(a, gradients.distinct(b, a), impl)
