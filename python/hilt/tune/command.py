"""`hilt tune` for the prebuilt kernels."""

import argparse
import math
import shlex
import statistics
import sys
from collections.abc import Sequence

import torch

from ..profile import table
from ..profile.arguments import add_workload_arguments, given_fields, workloads_of
from ..profile.candidates import Catalogue
from ..profile.gpu import select_gpu
from ..profile.progress import say, with_progress
from ..profile.values import parse_positive
from ..profile.verdict import GpuLost
from .search import SECONDS, Outcome, likely_plans
from .session import Session


def add_arguments(group: argparse._ActionsContainer) -> None:
    add_workload_arguments(group)
    group.add_argument("--seconds", type=parse_positive, default=SECONDS, help=f"for each shape; {SECONDS} by default")
    group.add_argument("--exhaustive", dest="seconds", action="store_const", const=math.inf, help="try every kernel")


def report(outcome: Outcome) -> str:
    lines = [outcome.problem, *(f"  rejected {plan}: {cause}" for plan, cause in outcome.rejected.items())]
    if not outcome.winner:
        return "\n".join([*lines, "  no candidate is right, so nothing is saved"])
    gain = "" if math.isnan(outcome.untuned_us) else f", {outcome.untuned_us / outcome.us:.2f}x the untuned speed"
    effort = f"{len(outcome.times) + len(outcome.rejected)} candidates in {outcome.seconds:.2f} s"
    return "\n".join([*lines, f"  {outcome.winner}", f"  {outcome.us:.1f} us{gain}; {effort}"])


def summary(session: Session, outcomes: Sequence[Outcome]) -> str:
    winners = [each for each in outcomes if each.winner]
    lines = [f"Saved {len(winners)} winners in {session.path}." if winners else "Nothing was saved."]
    if gains := [each.untuned_us / each.us for each in winners if not math.isnan(each.untuned_us)]:
        lines.append(
            f"Over untuned dispatch: {statistics.geometric_mean(gains):.3f}x on average, {max(gains):.2f}x at most."
        )
    if winners and not session.is_active:
        lines.append(f"To use them: export HILT_TUNING={shlex.quote(str(session.path))}")
    return "\n".join(lines)


def run(args: argparse.Namespace) -> int:
    given = given_fields(args).keys()
    if not args.workloads and not ("m" in given and (given >= {"n", "k"} or "weights" in given)):
        raise argparse.ArgumentTypeError("give the shapes as --m, --n and --k, as --m and --weights, or in --workloads")
    workloads = workloads_of(args)
    if not args.dry_run:
        select_gpu("tune", args.device, args.target)
    catalogue = Catalogue.of(args.target, args.kernels, args.ignore_kernels)
    exhaustive = math.isinf(args.seconds)
    planned = [
        (each, likely_plans(catalogue, catalogue.expected_problem(each), exhaustive=exhaustive)) for each in workloads
    ]
    if args.dry_run:
        return table.list_candidates(planned)
    if not any(plans for _, plans in planned):
        raise argparse.ArgumentTypeError(table.NOTHING_TO_RUN)

    outcomes, status = [], 0
    with Session(args.output, catalogue, args.seconds) as session:
        try:
            for workload in with_progress(workloads):
                try:
                    for outcome in session.tune(workload):
                        outcomes.append(outcome)
                        say(report(outcome))
                except torch.OutOfMemoryError:
                    print(f"hilt tune: {workload} does not fit in the GPU's memory", file=sys.stderr)
                    status = 1
        except GpuLost as error:
            print(f"hilt tune stopped: {error}", file=sys.stderr)
            status = 1
        except KeyboardInterrupt:
            status = 130
    print(summary(session, outcomes))
    return status or int(not all(each.winner for each in outcomes))
