"""Tuned winners as a function of torch tensors."""

import functools
import hashlib
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from .. import _checks as check
from ..ops import gradients
from ..ops.library import define, explain
from . import winners
from .errors import TileError
from .kernel import LARGEST_EXTENT, Kernel, arch_of

MOST_REMEMBERED = 4096

_prepared: dict[tuple[object, ...], Callable[[Tensor, Tensor], Tensor]] = {}  # By signature.
_loaded: dict[str, list[winners.Winner]] = {}  # By a digest of their content, since an op takes no objects.


@functools.lru_cache(MOST_REMEMBERED)
def _choose(key: str, device: torch.device, shape: tuple[int, int, int]) -> Kernel:
    """The winner for the nearest shape, from this model of GPU if there is one, or else from its architecture."""
    gpu, arch = torch.cuda.get_device_name(device), arch_of(device)

    def distance(winner: winners.Winner) -> tuple[bool, float]:
        return winner.gpu != gpu, math.dist([*map(math.log1p, shape)], [*map(math.log1p, winner.shape)])

    if usable := [winner for winner in _loaded[key] if winner.arch == arch]:
        return min(usable, key=distance).kernel
    raise TileError(f"no winner was tuned for sm_{arch}. On this GPU, run: hilt tune --backend nvrtc")


def _kernel_for(a: Tensor, b: Tensor, key: str) -> Kernel:
    return _choose(key, a.device, (a.size(0), b.size(1), a.size(1)))


def _check(a: Tensor, b: Tensor, key: str) -> None:
    for name, matrix in (("a", a), ("b", b)):
        check.tensor(name, matrix, (torch.float16,))
        fits = matrix.dim() == 2 and all(size <= LARGEST_EXTENT for size in matrix.shape)
        check.shape(name, matrix, fits, f"a matrix with no side over {LARGEST_EXTENT}")
    check.same_device(a=a, b=b)
    if a.size(1) != b.size(0):
        check.shape("b", b, False, f"[{a.size(1)}, N], to match a's {list(a.shape)}")
    if key not in _loaded:
        raise ValueError("this process has not loaded these winners; call hilt.tile.load first")


_op = define(
    "tile_matmul(Tensor a, Tensor b, str key) -> Tensor",
    check=_check,
    cpu=lambda a, b, _: (a.double() @ b.double()).float(),
    fake=lambda a, b, _: a.new_empty(a.size(0), b.size(1), dtype=torch.float32),
    cuda=lambda a, b, key: _kernel_for(a, b, key)(a, b),
)


def _is_watched() -> bool:
    """Whether something follows the ops that run, and so must see this one."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def _signature(key: str, a: Tensor, b: Tensor) -> tuple[object, ...]:
    return key, a.shape, b.shape, a.stride(), b.stride(), a.dtype, b.dtype, a.get_device(), b.get_device()


def _is_plain(x: object) -> bool:
    return type(x) in (Tensor, torch.nn.Parameter) and x.is_cuda and x.layout == torch.strided  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Matmul:
    key: str

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """fp32 [M, N] from fp16 a [M, K] and b [K, N]. It has no gradient."""
        if gradients.wanted(a, b):
            return gradients.refuse("tile's matmul", self(*gradients.detached(a, b)), a=a, b=b)
        try:
            # An op whose kernel is in Python costs the host twice as much as that kernel alone.
            if not _is_watched() and _is_plain(a) and _is_plain(b):
                return (_prepared.get(_signature(self.key, a, b)) or _prepare(self.key, a, b))(a, b)
            result: Tensor = _op(a, b, self.key)
        except Exception as error:
            explain(error, _check, a, b, self.key)
        return result


def _prepare(key: str, a: Tensor, b: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    _check(a, b, key)
    if len(_prepared) >= MOST_REMEMBERED:
        _prepared.clear()
    return _prepared.setdefault(_signature(key, a, b), _kernel_for(a, b, key).prepared(a, b))


def load(path: str | os.PathLike[str] = winners.DEFAULT) -> Matmul:
    """The winners that `hilt tune --backend nvrtc|nvcc` saved, as a function of two tensors.

    The file holds machine code for the GPU, so load only one that you trust.
    """
    found = winners.read(Path(path))
    key = hashlib.sha256(repr([winners.encode(each) for each in found]).encode()).hexdigest()
    _loaded[key] = found
    return Matmul(key)
