"""Matrix products from CUTLASS's collective builders. Block scales are on both sides."""

from collections.abc import Iterator

from .gemm import BLOCKS
from .row import CPP_DTYPES, Row, cpp_family

FORMATS = (("e4m3", ""), ("e4m3", "mx"), ("e2m1", "mx"), ("e2m1", "nv"))


def row(family: str, element: str, blocks: str, side: int, depth: int, essential: bool) -> Row:
    dtype = CPP_DTYPES[element]
    config = f"gemm::Config<{dtype}, {dtype}, gemm::Blocks::{BLOCKS[blocks]}, {side}, {side}, {depth}, false>"
    label = f"gemm_{element}_{element}{blocks}_collective_{side}x{side}"
    instance = f"gemm::CollectiveGemm<{cpp_family(family)}, {config}>"
    return Row(family, label, "gemm/collective.cuh", instance, "collective", essential)


def rows() -> Iterator[Row]:
    for element, blocks in FORMATS:
        for side in (128, 256):
            yield row("sm100", element, blocks, side, 256 if element == "e2m1" else 128, essential=side == 128)
        yield row("sm120", element, blocks, 128, 128, essential=True)
    # Runs only when forced: it lets an H100 test the arguments, launch and epilogue that Blackwell's kernels use.
    yield row("sm90", "e4m3", "", 128, 128, essential=False)
