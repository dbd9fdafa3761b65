"""The fields that stand for many workloads: how each is read, and the combinations that they make."""

import itertools
import math
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..bench import shapes
from .operands import PAIRS, SPARSE, USUAL_PAIRS, Operand, parse_operand
from .values import listed, parse_number, parse_switch
from .workload import OWNERS, Workload, outputs_of

MOST_WORKLOADS = 100_000

Fields = Mapping[str, Sequence[Any]]


def parse_operation(text: str) -> str:
    if (name := text.strip().lower()) not in PAIRS:
        raise ArgumentTypeError(f"there is no operation {text!r}; choose from {', '.join(PAIRS)}")
    return name


# Each reads a list of values, on the command line and in a YAML file alike.
PARSERS: dict[str, Callable[[str], Sequence[Any]]] = {
    "operation": listed(parse_operation),
    **dict.fromkeys(("m", "n", "k", "batch_count", "taps"), shapes.sizes),
    "weights": shapes.weights,
    **dict.fromkeys("abcd", listed(parse_operand)),
    **dict.fromkeys(("alpha", "beta"), listed(parse_number)),
    **dict.fromkeys(("fast_accum", "swiglu"), listed(parse_switch)),
}


def _layouts(operand: Operand, usual: str) -> tuple[str, ...]:
    return ("row", "column") if operand.layout == "*" else (operand.layout or usual,)


def _kinds(fields: Fields, operation: str, a: str, b: str, given: Sequence[Operand]) -> Iterator[Workload]:
    """Workloads without their sizes. C and D follow each other where only one is given."""
    c, d = given[2:]
    d_type = next(name for name in (d.type, c.type, outputs_of(operation, a)[0]) if name != "*")
    types = (a, b, d_type if c.type == "*" else c.type, d_type)
    extras: dict[str, list[Any]] = {"taps": [27]} if operation in OWNERS["taps"] else {}
    extras |= {name: list(fields[name]) for name in OWNERS if name in fields}
    sides = _layouts(given[0], "row"), _layouts(given[1], "column"), _layouts(d if d.layout else c, "row")
    for x, y, out in itertools.product(*sides):
        for addend in _layouts(c, out) if d.layout else [out]:
            left, right, old, new = map(Operand, types, (x, y, addend, out))
            for values in itertools.product(*extras.values()):
                yield Workload(operation, 2, 2, 2, left, right, old, new, **dict(zip(extras, values, strict=True)))


def _fitting_kinds(fields: Fields, operations: Sequence[str], given: Sequence[Operand], wild: bool) -> list[Workload]:
    """Those of the first operation and types that fit and can run, or with `wild` of all the usual ones."""

    def fits(a: str, b: str) -> bool:
        return given[0].type in ("*", a) and given[1].type in ("*", b)

    found: list[Workload] = []
    objections = []
    for table in (USUAL_PAIRS, PAIRS):
        for operation, a, b in ((name, *pair) for name in operations for pair in table[name]):
            if found and not (wild and table is USUAL_PAIRS):
                return found
            if fits(a, b):
                members = list(_kinds(fields, operation, a, b, given))
                objections += [each.objection() for each in members]
                found += [each for each in members if not each.objection()]
    if not found:
        able = [name for name, pairs in PAIRS.items() if any(fits(*pair) for pair in pairs)]
        types = f"A={given[0].type} by B={given[1].type}"
        mismatch = (
            f"{operations[0]} cannot multiply {types}; {' and '.join(able)} can"
            if able
            else f"hilt cannot multiply {types}"
        )
        raise ArgumentTypeError(objections[0] if objections else mismatch)
    return found


def _valid_kinds(fields: Fields, every_type: bool) -> Iterator[Workload]:
    for operations in [[name] for name in fields["operation"]] if "operation" in fields else [list(PAIRS)]:
        for given in itertools.product(*(fields.get(name, [Operand()]) for name in "abcd")):
            starred = any(name in fields and each.type == "*" for name, each in zip("ab", given[:2], strict=True))
            yield from _fitting_kinds(fields, operations, given, every_type or starred)


def require_count(count: int) -> None:
    if count > MOST_WORKLOADS:
        raise ArgumentTypeError(f"that is {count} workloads or more, but at most {MOST_WORKLOADS} are accepted")


def expand(fields: Fields, *, every_type: bool = False) -> list[Workload]:
    """Every combination. Operations and types that are left out are the first that fit, or with `every_type` all."""
    if "weights" in fields and ("n" in fields or "k" in fields):
        raise ArgumentTypeError("weights gives n and k, so they cannot be given too")
    require_count(math.prod(map(len, fields.values())))
    workloads: dict[Workload, None] = {}
    for kind in _valid_kinds(fields, every_type):
        rows, width = (125_000, 64) if kind.operation in SPARSE else (1024, 1024)
        weights = fields.get("weights") or itertools.product(fields.get("n", [width]), fields.get("k", [width]))
        for (n, k), m in itertools.product(weights, fields.get("m", [rows])):
            workload = replace(kind, m=m, n=n, k=k)
            if objection := workload.objection():
                raise ArgumentTypeError(objection)
            workloads[workload] = None
        require_count(len(workloads))
    return list(workloads)
