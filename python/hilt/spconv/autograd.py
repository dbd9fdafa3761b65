"""Convolution and pooling over a built map, with their gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..ops import gradients
from ..ops import sparse as ops
from ..ops.gather_gemm import sum_dtype, sum_rows
from ..ops.precision import allows_tf32
from .maps import Return, SparseMap, Table
from .tails import Tail, TrainingTail


def _convolve(
    features: Tensor,
    weight: Tensor,
    table: Table,
    mirrored: bool = False,
    bias: Tensor | None = None,
    tail: Tail | None = None,
) -> Tensor:
    after = tail or (None, None, None, None, 0.0, 0, 0.0, None)
    out: Tensor = ops.sparse_conv_op(
        features, weight, table.order, table.entries, mirrored, allows_tf32(features), bias, *after, table.fault
    )
    return out


def _refuse_padding(table: Table) -> None:
    if table.fault is not None:
        raise RuntimeError("a fixed capacity is for inference, but a layer is training or needs a gradient")


def _only_representatives(grad: Tensor, representatives: Tensor | None) -> Tensor:
    if representatives is None:
        return grad
    return grad.where((representatives == torch.arange(grad.shape[0], device=grad.device))[:, None], 0)


def _input_gradient(grad: Tensor, weight: Tensor, groups: int, back: Return) -> Tensor:
    weight = weight.flatten(1, -2)
    if groups == 1:
        weight = weight.transpose(0, 2)
    else:
        by_group = weight.unflatten(0, (groups, -1))
        weight = by_group.transpose(1, 3).flatten(0, 1)
    if back.repeated_outputs is None:
        return _only_representatives(_convolve(grad, weight, back.table, back.mirrored), back.repeated_inputs)

    # Rows of one cell read the same sources, so their gradients travel together, except through the centre tap.
    merged = sum_rows(grad, back.repeated_outputs, grad.shape[0]).to(grad.dtype)
    if back.centre is None:
        return _convolve(merged, weight, back.table)
    at_centre = (torch.arange(weight.shape[1], device=weight.device) == back.centre)[:, None]
    shared = _convolve(merged, weight.where(~at_centre, 0), back.table, back.mirrored)
    own = _convolve(grad, weight.where(at_centre, 0), back.table, back.mirrored)
    return own + _only_representatives(shared, back.repeated_inputs)


class _Convolution(torch.autograd.Function):
    """With the normalization of training, if there is one: a second node would cost more host time than its kernels."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        gain: Tensor | None,
        offset: Tensor | None,
        table: Table,
        back: Return | None,
        tail: TrainingTail | None,
    ) -> Tensor:
        ctx.table, ctx.back, ctx.groups = table, back, features.shape[1] // weight.shape[-1]
        ctx.bias_dtype = None if bias is None else bias.dtype
        saved = [features if weight.requires_grad else None, weight]
        out = _convolve(features, weight, table, False, bias)
        if tail:
            ctx.relu = tail.relu
            saved.append(out)
            out, statistics = ops.batch_norm_op(out, *tail)
            saved.append(statistics)
        ctx.save_for_backward(*saved)
        return out

    @staticmethod
    @gradients.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, *norm = ctx.saved_tensors
        grad_features = grad_weight = grad_bias = grad_gain = grad_offset = None
        grad = grad.contiguous()
        if norm:
            grad, sums = ops.batch_norm_gradient_op(
                norm[0], grad.clone() if grad.data_ptr() % 16 else grad, norm[1], ctx.relu
            )
            grad_gain, grad_offset = sums.unbind()
        if ctx.needs_input_grad[1]:
            grad_weight = ops.filter_gradient_op(
                features, grad, ctx.table.pairs(), ctx.groups, weight.dtype, allows_tf32(grad)
            )
            grad_weight = grad_weight.view(weight.shape)
        if ctx.needs_input_grad[0]:
            grad_features = _input_gradient(grad, weight, ctx.groups, ctx.back)
        if ctx.needs_input_grad[2]:
            grad_bias = grad.sum(0, dtype=sum_dtype(grad.dtype)).to(ctx.bias_dtype)
        return grad_features, grad_weight, grad_bias, grad_gain, grad_offset, None, None, None


