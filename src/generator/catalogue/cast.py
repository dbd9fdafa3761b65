"""Kernels that reduce, convert or copy a matrix."""

from collections.abc import Iterator

from .row import CPP_DTYPES, Row, cpp_family

# sm90 repeats a kernel to overlap its launch with the kernel before, and sm89 to encode FP8 with one instruction.
PLAIN = ("sm80", "sm90")
WRITES_FP8 = ("sm80", "sm89", "sm90")

# The label, the header, the C++ type around its family and dtype, and the families.
Entry = tuple[str, str, str, tuple[str, ...]]
FLOAT_KERNELS: tuple[Entry, ...] = (
    ("amax", "amax", "Amax<{}>", PLAIN),
    ("quantize_rows", "rows", "QuantizeRows<{}>", WRITES_FP8),
    ("quantize_long_rows", "rows", "QuantizeLongRows<{}>", WRITES_FP8),
    ("quantize_tensor", "blocks", "TwoPasses<{}, cast::Fp8TensorEncoder>", WRITES_FP8),
    ("quantize_tensor_static", "blocks", "OnePass<{}, cast::Fp8TensorEncoder>", WRITES_FP8),
    ("quantize_block", "blocks", "OnePass<{}, cast::Fp8BlockEncoder>", WRITES_FP8),
    ("quantize_block2d", "tiles", "Fp8Block2d<{}>", WRITES_FP8),
    ("quantize_mxfp8", "blocks", "OnePass<{}, cast::Mxfp8Encoder>", WRITES_FP8),
    ("quantize_mxfp4", "blocks", "OnePass<{}, cast::Mxfp4Encoder>", PLAIN),
    ("quantize_nvfp4", "blocks", "TwoPasses<{}, cast::Nvfp4Encoder>", PLAIN),
    ("quantize_nvfp4_static", "blocks", "OnePass<{}, cast::Nvfp4Encoder>", PLAIN),
    ("saturate", "blocks", "OnePass<{}, cast::SaturateEncoder>", WRITES_FP8),
    ("saturate_flat", "flat", "SaturateFlat<{}>", WRITES_FP8),
    ("saturate_ragged_transposed", "ragged_transpose", "SaturateRaggedTransposed<{}>", WRITES_FP8),
    ("quantize_few_rows_and_columns", "rows_and_columns", "FewRowsAndColumns<{}>", WRITES_FP8),
    *(
        (f"{label}_{tile}x{tile}", header, f"{template}<{{}}, {tile}>", families)
        for label, header, template, families in (
            ("saturate_transposed", "tiles", "SaturateTransposed", WRITES_FP8),
            ("line_maxima", "rows_and_columns", "LineMaxima", PLAIN),
            ("quantize_rows_and_columns", "rows_and_columns", "RowsAndColumns", WRITES_FP8),
        )
        for tile in (64, 128)
    ),
    ("dequantize", "dequantize", "Dequantize<{}>", PLAIN),
    ("dequantize_flat", "flat", "DequantizeFlat<{}>", PLAIN),
)
UNTYPED_KERNELS: tuple[Entry, ...] = (
    ("clear_maxima", "rows_and_columns", "ClearMaxima<{}>", PLAIN),
    ("swizzle", "swizzle", "Swizzle<{}, cast::Kind::Swizzle>", PLAIN),
    ("unswizzle", "swizzle", "Swizzle<{}, cast::Kind::Unswizzle>", PLAIN),
)


def rows() -> Iterator[Row]:
    for label, header, template, families in FLOAT_KERNELS:
        for family in families:
            for dtype in ("bf16", "f16", "f32"):
                instance = template.format(f"{cpp_family(family)}, {CPP_DTYPES[dtype]}")
                yield Row(family, f"{label}_{dtype}", f"cast/{header}.cuh", f"cast::{instance}", "cast")
    for label, header, template, families in UNTYPED_KERNELS:
        for family in families:
            yield Row(family, label, f"cast/{header}.cuh", f"cast::{template.format(cpp_family(family))}", "cast")
