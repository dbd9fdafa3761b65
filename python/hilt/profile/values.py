"""Numbers, switches and lists of them, as users type them in flags and files."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any


def parse_number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a finite number")


def parse_positive(text: str) -> float:
    if (value := parse_number(text)) <= 0:
        raise ArgumentTypeError(f"{text!r} is not positive")
    return value


def parse_switch(text: str) -> bool:
    if (word := text.strip().lower()) not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ArgumentTypeError(f"{text!r} is neither true nor false")
    return word in ("true", "yes", "on", "1")


def listed(parse: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: list(dict.fromkeys(map(parse, text.split(","))))
