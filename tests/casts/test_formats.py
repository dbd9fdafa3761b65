import copy

import hilt
import pytest
from cast_helpers import FORMATS, assert_trees_same
from helpers import E4M3, assert_same
from torch.utils import _pytree

import torch


@pytest.mark.parametrize(
    ("format", "given", "kept"),
    [("fp8_tensor", (1,), ()), ("fp8_tensor", (1, 1), ()), ("fp8_row", (3,), (3, 1)), ("fp8_row", (3, 1), (3, 1))],
)
def test_scales_are_taken_as_checkpoints_store_them(format, given, kept):
    q = hilt.QuantizedTensor(torch.ones(3, 5).to(E4M3), torch.full(given, 2.0), format)
    assert q.scale.shape == kept
    assert_same(hilt.dequantize(q), torch.full((3, 5), 2.0))


@pytest.mark.parametrize("format", [format for format in FORMATS if format != "int8_row"])
def test_parts_may_be_given_as_bytes(format):
    q = hilt.quantize(torch.randn(3, 65), format)
    scale = q.scale if q.scale.dtype == torch.float32 else q.scale.view(torch.uint8)
    tensor_scale = None if q.tensor_scale is None else q.tensor_scale.reshape(1)
    assert_trees_same(hilt.QuantizedTensor(q.data.view(torch.uint8), scale, format, tensor_scale, cols=65), q)


def test_fp4_may_be_given_in_pytorchs_own_dtype():
    x = torch.randn(3, 64)
    q = hilt.quantize(x, "mxfp4", dtype=torch.float4_e2m1fn_x2)
    assert_trees_same(
        hilt.QuantizedTensor(q.data.view(torch.float4_e2m1fn_x2), q.scale, "mxfp4"), hilt.quantize(x, "mxfp4")
    )


def test_nvfp4_needs_no_tensor_scale(device):
    q = hilt.quantize(torch.randn(3, 40, device=device), "nvfp4", scale=1.0)
    assert_same(hilt.dequantize(hilt.QuantizedTensor(q.data, q.scale, "nvfp4")), hilt.dequantize(q))


@pytest.mark.parametrize("format", FORMATS)
def test_it_is_a_pytree_that_copies_and_moves(device, format):
    q = hilt.quantize(torch.randn(3, 5), format)
    assert _pytree.tree_map(torch.Tensor.numel, q).data == q.data.numel()
    assert f"format='{format}'" in repr(q)
    spec = _pytree.tree_structure(q)
    assert _pytree.treespec_loads(_pytree.treespec_dumps(spec)) == spec
    for other in (copy.deepcopy(q), q.to(device), _pytree.tree_map(torch.clone, q)):
        assert_same(hilt.dequantize(other), hilt.dequantize(q))
