"""The kernels that a GPU offers for a problem, and the options that can be swept on each."""

import itertools
from argparse import ArgumentTypeError
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch

from .. import kernels
from .._native import LibraryError, libraries
from ..formats import ceil_div
from ..kernels import Kernel, Plan
from .problems import expected_problems
from .workload import Workload

H100_TARGET, H100_MULTIPROCESSORS = 90, 132

Changes = Mapping[str, int]


@dataclass(frozen=True)
class Catalogue:
    target: int
    multiprocessors: int
    kernels: Mapping[str, Kernel]

    @staticmethod
    def of(target: int | None = None, wanted: Sequence[str] = (), ignored: Sequence[str] = ()) -> "Catalogue":
        """The current GPU's. With a target or without a GPU it is a pack's, and options are those for an H100."""
        family, multiprocessors = "sm999", H100_MULTIPROCESSORS
        if target is None and torch.cuda.is_available():
            selection = kernels.resolve(torch.cuda.get_device_capability())
            target, family = selection.target, selection.family
            multiprocessors = torch.cuda.get_device_properties().multi_processor_count
        elif target is None:
            installed = kernels.installed_targets()
            target = H100_TARGET if H100_TARGET in installed or not installed else installed[0]
        rows = [each for each in kernels.describe(target) if each.a and kernels.is_within(each.name, family)]
        rows = [each for each in rows if "scalar" not in each.name and not kernels.matches(each.name, ignored)]
        for pattern in wanted:
            if not any(kernels.matches(each.name, [pattern]) for each in rows):
                raise ArgumentTypeError(f"no kernel matches {pattern!r}; hilt profile --mode=enumerate lists them")
        chosen = {each.name: each for each in rows if kernels.matches(each.name, wanted or ["*"])}
        return Catalogue(target, multiprocessors, chosen)

    def _ask(self, problem: str, request: str) -> dict[Plan, float]:
        answer = libraries().ask(
            "hilt_list_plans", self.target, self.multiprocessors, problem.encode(), request.encode()
        )
        lines = (line.split(" ", 1) for line in answer.splitlines())
        return {Plan.parse(plan): float(estimate) for estimate, plan in lines}

    def estimates(self, problem: str) -> dict[Plan, float]:
        """Each kernel that can run the problem, with the cost model's options. Times compare within a family."""
        return {plan: us for plan, us in self._ask(problem, "").items() if plan.name in self.kernels}

    def expected_problem(self, workload: Workload) -> str:
        problems = expected_problems(workload)
        return next((problem for problem in problems if self._ask(problem, "")), problems[-1])

    def changed(self, problem: str, plan: Plan, changes: Changes) -> Plan | None:
        """The plan with other options, lowered to what the problem allows. None if they are out of range."""
        try:
            return next(
                iter(self._ask(problem, str(Plan(plan.name, tuple({**dict(plan.options), **changes}.items())))))
            )
        except LibraryError:
            return None

    def axes(self, problem: str, plan: Plan) -> Iterator[list[Changes]]:
        """The values worth trying, for one option after another. Those that matter most come first."""
        options, kernel, fields = dict(plan.options), self.kernels[plan.name], kernels.fields_of(problem)[1]
        if "group" not in options or not kernel.tile_m or not kernel.tile_n:
            return
        down = ceil_div(int(fields["m"]), kernel.tile_m)
        if "split" in options and "width" not in options:  # K is divided through memory, into any number of parts.
            tiles = down * ceil_div(int(fields["n"]), kernel.tile_n)
            yield [{"split": max(1, halves * self.multiprocessors // 2 // tiles)} for halves in (0, 1, 2, 4)]
        elif "split" in options:
            # With each split go the full width, and the narrowest that needs no more waves of blocks.
            n, full, changes = int(fields["n"]), kernel.tile_n, list[Changes]()
            for split in range(1, 9):
                stack = split * down * int(fields.get("batch", 1))
                waves = ceil_div(stack * ceil_div(n, full), self.multiprocessors)
                narrow = 8 * ceil_div(n, 8 * (waves * self.multiprocessors // stack))
                changes += [{"split": split, "width": width} for width in (full, max(narrow, full // 2))]
            yield changes
            yield [{"stages": stages} for stages in (3, 4, 6, 8, 12, 32)]
            yield [{"width": width} for width in range(full, full // 2, -8)]
        if "swap" in options:
            yield [{"swap": 0}, {"swap": 1}]
        if "cluster_m" in options:
            yield [{"cluster_m": m, "cluster_n": n} for m, n in ((1, 1), (2, 1), (1, 2))]
        if down > 2:
            yield [{"group": group} for group in (2, 4, 8, 16, 32) if group < 2 * down]
        if "prefetch" in options:
            yield [{"prefetch": lines} for lines in (0, 8, 24)]
            yield [{"lead": steps} for steps in (0, 3, 8)]

    def neighbours(self, problem: str, plan: Plan) -> list[Plan]:
        """The plan, and those that differ from it in one option."""
        changes = itertools.chain.from_iterable(self.axes(problem, plan))
        return distinct([plan, *(self.changed(problem, plan, each) for each in changes)])

    def exactly(self, problem: str, plan: Plan, wanted: Mapping[str, Sequence[int]]) -> list[Plan]:
        """A plan for each combination of these values that the kernel can take."""
        found = []
        for values in itertools.product(*wanted.values()):
            changes = dict(zip(wanted, values, strict=True))
            each = self.changed(problem, plan, changes)
            # A kernel without a split or a cluster has one of size 1, and one that cannot swap does not.
            if each and all(dict(each.options).get(key, int(key != "swap")) == value for key, value in changes.items()):
                found.append(each)
        return distinct(found)


def distinct(plans: Iterable[Plan | None]) -> list[Plan]:
    return [plan for plan in dict.fromkeys(plans) if plan]
