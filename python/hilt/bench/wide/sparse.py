"""hilt.spconv's layers on drawn clouds, beside spconv, which runs in fp16 where hilt runs in bf16."""

import argparse
import functools
import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...reference import sparse as reference
from ..case import Case
from ..clouds import points_of, voxelize
from ..sparse import MODULES, rival_module
from ..timing import Call, floor_us, kernel_us
from .shapes import between

Grid = tuple[Tensor, list[int], int]  # Indices, spatial shape and batch size.

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
CHANNELS = (3, 4, 6, 16, 20, 32, 48, 64, 96, 128, 192, 256, 512)
CLOUDS = ("scan", "scan", "coarse", "solid", "tiny", "batch of ten")
# The class, and windows as kernel size, stride and padding.
LAYERS = {
    "submanifold": ("SubMConv", [(3, 1, 1), (3, 1, 1), (5, 1, 2)]),
    "strided": ("SparseConv", [(2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 2, 2)]),
    "inverse": ("SparseInverseConv", [(2, 2, 0), (3, 2, 1)]),
    "transposed": ("SparseConvTranspose", [(2, 2, 0), (3, 2, 1)]),
    "1 x 1": ("SubMConv", [(1, 1, 0)]),
    "max pooling": ("SparseMaxPool", [(2, 2, 0), (3, 2, 1)]),
    "average pooling": ("SparseAvgPool", [(2, 2, 0), (3, 2, 1)]),
}
TURNS = (*LAYERS, "submanifold", "submanifold", "strided")
MOST_PRODUCTS = 4e11  # Of rows x taps x inputs x outputs.
CHECKED_ROWS = 200
TIMER = partial(kernel_us, rounds=1)


@dataclass(frozen=True)
class Layer:
    kind: str
    window: tuple[int, int, int]
    inputs: int
    outputs: int
    dtype: str
    backward: bool
    new_map: bool


def draw_grid(rng: random.Random, kind: str, points: Tensor, size: float, dims: int) -> Grid:
    if kind == "solid":  # A block of which half the cells are occupied.
        side = between(rng, 2_000, 400_000) ** (1 / dims)
        generator = torch.Generator(points.device).manual_seed(rng.getrandbits(32))
        points, size = torch.rand(int(0.7 * side**dims), 3, device=points.device, generator=generator) * side, 1
    elif kind == "tiny":
        points = points[(points - points[rng.randrange(len(points))]).norm(dim=1).argsort()[: between(rng, 4, 4000)]]
    size *= {"scan": 2 ** rng.uniform(-1, 1.5), "coarse": 2 ** rng.uniform(1.5, 3.5)}.get(kind, 1)
    batch_size = 10 if kind == "batch of ten" else 1
    indices, shape = voxelize(points[:, :dims], size, batch_size)
    return indices, [extent + 8 - extent % 2 for extent in shape], batch_size


