"""Verifies and times each plan of a workload beside its peer."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from ..bench.timing import Call, Graphs, Replay, ceilings, floor_us, graph_sampler, medians
from ..kernels import Kernel, Plan, fields_of
from .candidates import Catalogue
from .operands import TYPES
from .prepare import prepared, willing_peer
from .trial import Inputs, Trial
from .verdict import Verdict, dispatched, failure, forced, judge
from .workload import Workload

ROUNDS = 5
LEAST_CALLS = 8  # In a graph, so that its own launch does not count.


@dataclass(frozen=True)
class Effort:
    warmup: int = 10
    iterations: int = 100
    verify: bool = True


@dataclass(frozen=True)
class Measurement:
    """Of one plan, or of the peer if there is no kernel. Times are in microseconds."""

    workload: Workload
    name: str
    verdict: Verdict
    kernel: Kernel | None = None
    plan: Plan | None = None
    nbytes: int = 0
    operations: int = 0
    us: float | None = None
    floor_us: float | None = None
    peer_us: float | None = None
    is_dispatched: bool = False

    def rate(self, amount: float | None) -> float | None:
        """For each microsecond of this one's time."""
        return amount / self.us if amount is not None and self.us else None


@functools.cache
def fp32_rate() -> float:
    square = torch.randn(4096, 4096, device="cuda")
    return 2 * 4096**3 / graph_sampler([lambda: square @ square.t()])()


def roofline_us(workload: Workload, trial: Trial) -> float:
    elements = {TYPES[workload.a.type].element, TYPES[workload.b.type].element}
    if workload.a.type == "f32":
        return max(floor_us(trial.nbytes), trial.operations / fp32_rate())
    major = torch.cuda.get_device_capability()[0]
    has_byte_scales = {TYPES[workload.a.type].scales, TYPES[workload.b.type].scales} & {"mx", "nv"}
    paces = {"fp32": 0.5, "int8": 2, "e2m1": 4 if major >= 10 else 1}  # Of the tensor cores, beside bf16.
    pace = paces.get(TYPES[workload.a.type].element, 1) if len(elements) == 1 else 1
    fp8 = elements <= {"e4m3", "e5m2"} and (major >= 10 or not has_byte_scales)
    return floor_us(trial.nbytes, trial.operations / pace, fp8=fp8)


def _sampler(replay: Replay, effort: Effort) -> Callable[[], float]:
    for _ in range(math.ceil(effort.warmup / replay.calls)):
        replay.graph.replay()
    return partial(replay.us, math.ceil(effort.iterations / ROUNDS / replay.calls))


def _in_one_graph(calls: Sequence[Call], effort: Effort) -> list[Call]:
    return (list(calls) * max(LEAST_CALLS // len(calls), 1))[: max(effort.iterations, 1)]


def profile(
    workload: Workload,
    catalogue: Catalogue,
    plans_for: Callable[[str, Plan | None], list[Plan]],
    inputs: Inputs,
    effort: Effort,
) -> Iterator[Measurement]:
    """The peer comes first."""
    ceilings()
    with prepared(workload, inputs) as trial:
        # Of a product that runs in panels, the first. A small gather_gemm_scatter runs none of the kernels.
        expected, seen = catalogue.expected_problem(workload), dispatched(trial)
        problem = next(iter(seen), expected)
        chosen = seen.get(problem)
        plans, graphs, samplers = plans_for(problem, chosen), Graphs(), {}
        if fields_of(expected)[1].get("b") != fields_of(problem)[1].get("b"):  # Dispatch decodes B ahead; these do not.
            plans += plans_for(expected, chosen)
        floor = roofline_us(workload, trial)
        row = partial(Measurement, workload, nbytes=trial.nbytes, operations=trial.operations, floor_us=floor)
        if plans and effort.iterations and (found := willing_peer(trial)):
            peer, calls = found
            samplers["peer"] = _sampler(graphs.capture(_in_one_graph(calls, effort)), effort)
            alone = medians(samplers, ROUNDS)["peer"]
            yield row(peer.name, Verdict("not_verified"), us=alone, peer_us=alone)
        for plan in plans:
            verdict, times = judge(trial, plan, verify=effort.verify), {}
            if verdict.is_good and effort.iterations:
                try:
                    with forced(plan):
                        replay = graphs.capture(_in_one_graph(trial.calls, effort), warm_up=False)
                    times = medians({**samplers, "hilt": _sampler(replay, effort)}, ROUNDS)
                except RuntimeError as error:
                    verdict = failure(plan, error)
            kernel, us, peer_us = catalogue.kernels[plan.name], times.get("hilt"), times.get("peer")
            yield row(plan.name, verdict, kernel, plan, us=us, peer_us=peer_us, is_dispatched=plan == chosen)
