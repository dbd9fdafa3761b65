"""The geometry of a convolution or a pooling."""

import operator
from typing import Any, NamedTuple

from ..reference.sparse import Sizes

LARGEST_EXTENT = 1 << 30


def expand(name: str, value: Any, ndim: int, least: int) -> list[int]:
    """One whole number for each dimension."""
    try:
        values = (
            [operator.index(each) for each in value] if hasattr(value, "__len__") else [operator.index(value)] * ndim
        )
    except TypeError:
        values = []
    if len(values) != ndim or min(values) < least:
        raise ValueError(f"{name} is {value!r}, but must be one or {ndim} whole numbers, each at least {least}")
    return values


class Window(NamedTuple):
    kind: str  # "submanifold", "strided" or "transposed".
    kernel: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes
    output_padding: Sizes

    def output_shape(self, shape: Sizes) -> Sizes:
        """As in spconv, a transposed layer's shape does not grow with its dilation."""
        axes = list(zip(shape, *self[1:], strict=True))
        if self.kind == "transposed":
            result = tuple((n - 1) * s - 2 * p + k + extra for n, k, s, p, _, extra in axes)
        else:
            result = tuple((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d, _ in axes)
        result = shape if self.kind == "submanifold" else result
        farthest = max(max(n, m) + s + 2 * p + d * k for m, (n, k, s, p, d, _) in zip(result, axes, strict=True))
        if min(result) < 1 or farthest > LARGEST_EXTENT:
            raise ValueError(
                f"a {self} turns spatial_shape {list(shape)} into {list(result)}, but extents must be from 1 to 2^30"
            )
        return result

    def __str__(self) -> str:
        sizes = f"kernel {list(self.kernel)}, dilation {list(self.dilation)}"
        if self.kind != "submanifold":
            sizes += f", stride {list(self.stride)}, padding {list(self.padding)}"
        return f"{self.kind} layer ({sizes})"
