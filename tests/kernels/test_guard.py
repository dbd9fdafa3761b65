"""The proof that unproven kernels give before use, on an H100 whose sm90 family is declared unproven.

A verdict lasts as long as its process, so each scenario has one of its own. They all run at once.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hilt import _native, kernels

import torch

pytestmark = pytest.mark.gpu

HERE = Path(__file__).parent
PRODUCTS = [HERE / "first_products.py"]
SMOKE = ["-m", "hilt", "smoke", "--json"]
SCENARIOS = {
    ("products", None): PRODUCTS,
    ("products", "wrong"): PRODUCTS,
    ("products", "unlaunchable"): PRODUCTS,
    ("smoke", None): SMOKE,
    ("smoke", "wrong"): SMOKE,
    ("smoke", "hanging"): [*SMOKE, "--timeout", "4"],
}


def install_faulty_pack(folder):
    """Fills a library folder whose sm90 pack is faulty_pack.cpp, and returns the environment that uses it."""
    sound, source = _native.libraries().folder, HERE.parents[1] / "src"
    (folder / "hilt").mkdir()
    for name in ("libhilt.so", "hilt/libhilt_torch.so"):
        (folder / name).symlink_to(sound / name)
    options = ["-std=c++20", "-shared", "-Xcompiler=-fPIC", "-cudart=none", f"-I{source}", f"-I{source / 'include'}"]
    pack = "hilt/libhilt_sm90.so"
    subprocess.run(["nvcc", *options, HERE / "faulty_pack.cpp", "-o", folder / pack], check=True)
    return {"HILT_LIBRARY_DIR": str(folder), "SOUND_PACK": str(sound / pack)}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    if kernels.resolve(torch.cuda.get_device_capability()).family != "sm90" or not shutil.which("nvcc"):
        pytest.skip("needs the sm90 family, and nvcc to build a faulty pack")
    faulty = install_faulty_pack(tmp_path_factory.mktemp("faulty"))
    common = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "HILT_PROVE": "sm90", "HILT_LOG": "1"}

    def run(scenario):
        _, fault = scenario
        env = {**common, **faulty, "FAULT": fault} if fault else common
        command = [sys.executable, *SCENARIOS[scenario]]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=180)

    with ThreadPoolExecutor(len(SCENARIOS)) as pool:
        return dict(zip(SCENARIOS, pool.map(run, SCENARIOS), strict=True))


def products(run):
    """The kernels used, the log of the first pass, and the GEMMs launched in the second."""
    assert run.returncode == 0, run.stderr[-3000:]
    first, second = run.stderr.split("second pass")
    return run.stdout.split(), first, re.findall(r"hilt: (\w+_gemm_\w+) on GPU", second)


def smoke(run, status):
    assert run.returncode == status and run.stdout, run.stdout[:3000] + run.stderr[-3000:]
    return json.loads(run.stdout)


def test_sound_kernels_are_proved_once_during_capture_and_used(runs):
    used, log, launched_again = products(runs["products", None])
    assert re.findall(r".*failed its proof.*", log) == []
    assert set(map(kernels.family_of, used)) == {"sm90"}
    for name in set(used):
        assert re.search(rf"hilt: sm8\d_gemm_\w+ on GPU 0\nhilt: {name} on GPU 0\n", log), f"{name} had no proof"
    assert launched_again == used[len(used) // 2 :]


@pytest.mark.parametrize(("fault", "cause"), [("wrong", "differs from the portable"), ("unlaunchable", "not launch")])
def test_faulty_kernels_are_reported_once_and_replaced(runs, fault, cause):
    used, log, launched_again = products(runs["products", fault])
    assert set(map(kernels.family_of, used)) <= {"sm80", "sm89"}
    reported = re.findall(rf"(\w+) failed its proof on GPU 0: .*{cause}.*HILT_FAMILY=sm89", log)
    # Choosing how to decode also proves a kernel of the way that is not taken.
    assert len(set(reported)) == len(reported) and set(reported) >= set(products(runs["products", None])[0])
    assert launched_again == used[len(used) // 2 :]


def test_smoke_proves_every_gemm_kernel(runs):
    report = smoke(runs["smoke", None], 0)
    assert set(report["proofs"][0]["passed"]) == {name for name in kernels.names() if name.startswith("sm90_gemm")}


def test_smoke_fails_on_wrong_kernels_though_the_answers_stay_right(runs):
    report = smoke(runs["smoke", "wrong"], 1)
    assert report["proofs"][0]["passed"] == []
    assert all("HILT_FAMILY=sm89" in error for error in report["errors"])
    assert {check["error"] for check in report["checks"] if check["device"] == "cuda:0"} == {None}


def test_smoke_outlives_a_launch_that_hangs(runs):
    report = smoke(runs["smoke", "hanging"], 1)
    assert re.search("did not end within 4 s.*HILT_FAMILY=sm89", report["errors"][0])
    assert {check["device"] for check in report["checks"]} == {"cpu"}
