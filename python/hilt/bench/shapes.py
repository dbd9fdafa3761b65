"""The problem sizes that the benchmarks run."""

import argparse
import re

# Weights as (N, K).
WEIGHT_SETS = {
    "default": [(4096, 4096), (2112, 7168), (4096, 14336), (28672, 4096)],
    "llama3-8b": [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)],
    "llama3-70b": [(10240, 8192), (8192, 8192), (57344, 8192), (8192, 28672)],
    "qwen3-8b": [(6144, 4096), (4096, 4096), (24576, 4096), (4096, 12288)],
}
LARGEST_SIZE = 1 << 20
MOST_SIZES = 1 << 16


def size(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,7}", text := text.strip()) or not 1 <= int(text) <= LARGEST_SIZE:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {LARGEST_SIZE}")
    return int(text)


def size_range(text: str) -> range:
    """One size, or start:end[:step] with the end included."""
    start, *rest = map(size, text.split(":"))
    if len(rest) > 2 or (rest and rest[0] < start):
        raise argparse.ArgumentTypeError(f"{text.strip()!r} is not start:end:step with the start at or below the end")
    return range(start, (rest[0] if rest else start) + 1, rest[1] if len(rest) == 2 else 1)


def sizes(text: str) -> list[int]:
    ranges = [size_range(part) for part in text.split(",")]
    if (count := sum(map(len, ranges))) > MOST_SIZES:
        raise argparse.ArgumentTypeError(f"that is {count} sizes, but at most {MOST_SIZES} are accepted")
    return list(dict.fromkeys(each for part in ranges for each in part))


def weights(text: str) -> list[tuple[int, int]]:
    shapes = []
    for part in text.lower().split(","):
        if part.strip() in WEIGHT_SETS:
            shapes += WEIGHT_SETS[part.strip()]
        elif part.count("x") == 1:
            n, k = part.split("x")
            shapes.append((size(n), size(k)))
        else:
            raise argparse.ArgumentTypeError(f"{part!r} is neither NxK nor one of {', '.join(WEIGHT_SETS)}")
    return list(dict.fromkeys(shapes))


def add_shape_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--m", type=sizes, help="row counts, such as 1,16,8192")
    parser.add_argument("--weights", type=weights, help=f"NxK shapes or {', '.join(WEIGHT_SETS)}, with commas between")
    parser.add_argument("--count", type=size, default=200, help="how many shapes a wide suite draws")
    parser.add_argument("--seed", type=int, default=0, help="what a wide suite draws its shapes from")
