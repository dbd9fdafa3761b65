"""Kernels that reduce, convert or copy a matrix."""

from collections.abc import Iterator

from .row import CPP_DTYPES, Row, cpp_family

# Later families repeat these kernels for sm89's FP8 conversions and sm90's overlapped launches.
FLOAT_KERNELS = (
    ("amax", "amax", "Amax"),
    ("quantize_rows", "quantize", "QuantizeRows"),
    ("quantize_tensor", "quantize", "QuantizeTensor"),
    ("dequantize", "dequantize", "Dequantize"),
)


def rows() -> Iterator[Row]:
    for family in ("sm80", "sm89", "sm90"):
        for label, header, template in FLOAT_KERNELS:
            for dtype in ("bf16", "f16", "f32"):
                instance = f"cast::{template}<{cpp_family(family)}, {CPP_DTYPES[dtype]}>"
                yield Row(family, f"{label}_{dtype}", f"cast/{header}.cuh", instance, "cast")
    yield Row("sm80", "repack", "cast/repack.cuh", "cast::Repack", "cast")
