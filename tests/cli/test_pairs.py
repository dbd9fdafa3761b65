"""The pairs of calls that the wide benchmarks time must do the same job."""

import pytest
from hilt.bench.wide import calls, modules

import torch


@pytest.mark.parametrize("name", calls.MAKERS)
def test_both_sides_agree(device, name):
    pair = calls.MAKERS[name](torch.randn(2, 7, 40, dtype=torch.bfloat16, device=device), 19)
    assert pair.check()(pair.ours(*pair.our_args))


@pytest.mark.parametrize("name", {name: None for name, backward in modules.VARIANTS if backward})
def test_both_sides_have_the_same_gradient(device, name):
    x = torch.randn(14, 40, dtype=torch.bfloat16, device=device, requires_grad=True)
    pair = modules.with_backward(modules.MAKERS[name](x, 19))
    is_right, (gradient, *_) = pair.check(), pair.ours(*pair.our_args)
    assert is_right(gradient) and not is_right(-gradient)
