"""Benchmark results as a table, Markdown, a summary or JSON."""

import json
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial

from .case import Result

Grid = list[list[str]]

LOSS = 0.9
MEANS = "The speedup is over the best peer, and means are geometric."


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


def heading(setting: Mapping[str, str]) -> str:
    return f"{setting['gpu']}, PyTorch {setting['torch']}, hilt {setting['hilt']}."


def as_text(draw: Callable[[Grid], Iterator[str]], setting: Mapping[str, str], results: Sequence[Result]) -> str:
    lines = [heading(setting), f"Microseconds for each call. {MEANS}"]
    for op, members in by_op(results).items():
        lines += ["", op, "", *draw(grid(members))]
        reasons = {name: reason for each in members for name, reason in each.left_out.items()}
        for name, reason in reasons.items():
            lines += ["", f"{name} is left out of some cases: `{reason.replace('`', chr(39))}`"]
    return "\n".join(lines)


def as_summary(setting: Mapping[str, str], results: Sequence[Result]) -> str:
    """A line for each op, then the cases that lose, worst first."""
    compared = [each for each in results if "best peer" in each.speedups]
    rows = [["op", "cases", "mean", "worst", f"under {LOSS}x"]]
    for op, members in by_op(compared).items():
        ratios = [each.speedups["best peer"] for each in members]
        mean, lost = statistics.geometric_mean(ratios), sum(ratio < LOSS for ratio in ratios)
        rows.append([op, str(len(ratios)), f"{mean:.2f}x", f"{min(ratios):.2f}x", str(lost)])
    losses = [
        f"{each.speedups['best peer']:.2f}x  {each.op}: {each.shape}, {each.us['hilt']:.1f} us in {each.kernel}"
        for each in sorted(compared, key=lambda each: each.speedups["best peer"])
        if each.speedups["best peer"] < LOSS
    ]
    alone = [f"{count} more had no peer."] if (count := len(results) - len(compared)) else []
    return "\n".join([heading(setting), MEANS, "", *plain_lines(rows), *alone, "", *losses])


def as_json(setting: Mapping[str, str], results: Sequence[Result]) -> str:
    means = {op: mean_speedups(members) for op, members in by_op(results).items()}
    return json.dumps({**setting, "results": list(map(asdict, results)), "mean_speedups": means}, indent=2)


FORMATS: dict[str, Callable[[Mapping[str, str], Sequence[Result]], str]] = {
    "table": partial(as_text, plain_lines),
    "markdown": partial(as_text, markdown_lines),
    "summary": as_summary,
    "json": as_json,
}
