"""What is installed and what each GPU would run, for `hilt info` and `hilt smoke`."""

import platform
from dataclasses import dataclass, field

import torch

from . import _native, kernels
from ._native import LibraryError
from ._version import __version__

# Where each family's kernels have passed the tests. Elsewhere they are compiled, not run.
RUN_ON_HARDWARE = {"sm80": "H100", "sm89": "H100", "sm90": "H100"}
NEVER_RUN = ["sm100", "sm120"]


@dataclass
class Pack:
    target: int
    kernels: int = 0
    error: str | None = None


@dataclass
class Gpu:
    index: int
    name: str
    capability: str
    target: int | None = None
    family: str | None = None
    error: str | None = None


@dataclass
class Installation:
    version: str = __version__
    python: str = field(default_factory=platform.python_version)
    torch: str = str(torch.__version__)
    build: str | None = None
    folder: str | None = None
    driver_cuda: str | None = None
    error: str | None = None
    packs: list[Pack] = field(default_factory=list)
    gpus: list[Gpu] = field(default_factory=list)
    why_no_gpu: str | None = None
    run_on_hardware: dict[str, str] = field(default_factory=RUN_ON_HARDWARE.copy)
    never_run: list[str] = field(default_factory=NEVER_RUN.copy)

    def errors(self) -> list[str]:
        found = [self.error, *(pack.error for pack in self.packs), *(gpu.error for gpu in self.gpus)]
        return list(dict.fromkeys(error for error in found if error))


def inspect_pack(target: int) -> Pack:
    try:
        return Pack(target, len(kernels.in_pack(target)))
    except LibraryError as error:
        return Pack(target, error=str(error))


def inspect_gpu(index: int) -> Gpu:
    major, minor = torch.cuda.get_device_capability(index)
    gpu = Gpu(index, torch.cuda.get_device_name(index), f"{major}.{minor}")
    try:
        selection = kernels.resolve((major, minor))
        gpu.target, gpu.family = selection.target, selection.family
    except LibraryError as error:
        gpu.error = str(error)
    return gpu


def explain_no_gpu(driver: int) -> str:
    if not driver:
        return "no NVIDIA driver is loaded"
    if torch.version.cuda is None:
        return "this PyTorch is built without CUDA. Run: conda install pytorch-gpu"
    if driver // 1000 < int(torch.version.cuda.split(".")[0]):
        return (
            f"the NVIDIA driver is too old for this PyTorch, which is built for CUDA {torch.version.cuda}. "
            f'Update the driver, or run: conda install hilt pytorch-gpu "cuda-version={driver // 1000}"'
        )
    return "PyTorch sees none; check nvidia-smi and CUDA_VISIBLE_DEVICES"


def inspect() -> Installation:
    result = Installation()
    if torch.cuda.is_available():
        result.gpus = [inspect_gpu(index) for index in range(torch.cuda.device_count())]
    try:
        libraries = _native.libraries()
    except LibraryError as error:
        result.error = str(error)
        result.why_no_gpu = None if result.gpus else "PyTorch sees none"
        return result
    result.build, result.folder = libraries.build_id, str(libraries.folder)
    result.packs = [inspect_pack(target) for target in kernels.installed_targets()]
    if not result.packs and not result.gpus:
        result.error = "No kernel package is installed. Run: conda install hilt"
    if driver := kernels.driver_version():
        result.driver_cuda = f"{driver // 1000}.{driver % 1000 // 10}"
    result.why_no_gpu = None if result.gpus else explain_no_gpu(driver)
    return result
