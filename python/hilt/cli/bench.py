"""Time hilt's ops beside their peers and the hardware's floor."""

import argparse
import sys

import torch

from ..bench import SUITES, report
from ..bench.case import WrongResult, measure
from ..bench.clouds import add_cloud_arguments
from ..bench.shapes import add_shape_arguments
from ..installation import inspect


def suite_name(text: str) -> str:
    if text not in SUITES:
        raise argparse.ArgumentTypeError(f"there is no suite {text!r}; choose from {', '.join(SUITES)}")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suites", nargs="*", type=suite_name, help=f"any of {', '.join(SUITES)}; all by default")
    add_shape_arguments(parser)
    add_cloud_arguments(parser)
    parser.add_argument("--format", choices=report.FORMATS, default="table")
    parser.add_argument("--json", dest="format", action="store_const", const="json", help="short for --format json")


def run(args: argparse.Namespace) -> int:
    found = inspect()
    if problems := [f"it needs a GPU: {found.why_no_gpu}"] if found.why_no_gpu else found.errors():
        print(f"hilt bench cannot run, because {problems[0]}", file=sys.stderr)
        return 1
    results, status = [], 0
    try:
        with torch.no_grad():
            for suite in args.suites or SUITES:
                for case in SUITES[suite](args):
                    print(f"timing {case.op} {case.shape}", file=sys.stderr)
                    results.append(measure(case))
    except (WrongResult, torch.OutOfMemoryError, argparse.ArgumentTypeError) as error:
        print(f"hilt bench stopped: {error}", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        status = 130
    setting = {"gpu": torch.cuda.get_device_name(), "torch": found.torch, "hilt": found.build or found.version}
    print(report.FORMATS[args.format](setting, results))
    return status
