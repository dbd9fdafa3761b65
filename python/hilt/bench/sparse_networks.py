"""Whole sparse networks in inference, maps included: as written, fused and captured, beside spconv."""

import argparse
import copy
import functools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .. import spconv
from .case import Case, rows_agree
from .clouds import points_of, voxelize
from .sparse import HALF, rival_module
from .timing import eager_us, floor_us

Grid = tuple[Tensor, list[int], int]


def networks(sp: Any) -> dict[str, Callable[[], nn.Module]]:
    """A MinkUNet-18-sized UNet and a CenterPoint-sized backbone, from hilt's layers or spconv's."""

    def normalized(conv: Any, *rest: nn.Module) -> Any:
        return sp.SparseSequential(conv, nn.BatchNorm1d(conv.out_channels), *rest)

    def submanifold(inputs: int, outputs: int, level: int, *rest: nn.Module) -> Any:
        return normalized(sp.SubMConv3d(inputs, outputs, 3, bias=False, indice_key=f"level{level}"), *rest)

    def strided(inputs: int, outputs: int, *window: Any, key: str | None = None) -> Any:
        return normalized(sp.SparseConv3d(inputs, outputs, *window, bias=False, indice_key=key), nn.ReLU())

    class Block(sp.SparseModule):  # type: ignore[misc]
        def __init__(self, inputs: int, outputs: int, level: int) -> None:
            super().__init__()
            self.first = submanifold(inputs, outputs, level, nn.ReLU())
            self.second = submanifold(outputs, outputs, level)
            self.shortcut = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, bias=False)

        def forward(self, x: Any) -> Any:
            y = self.second(self.first(x))
            return y.replace_feature((y.features + self.shortcut(x.features)).relu())

    def blocks(inputs: int, outputs: int, level: int) -> Any:
        return sp.SparseSequential(Block(inputs, outputs, level), Block(outputs, outputs, level))

    class Level(sp.SparseModule):  # type: ignore[misc]
        """Goes down to the coarser levels and comes back."""

        DOWN, UP = (32, 32, 64, 128, 256), (96, 96, 128, 256, 256)

        def __init__(self, level: int) -> None:
            super().__init__()
            fine, coarse, key = self.DOWN[level], self.DOWN[level + 1], f"down{level}"
            up = sp.SparseInverseConv3d(self.UP[level + 1], self.UP[level], 2, key, bias=False)
            self.detour = sp.SparseSequential(
                strided(fine, coarse, 2, 2, key=key),
                blocks(coarse, coarse, level + 1),
                *([Level(level + 1)] if level + 2 < len(self.DOWN) else []),
                normalized(up, nn.ReLU()),
            )
            self.merge = blocks(self.UP[level] + fine, self.UP[level], level)

        def forward(self, x: Any) -> Any:
            y = self.detour(x)
            return self.merge(y.replace_feature(torch.cat([y.features, x.features], 1)))

    def backbone() -> Any:
        stages = [submanifold(4, 16, 0, nn.ReLU()), blocks(16, 16, 0)]
        for level, width in enumerate((32, 64, 128), 1):
            stages += [strided(width // 2, width, 3, 2, 1), blocks(width, width, level)]
        return sp.SparseSequential(*stages, strided(128, 128, (3, 1, 1), (2, 1, 1)))

    return {"UNet": lambda: sp.SparseSequential(submanifold(4, 32, 0, nn.ReLU()), Level(0)), "backbone": backbone}


def network_case(name: str, grid: Grid) -> Case:
    features = torch.randn(len(grid[0]), 4, dtype=HALF, device="cuda")
    x = spconv.SparseConvTensor(features, *grid)
    plain = networks(spconv)[name]().to("cuda", HALF).eval()
    fused = spconv.fuse(copy.deepcopy(plain))
    oracle, elements = copy.deepcopy(plain).float(), []  # The floor is to read and write each layer's features once.
    for layer in filter(spconv.modules.is_sparse_conv, oracle.modules()):
        layer.register_forward_hook(lambda _, given, y: elements.append(given[0].features.numel() + y.features.numel()))
    exact = oracle(x.replace_feature(features.float()))

    @functools.cache
    def peer() -> Callable[[], Any]:
        module = rival_module("spconv")
        network = networks(module)[name]().to("cuda", HALF).eval()
        network.load_state_dict(plain.state_dict())
        return lambda: network(module.SparseConvTensor(features, *grid))

    def in_order(y: Any) -> Tensor:
        rows: Tensor = y.features[y.indices.unique(dim=0, return_inverse=True)[1].argsort()]
        return rows

    def is_right(y: Any) -> bool:
        return len(y.indices) == len(exact.indices) and rows_agree(in_order(y), in_order(exact).double(), 0.05)

    return Case(
        f"{name}, fused, eager wall time",
        f"{len(features)} voxels",
        {"hilt": [partial(fused, x)], "spconv": [lambda: peer()()]},
        is_right,
        floor_us(2 * sum(elements)),
        {"hilt unfused": [partial(plain, x)], "hilt captured": [partial(spconv.capture(fused, x), x)]},
        partial(eager_us, count=5),
    )


def cases(args: argparse.Namespace) -> Iterator[Case]:
    points = points_of(args)
    for batch_size in (1, 4):
        indices, shape = voxelize(points, args.voxel_size, batch_size)
        grid = indices.cuda(), [extent // 32 * 32 + 64 for extent in shape], batch_size  # Room for four halvings.
        for name in networks(spconv):
            yield network_case(name, grid)
