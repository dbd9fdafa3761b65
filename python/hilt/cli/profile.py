"""Verify and time every kernel of a product beside cuBLAS, with cutlass_profiler's flags."""

import argparse
import math
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from ..kernels import Kernel, Plan, fields_of
from ..profile import table
from ..profile.arguments import workloads_of
from ..profile.candidates import Catalogue, distinct
from ..profile.csv_report import CsvReport
from ..profile.fields import require_count
from ..profile.flags import OPTIONS, TRAITS, add_arguments
from ..profile.gpu import select_gpu
from ..profile.junit import junit_path, write_junit
from ..profile.measure import Effort, Measurement, profile
from ..profile.operands import SPARSE
from ..profile.plot import write_plot
from ..profile.progress import say, with_progress
from ..profile.trial import Inputs
from ..profile.verdict import GpuLost, Verdict
from ..profile.workload import Workload

__all__ = ["add_arguments", "run"]


def catalogue_of(args: argparse.Namespace) -> Catalogue:
    def is_kept(kernel: Kernel) -> bool:
        return all(
            getattr(kernel, trait) in values for flag, trait in TRAITS.items() if (values := getattr(args, flag))
        )

    catalogue = Catalogue.of(args.target, args.kernels, args.ignore_kernels)
    return replace(catalogue, kernels={name: each for name, each in catalogue.kernels.items() if is_kept(each)})


def plans_for(args: argparse.Namespace, catalogue: Catalogue, problem: str, chosen: Plan | None = None) -> list[Plan]:
    """`chosen` is dispatch's plan, whose options may be tuned ones."""
    wanted = {option: values for flag, option in OPTIONS.items() if (values := getattr(args, flag))}
    if args.swap_operands and not any(args.swap_operands):
        wanted["swap"] = [0]
    plans = [chosen if chosen and chosen.name == plan.name else plan for plan in catalogue.estimates(problem)]
    if args.sweep:
        plans = [each for plan in plans for each in catalogue.neighbours(problem, plan)]
    return distinct(each for plan in plans for each in catalogue.exactly(problem, plan, wanted))


def chosen_workloads(args: argparse.Namespace) -> list[Workload]:
    """Sizes mean something else to the sparse operations, so those run only if something asks for them."""
    workloads = workloads_of(args, every_type=True)
    if args.operation or args.workloads or args.kernels or args.mode == "enumerate":
        return workloads
    return [each for each in workloads if each.operation not in SPARSE] or workloads


def enumerate_kernels(workloads: Sequence[Workload], catalogue: Catalogue, *, also_fast: bool) -> int:
    """By types alone, whatever the sizes."""
    kinds = set()
    for workload in {replace(each, m=128, n=128, k=128) for each in workloads}:
        op, fields = fields_of(catalogue.expected_problem(workload))
        a, b = (fields.get(side) or fields["dtype"] for side in "ab")
        for is_fast in {False, fields.get("accumulation", "accurate") != "accurate" or (also_fast and a != "fp32")}:
            kinds.add((op, a, b, fields.get("scales", "outer") if op == "gemm" else None, is_fast))
    found = [
        each for each in catalogue.kernels.values() if (each.op, each.a, each.b, each.scales, each.fast_accum) in kinds
    ]
    print(table.kernels_table(found))
    print(f"{len(found)} kernels in the pack for sm_{catalogue.target}", file=sys.stderr)
    return 0


def require_writable(paths: Sequence[Path]) -> None:
    for each in paths:
        if each.is_dir() or not each.parent.is_dir() or not os.access(each if each.exists() else each.parent, os.W_OK):
            raise argparse.ArgumentTypeError(
                f"cannot write {each}: its folder must exist, and it must be a writable file"
            )


def measure_all(
    args: argparse.Namespace, workloads: Sequence[Workload], catalogue: Catalogue, report: CsvReport | None
) -> tuple[list[Measurement], int]:
    """What was measured before the end, an interruption or the loss of the GPU, and the exit status."""
    inputs = Inputs(args.dist, args.seed, args.workspace_count, args.epsilon, "cuda", args.cloud, args.voxel_size)
    effort = Effort(args.warmup_iterations, args.profiling_iterations, args.verification_enabled)
    done: list[Measurement] = []
    status = 0
    try:
        for number, workload in enumerate(with_progress(workloads), 1):
            first = len(done)
            try:
                for each in profile(workload, catalogue, partial(plans_for, args, catalogue), inputs, effort):
                    done.append(each)
                    if report:
                        report.add(number, each)
            except torch.OutOfMemoryError:
                print(f"hilt profile: {workload} does not fit in the GPU's memory", file=sys.stderr)
                status = 1
            finally:
                if done[first:] and (args.verbose or not all(each.verdict.is_good for each in done[first:])):
                    say(table.results_table(done[first:]))
            torch.cuda.empty_cache()
    except GpuLost as error:
        print(f"hilt profile stopped: {error}", file=sys.stderr)
        plan, status = error.plan, 1
        done.append(Measurement(workload, plan.name, Verdict("failed", str(error)), catalogue.kernels[plan.name], plan))
        if report:
            report.add(number, done[-1])
    except KeyboardInterrupt:
        status = 130
    return done, status


def run(args: argparse.Namespace) -> int:
    if args.swizzle_size == [1]:
        raise argparse.ArgumentTypeError("--swizzle_size is 1, but must be from 2 to 1024")
    if min(args.cluster_m or [1]) * min(args.cluster_n or [1]) > 2:
        raise argparse.ArgumentTypeError("a cluster, --cluster_m x --cluster_n, must be 1 x 1, 2 x 1 or 1 x 2")
    workloads = chosen_workloads(args)
    require_count(len(workloads) * math.prod(len(getattr(args, flag) or [0]) for flag in OPTIONS))
    if args.mode == "profile":
        select_gpu("profile", args.device, args.target)
    catalogue = catalogue_of(args)
    if args.mode == "enumerate":
        return enumerate_kernels(workloads, catalogue, also_fast=not args.fast_accum)
    if args.mode == "dry_run":
        planned = ((each, plans_for(args, catalogue, catalogue.expected_problem(each))) for each in workloads)
        return table.list_candidates(planned)
    workloads = [each for each in workloads if plans_for(args, catalogue, catalogue.expected_problem(each))]
    if not workloads:
        raise argparse.ArgumentTypeError(table.NOTHING_TO_RUN)

    operations = {each.operation for each in workloads}
    report = CsvReport(args.output, operations, args.tags, append=args.append) if args.output else None
    junit = junit_path(args.junit_output) if args.junit_output else None
    written = [*(sorted(set(report.paths.values())) if report else ()), *filter(None, (junit, args.plot))]
    require_writable(written)
    gpu = torch.cuda.get_device_name()
    say(f"{gpu}. {table.LEGEND}\n")
    done, status = measure_all(args, workloads, catalogue, report)
    if junit and done:
        write_junit(junit, done, args.tags)
    if args.plot and done and (left_out := write_plot(args.plot, done, gpu)):
        print(f"{args.plot} has no room for {left_out} more sets of types", file=sys.stderr)
    ours = [each for each in done if each.plan]
    bad = sum(not each.verdict.is_good for each in ours)
    print(
        f"{len(ours)} plans ran, and {bad} were wrong or failed.",
        *(f"Wrote {each}." for each in written if done and each.exists()),
    )
    return status or int(bad > 0)
