"""A new process's first products, for test_guard.py: captured in a graph and replayed, then repeated eagerly.

Fails unless every result is exact. Prints the kernels that were used, and a marker on stderr between the two passes.
"""

import sys

import hilt
from helpers import ALL_FORMATS, assert_same, exact_quantized, integers

import torch

N, K = 520, 1056
BOTH_SIDES = [(each, each) for each in ("fp8_row", "int8_row", "fp8_block")] + [("fp8_block", "fp8_block2d")]

cases = []
for m in (5, 1500):
    for a, b in BOTH_SIDES:
        cases.append((exact_quantized(a, m, K, "cuda"), exact_quantized(b, N, K, "cuda")))
    for b in ALL_FORMATS:
        cases.append((integers(m, K, device="cuda", dtype=torch.bfloat16), exact_quantized(b, N, K, "cuda")))


def multiply(x, weight):
    out = hilt.linear(x, weight, input_format=None, out_dtype=torch.bfloat16)
    print(hilt.kernels.last())
    return out


graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    replayed = [multiply(*case) for case in cases]
graph.replay()
print("second pass", file=sys.stderr, flush=True)
for (x, weight), out in zip(cases, replayed, strict=True):
    expected = hilt.reference.linear(x, None, weight, None, None, None, torch.bfloat16)
    assert_same(out, expected)
    assert_same(multiply(x, weight), expected)
