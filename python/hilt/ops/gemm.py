"""hilt.gemm: products of plain matrices, and their gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _checks as check
from .. import reference
from . import gradients
from .library import CODES, define, explain
from .precision import allows_tf32, autocast

OPERANDS = (*check.FLOATS, torch.int8)


def _batch_of(a: Tensor, b: Tensor) -> tuple[int, ...]:
    """The leading dimensions of the product."""
    if a.dim() == 2 or b.dim() == 2:
        return tuple(b.shape[:-2] if a.dim() == 2 else a.shape[:-2])
    rank = max(a.dim(), b.dim())
    left, right = ((1,) * (rank - each.dim()) + tuple(each.shape[:-2]) for each in (a, b))
    if not all(x == y or x == 1 or y == 1 for x, y in zip(left, right, strict=True)):
        check.shape("b", b, False, f"[..., K, N] with leading dimensions that broadcast with a's {list(a.shape[:-2])}")
    return tuple(y if x == 1 else x for x, y in zip(left, right, strict=True))


def _output_shape(a: Tensor, b: Tensor) -> tuple[int, ...]:
    return (*_batch_of(a, b), a.shape[-2], b.shape[-1])


def _check(a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float, out_dtype: torch.dtype, _: bool) -> None:
    check.tensor("a", a, OPERANDS)
    check.tensor("b", b, (a.dtype,))
    check.shape("a", a, a.dim() >= 2, "[..., M, K]")
    if b.dim() < 2 or b.shape[-2] != a.shape[-1]:
        check.shape("b", b, False, f"[..., K, N] with a's K = {a.shape[-1]}")
    shape, results = _output_shape(a, b), (torch.int32,) if a.dtype == torch.int8 else check.FLOATS
    check.dtype("out_dtype", out_dtype, results)
    for name, value in (("alpha", alpha), ("beta", beta)):
        check.real(name, value)
        if a.dtype == torch.int8 and not (-(2**31) <= value < 2**31 and value == int(value)):
            raise ValueError(
                f"{name} is {float(value)}, but must be an integer that fits in 32 bits, for int8 operands"
            )
    if c is None and beta != 0:
        raise ValueError(f"beta is {float(beta)}, but must be 0 when there is no c")
    if c is not None:
        check.tensor("c", c, results)
        if c.dim() > len(shape) or not all(x == y or x == 1 for x, y in zip(c.shape[::-1], shape[::-1], strict=False)):
            check.shape("c", c, False, f"one that broadcasts to the output's {list(shape)}")
    check.same_device(a=a, b=b, c=c)


_op = define(
    "gemm(Tensor a, Tensor b, Tensor? c, float alpha, float beta, ScalarType out_dtype, bool tf32) -> Tensor",
    check=_check,
    cpu=lambda *args: reference.gemm(*args[:-1]),
    fake=lambda a, b, *rest: a.new_empty(_output_shape(a, b), dtype=rest[-2]),
)


def _run(a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float, dtype: torch.dtype, tf32: bool) -> Tensor:
    try:
        result: Tensor = _op(a, b, c, alpha, beta, CODES[dtype], tf32)
    except Exception as error:
        explain(error, _check, a, b, c, alpha, beta, dtype, tf32)
    return result


class _Gemm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, c: Tensor | None, options: tuple[Any, ...]) -> Tensor:
        out = _run(a, b, c, *options)
        ctx.save_for_backward(a if ctx.needs_input_grad[1] else None, b if ctx.needs_input_grad[0] else None)
        ctx.alpha, ctx.beta, ctx.dtype = *options[:2], a.dtype
        ctx.shapes, ctx.c_dtype = (a.shape, b.shape, c if c is None else c.shape), c if c is None else c.dtype
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (a, b), (a_shape, b_shape, c_shape) = ctx.saved_tensors, ctx.shapes
        grad_a = grad_b = grad_c = None
        # A wider gradient may only fit the operands' dtype once alpha has scaled it.
        narrow, alpha = (
            (grad, ctx.alpha) if grad.dtype == ctx.dtype else ((grad.float() * ctx.alpha).to(ctx.dtype), 1.0)
        )
        if ctx.needs_input_grad[0]:
            grad_a = _summed_product(narrow, b.mT, alpha, a_shape)
        if ctx.needs_input_grad[1]:
            grad_b = _summed_product(a.mT, narrow, alpha, b_shape)
        if ctx.needs_input_grad[2]:
            grad_c = (grad.float().sum_to_size(c_shape) * ctx.beta).to(ctx.c_dtype)
        return grad_a, grad_b, grad_c, None


_differentiable: Callable[..., Tensor] = _Gemm.apply


def _summed_product(a: Tensor, b: Tensor, alpha: float, shape: torch.Size) -> Tensor:
    """alpha * a @ b, summed over the dimensions along which an operand of this shape was broadcast."""
    if len(shape) == 2:  # The batch joins K.
        return multiply(a.mT.flatten(0, -2).mT, b.flatten(0, -2), None, alpha, 0.0, a.dtype)
    if _output_shape(a, b) == shape:
        return multiply(a, b, None, alpha, 0.0, a.dtype)
    return multiply(a, b, None, alpha, 0.0, torch.float32).sum_to_size(shape).to(a.dtype)


def multiply(a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float, out_dtype: torch.dtype) -> Tensor:
    if not gradients.wanted(a, b, c):
        return _run(a, b, c, alpha, beta, out_dtype, allows_tf32(a))
    options = (alpha, beta, out_dtype, allows_tf32(a))
    out = _differentiable(a, gradients.distinct(b, a), gradients.distinct(c, a, b), options)
    return gradients.refuse_once_exported("gemm", out, a=a, b=b, c=c)


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """alpha * a @ b + beta * c, for a [..., M, K] and b [..., K, N] with any strides.

    a and b are both bf16, fp16, fp32 or int8. Floats are summed in fp32, and the output has their dtype by default.
    int8 gives int32. Leading dimensions and c broadcast, and c is not read where beta is 0. fp32 is rounded to TF32
    only where `torch.backends.cuda.matmul` allows it. a, b and c have gradients.
    """
    if not isinstance(a, Tensor) or not isinstance(b, Tensor) or not (c is None or isinstance(c, Tensor)):
        check.tensor("a", a, OPERANDS)
        check.tensor("b", b, OPERANDS)
        check.instance("c", c, Tensor, "a torch.Tensor or None")
    if type(alpha) is not float or type(beta) is not float:
        check.real("alpha", alpha)
        check.real("beta", beta)
        alpha, beta = float(alpha), float(beta)
    a, b = autocast(a, b)
    out_dtype = out_dtype or (torch.int32 if a.dtype == torch.int8 else a.dtype)
    return multiply(a, b, c, alpha, beta, out_dtype)
