"""The memory-bound ops, beside eager PyTorch and torch.compile.

Compiling for each shape would take hours, so a peer is compiled with dynamic sizes, at a typical shape. To keep those
graphs few, an op meets each layout in one dtype.
"""

import argparse
import functools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ...formats import DESCRIPTORS, E5M2, FORMATS
from .. import quantize as contests
from ..case import Case
from ..quantize import Contest, Function
from ..small_ops import SECOND_ADDENDS, add_contest, keyed_uniform_case
from ..timing import copies, quick_us
from .shapes import Shape, between, drawn, laid_out

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
RULES = dict(zip(DTYPES.values(), ("rceil", "ceil", "floor"), strict=True))
TYPICAL = {
    "dense": Shape("any", 2304, 0, 3072),
    "odd": Shape("odd", 2301, 0, 3001),
    "padded": Shape("strided", 2304, 0, 3072, "padded"),
    "transposed": Shape("strided", 2304, 0, 3072, "transposed"),
}
MOST_ELEMENTS = 1 << 28
# Past this many elements, an eager peer of several kernels is far behind, and slow to time.
MOST_FOR_EAGER = 1 << 20
ONE_EAGER_KERNEL = ("amax", "rms_norm", "swizzle_scales", "unswizzle_scales", *SECOND_ADDENDS)

Prepare = Callable[[Shape, torch.dtype], Contest]


def floats(shape: Shape, dtype: torch.dtype) -> Sequence[Tensor]:
    count = copies(shape.m * shape.k * dtype.itemsize)
    return [laid_out(torch.randn(shape.m, shape.k, dtype=dtype, device="cuda"), shape.layout) for _ in range(count)]


def on_floats(prepare: contests.Prepare) -> Prepare:
    return lambda shape, dtype: prepare(floats(shape, dtype))


def on_scales(prepare: contests.Prepare) -> Prepare:
    def contest(shape: Shape, _: torch.dtype) -> Contest:
        m, blocks = shape.m, max(shape.k // 16, 2)
        scales = torch.randint(256, (copies(m * blocks), m, blocks), dtype=torch.uint8, device="cuda")
        return prepare([laid_out(each.clone(), shape.layout) for each in scales])

    return contest


def quantize_contest(format: str, static: bool, shape: Shape, dtype: torch.dtype) -> Contest:
    element = E5M2 if dtype == torch.float16 and E5M2 in DESCRIPTORS[format].elements else None
    rule = RULES[dtype] if format.startswith("mx") else "rceil"
    return contests.quantize_contest(format, floats(shape, dtype), static=static, dtype=element, rule=rule)


def dequantize_contest(format: str, shape: Shape, dtype: torch.dtype) -> Contest:
    xs = floats(replace(shape, layout="dense"), dtype)
    return contests.dequantize_contest(format, xs, partial(laid_out, layout=shape.layout))


def batched_transpose_contest(shape: Shape, dtype: torch.dtype) -> Contest:
    matrices = between(random.Random(shape.m), 2, max(min(shape.m // 16, 256), 2))
    rows = max(shape.m // matrices, 2)
    xs = floats(replace(shape, m=matrices * rows), dtype)
    return contests.saturated_cast_contest(True, [x.unflatten(0, (matrices, rows)) for x in xs])


OPS: dict[str, Prepare] = {
    "amax": on_floats(contests.amax_contest),
    **{f"quantize {format}": partial(quantize_contest, format, False) for format in FORMATS},
    **{
        f"quantize {format}, static scale": partial(quantize_contest, format, True)
        for format in ("fp8_tensor", "nvfp4")
    },
    **{f"dequantize {format}": partial(dequantize_contest, format) for format in FORMATS},
    "saturated_cast": on_floats(partial(contests.saturated_cast_contest, False)),
    "saturated_cast, transposed": on_floats(partial(contests.saturated_cast_contest, True)),
    "saturated_cast, batched": batched_transpose_contest,
    "quantize_rows_and_columns": on_floats(contests.rows_and_columns_contest),
    "swizzle_scales": on_scales(contests.swizzle_contest),
    "unswizzle_scales": on_scales(contests.unswizzle_contest),
    "rms_norm": on_floats(partial(contests.rms_norm_contest, None)),
    **{f"rms_norm to {each}": on_floats(partial(contests.rms_norm_contest, each)) for each in ("fp8_row", "int8_row")},
    **{op: on_floats(partial(add_contest, second)) for op, second in SECOND_ADDENDS.items()},
}


def matrix_shape(shape: Shape) -> Shape:
    """Turns some shapes into very narrow or very long ones. torch.compile needs another graph for a single row."""
    rng = random.Random(str(shape))
    if shape.kind in ("odd", "any") and rng.random() < 0.4:
        step = 1 if shape.kind == "odd" else 16
        narrow = Shape("narrow", between(rng, 4096, 1 << 20), 0, between(rng, max(step, 3), 64, step))
        shape = rng.choice([narrow, Shape("long", between(rng, 2, 64), 0, between(rng, 1 << 15, 1 << 21, step))])
    return replace(shape, m=min(max(shape.m, 2), MOST_ELEMENTS // shape.k))


def layout_class(shape: Shape) -> str:
    return shape.layout if shape.layout in ("padded", "transposed") else "odd" if shape.k % 16 else "dense"


def dtype_for(op: str, layout: str) -> str:
    turn = list(TYPICAL).index(layout)
    return list(DTYPES)[(turn and turn + list(OPS).index(op)) % len(DTYPES)]


def dynamic(function: Function) -> Function:
    return torch.compile(function, dynamic=True, fullgraph=True)


@functools.cache
def compile_peer(op: str, layout: str) -> None:
    contest = OPS[op](TYPICAL[layout], DTYPES[dtype_for(op, layout)])
    dynamic(contest.theirs)(*contest.arguments[0])


def case(op: str, shape: Shape) -> Case:
    size = f"{shape.m} x {shape.k}, {shape.label}"
    if op not in OPS:
        return replace(keyed_uniform_case(shape.m, shape.k), shape=size, timer=quick_us)
    dtype = dtype_for(op, layout_class(shape))
    full = OPS[op](shape, DTYPES[dtype]).case(op, f"{size}, {dtype}", dynamic)
    with_eager = op in ONE_EAGER_KERNEL or shape.m * shape.k <= MOST_FOR_EAGER
    rivals = {name: calls for name, calls in full.rivals.items() if with_eager or name != "torch eager"}
    return replace(full, rivals=rivals, timer=quick_us)


def problems(args: argparse.Namespace) -> Iterator[tuple[str, Shape]]:
    return ((op, matrix_shape(shape)) for shape, op in drawn(args, [*OPS, "keyed_uniform"]))


def cases(args: argparse.Namespace) -> Iterator[Case]:
    with torch._dynamo.config.patch(recompile_limit=1000, accumulated_recompile_limit=1000):
        for op, shape in problems(args):
            if op in OPS:
                compile_peer(op, layout_class(shape))
            yield case(op, shape)
