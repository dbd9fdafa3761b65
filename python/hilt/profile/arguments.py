"""The flags that `hilt profile` and `hilt tune` share."""

import argparse
from pathlib import Path

from .fields import PARSERS, Fields, expand
from .operands import PAIRS
from .values import listed
from .workload import Workload

HELP = {
    "operation": f"any of {', '.join(PAIRS)}; by default, what fits the types",
    "weights": "NxK shapes or a model's set, as for hilt bench, in place of --n and --k",
    "A": "type and layout, such as f16:column, e4m3 or *:row",
    "B": "likewise; column-major is a weight of [N, K]",
    "C": "the addend's type and layout, and the output's unless --D is given",
    "D": "the output's type and layout",
    "alpha": "multiplies the product",
    "beta": "multiplies C",
    "batch_count": "products in one call",
    "fast_accum": "true, false or both: whether FP8 may be summed at lower precision",
    "swiglu": "true, false or both: whether the output is gated",
    "taps": "a sparse kernel's volume; 27 by default",
}


def spellings(name: str) -> list[str]:
    """cutlass_profiler has underscores in some flags and hyphens in others, so both work."""
    return list(dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}", f"--{name.replace('-', '_')}"]))


def parse_patterns(text: str) -> list[str]:
    """An empty pattern would be a part of every name."""
    return [pattern for pattern in listed(str.strip)(text) if pattern]


def add_size_arguments(parser: argparse.ArgumentParser) -> None:
    for extent in "mnk":
        parser.add_argument(f"--{extent}", type=PARSERS[extent], help="sizes, such as 16,64 or 128:1024:128")


def add_file_argument(group: argparse._ActionsContainer) -> None:
    group.add_argument("--workloads", type=Path, metavar="FILE", help="a YAML file, or one that HILT_RECORD wrote")


def add_workload_arguments(group: argparse._ActionsContainer) -> None:
    add_file_argument(group)
    for name, text in HELP.items():
        bare = {"nargs": "?", "const": [True]} if name in ("fast_accum", "swiglu") else {}
        group.add_argument(*spellings(name), dest=name.lower(), type=PARSERS[name.lower()], help=text, **bare)  # type: ignore[arg-type]
    patterns = {"type": parse_patterns, "action": "extend", "default": [], "metavar": "PATTERNS"}
    group.add_argument("--kernels", help="parts of names, with * and ?", **patterns)  # type: ignore[arg-type]
    group.add_argument(*spellings("ignore-kernels"), help="kernels to leave out", **patterns)  # type: ignore[arg-type]
    group.add_argument("--device", type=int, default=0, help="the GPU's index")
    group.add_argument("--target", type=int, help="the kernel pack to list without a GPU, such as 90")


def given_fields(args: argparse.Namespace) -> Fields:
    return {name: values for name in PARSERS if (values := getattr(args, name, None))}


def workloads_of(args: argparse.Namespace, *, every_type: bool = False) -> list[Workload]:
    """With a file, the flags replace its values."""
    if args.workloads is None:
        return expand(given_fields(args), every_type=every_type)
    from .workload_file import read_workloads  # Only a file needs PyYAML.

    return read_workloads(args.workloads, given_fields(args))
