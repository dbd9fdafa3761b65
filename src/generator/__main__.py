"""Command line of the generator, which CMake runs when it configures."""

import argparse
from pathlib import Path

from . import catalogue, emit
from .targets import parse_targets


def main() -> None:
    parser = argparse.ArgumentParser(prog="generator", description=__doc__)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--targets", type=parse_targets, required=True, help="for example 80,90 or native")
    parser.add_argument("--kernel-set", choices=catalogue.KERNEL_SETS, default="default")
    parser.add_argument("--release", required=True, help="hilt's and CUDA's versions, for the build id")
    args = parser.parse_args()
    identity = emit.build_id(args.release, args.kernel_set)
    emit.write_changed(args.output, emit.generate(catalogue.rows(args.kernel_set), args.targets, identity))


if __name__ == "__main__":
    main()
