"""Faults that only the GPU can see."""

import torch

from . import _native


def raise_if_any() -> None:
    """For callers that have just waited for the GPU."""
    if _native.available() and _native.libraries().runtime.hilt_take_index_fault():
        raise IndexError(
            "an earlier hilt.gather_gemm_scatter on a GPU had an index out of range. Rows that it would have read made "
            "their outputs NaN, and rows that it would have written were dropped."
        )


def check(device: torch.device | int | None = None) -> None:
    """Waits for a GPU, by default the current one, and raises if an op has met an index out of range."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize(device)
    raise_if_any()
