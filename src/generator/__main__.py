"""Command line of the generator, which CMake runs when it configures."""

import argparse
import re
from pathlib import Path

from . import catalogue, emit
from .targets import TARGETS, Target

SERVED_BY = {86: 80}


def parse_targets(text: str) -> list[Target]:
    numbers = {SERVED_BY.get(int(word), int(word)) for word in re.split(r"[;,\s]+", text.strip())}
    if unknown := sorted(numbers - TARGETS.keys()):
        raise argparse.ArgumentTypeError(f"no target {unknown[0]}; choose from {sorted([*TARGETS, *SERVED_BY])}")
    return [TARGETS[number] for number in sorted(numbers)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="generator", description=__doc__)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--targets", type=parse_targets, required=True, help="for example 80,90")
    parser.add_argument("--kernel-set", choices=catalogue.KERNEL_SETS, default="default")
    parser.add_argument("--release", required=True, help="hilt's and CUDA's versions, for the build id")
    args = parser.parse_args()
    identity = emit.build_id(args.release, args.kernel_set)
    emit.write_changed(args.output, emit.generate(catalogue.rows(args.kernel_set), args.targets, identity))


if __name__ == "__main__":
    main()
