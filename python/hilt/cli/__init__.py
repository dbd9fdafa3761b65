"""The `hilt` command."""

import argparse
import sys
from collections.abc import Sequence

from .._native import LibraryError
from .._version import __version__
from . import bench, info, profile, smoke, tune

COMMANDS = {"info": info, "smoke": smoke, "bench": bench, "profile": profile, "tune": tune}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hilt", description="Prebuilt CUDA kernels for PyTorch.")
    parser.add_argument("--version", action="version", version=f"hilt {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(arguments)
    try:
        return int(COMMANDS[args.command].run(args))
    except (LibraryError, OSError) as error:
        print(f"hilt: {error}", file=sys.stderr)
        return 1
    except argparse.ArgumentTypeError as error:
        print(f"hilt {args.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
