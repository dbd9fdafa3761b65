import copy

import hilt
import pytest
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


def test_it_is_a_pytree_that_copies_and_moves(device):
    q = hilt.quantize(torch.randn(3, 5), "fp8_row")
    assert _pytree.tree_map(torch.Tensor.numel, q).data == 15
    for other in (copy.deepcopy(q), q.to(device), _pytree.tree_map(torch.clone, q)):
        assert_same(hilt.dequantize(other), hilt.dequantize(q))
