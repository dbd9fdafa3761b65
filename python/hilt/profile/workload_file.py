"""Workloads from a YAML file: a list whose items have the flags' names as keys, or are recorded problems."""

from argparse import ArgumentTypeError
from collections.abc import Iterator, Sequence
from dataclasses import fields as dataclass_fields
from pathlib import Path
from typing import Any

import yaml

from .fields import PARSERS, Fields, expand, require_count
from .problems import workload_of
from .workload import OWNERS, Workload

MOST_BYTES = 4 << 20


class Misread(Exception):
    """At a node of the file."""

    def __init__(self, node: yaml.Node, cause: object) -> None:
        super().__init__(f"{node.start_mark.line + 1}: {cause}")


def _values(name: str, node: yaml.Node) -> list[Any]:
    """From the text as it was typed: YAML's own rules would read 16:32:8 as a number in base 60."""
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    if not items or not all(isinstance(item, yaml.ScalarNode) and item.value.strip() for item in items):
        raise Misread(node, f"{name} must be a value or a list of values")
    try:
        return list(PARSERS[name](",".join(item.value for item in items)))
    except ArgumentTypeError as error:
        raise Misread(node, f"{name}: {error}") from None


def _fields(node: yaml.Node) -> dict[str, Sequence[Any]]:
    if isinstance(node, yaml.ScalarNode) and "=" in node.value:
        workload = workload_of(node.value)
        names = [field.name for field in dataclass_fields(workload) if field.name not in OWNERS]
        extras = {"taps": workload.taps} if workload.operation in OWNERS["taps"] else {}
        values = {**{name: getattr(workload, name) for name in names}, **extras, **workload.extras()}
        return {name: [value] for name, value in values.items()}
    if not isinstance(node, yaml.MappingNode):
        raise Misread(node, "a workload must be a mapping, such as {m: 16, n: 4096, k: 4096}")
    pairs: dict[str, yaml.Node] = {}
    for key, value in node.value:
        name = key.value.strip().lower().replace("-", "_") if isinstance(key, yaml.ScalarNode) else "?"
        if name not in PARSERS and name != "<<":
            raise Misread(key, f"there is no key {name!r}; choose from {', '.join(PARSERS)}")
        if name in pairs:
            raise Misread(key, f"{name} is given twice")
        pairs[name] = value
    inherited = _fields(pairs.pop("<<")) if "<<" in pairs else {}
    return inherited | {name: _values(name, value) for name, value in pairs.items()}


def _items(content: bytes) -> Iterator[yaml.Node]:
    for node in yaml.compose_all(content, yaml.SafeLoader):
        if isinstance(node, yaml.MappingNode) and [key.value for key, _ in node.value] == ["workloads"]:
            node = node.value[0][1]
        if node.value:
            yield from node.value if isinstance(node, yaml.SequenceNode) else [node]


def read_workloads(path: Path, overrides: Fields) -> list[Workload]:
    workloads: dict[Workload, None] = {}
    count, replaced = 0, ("n", "k") if "weights" in overrides else ()
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise ArgumentTypeError(f"{path}: a workload file may have at most {MOST_BYTES >> 20} MiB")
        for node in _items(content):
            try:
                own = {name: values for name, values in _fields(node).items() if name not in replaced}
                found = expand({**own, **overrides})
                require_count(count := count + len(found))
            except ArgumentTypeError as error:
                raise Misread(node, error) from None
            workloads |= dict.fromkeys(found)
    except Misread as error:
        raise ArgumentTypeError(f"{path}:{error}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        pasted = ". YAML does not take the file's non-breaking spaces for spaces" * ("\xa0".encode() in content)
        raise ArgumentTypeError(f"{path}:{line}: {error.problem}{pasted}") from None
    except yaml.reader.ReaderError as error:
        raise ArgumentTypeError(
            f"{path}: it must be UTF-8 text, but at byte {error.position}: {error.reason}"
        ) from None
    except RecursionError:
        raise ArgumentTypeError(f"{path}: it is nested too deeply") from None
    except OSError as error:
        raise ArgumentTypeError(f"{path}: {error.strerror}") from None
    if not workloads:
        raise ArgumentTypeError(f"{path}: it has no workloads")
    return list(workloads)
