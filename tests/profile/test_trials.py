"""A trial accepts the op's own result, and no result with a fault in it."""

from dataclasses import replace

import pytest
from hilt.profile.candidates import Catalogue
from hilt.profile.fields import PARSERS, expand
from hilt.profile.prepare import prepared, willing_peer
from hilt.profile.trial import Inputs
from hilt.profile.verdict import dispatched

import torch

SIZES = {"m": [80], "n": [48], "k": [160]}
VARIANTS = [
    {"a": "f16:column", "b": "f16:row", "c": "f32:column", "alpha": "0.5", "beta": "-2", "batch_count": "3"},
    {"a": "s8", "alpha": "3", "beta": "-1"},
    {"a": "e4m3", "fast_accum": "true"},
    {"a": "f16", "b": "f16,nvfp4", "swiglu": "true"},
    {"operation": "gather_gemm_scatter", "alpha": "2", "beta": "0.5,1", "d": "f32"},
    {"operation": "spconv,spconv_wgrad", "taps": "1,8"},
]
WORKLOADS = expand(SIZES, every_type=True) + [
    workload
    for flags in VARIANTS
    for workload in expand(SIZES | {key: PARSERS[key](text) for key, text in flags.items()})
]


@pytest.mark.parametrize("workload", WORKLOADS, ids=str)
def test_trial(device, workload):
    with prepared(workload, Inputs(device=device, copies=2)) as trial:
        assert trial.is_right() and trial.is_right()
        out = trial.result()
        for fault in (0.2 * out.double().abs().max() + 1, torch.nan if out.is_floating_point() else 1):
            spoiled = out.clone()
            spoiled[..., -1, -1] += fault if out.is_floating_point() else 1
            assert workload.fast_accum or not trial.bounds.hold(spoiled)
        peer, _ = willing_peer(trial)
        if peer.same_result:
            torch.testing.assert_close(peer.calls()[0](), out, rtol=0.05, atol=0.05 * float(out.double().abs().max()))
    if device == "cuda":
        if workload.operation == "gather_gemm_scatter":  # A shallower one runs none of the kernels that can be tuned.
            workload = replace(workload, k=512)
        with prepared(workload, Inputs(device=device, copies=2)) as trial:
            assert list(dispatched(trial)) == [Catalogue.of().expected_problem(workload)]


@pytest.mark.parametrize("b", ["f16", "e4m3", "nvfp4", "fp8_block2d"])
def test_a_long_gated_sum_stays_within_fp16(device, b):
    fields = {"a": PARSERS["a"]("f16"), "b": PARSERS["b"](b), "swiglu": [True], "m": [64], "n": [256], "k": [16384]}
    with prepared(expand(fields)[0], Inputs(device=device, copies=1)) as trial:
        assert trial.is_right() and not trial.bounds.hold(trial.result().roll(1, 0))


def test_the_tf32_setting_is_restored():
    before = torch.backends.cuda.matmul.fp32_precision
    with prepared(expand(SIZES | {"a": PARSERS["a"]("tf32")})[0], Inputs(device="cpu")):
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    assert torch.backends.cuda.matmul.fp32_precision == before
