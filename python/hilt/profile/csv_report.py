"""Measurements as CSV, with cutlass_profiler's columns where they apply. Each row is written as it is measured."""

import csv
import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping
from pathlib import Path

from .measure import Measurement

STATUSES = {"failed": "error_internal"}


def _option(name: str, otherwise: int | None = None) -> Callable[[Measurement], object]:
    return lambda each: dict(each.plan.options).get(name, otherwise) if each.plan else None


def _trait(name: str) -> Callable[[Measurement], object]:
    return lambda each: getattr(each.kernel, name, None)


def _field(name: str) -> Callable[[Measurement], object]:
    return lambda each: getattr(each.workload, name)


def _scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


COLUMNS: dict[str, Callable[[Measurement], object]] = {
    "Provider": lambda each: "hilt" if each.plan else "cuBLAS",
    "OperationKind": _field("operation"),
    "Operation": lambda each: each.name,
    "Disposition": lambda each: each.verdict.disposition,
    "Status": lambda each: STATUSES.get(each.verdict.disposition, "success"),
    **{name: _field(name.lower()) for name in ("m", "n", "k", "A", "B", "C", "D", "alpha", "beta")},
    "split_k_slices": _option("split", 1),
    "batch_count": _field("batch_count"),
    "swizzle_size": _option("group"),
    "accum": lambda each: "s32" if each.workload.a.type in ("s8", "int8_row") else "f32",
    **{f"cta_{side}": _trait(f"tile_{side}") for side in "mnk"},
    "cluster_m": _option("cluster_m", 1),
    "cluster_n": _option("cluster_n", 1),
    "stages": _option("stages"),
    "swap_operands": lambda each: bool(_option("swap")(each)) or _trait("swaps_operands")(each),
    **{name: _field(name) for name in ("fast_accum", "swiglu", "taps")},
    "Plan": lambda each: each.plan,
    "Dispatched": lambda each: each.is_dispatched,
    "Bytes": lambda each: each.nbytes or None,
    "Flops": lambda each: each.operations or None,
    "Flops/Byte": lambda each: each.operations / each.nbytes if each.nbytes else None,
    "Runtime": lambda each: _scaled(each.us, 1e-3),
    "GB/s": lambda each: _scaled(each.rate(each.nbytes), 1e-3),
    "GFLOPs": lambda each: _scaled(each.rate(each.operations), 1e-3),
    "Roofline": lambda each: each.rate(each.floor_us),
    "Speedup": lambda each: each.rate(each.peer_us),
}


def parse_tags(text: str) -> dict[str, str]:
    tags = {}
    for part in text.split(","):
        column, colon, value = (each.strip() for each in part.partition(":"))
        if not (column and colon):
            raise ArgumentTypeError(f"{part!r} is not column:tag")
        if not (column + value).isprintable():
            raise ArgumentTypeError(f"{part!r} may hold only printable characters")
        if column in tags or column in COLUMNS or column == "Problem":
            raise ArgumentTypeError(f"there is already a column {column!r}")
        tags[column] = value
    return tags


def _as_text(tag: str) -> str:
    """A spreadsheet would run a tag that starts like a formula."""
    return f"'{tag}" if tag.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[-+][0-9.]+", tag) else tag


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


class CsvReport:
    """NAME.csv is one file. Any other name gives NAME.<operation>.csv, as in cutlass_profiler."""

    def __init__(self, name: Path, operations: set[str], tags: Mapping[str, str], *, append: bool) -> None:
        whole = name.suffix.lower() == ".csv"
        self.paths = {each: name if whole else name.with_name(f"{name.name}.{each}.csv") for each in operations}
        self.tags = list(map(_as_text, tags.values()))
        self.header = [*map(_as_text, tags), "Problem", *COLUMNS]
        # Nothing is replaced until there is a row to write.
        self.fresh = {path for path in self.paths.values() if not (append and self._can_continue(path))}

    def _can_continue(self, path: Path) -> bool:
        text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
        if text.strip() and next(csv.reader([text.splitlines()[0][:10_000]])) != self.header:
            raise ArgumentTypeError(f"cannot append to {path}: it has other columns. Give the same tags, or a new file")
        if text.strip() and not text.endswith("\n"):
            with path.open("a", encoding="utf-8") as file:
                file.write("\n")
        return bool(text.strip())

    def add(self, problem: int, measurement: Measurement) -> None:
        path = self.paths[measurement.workload.operation]
        row = [*self.tags, str(problem), *(_cell(column(measurement)) for column in COLUMNS.values())]
        with path.open("w" if path in self.fresh else "a", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([self.header, row] if path in self.fresh else [row])
        self.fresh.discard(path)
