"""Random numbers from Philox4x32-10. Each 32-bit word is held in an int64."""

from collections.abc import Sequence

import torch
from torch import Tensor

WORD = 0xFFFFFFFF


def words(value: Tensor) -> tuple[Tensor, Tensor]:
    """The low word and the high one."""
    return value & WORD, value >> 32 & WORD


def philox(counter: Sequence[Tensor], key: Sequence[Tensor]) -> list[Tensor]:
    """Four words of output, from four of counter and two of key."""
    (x, y, z, w), (key_low, key_high) = counter, key
    for _ in range(10):
        (first_low, first_high), (second_low, second_high) = words(x * 0xD2511F53), words(z * 0xCD9E8D57)
        x, y, z, w = second_high ^ y ^ key_low, second_low, first_high ^ w ^ key_high, first_low
        key_low, key_high = (key_low + 0x9E3779B9) & WORD, (key_high + 0xBB67AE85) & WORD
    return [x, y, z, w]


def keyed_uniform(keys: Tensor, columns: int) -> Tensor:
    counters = torch.arange((columns + 3) // 4, device=keys.device)
    zero = torch.zeros_like(counters)
    bits = torch.stack(philox([*words(counters), zero, zero], words(keys.unsqueeze(-1))), -1).flatten(-2)
    return ((bits[..., :columns] >> 8).float() * 2.0**-24).contiguous()
