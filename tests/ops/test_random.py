import hilt
import pytest
from helpers import LAYOUTS, assert_same, poison
from hilt import reference
from hilt.reference.random import philox

import torch

# From Random123's tests/kat_vectors: four words of counter, two of key and four of output.
PUBLISHED = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]


def random_keys(*shape):
    return torch.randint(-(1 << 63), (1 << 63) - 1, shape)


@pytest.mark.parametrize("vector", PUBLISHED)
def test_philox_gives_the_published_vectors(vector):
    words = list(torch.tensor([int(word, 16) for word in vector.split()]))
    assert philox(words[:4], words[4:6]) == words[6:]


def test_a_key_is_philoxs_key_and_a_column_picks_the_counter(device):
    words = torch.stack(philox(torch.tensor([5, 0, 0, 0]), torch.tensor([0xFFFFFFFE, 0xFFFFFFFF])))
    assert_same(hilt.keyed_uniform(torch.tensor([-2], device=device), 24)[0, 20:], (words >> 8) / 2**24)


@pytest.mark.parametrize(
    ("shape", "columns"), [((), 3), ((9,), 1), ((2, 3), 130), ((300,), 1027), ((0,), 4), ((4,), 0)]
)
def test_every_device_gives_the_same_bits(device, shape, columns):
    keys = random_keys(*shape)
    on_device = keys.to(device)
    poison((*shape, columns), torch.float32, device)
    values = hilt.keyed_uniform(on_device, columns)
    assert values.shape == (*shape, columns)
    assert_same(values, reference.keyed_uniform(keys, columns))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_row_depends_on_its_key_alone(device, layout):
    keys = random_keys(6, 5).to(device)
    values = hilt.keyed_uniform(LAYOUTS[layout](keys), 37)
    assert_same(values[:, 2, :10], hilt.keyed_uniform(keys[:, 2], 10))


def test_consecutive_keys_give_uniform_unrelated_rows(device):
    values = hilt.keyed_uniform(torch.arange(64, device=device), 4096)
    assert values.min() >= 0 and values.max() < 1
    assert (values.histc(16, 0, 1) / (values.numel() / 16) - 1).abs().max() < 0.04
    assert values.corrcoef().fill_diagonal_(0).abs().max() < 0.08
