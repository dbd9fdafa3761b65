"""Argument checks, in the words that users see on every device."""

import numbers
from collections.abc import Collection
from typing import Protocol

import torch

FLOATS = (torch.bfloat16, torch.float16, torch.float32)
FLOATS_AND_DOUBLE = (*FLOATS, torch.float64)
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)


def one_of(accepted: Collection[object]) -> str:
    *others, final = map(repr, accepted)
    return f"{', '.join(others)} or {final}" if others else final


def choice(name: str, value: object, accepted: Collection[object]) -> None:
    if value not in tuple(accepted):
        raise ValueError(f"{name} is {value!r}, but must be {one_of(accepted)}")


def dtype(name: str, value: object, accepted: Collection[torch.dtype]) -> None:
    if value not in tuple(accepted):
        raise TypeError(f"{name} is {value!r}, but must be {one_of(accepted)}")


def instance(name: str, value: object, accepted: type, description: str) -> None:
    if not isinstance(value, accepted):
        raise TypeError(f"{name} is of type {type(value).__name__}, but must be {description}")


def count(name: str, value: int) -> None:
    if not isinstance(value, torch.SymInt):
        instance(name, value, int, "an int")
    if value < 0:
        raise ValueError(f"{name} is {value}, but must not be negative")


def real(name: str, value: object) -> None:
    if not isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
        instance(name, value, numbers.Real, "a number")


def tensor(name: str, value: torch.Tensor, dtypes: Collection[torch.dtype]) -> None:
    if not isinstance(value, torch.Tensor) or value.dtype not in dtypes:
        instance(name, value, torch.Tensor, "a torch.Tensor")
        dtype(f"{name}'s dtype", value.dtype, dtypes)
    if value.layout != torch.strided or value.is_nested:
        raise TypeError(f"{name} is a sparse or nested tensor, but must be a dense one")


class Shaped(Protocol):
    @property
    def shape(self) -> torch.Size: ...


def shape(name: str, value: Shaped, holds: bool, accepted: str) -> None:
    if not holds:
        raise ValueError(f"{name} has shape {list(value.shape)}, but must be {accepted}")


def same_device(**tensors: torch.Tensor | None) -> None:
    first_name, device = "", None
    for name, value in tensors.items():
        if value is not None and device is None:
            first_name, device = name, value.device
        elif value is not None and value.device != device:
            raise ValueError(f"{name} is on {value.device}, but must be on {device}, like {first_name}")
