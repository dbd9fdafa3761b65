"""A compiled candidate, run on CUDA tensors of any shape and strides."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .driver import Launcher
from .space import Candidate

GRAIN = 8  # The 16 bytes of fp16 that matmul.cu is promised.
LARGEST_EXTENT = (1 << 31) - (1 << 11)  # Rounded up to a tile, it is still an int.

_launch = Launcher(b"hilt_tile_matmul", "PPPiiiii")


def arch_of(device: torch.device | None = None) -> int:
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def is_readable(matrix: Tensor) -> bool:
    """Whether the kernel takes the matrix's strides. Its address is another matter."""
    pitch, step = matrix.stride()
    return step == 1 and matrix.size(1) <= pitch <= LARGEST_EXTENT and pitch % GRAIN == 0


def aligned(matrix: Tensor, rows: int, cols: int) -> Tensor:
    """The matrix itself if the kernel can read it, or else a row-major copy that is padded with zeros."""
    if matrix.shape == (rows, cols):
        readable = is_readable(matrix) and matrix.data_ptr() % 16 == 0
        return matrix if readable else matrix.new_empty(rows, cols).copy_(matrix)
    padded = matrix.new_zeros(rows, cols)
    padded[: matrix.size(0), : matrix.size(1)] = matrix
    return padded


@dataclass(frozen=True)
class Kernel:
    candidate: Candidate
    cubin: bytes = field(repr=False)

    def __call__(self, a: Tensor, b: Tensor, *, poison: bool = False) -> Tensor:
        """With `poison`, the output starts as NaN, which shows any element that the kernel leaves unwritten."""
        if not a.numel() or not b.numel():
            return a.new_zeros(a.size(0), b.size(1), dtype=torch.float32)
        m, (k, n), width = a.size(0), (size + -size % GRAIN for size in b.shape), b.size(1)
        a, b = aligned(a, m, k), aligned(b, k, n)
        c = a.new_empty(m, n, dtype=torch.float32)
        if poison:
            c.fill_(torch.nan)
        self._launcher(a, b)(a.data_ptr(), b.data_ptr(), c.data_ptr())
        return c if n == width else c[:, :width].clone(memory_format=torch.contiguous_format)

    def _launcher(self, a: Tensor, b: Tensor) -> Callable[[int, int, int], None]:
        """Takes the addresses of such operands and of their product."""
        (m, k), n, index = a.shape, b.size(1), a.get_device()
        blocks = -(m // -self.candidate.tile_m) * -(n // -self.candidate.tile_n)
        cubin, sizes = self.cubin, (m, n, k, a.stride(0), b.stride(0))
        return lambda *addresses: _launch(cubin, index, blocks, *addresses, *sizes)

    def prepared(self, a: Tensor, b: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """This kernel at less cost to the host, for operands of these shapes and strides on this device."""
        if not (a.numel() and b.numel() and is_readable(a) and is_readable(b)) or any(size % GRAIN for size in b.shape):
            return self
        launch, shape = self._launcher(a, b), (a.size(0), b.size(1))

        def run(a: Tensor, b: Tensor) -> Tensor:
            left, right = a.data_ptr(), b.data_ptr()
            if (left | right) % 16:
                return self(a, b)
            c = a.new_empty(shape, dtype=torch.float32)
            launch(left, right, c.data_ptr())
            return c

        return run
