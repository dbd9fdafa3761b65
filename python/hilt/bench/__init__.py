"""The benchmarks behind `hilt bench`. A suite turns the command's arguments into cases."""

import argparse
from collections.abc import Callable, Iterator

from . import dense, formats, gemm, mlp, quantize, small_ops, sparse, sparse_networks, training, wide
from .case import Case

SUITES: dict[str, Callable[[argparse.Namespace], Iterator[Case]]] = {
    "gemm": dense.cases,
    "scaled_mm": gemm.scaled_mm_cases,
    "linear": gemm.linear_cases,
    "blockwise": formats.blockwise_cases,
    "int8": formats.int8_cases,
    "weight_only": formats.weight_only_cases,
    "microscaled": formats.microscaled_cases,
    "mlp": mlp.cases,
    "training": training.cases,
    "quantize": quantize.cases,
    "add": small_ops.add_cases,
    "keyed_uniform": small_ops.keyed_uniform_cases,
    "gather_gemm_scatter": sparse.gather_gemm_cases,
    "spconv": sparse.spconv_cases,
    "sparse_networks": sparse_networks.cases,
    **wide.SUITES,
}
