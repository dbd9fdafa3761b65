"""Inputs and comparisons for the quantizers and the small ops."""

import hilt
from helpers import assert_same
from hilt import reference
from hilt.formats import DESCRIPTORS
from torch.utils import _pytree

import torch

FORMATS = list(DESCRIPTORS)
VARIANTS = [(format, dtype) for format in FORMATS for dtype in DESCRIPTORS[format].elements]
RULES = ["rceil", "ceil", "floor"]


def every_16_bit_value(dtype, device="cpu"):
    return torch.arange(-(1 << 15), 1 << 15, dtype=torch.int16, device=device).view(dtype)


def varied(*shape, device="cpu", dtype=torch.bfloat16):
    """Random values whose size changes from row to row and from column to column."""
    gains = 2 ** (4 * torch.rand(*shape[:-1], 1)) * 2 ** (3 * torch.sin(torch.arange(shape[-1]) / 23))
    return (torch.randn(shape) * gains).to(device, dtype)


def assert_trees_same(actual, expected):
    (got, got_spec), (wanted, wanted_spec) = _pytree.tree_flatten(actual), _pytree.tree_flatten(expected)
    assert got_spec == wanted_spec
    for one, other in zip(got, wanted, strict=True):
        assert_same(one, other)


def poison_allocator(device):
    """Leaves set bits in the free blocks that small outputs will be given."""
    if torch.device(device).type == "cuda":
        [torch.full((1 << bits,), 255, dtype=torch.uint8, device=device) for bits in (9, 9, 9, 12, 16, 19, 19, 22)]


def assert_matches_reference(x, format, dtype=None, scale=None, scale_rule="rceil"):
    poison_allocator(x.device)
    q = hilt.quantize(
        x, format, dtype=dtype, scale=None if scale is None else scale.to(x.device), scale_rule=scale_rule
    )
    assert_trees_same(q, reference.quantize(x.cpu().contiguous(), format, dtype, scale, scale_rule))
    assert q.data.is_contiguous() and q.scale.is_contiguous() and q.format == format and q.shape == x.shape
    return q


def assert_restores_as_reference(q, dtype=torch.float32):
    poison_allocator(q.device)
    restored = hilt.dequantize(q, dtype)
    assert_same(restored, reference.dequantize(q.to("cpu"), dtype))
    return restored