class _Pooling(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, table: Table, back: Return, average: bool) -> Tensor:
        out: Tensor
        out, record = ops.pool_op(features, table.order, table.entries, table.taps, average)
        ctx.save_for_backward(record)
        ctx.back, ctx.average = back, average
        return out

    @staticmethod
    @gradients.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        table = ctx.back.table
        grad = ops.pool_gradient_op(grad, ctx.saved_tensors[0], table.order, table.entries, table.taps, ctx.average)
        return _only_representatives(grad, ctx.back.repeated_inputs), None, None, None


def _remember_samples(ctx: Any, inputs: tuple[Tensor, Tensor, int, bool], output: tuple[Tensor, Tensor]) -> None:
    (features, samples, _, average), (out, counts) = inputs, output
    ctx.save_for_backward(samples, counts, *(() if average else (features, out)))


@gradients.once_differentiable
def _unpool_samples(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    samples, counts, *maxima = ctx.saved_tensors
    rows, shares = samples.clamp(0, grad.shape[0] - 1), grad.to(sum_dtype(grad.dtype)) / counts
    if not maxima:
        return shares.to(grad.dtype).index_select(0, rows), None, None, None
    wins = maxima[0] == maxima[1].index_select(0, rows)  # Equal maxima share the gradient.
    shares = shares / ops.global_pool_op(wins.to(shares.dtype), samples, grad.shape[0], True)[0]
    return shares.to(grad.dtype).index_select(0, rows) * wins, None, None, None


# On the op, so that it survives torch.export.
torch.library.register_autograd(
    "hilt::sparse_global_pool", lambda ctx, grad, _: _unpool_samples(ctx, grad), setup_context=_remember_samples
)


class _SumRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Tensor, index: Tensor, rows: int) -> Tensor:
        ctx.save_for_backward(index)
        ctx.dtype = source.dtype
        return sum_rows(source, index, rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad.to(ctx.dtype).index_select(0, ctx.saved_tensors[0]), None, None


_differentiable_convolution: Callable[..., Tensor] = _Convolution.apply
_differentiable_pooling: Callable[..., Tensor] = _Pooling.apply
differentiable_sum_rows: Callable[[Tensor, Tensor, int], Tensor] = _SumRows.apply


def convolve(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    map: SparseMap,
    inverse: bool,
    tail: Tail | TrainingTail | None,
) -> Tensor:
    """A tail with fixed statistics is only for calls that need no gradient."""
    table = map.reverse() if inverse else map.table
    if isinstance(tail, Tail):
        return convolve_with_tail(features, weight, bias, table, tail)
    if tail is None and not gradients.wanted(features, weight, bias):
        return _convolve(features, weight, table, False, bias)
    _refuse_padding(table)
    back = map.way_back(inverse) if gradients.wanted(features) else None
    if tail is not None and len(table.order) > 1:
        return _differentiable_convolution(features, weight, bias, tail.gain, tail.offset, table, back, tail)
    out = _differentiable_convolution(features, weight, bias, None, None, table, back, None)
    if tail is None:
        return out
    if len(out):
        raise ValueError("the layer's output has one voxel, but batch normalization in training needs more")
    return (out * tail.gain + tail.offset).to(out.dtype)  # DistributedDataParallel waits for a gradient of each.


def convolve_with_tail(features: Tensor, weight: Tensor, bias: Tensor | None, table: Table, tail: Tail) -> Tensor:
    gradients.wanted(features, weight, bias, tail.residual)  # Refuses forward mode.
    return _convolve(features, weight, table, False, bias, tail)


def pool(features: Tensor, map: SparseMap, average: bool) -> Tensor:
    table = map.table
    if gradients.wanted(features):
        _refuse_padding(table)
        return _differentiable_pooling(features, table, map.way_back(), average)
    out: Tensor = ops.pool_op(features, table.order, table.entries, map.taps, average, table.fault, False)[0]
    return out


def pool_samples(features: Tensor, samples: Tensor, batch_size: int, average: bool) -> Tensor:
    gradients.wanted(features)  # Refuses forward mode.
    out: Tensor = ops.global_pool_op(features, samples, batch_size, average)[0]
    return out
