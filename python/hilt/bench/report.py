"""Benchmark results as a table, Markdown or JSON."""

import json
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial

from .case import Result

Grid = list[list[str]]


def by_op(results: Sequence[Result]) -> dict[str, list[Result]]:
    return {op: [each for each in results if each.op == op] for op in dict.fromkeys(each.op for each in results)}


def mean_speedups(results: Sequence[Result]) -> dict[str, float]:
    """Geometric means, for the rivals that ran every case."""
    names = [name for name in results[0].speedups if all(name in each.speedups for each in results)]
    return {name: statistics.geometric_mean(each.speedups[name] for each in results) for name in names}


def cell(values: Mapping[str, float], name: str, form: str) -> str:
    return form.format(values[name]) if name in values else "-"


def grid(results: Sequence[Result]) -> Grid:
    rivals = list(dict.fromkeys(name for each in results for name in each.us))
    rows = [["shape", "floor", *rivals, "speedup"]]
    for each in results:
        times = (cell(each.us, name, "{:.1f}") for name in rivals)
        rows.append([each.shape, f"{each.floor_us:.1f}", *times, cell(each.speedups, "best peer", "{:.2f}x")])
    means = mean_speedups(results)
    return [*rows, ["mean speedup", "", "", *(cell(means, name, "{:.2f}x") for name in [*rivals[1:], "best peer"])]]


def plain_lines(rows: Grid) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])])


def markdown_lines(rows: Grid) -> Iterator[str]:
    header, *body = rows
    for row in [header, ["---", *["--:"] * (len(header) - 1)], *body]:
        yield f"| {' | '.join(row)} |"


def as_text(draw: Callable[[Grid], Iterator[str]], setting: Mapping[str, str], results: Sequence[Result]) -> str:
    lines = [
        f"{setting['gpu']}, PyTorch {setting['torch']}, hilt {setting['hilt']}.",
        "Microseconds for each call. The speedup is over the best peer, and means are geometric.",
    ]
    for op, members in by_op(results).items():
        lines += ["", op, "", *draw(grid(members))]
        reasons = {name: reason for each in members for name, reason in each.left_out.items()}
        for name, reason in reasons.items():
            lines += ["", f"{name} is left out of some cases: `{reason.replace('`', chr(39))}`"]
    return "\n".join(lines)


def as_json(setting: Mapping[str, str], results: Sequence[Result]) -> str:
    means = {op: mean_speedups(members) for op, members in by_op(results).items()}
    return json.dumps({**setting, "results": list(map(asdict, results)), "mean_speedups": means}, indent=2)


FORMATS: dict[str, Callable[[Mapping[str, str], Sequence[Result]], str]] = {
    "table": partial(as_text, plain_lines),
    "markdown": partial(as_text, markdown_lines),
    "json": as_json,
}
