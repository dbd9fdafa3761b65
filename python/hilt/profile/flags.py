"""The flags of `hilt profile`, which follow cutlass_profiler's."""

import argparse
from pathlib import Path
from typing import Any

from ..bench.clouds import add_cloud_arguments
from ..bench.shapes import size, sizes
from .arguments import add_size_arguments, add_workload_arguments, spellings
from .csv_report import parse_tags
from .distributions import parse_distribution
from .measure import Effort
from .plot import plot_path
from .values import listed, parse_number, parse_positive, parse_switch

# Flags, and the trait that each filters or the option that each sets.
TRAITS = {"cta_m": "tile_m", "cta_n": "tile_n", "cta_k": "tile_k", "swap_operands": "swaps_operands"}
OPTIONS = {
    "split_k_slices": "split",
    "swizzle_size": "group",
    "cluster_m": "cluster_m",
    "cluster_n": "cluster_n",
    "stages": "stages",
}


def count(text: str) -> int:
    return 0 if text.strip() == "0" else size(text)


def epsilon(text: str) -> float:
    return 0 if parse_number(text) == 0 else parse_positive(text)


def seed(text: str) -> int:
    return int(text) % 2**64


def accumulator(text: str) -> str:
    if text.strip().lower() not in ("f32", "s32", "*"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither f32 nor s32, in which hilt sums floats and integers")
    return text


def path(text: str) -> Path:
    return Path(text).expanduser()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    switch: dict[str, Any] = {"type": parse_switch, "nargs": "?", "const": True, "metavar": "BOOL"}
    parser.add_argument("--mode", choices=("profile", "enumerate", "dry_run"), default="profile")
    add_size_arguments(parser)
    add_workload_arguments(parser.add_argument_group("workloads"))
    add_cloud_arguments(parser, channels=False)

    group = parser.add_argument_group("sweeps")
    for name in ("cta_m", "cta_n", "cta_k"):
        group.add_argument(*spellings(name), type=sizes, help="keep the kernels with such a tile")
    group.add_argument(*spellings("swap_operands"), type=listed(parse_switch), help="keep those that do, or do not")
    for name, option in OPTIONS.items():
        group.add_argument(*spellings(name), type=sizes, help=f"values of the option {option}")
    group.add_argument(
        "--accum", "--accumulator-type", type=listed(accumulator), help="always f32, or s32 for integers"
    )
    group.add_argument("--sweep", help="vary each option of each kernel in turn", default=False, **switch)

    group = parser.add_argument_group("measurement")
    group.add_argument(
        "--dist", type=parse_distribution, help="such as uniform,min:0,max:3,scale:0 or gaussian,stddev:2"
    )
    group.add_argument("--seed", type=seed, default=0)
    group.add_argument(*spellings("warmup-iterations"), type=count, default=Effort.warmup)
    group.add_argument(
        *spellings("profiling-iterations"), type=count, default=Effort.iterations, help="0 only verifies"
    )
    group.add_argument(*spellings("workspace-count"), type=count, help="copies of B; by default, enough to miss L2")
    group.add_argument(*spellings("verification-enabled"), default=True, **switch)
    group.add_argument("--epsilon", type=epsilon, help="the error allowed, relative to a row's typical value")

    group = parser.add_argument_group("reports")
    group.add_argument("--output", type=path, help="NAME.csv, or NAME for one NAME.<operation>.csv each")
    group.add_argument("--append", help="add to the CSV file", default=False, **switch)
    group.add_argument("--tags", type=parse_tags, default={}, help="leading columns, such as gpu:h100,branch:main")
    group.add_argument(*spellings("junit-output"), type=path, help="NAME.xml, or NAME for NAME.junit.xml")
    group.add_argument("--plot", type=plot_path, nargs="?", const="hilt-profile.png", help="a .png, .svg or .pdf file")
    group.add_argument("--verbose", help="print each workload's table", default=True, **switch)
