"""Matrix products. A tile is named as tokens (M) x rows of weights (N)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from .row import CPP_DTYPES, KernelSet, Row, cpp_family

BLOCKS = {"": "None", "block": "Fp32", "block2d": "Fp32Tile", "mx": "Mx", "nv": "Nv"}


@dataclass(frozen=True)
class Operands:
    a: str
    b: str
    blocks: str = ""  # The scales that change along K.
    rare: bool = False  # Gets only the small set's tiles, but for the wide set.


@dataclass(frozen=True)
class Tile:
    m: int
    n: int
    layout: tuple[int, ...] = ()  # The kernel template's remaining parameters.
    depth: int = 128
    kernel_set: KernelSet = "default"
    fast_accum: bool = False


def row_of(m: int, warpgroups: int, stages_by_n: dict[int, int]) -> list[Tile]:
    return [Tile(m, n, (warpgroups, stages), 64) for n, stages in stages_by_n.items()]


FP8 = [Operands(a, b, rare="e5m2" in (a, b)) for a, b in product(("e4m3", "e5m2"), repeat=2)]
INT8 = [Operands("i8", "i8")]
BLOCK = [Operands("e4m3", "e4m3", "block")]
BLOCK2D = [Operands("e4m3", "e4m3", "block2d")]
BYTE_WEIGHTS = (("e4m3", ""), ("e5m2", ""), ("i8", ""), ("e4m3", "block"), ("e4m3", "mx"), ("e5m2", "mx"))
DECODED_BYTES = [Operands(a, b, blocks, rare=b == "e5m2") for a in ("bf16", "f16") for b, blocks in BYTE_WEIGHTS]
DECODED_FP4 = [Operands(a, "e2m1", blocks) for a in ("bf16", "f16") for blocks in ("mx", "nv")]
DECODED = DECODED_BYTES + DECODED_FP4

# layout: warps along M, N and K.
SKINNY_MMA_TILES = (Tile(16, 16, (1, 1, 4), 512), Tile(16, 32, (1, 1, 4), 512, kernel_set="small"))
MMA_TILES = (
    *SKINNY_MMA_TILES,
    Tile(64, 32, (2, 2, 2), 256),
    Tile(64, 64, (2, 2, 1)),
    Tile(128, 128, (2, 4, 1), kernel_set="small"),
)
DECODING_MMA_TILES = (
    *(replace(tile, layout=(1, 1, 8)) for tile in SKINNY_MMA_TILES),
    Tile(64, 32, (1, 2, 4), 256),
    Tile(128, 128, (2, 4, 1), 64, kernel_set="small"),
)

SPLIT_TILES = tuple(Tile(m, 64, kernel_set="small" if m in (16, 64) else "default") for m in (16, 32, 48, 64, 96, 128))
SKINNY_TILES = (Tile(16, 64, kernel_set="small"), Tile(16, 128), Tile(32, 64))
SKINNY_FP4_TILES = tuple(replace(tile, depth=256) for tile in (Tile(8, 64), Tile(8, 128), *SKINNY_TILES))
DECODING_TILES = (
    Tile(64, 64),
    Tile(128, 64),
    Tile(128, 128),
    Tile(192, 128, depth=64),
    Tile(256, 64, depth=64),
    Tile(256, 128, depth=64, kernel_set="small"),
)

# layout: consumer warpgroups, pipeline stages.
NARROW_TILES = (Tile(64, 64, (1, 12)), Tile(128, 64, (2, 8)), Tile(128, 128, (2, 5), kernel_set="small"))
FP8_TILES = (
    *NARROW_TILES,
    Tile(64, 128, (1, 8)),
    *(Tile(128, n, (2, stages)) for n, stages in ((80, 7), (96, 7), (112, 6), (144, 5), (160, 5))),
    *(Tile(128, n, (2, 4)) for n in (176, 192, 208)),
    Tile(192, 128, (3, 4)),
    Tile(256, 112, (2, 4)),
    Tile(256, 128, (2, 4)),
    Tile(128, 256, (2, 4), fast_accum=True),
)
INT8_TILES = (*NARROW_TILES, Tile(128, 192, (2, 4)), Tile(128, 256, (2, 4)))
BLOCK2D_TILES = (
    *NARROW_TILES,
    Tile(64, 128, (1, 8)),
    Tile(128, 144, (2, 5)),
    Tile(128, 192, (2, 4)),
    Tile(192, 128, (3, 4)),
    Tile(256, 112, (2, 4)),
    Tile(256, 128, (2, 4)),
)

# Dense depths are for 16 bits, and are halved for 32.
DENSE = [Operands("bf16", "bf16"), Operands("f16", "f16")]
TF32 = [Operands("tf32", "tf32")]
FP32 = [Operands("f32", "f32")]
DENSE_MMA_TILES = (
    Tile(16, 16, (1, 1, 4), 256),
    Tile(16, 32, (1, 1, 4), 256, "small"),
    Tile(64, 32, (2, 2, 2), 128),
    Tile(64, 64, (2, 2, 1), 64),
    Tile(128, 64, (2, 2, 1), 64),
    Tile(128, 128, (2, 4, 1), 64, "small"),
)
DENSE_SPLIT_TILES = tuple(replace(tile, depth=64) for tile in SPLIT_TILES)
WIDE_SPLIT_TILES = tuple(Tile(m, 128, depth=64) for m in (16, 32, 64, 96, 128))
TF32_TILES = (
    *(replace(tile, depth=64) for tile in NARROW_TILES),
    *row_of(128, 2, {192: 4, 256: 4}),
)
DENSE_TILES = (
    *TF32_TILES,
    *row_of(64, 1, {80: 11, 96: 10, 112: 9, 128: 8, 144: 7, 160: 7, 192: 6, 256: 5}),
    *row_of(128, 2, {80: 7, 96: 7, 112: 6, 144: 5, 160: 5, 176: 4, 208: 4, 224: 4}),
    *row_of(192, 3, {64: 6, 96: 5, 128: 5, 144: 4, 160: 4, 192: 4}),
    *row_of(256, 2, {64: 5, 128: 4, 144: 4, 160: 4}),
)

KERNELS = {"mma": ("sm80", "MmaGemm"), "split": ("sm90_split", "SplitGemm")}
KERNELS["fp64"] = ("sm90_double_warp", "DoubleGemm")
KERNELS["persistent"] = ("sm90_persistent", "PersistentGemm")


def group(family: str, schedule: str, unit: str, operands: Sequence[Operands], tiles: Sequence[Tile]) -> Iterator[Row]:
    header, template = KERNELS[schedule]
    for each, tile in product(operands, tiles):
        kernel_set = "wide" if each.rare and tile.kernel_set != "small" else tile.kernel_set
        label = f"gemm_{each.a}_{each.b}{each.blocks}_{schedule}_{tile.m}x{tile.n}" + "_fast" * tile.fast_accum
        a, b = (CPP_DTYPES[name.replace("tf32", "f32")] for name in (each.a, each.b))
        depth, fast = tile.depth // 2 if a == CPP_DTYPES["f32"] else tile.depth, tile.fast_accum or each.a == "tf32"
        config = f"{a}, {b}, gemm::Blocks::{BLOCKS[each.blocks]}, {tile.m}, {tile.n}, {depth}, {int(fast)}"
        parameters = ", ".join([cpp_family(family), f"gemm::Config<{config}>", *map(str, tile.layout)])
        yield Row(family, label, f"gemm/{header}.cuh", f"gemm::{template}<{parameters}>", f"gemm_{unit}", kernel_set)


def helpers(family: str) -> Iterator[Row]:
    """What may run before and after a product."""
    for label, bits in (("repack", 8), ("repack_16bit", 16), ("repack_32bit", 32)):
        yield Row(family, label, "cast/repack.cuh", f"cast::Repack<{cpp_family(family)}, uint{bits}_t>", "repack")
    yield Row(family, "sum_parts", "gemm/sum_parts.cuh", f"gemm::SumParts<{cpp_family(family)}>", "repack")


def rows() -> Iterator[Row]:
    yield from helpers("sm80")
    yield from helpers("sm90")
    yield from group("sm80", "mma", "direct", FP8 + INT8 + BLOCK, MMA_TILES)
    yield from group("sm80", "mma", "direct", FP8, [Tile(128, 256, (2, 4, 1))])
    yield from group("sm80", "mma", "decoding", DECODED, DECODING_MMA_TILES)
    yield from group("sm89", "mma", "direct", FP8 + BLOCK, MMA_TILES)
    yield from group("sm90", "split", "split", FP8 + INT8, SPLIT_TILES)
    yield from group("sm90", "split", "split", BLOCK, [tile for tile in SPLIT_TILES if tile.m <= 64])
    yield from group("sm90", "split", "skinny", DECODED_BYTES, SKINNY_TILES)
    yield from group("sm90", "split", "skinny", DECODED_FP4, SKINNY_FP4_TILES)
    yield from group("sm90", "split", "decoding", DECODED, DECODING_TILES)
    yield from group("sm90", "persistent", "persistent", FP8, FP8_TILES)
    yield from group("sm90", "persistent", "scaled", INT8, INT8_TILES)
    yield from group("sm90", "persistent", "scaled", BLOCK, NARROW_TILES)
    yield from group("sm90", "persistent", "scaled", BLOCK2D, BLOCK2D_TILES)
    yield from group("sm80", "mma", "dense", DENSE + TF32 + FP32, DENSE_MMA_TILES)
    yield from group("sm80", "mma", "dense", DENSE + TF32, [Tile(128, 256, (2, 4, 1), 32)])
    yield from group("sm90", "split", "dense_split", DENSE + TF32, DENSE_SPLIT_TILES)
    yield from group("sm90", "split", "dense_split", DENSE, WIDE_SPLIT_TILES)
    yield from group("sm90", "split", "dense_split", TF32, WIDE_SPLIT_TILES[1:4])
    yield from group("sm90", "fp64", "fp32", FP32, DENSE_MMA_TILES)
    yield from group("sm90", "persistent", "dense", DENSE, DENSE_TILES)
    yield from group("sm90", "persistent", "dense", TF32, [*TF32_TILES, *row_of(64, 1, {128: 8, 256: 5})])
