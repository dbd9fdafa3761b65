"""Recording, tuning and dispatch by the result, on a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import hilt
import hilt.spconv as spconv
import pytest
from helpers import assert_exact_product, product_operands
from hilt import kernels
from hilt._native import libraries
from hilt.cli import main
from hilt.kernels import Plan
from hilt.profile import products
from hilt.profile.prepare import prepared
from hilt.profile.problems import workload_of
from hilt.profile.trial import Inputs
from hilt.profile.verdict import dispatched
from hilt.tune import file, tune
from sparse_helpers import sparse_input

import torch

pytestmark = pytest.mark.gpu

DEFAULTS = Path(__file__).parents[2] / "src/runtime/tuning_defaults.txt"
PORTABLE = "sm80_gemm_e4m3_e4m3_mma_128x128"
SHAPE = ["--A=e4m3", "--m=16", "--n=256", "--k=512"]


@pytest.fixture
def path(tmp_path):
    kernels.use_tuning(tmp_path / "tuning.txt")
    yield tmp_path / "tuning.txt"
    kernels.use_tuning(None)


def run(call):
    with kernels.record() as seen:
        call()
    return seen


def test_a_recorded_model_is_tuned_and_then_follows_its_winners(path):
    x = torch.randn(100, 512, device="cuda", dtype=torch.bfloat16)
    weights = [hilt.quantize(x.repeat(4, 1), format) for format in ("fp8_row", "fp8_block2d", "nvfp4")]
    layer, cloud = spconv.SubMConv3d(32, 32, 3).cuda().half(), sparse_input(32, "cuda", dtype=torch.half)

    def model():
        for weight in weights:
            hilt.linear(x, weight, activation="swiglu")
        hilt.gemm(x.t(), x[:, :64])
        layer(cloud).features.sum().backward()

    problems = run(model)
    outcomes = tune(problems, seconds=0.2)
    assert [each.problem for each in outcomes] == list(problems) and len(problems) == 6
    assert not any(each.rejected for each in outcomes)
    assert run(model) == {each.problem: each.winner for each in outcomes}


def test_an_entry_applies_to_its_own_problem_and_while_its_kernel_exists(path):
    gpu, operands = libraries().ask("hilt_tuning_gpu", 0), product_operands(20, 256, 512, "cuda")
    ((problem, untuned),) = run(lambda: assert_exact_product(operands)).items()
    for name, expected in ((PORTABLE, PORTABLE), ("sm90_gemm_gone", untuned.name)):
        file.save(path, gpu, problem, Plan(name), "")
        kernels.use_tuning(path)
        for m, options, wanted in ((20, {}, True), (31, {}, True), (33, {}, False), (20, {"fast_accum": True}, False)):
            assert_exact_product(product_operands(m, 256, 512, "cuda"), **options)
            assert kernels.last() == expected if wanted else kernels.last() != PORTABLE


def test_an_entry_for_16_tokens_of_fp4_weights_serves_fewer(path):
    x, name = torch.ones(16, 512, device="cuda", dtype=torch.bfloat16), "sm80_gemm_bf16_e2m1nv_mma_16x32"
    weight = hilt.quantize(x, "nvfp4")
    (problem,) = run(lambda: hilt.linear(x, weight))
    file.save(path, libraries().ask("hilt_tuning_gpu", 0), problem, Plan(name), "")
    kernels.use_tuning(path)
    hilt.linear(x[:1], weight)
    assert kernels.last() == name


def test_dispatch_follows_the_shipped_defaults(path):
    gpu = libraries().ask("hilt_tuning_gpu", 0)
    entries = [[part.strip() for part in line.split("#")[0].split("|")] for line in DEFAULTS.read_text().splitlines()]
    plans = {entry[1]: Plan.parse(entry[2]) for entry in entries if entry[0] == gpu and " n=4096 k=4096 " in entry[1]}
    if not plans or not {plan.name for plan in plans.values()} <= set(kernels.names()):
        pytest.skip("there are no defaults for this GPU, family or kernel set")
    path.touch()
    for problem, plan in plans.items():
        with prepared(workload_of(problem), Inputs(copies=1)) as trial:
            followed = dispatched(trial)[problem]
            assert followed.name == plan.name and set(plan.options) <= set(followed.options) and trial.is_right()


@pytest.mark.parametrize("fault", ["wrong", "unwritten", "unlaunchable"])
def test_a_bad_candidate_is_reported_and_cannot_win(path, monkeypatch, capsys, fault):
    def linear(x, weight, **options):
        if not kernels._requests[-1] or kernels._requests[-1].startswith(PORTABLE):
            return hilt.linear(x, weight, **options)
        if fault == "unlaunchable":
            raise RuntimeError("hilt could not launch it")
        unwritten = torch.empty(x.shape[0], weight.shape[0], dtype=torch.bfloat16, device="cuda")
        out = hilt.linear(x, weight, **options)
        out[-1, -1] += 4
        return out if fault == "wrong" else unwritten

    monkeypatch.setattr(products, "linear", linear)
    assert main(["tune", *SHAPE, "--exhaustive", "--kernels=sm80"]) == 0
    assert "rejected sm80_gemm_e4m3_e4m3_mma_16x32" in capsys.readouterr().out and PORTABLE in path.read_text()
    assert main(["tune", *SHAPE, "--kernels=mma_16x32"]) == 1 and PORTABLE in path.read_text()


def test_another_process_records_to_a_file_and_survives_damaged_tuning(path, tmp_path, capsys):
    path.write_bytes(b"\x89PNG")
    script = (
        "import hilt, torch; x = torch.ones(9, 64).cuda(); print(hilt.linear(x, hilt.quantize(x, 'fp8_row')).sum())"
    )
    settings = {"HILT_RECORD": str(tmp_path / "seen.yaml"), "HILT_TUNING": str(path)}
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | settings, capture_output=True, text=True)
    assert "5184" in done.stdout and f"passing over {path}:1" in done.stderr
    assert main(["tune", "--workloads", settings["HILT_RECORD"]]) == 0 and "damaged" in capsys.readouterr().err
    assert [key.split()[1:4] for _, _, key in file.read(path).keys] == [["m=16", "n=9", "k=64"]]
