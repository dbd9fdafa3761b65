"""Every cast, add and random kernel that this GPU can run, by name. The GEMM tests cover repack."""

from functools import partial

import hilt
import pytest
from cast_helpers import assert_trees_same, varied
from helpers import E4M3
from hilt import kernels

import torch
from generator import catalogue

pytestmark = pytest.mark.gpu

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "f64": torch.float64}
SHAPES = [(150, 1000), (160, 1024)]  # Most kernels have one body for whole, aligned chunks and one for the rest.


def many_tiles(x):
    return x.repeat(10, 2)


# For each label, a call that ends in that kernel, or else runs it on the way.
LAST = {
    "amax": lambda x: hilt.amax(x[:7]),
    "quantize_rows": partial(hilt.quantize, format="fp8_row"),
    "quantize_long_rows": lambda x: hilt.quantize(x.view(2, -1), "fp8_row"),
    "quantize_tensor": partial(hilt.quantize, format="fp8_tensor"),
    "quantize_tensor_static": partial(hilt.quantize, format="fp8_tensor", scale=0.3),
    "quantize_block": partial(hilt.quantize, format="fp8_block"),
    "quantize_block2d": partial(hilt.quantize, format="fp8_block2d"),
    "quantize_mxfp8": partial(hilt.quantize, format="mxfp8"),
    "quantize_mxfp4": partial(hilt.quantize, format="mxfp4"),
    "quantize_nvfp4": partial(hilt.quantize, format="nvfp4"),
    "quantize_nvfp4_static": partial(hilt.quantize, format="nvfp4", scale=0.3),
    "saturate": lambda x: hilt.saturated_cast(x, 3.0, E4M3),
    "saturate_flat": lambda x: hilt.saturated_cast(x[:5], 3.0, E4M3, True),
    "saturate_ragged_transposed": lambda x: hilt.saturated_cast(x[:, 1:], 3.0, E4M3, True),
    "quantize_few_rows_and_columns": lambda x: hilt.quantize_rows_and_columns(x[:100]),
    "saturate_transposed_64x64": lambda x: hilt.saturated_cast(x.repeat(2, 1), 3.0, E4M3, True),
    "saturate_transposed_128x128": lambda x: hilt.saturated_cast(many_tiles(x), 3.0, E4M3, True),
    "quantize_rows_and_columns_64x64": hilt.quantize_rows_and_columns,
    "quantize_rows_and_columns_128x128": lambda x: hilt.quantize_rows_and_columns(many_tiles(x)),
    "dequantize": lambda x: hilt.dequantize(hilt.quantize(x, "nvfp4"), x.dtype),
    "dequantize_flat": lambda x: hilt.dequantize(hilt.quantize(x[:, 1:], "nvfp4"), x.dtype),
    "swizzle": lambda x: hilt.swizzle_scales(x.view(torch.uint8)),
    "unswizzle": lambda x: hilt.unswizzle_scales(x.view(torch.uint8)[:2, :512], 100, 7),
    "add_cute_vectors": lambda x: hilt.add(x, x[0], impl="cute"),
    "add_cute_elements": lambda x: hilt.add(x[:, 1:], x[0, 1:], impl="cute"),
    "add_cutlass_vectors": lambda x: hilt.add(x, x[0], impl="cutlass"),
    "add_cutlass_elements": lambda x: hilt.add(x[:, 1:], x[0, 1:], impl="cutlass"),
    "keyed_uniform": lambda x: hilt.keyed_uniform(x.view(torch.int64)[0], 30),
}
ON_THE_WAY = {
    "clear_maxima": LAST["quantize_rows_and_columns_64x64"],
    "line_maxima_64x64": LAST["quantize_rows_and_columns_64x64"],
    "line_maxima_128x128": LAST["quantize_rows_and_columns_128x128"],
}
ROWS = [row for row in catalogue.rows("default") if row.unit in ("cast", "add") and "repack" not in row.label]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
@pytest.mark.parametrize("shape", SHAPES)
def test_kernel(row, shape):
    if row.name not in kernels.names():
        pytest.skip("this GPU or HILT_FAMILY leaves the kernel out")
    suffix = row.label.rpartition("_")[2]
    label = row.label.removesuffix(f"_{suffix}") if suffix in DTYPES else row.label
    call, x = (LAST | ON_THE_WAY)[label], varied(*shape, dtype=DTYPES.get(suffix, torch.float32))
    with kernels.force(row.name):
        assert_trees_same(call(x.cuda()), call(x))
    assert label in ON_THE_WAY or kernels.last() == row.name
