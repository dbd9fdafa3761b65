"""Defines ops in the hilt namespace. The native binding supplies their CUDA kernels."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from .. import _native
from .._checks import FLOATS, FP8

_library = torch.library.Library("hilt", "DEF")
# PyTorch parses a ScalarType five times as fast from its number. A KeyError is explained like any failure of the op.
CODES = {
    dtype: int(torch.ops.prim.dtype(torch.empty((), dtype=dtype, device="meta")))
    for dtype in (*FLOATS, *FP8, torch.int8, torch.uint8, torch.int32)
}


def define(
    schema: str,
    *,
    check: Callable[..., object],
    cpu: Callable[..., Any],
    fake: Callable[..., Any],
    cuda: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Registers an op and returns it. Every function takes the op's arguments. `cuda` is for a kernel in Python."""
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))

    def checked(implementation: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            check(*args)
            return implementation(*args)

        return run

    # Like a CUDA kernel, the reference records nothing for autograd.
    _library.impl(name, torch.no_grad()(checked(cpu)), "CPU")
    torch.library.register_fake(f"hilt::{name}", checked(fake), lib=_library)
    if cuda is not None:
        _library.impl(name, checked(cuda), "CUDA")
    elif not _native.available():
        _library.impl(name, lambda *_: _native.libraries(), "CUDA")  # Raises the reason.
    op: Callable[..., Any] = getattr(torch.ops.hilt, name).default
    return op


def define_internal(schema: str, **functions: Any) -> Callable[..., Any]:
    """For an op whose callers have checked its arguments. Returns a function that repairs the type of its errors."""
    op = define(schema, **functions)

    def run(*args: Any) -> Any:
        try:
            return op(*args)
        except RuntimeError as error:
            explain(error, lambda: None)

    return run


def explain(error: Exception, check: Callable[..., object], *args: Any) -> NoReturn:
    """Raises the clearest exception for an op that failed on these arguments."""
    try:
        check(*args)
    except (TypeError, ValueError) as cause:
        raise cause from None
    if "CUDA out of memory" in str(error):  # The stable ABI passes on no exception types.
        raise torch.OutOfMemoryError(str(error)) from None
    raise error
