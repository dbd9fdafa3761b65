"""One call of one op."""

from dataclasses import dataclass, replace
from typing import Any

from .operands import FLOATS, TYPES, Operand

MOST_TAPS = 4096
# Fields that only some operations have.
OWNERS = {
    "alpha": ("gemm", "gather_gemm_scatter"),
    "beta": ("gemm", "gather_gemm_scatter"),
    "batch_count": ("gemm",),
    "fast_accum": ("scaled_mm",),
    "swiglu": ("scaled_mm", "linear"),
    "taps": ("spconv", "spconv_wgrad"),
}


@dataclass(frozen=True)
class Workload:
    """D [m, n] = alpha * A [m, k] @ B [k, n] + beta * C. A sparse layer has m voxels, k inputs and n outputs."""

    operation: str
    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    c: Operand
    d: Operand
    alpha: float = 1.0
    beta: float = 0.0
    batch_count: int = 1
    fast_accum: bool = False
    swiglu: bool = False
    taps: int = 1

    def extras(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        return {name: getattr(self, name) for name in OWNERS if getattr(self, name) != getattr(Workload, name)}

    def kind(self) -> str:
        operands = {"A": self.a, "B": self.b, **({"C": self.c} if self.beta else {}), "D": self.d}
        return " ".join([self.operation, *(f"{key}={value}" for key, value in {**operands, **self.extras()}.items())])

    def shape(self) -> str:
        return f"{self.m} x {self.n} x {self.k}"

    def __str__(self) -> str:
        return f"{self.shape()}, {self.kind()}"

    def as_run(self) -> "Workload":
        """hilt writes rows, so a column-major D comes from the transposed product, with A and B swapped."""
        if self.d.layout == "row":
            return self
        b, a, c, d = (
            Operand(name, "row" if layout == "column" else "column")
            for name, layout in (self.a, self.b, self.c, self.d)
        )
        return replace(self, m=self.n, n=self.m, a=a, b=b, c=c, d=d)

    def objection(self) -> str | None:
        """Why the operation cannot run this."""
        for name in self.extras():
            if self.operation not in OWNERS[name]:
                return f"{name} is for {' and '.join(OWNERS[name])}, not {self.operation}"
        if self.d.type not in (outputs := outputs_of(self.operation, self.a.type)) or self.c.type not in outputs:
            return f"C and D must be {' or '.join(outputs)} for {self.operation} with A={self.a.type}"
        if self.operation != "gemm" and (self.a.layout, self.b.layout, self.d.layout) != ("row", "column", "row"):
            return f"{self.operation} takes A and D by row and B by column; only gemm takes every layout"
        if self.d.type == "s32" and not all(x == int(x) and abs(x) < 2**31 for x in (self.alpha, self.beta)):
            return "alpha and beta must be 32-bit integers for s8"
        if self.fast_accum and (self.swiglu or {self.a.type, self.b.type} - {"e4m3", "e5m2", "fp8_tensor"}):
            return "fast_accum is for e4m3, e5m2 and fp8_tensor, without swiglu"
        if self.swiglu and self.n % 2:
            return f"n is {self.n}, but swiglu needs an even number"
        return f"taps is {self.taps}, but must be at most {MOST_TAPS}" if self.taps > MOST_TAPS else None


def outputs_of(operation: str, a: str) -> tuple[str, ...]:
    """The default is first."""
    own = "f32" if a == "tf32" else "bf16" if TYPES[a].format else a
    if (operation, a) == ("gemm", "s8"):
        return ("s32",)
    others = {"spconv": (), "spconv_wgrad": ("f32",), "gather_gemm_scatter": ("f32",)}.get(operation, FLOATS)
    return tuple(dict.fromkeys([own, *others]))
