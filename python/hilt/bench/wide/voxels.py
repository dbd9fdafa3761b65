"""What hilt.spconv does before and after its layers, on drawn clouds, beside spconv."""

import argparse
import functools
import importlib
import itertools
import math
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..case import Case, rows_agree
from ..clouds import points_of
from ..sparse import MODULES, rival_module
from ..timing import Call, floor_us
from .shapes import between
from .sparse import CHANNELS, CLOUDS, TIMER, Grid, draw_grid

MOST_DENSE_ELEMENTS = 1 << 29
STEPS: dict[str, Callable[[Any], Callable[[Any], Tensor]]] = {
    "dense": lambda spconv: spconv.ToDense(),
    "global max pooling": lambda spconv: spconv.SparseGlobalMaxPool(),
    "global average pooling": lambda spconv: spconv.SparseGlobalAvgPool(),
}


def step_call(rival: str, step: str, grid: Grid, features: Tensor) -> Call:
    """On the output of a layer, as in a network."""

    @functools.cache
    def prepared() -> Call:
        spconv = rival_module(rival)
        layer = getattr(spconv, f"SubMConv{len(grid[1])}d")(8, 8, 3).to(features.device)
        x = layer(spconv.SparseConvTensor(features.new_zeros(len(features), 8, dtype=torch.float32), *grid))
        return partial(STEPS[step](spconv), x.replace_feature(features))

    return lambda: prepared()()


def step_case(rng: random.Random, step: str, points: Tensor, size: float) -> Case:
    while True:
        cloud, channels = rng.choice(CLOUDS), rng.choice(CHANNELS)
        indices, shape, batch_size = grid = draw_grid(rng, cloud, points, size, rng.choice([2, 3]))
        if step != "dense" or batch_size * math.prod(shape) * channels <= MOST_DENSE_ELEMENTS:
            break
    features = torch.rand(len(indices), channels, dtype=rng.choice([torch.half, torch.float]), device=points.device)
    samples = features.unflatten(0, (batch_size, -1))

    def is_right(out: Any) -> bool:
        if step == "dense":
            return torch.equal(out.movedim(1, -1)[indices.long().unbind(1)], features)
        expected = samples.amax(1).double() if "max" in step else samples.mean(1, dtype=torch.float64)
        # spconv averages every channel, and returns the first.
        return rows_agree(out.view(batch_size, -1), expected[:, : out.numel() // batch_size], 0.002)

    return Case(
        f"spconv, {step}",
        f"{len(indices)} voxels ({len(shape)}-D {cloud}), {channels} channels of {features.dtype}",
        {rival: [step_call(rival, step, grid, features)] for rival in MODULES},
        is_right,
        floor_us(features.nbytes),
        timer=TIMER,
    )


def voxelizer_case(rng: random.Random, points: Tensor, size: float) -> Case:
    points = points[: between(rng, len(points) // 100, len(points))].repeat(rng.choice([1, 1, 1, 10]), 1)
    points = torch.nn.functional.pad(points + torch.randn_like(points) * size, (0, rng.choice([1, 2])))
    size, (low, high), pillars = size * 2 ** rng.uniform(-1, 2), points[:, :3].aminmax(dim=0), rng.random() < 0.3
    sizes = [2 * size, 2 * size, float(high[2] - low[2]) + 16 * size] if pillars else [size] * 3
    bounds, kept = torch.cat([low - 8 * size, high + 8 * size]).tolist(), 32 if pillars else 5

    @functools.cache
    def voxelizer(rival: str) -> Any:
        utils = importlib.import_module(f"{rival_module(rival).__name__}.utils")
        return utils.PointToVoxel(sizes, bounds, points.shape[1], len(points) // (1 + 3 * pillars), kept, points.device)

    def call(rival: str) -> Any:
        return voxelizer(rival)(points)

    def is_right(result: Any) -> bool:
        contents, cells, _ = result
        places = (contents[:, 0, :3] - points.new_tensor(bounds[:3])) / points.new_tensor(sizes)
        return len(cells) > 0 and bool(((places - 0.5 - cells.flip(1)).abs() < 0.51).all())

    shape = f"{len(points)} points, {kept} kept in each voxel of {sizes[0]:.3f}"
    rivals = {rival: [partial(call, rival)] for rival in MODULES}
    return Case("spconv, voxelizer", shape, rivals, is_right, floor_us(2 * points.nbytes), timer=TIMER)


def cases(args: argparse.Namespace, device: str = "cuda") -> Iterator[Case]:
    rng, points = random.Random(args.seed), points_of(args).to(device)
    builders: list[Callable[..., Case]] = [voxelizer_case, *(partial(step_case, step=step) for step in STEPS)]
    for build in itertools.islice(itertools.cycle(builders), args.count):
        yield build(rng, points=points, size=args.voxel_size)
