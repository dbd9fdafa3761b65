import hilt
import pytest
from cast_helpers import poison_allocator
from helpers import E4M3, LAYOUTS, assert_same

import torch


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(1, 1), (128, 4), (130, 9), (300, 64)])
def test_each_scale_lands_where_cublas_reads_it(device, layout, shape):
    scale = torch.randint(1, 255, shape, dtype=torch.uint8, device=device)
    row, block, across = torch.arange(shape[0]).unsqueeze(1), torch.arange(shape[1]), -(-shape[1] // 4)
    expected = torch.zeros(-(-shape[0] // 128) * across * 512, dtype=torch.uint8)
    expected[(row // 128 * across + block // 4) * 512 + row % 32 * 16 + row // 32 % 4 * 4 + block % 4] = scale.cpu()
    poison_allocator(device)
    swizzled = hilt.swizzle_scales(LAYOUTS[layout](scale))
    assert_same(swizzled, expected)
    assert_same(hilt.unswizzle_scales(LAYOUTS[layout](swizzled.view(-1, 16)), *shape), scale)


@pytest.mark.parametrize("dtype", [E4M3, torch.float8_e8m0fnu])
@pytest.mark.parametrize("shape", [(2, 70, 3), (5,), (0, 4), (4, 0)])
def test_the_dtype_is_kept_and_leading_dimensions_become_rows(device, dtype, shape):
    scale = torch.randint(255, shape, dtype=torch.uint8, device=device)
    swizzled = hilt.swizzle_scales(scale.view(dtype))
    back = hilt.unswizzle_scales(swizzled, scale.shape[:-1].numel(), shape[-1])
    assert swizzled.dtype == back.dtype == dtype
    assert_same(back.view(torch.uint8).view(shape), scale)
