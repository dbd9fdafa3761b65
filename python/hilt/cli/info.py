"""Show what is installed and which kernels each GPU would run."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict

from ..installation import Installation, inspect


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def lines(found: Installation) -> Iterator[tuple[str, str]]:
    yield "hilt", f"{found.version} (Python {found.python}, PyTorch {found.torch})"
    yield "libraries", f"{found.build} in {found.folder}" if found.build else "not loaded"
    packs = (f"sm_{pack.target} ({'unusable' if pack.error else f'{pack.kernels} kernels'})" for pack in found.packs)
    yield "kernel packs", ", ".join(packs) or "none"
    if found.driver_cuda:
        yield "driver", f"supports CUDA {found.driver_cuda}"
    for gpu in found.gpus:
        served = "cannot run hilt" if gpu.error else f"pack sm_{gpu.target}, family {gpu.family}"
        yield f"GPU {gpu.index}", f"{gpu.name}, compute capability {gpu.capability}: {served}"
    if found.why_no_gpu:
        yield "GPU", f"none: {found.why_no_gpu}"
    tested = ", ".join(f"{family} on {gpu}" for family, gpu in found.run_on_hardware.items())
    yield "tested", f"{tested}; on other GPUs compiled, not run"
    yield "never run", f"{' and '.join(found.never_run)}; each such kernel must match a portable one before it is used"
    for error in found.errors():
        yield "ERROR", error


def run(args: argparse.Namespace) -> int:
    found = inspect()
    if args.json:
        print(json.dumps(asdict(found), indent=2))
    else:
        print("\n".join(f"{label:<14}{text}" for label, text in lines(found)))
    return 1 if found.errors() else 0
