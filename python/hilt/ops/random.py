"""keyed_uniform."""

import torch
from torch import Tensor

from .. import _checks as check
from .. import reference
from .library import define, explain


def _check_keyed_uniform(keys: Tensor, columns: int) -> None:
    check.tensor("keys", keys, (torch.int64,))
    check.count("columns", columns)


keyed_uniform_op = define(
    "keyed_uniform(Tensor keys, SymInt columns) -> Tensor",
    check=_check_keyed_uniform,
    cpu=reference.keyed_uniform,
    fake=lambda keys, columns: keys.new_empty((*keys.shape, columns), dtype=torch.float32),
)


def keyed_uniform(keys: Tensor, columns: int) -> Tensor:
    """fp32 [*keys.shape, columns] in [0, 1). A row depends on its int64 key alone, and is the same on every device."""
    try:
        result: Tensor = keyed_uniform_op(keys, columns)
    except Exception as error:
        explain(error, _check_keyed_uniform, keys, columns)
    return result
