"""One comparison: check every rival's result, then time them together."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from .. import kernels
from .timing import Calls, graph_us


class WrongResult(RuntimeError):
    """hilt gave a wrong answer, so its time means nothing."""


@dataclass(frozen=True)
class Case:
    op: str
    shape: str
    rivals: Calls  # "hilt" and its peers.
    is_right: Callable[[object], bool]  # Judges what a rival's first call returned.
    floor_us: float
    yardsticks: Calls = field(default_factory=dict)  # Timed for scale, but neither checked nor counted as peers.
    timer: Callable[[Calls], dict[str, float]] = graph_us


@dataclass(frozen=True)
class Result:
    op: str
    shape: str
    kernel: str
    floor_us: float
    us: dict[str, float]
    speedups: dict[str, float]  # A rival's time over hilt's. "best peer" is the smallest among the peers.
    left_out: dict[str, str]  # Rivals that were not timed, and why.


def rows_agree(actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> bool:
    """Row by row, because one norm over everything would hide a bad row. NaN never agrees."""
    return bool(((actual.double() - expected).norm(dim=-1) <= tolerance * expected.norm(dim=-1)).all())


def measure(case: Case) -> Result:
    if not case.is_right(case.rivals["hilt"][0]()):
        raise WrongResult(f"{case.op} {case.shape} gave a wrong result from {kernels.last()}")
    kernel, left_out = kernels.last(), {}
    others = {name: calls for name, calls in {**case.rivals, **case.yardsticks}.items() if name != "hilt"}
    for name, calls in others.items():
        try:
            result = calls[0]()
        except Exception as error:  # Peers refuse some shapes and GPUs, each with an exception of its own.
            left_out[name] = (str(error).strip() or type(error).__name__).splitlines()[0]
            continue
        if name in case.rivals and not case.is_right(result):
            left_out[name] = "its result is wrong"
    others = {name: calls for name, calls in others.items() if name not in left_out}
    start = time.perf_counter()
    us = case.timer({"hilt": case.rivals["hilt"], **others})
    # Lets the GPU's clock recover, so that the next case starts afresh.
    time.sleep(min(time.perf_counter() - start, 1))
    speedups = {name: us[name] / us["hilt"] for name in others}
    if peers := [speedups[name] for name in others if name in case.rivals]:
        speedups["best peer"] = min(peers)
    return Result(case.op, case.shape, kernel, case.floor_us, us, speedups, left_out)
