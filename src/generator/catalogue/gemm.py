"""FP8 matrix products. A tile is named as tokens (M) x output features (N)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from .row import CPP_DTYPES, Row, cpp_family


@dataclass(frozen=True)
class Tile:
    m: int
    n: int
    layout: tuple[int, ...] = ()  # The kernel template's remaining parameters.
    essential: bool = False  # Also built for e5m2 operands, which the other tiles leave out.
    fast_accum: bool = False


# layout: tile K, warps along M, N and K, pipeline stages.
MMA_TILES = (
    Tile(16, 32, (512, 1, 2, 4, 4), essential=True),
    Tile(64, 32, (256, 2, 2, 2, 4)),
    Tile(64, 64, (128, 2, 2, 1, 3)),
    Tile(128, 128, (128, 2, 4, 1, 3), essential=True),
)

SPLIT_TILES = (
    Tile(16, 64, essential=True),
    Tile(32, 64),
    Tile(48, 64),
    Tile(64, 64, essential=True),
    Tile(96, 64),
    Tile(128, 64),
)

# layout: consumer warpgroups, pipeline stages.
PERSISTENT_TILES = (
    Tile(64, 64, (1, 12)),
    Tile(64, 128, (1, 8)),
    Tile(128, 64, (2, 8)),
    Tile(128, 80, (2, 7)),
    Tile(128, 96, (2, 7)),
    Tile(128, 112, (2, 6)),
    Tile(128, 128, (2, 6), essential=True),
    Tile(128, 144, (2, 5)),
    Tile(128, 160, (2, 5)),
    Tile(128, 176, (2, 4)),
    Tile(128, 192, (2, 4)),
    Tile(128, 208, (2, 4)),
    Tile(192, 128, (3, 4)),
    Tile(256, 112, (2, 4)),
    Tile(256, 128, (2, 4)),
    Tile(128, 256, (2, 4), fast_accum=True),
)

KERNELS = (
    ("sm80", "mma", "sm80", "MmaGemm", MMA_TILES),
    ("sm89", "mma", "sm80", "MmaGemm", MMA_TILES),
    ("sm90", "split", "sm90_split", "SplitGemm", SPLIT_TILES),
    ("sm90", "persistent", "sm90_persistent", "PersistentGemm", PERSISTENT_TILES),
)


def rows() -> Iterator[Row]:
    for family, schedule, header, template, tiles in KERNELS:
        for a, b, tile in product(("e4m3", "e5m2"), ("e4m3", "e5m2"), tiles):
            if "e5m2" in (a, b) and not tile.essential:
                continue
            label = f"gemm_{a}_{b}_{schedule}_{tile.m}x{tile.n}" + ("_fast" if tile.fast_accum else "")
            config = f"gemm::Config<{CPP_DTYPES[a]}, {CPP_DTYPES[b]}, {tile.m}, {tile.n}, {int(tile.fast_accum)}>"
            parameters = ", ".join([cpp_family(family), config, *map(str, tile.layout)])
            instance = f"gemm::{template}<{parameters}>"
            yield Row(family, label, f"gemm/{header}.cuh", instance, f"gemm_{schedule}", tile.essential)
