"""Lists the installed kernels, tells which one ran, and forces one by name."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ._native import libraries, read_string


@dataclass(frozen=True)
class Selection:
    """The kernel pack that serves a GPU, and the newest family in it that HILT_FAMILY allows."""

    target: int
    family: str


def installed_targets() -> list[int]:
    packs = (libraries().folder / "hilt").glob("libhilt_sm*.so")
    return sorted(int(number) for pack in packs if (number := pack.stem.removeprefix("libhilt_sm")).isdigit())


def in_pack(target: int) -> list[str]:
    """The names of the kernels in one target's pack. Needs no GPU."""
    return libraries().ask("hilt_list_kernels", target).split()


def driver_version() -> int:
    """The newest CUDA that the driver supports, as 1000 * major + 10 * minor; 0 without a driver."""
    return int(libraries().runtime.hilt_driver_version())


def resolve(capability: tuple[int, int], driver: int | None = None) -> Selection:
    """What would serve a GPU of this compute capability, or an error that says why nothing can."""
    answer = libraries().ask("hilt_resolve_gpu", *capability, driver_version() if driver is None else driver)
    target, family = answer.split()
    return Selection(int(target), family)


def family_of(name: str) -> str:
    return name.partition("_")[0]


def names(device: torch.device | int | None = None) -> list[str]:
    """The kernels that a GPU may run; by default, the current one."""
    selection = resolve(torch.cuda.get_device_capability(device))
    return [name for name in in_pack(selection.target) if int(family_of(name)[2:]) <= int(selection.family[2:])]


def last() -> str:
    """The kernel that this process launched last, or an empty string."""
    return read_string(libraries().runtime, "hilt_last_kernel")


_requests = [""]


@contextlib.contextmanager
def force(name: str, **options: int) -> Iterator[None]:
    """Inside the block, every thread uses this kernel wherever its op runs."""

    def apply(request: str) -> None:
        libraries().ask("hilt_force_kernel", request.encode())

    request = " ".join([name, *(f"{key}={value:d}" for key, value in options.items())])
    apply(request)
    _requests.append(request)
    try:
        yield
    finally:
        _requests.pop()
        apply(_requests[-1])
