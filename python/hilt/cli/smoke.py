"""Check every op against known answers, on the CPU and on each visible GPU."""

import argparse
import json
import time
from dataclasses import asdict, dataclass

import torch

from .. import _native, kernels
from ..installation import inspect
from ..known_answers import CHECKS, Check
from .proofs import prove


@dataclass
class Outcome:
    device: str
    check: str
    kernel: str | None = None
    family: str | None = None
    error: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--require-gpu", action="store_true", help="fail if no kernel could run on a GPU")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each GPU's unproven kernels to pass")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def attempt(name: str, check: Check, device: torch.device) -> Outcome:
    outcome = Outcome(str(device), name)
    try:
        actual, expected = check(device)
        if device.type == "cuda":
            outcome.kernel = kernels.last()
            outcome.family = kernels.family_of(outcome.kernel)
        if actual.shape != expected.shape:
            outcome.error = f"the result has shape {list(actual.shape)}, not {list(expected.shape)}"
        elif wrong := int((actual.cpu() != expected).sum()):
            outcome.error = f"{wrong} of {expected.numel()} values are wrong"
    except Exception as error:
        outcome.error = str(error) or type(error).__name__
    return outcome


def run(args: argparse.Namespace) -> int:
    start = time.perf_counter()
    found = inspect()
    usable = [gpu.index for gpu in found.gpus if not gpu.error]
    proofs = [prove(_native.libraries().folder / "libhilt.so", index, args.timeout) for index in usable]
    devices = [torch.device("cpu"), *(torch.device("cuda", each.gpu) for each in proofs if each.finished)]
    outcomes = [attempt(name, check, device) for device in devices for name, check in CHECKS.items()]
    errors = found.errors() + [f"{each.check} on {each.device}: {each.error}" for each in outcomes if each.error]
    errors += [error for each in proofs for error in each.errors]
    families = sorted({each.family for each in outcomes if each.family})
    if families:
        summary = f"Kernels of family {' and '.join(families)} ran."
    else:
        summary = "No kernel ran" + (f", because there is no GPU: {found.why_no_gpu}." if found.why_no_gpu else ".")
        if args.require_gpu:
            errors.append("--require-gpu was given, and no kernel ran on a GPU.")
    seconds = round(time.perf_counter() - start, 2)

    if args.json:
        report = {"ok": not errors, "summary": summary, "families": families, "errors": errors, "seconds": seconds}
        report["proofs"] = list(map(asdict, proofs))
        print(json.dumps({**report, "checks": list(map(asdict, outcomes)), "installation": asdict(found)}, indent=2))
        return 1 if errors else 0
    for pack in found.packs:
        print(f"{'FAIL' if pack.error else 'ok':<6}{'pack':<8}sm_{pack.target}, {pack.kernels} kernels")
    for proof in proofs:
        if proof.passed or proof.errors:
            result = f"{len(proof.passed)} unproven kernels match the portable ones"
            print(f"{'FAIL' if proof.errors else 'ok':<6}{f'cuda:{proof.gpu}':<8}{result}")
    for each in outcomes:
        print(f"{'FAIL' if each.error else 'ok':<6}{each.device:<8}{each.check:<34}{each.kernel or ''}".rstrip())
    for error in errors:
        print(f"ERROR {error}")
    print(f"hilt {found.version} smoke test {'FAILED' if errors else 'passed'} in {seconds} s. {summary}")
    return 1 if errors else 0