def draw_layer(rng: random.Random, kind: str, voxels: int, dims: int) -> Layer:
    window, dtype = rng.choice(LAYERS[kind][1]), rng.choice(["fp16", *DTYPES])
    taps = window[0] ** dims
    rows = voxels * (taps // 2 if kind == "transposed" or (window == (3, 1, 1) and kind == "strided") else 1)
    widest = (MOST_PRODUCTS / (8 if dtype == "fp32" else 1) / rows / taps) ** 0.5
    widths = [width for width in CHANNELS if width <= max(widest, 16)]
    inputs = rng.choice(widths)
    outputs = inputs if "pooling" in kind or rng.random() < 0.4 else rng.choice(widths)
    new_map = kind != "inverse" and (kind != "submanifold" or rng.random() < 0.4)  # spconv shares no other maps.
    return Layer(kind, window, inputs, outputs, dtype, rng.random() < 0.5, new_map)


def layer_call(rival: str, layer: Layer, grid: Grid, features: Tensor, weight: Tensor) -> Call:
    """Each call returns the layer's input and output. The first sets it up, so that a missing peer is left out."""

    @functools.cache
    def prepared() -> Callable[[], Any]:
        spconv, dims, (kernel, *steps) = rival_module(rival), len(grid[1]), layer.window
        dtype = torch.float16 if rival != "hilt" and layer.dtype == "bf16" else features.dtype
        make, x = getattr(spconv, f"{LAYERS[layer.kind][0]}{dims}d"), spconv.SparseConvTensor(features.to(dtype), *grid)
        if "pooling" in layer.kind:
            module = make(kernel, *steps)
        else:
            if layer.kind == "inverse":
                down = getattr(spconv, f"SparseConv{dims}d")(layer.inputs, layer.inputs, *layer.window, indice_key="k")
                x, steps = down.to(features.device, dtype)(x), []
            module = make(layer.inputs, layer.outputs, kernel, *steps, bias=False, indice_key="k")
            module.weight.data = weight.to(dtype)
        module.train(layer.backward)
        if layer.kind == "submanifold" and not layer.new_map:
            x = module(x).replace_feature(x.features)
        x, seeds = x.replace_feature(x.features.detach().requires_grad_(layer.backward)), list[Tensor]()

        def step() -> Any:
            source = spconv.SparseConvTensor(x.features, *grid) if layer.new_map else x
            with torch.set_grad_enabled(layer.backward):
                out = module(source)
            if layer.backward:
                seeds.extend([] if seeds else [torch.randn_like(out.features)])
                torch.autograd.grad(out.features, [x.features, *module.parameters()], seeds)
            return source, out

        return step

    return lambda: prepared()()


def is_right(layer: Layer, weight: Tensor, result: Any) -> bool:
    """Checks evenly spaced rows of the output."""
    x, out = result
    rows = torch.linspace(0, len(out.indices) - 1, CHECKED_ROWS, dtype=torch.float64, device=weight.device).long()
    window = (tuple([value] * len(x.spatial_shape)) for value in (*layer.window, 1))
    to_coarse = layer.kind in ("inverse", "transposed")
    search = reference.Search(x.batch_size, to_coarse, False, tuple(x.spatial_shape), *window)
    neighbours = reference.find_neighbours(out.indices[rows], x.indices, search)
    read = x.features.detach()[neighbours.clamp(min=0)].double()
    present = (neighbours >= 0)[..., None]
    if layer.kind == "max pooling":
        expected = read.where(present, -torch.inf).amax(0)
    elif layer.kind == "average pooling":
        expected = (read * present).sum(0) / present.sum(0)
    elif layer.kind == "1 x 1":
        expected = read[0] @ weight.double().view(layer.inputs, layer.outputs)
    else:
        expected = torch.einsum("tri,oti->ro", read * present, weight.double().flatten(1, -2))
    errors = (out.features.detach()[rows] - expected).norm(dim=1)
    return bool((errors <= 0.05 * expected.norm(dim=1).mean()).all())


def case(layer: Layer, cloud: str, grid: Grid) -> Case:
    voxels, dims, (kernel, stride, _) = len(grid[0]), len(grid[1]), layer.window
    randn = partial(torch.randn, dtype=DTYPES[layer.dtype], device=grid[0].device)
    features, weight = randn(voxels, layer.inputs), randn(layer.outputs, *[kernel] * dims, layer.inputs) / 32
    if layer.kind == "max pooling":  # spconv's maximum is never negative.
        features.abs_()
    passes = ("with backward" if layer.backward else "forward") + (", new map" if layer.new_map else "")
    return Case(
        f"spconv, {layer.kind}",
        f"{voxels} voxels ({dims}-D {cloud}), {layer.inputs} to {layer.outputs} {layer.dtype}, "
        f"kernel {kernel}, stride {stride}, {passes}",
        {rival: [layer_call(rival, layer, grid, features, weight)] for rival in MODULES},
        partial(is_right, layer, weight),
        floor_us(features.nbytes),
        timer=TIMER,
    )


def cases(args: argparse.Namespace, device: str = "cuda") -> Iterator[Case]:
    rng, points = random.Random(args.seed), points_of(args).to(device)
    for kind in itertools.islice(itertools.cycle(TURNS), args.count):
        cloud, dims = rng.choice(CLOUDS), rng.choice([2, 3, 3, 3])
        grid = draw_grid(rng, cloud, points, args.voxel_size, dims)
        yield case(draw_layer(rng, kind, len(grid[0]), dims), cloud, grid)
