"""Broken installations, each in a copy of the libraries and a process of its own."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from hilt import _native, kernels

import torch


def python(code, cwd=None, **environment):
    path = os.pathsep.join(map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))))
    environment = {**os.environ, "PYTHONPATH": path, "HILT_LIBRARY_DIR": str(_native.libraries().folder), **environment}
    return subprocess.run([sys.executable, "-c", code], env=environment, cwd=cwd, capture_output=True, text=True)


def smoke(folder):
    done = python("import hilt.cli; exit(hilt.cli.main(['smoke', '--json']))", HILT_LIBRARY_DIR=str(folder))
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    assert all(check["error"] is None for check in report["checks"] if check["device"] == "cpu")
    return " ".join(report["errors"])


@pytest.fixture
def folder(tmp_path):
    source = _native.libraries().folder
    shutil.copy(source / "libhilt.so", tmp_path)
    shutil.copytree(source / "hilt", tmp_path / "hilt")
    return tmp_path


def library(folder, which):
    pack = f"hilt/libhilt_sm{kernels.installed_targets()[0]}.so"
    return folder / {"runtime": "libhilt.so", "binding": "hilt/libhilt_torch.so", "pack": pack}[which]


def test_a_moved_installation_works(folder):
    assert smoke(folder) == ""


@pytest.mark.parametrize("which", ["runtime", "binding", "pack"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda _: b"", lambda data: b"text" + data[4:]]
)
def test_a_damaged_library(folder, which, damage):
    path = library(folder, which)
    path.write_bytes(damage(path.read_bytes()))
    errors = smoke(folder)
    assert f"{path.name} is damaged" in errors and "conda install --force-reinstall" in errors


@pytest.mark.parametrize("which", ["runtime", "binding", "pack"])
def test_a_library_from_another_build(folder, which):
    path, build = library(folder, which), _native.libraries().build_id.encode()
    path.write_bytes(path.read_bytes().replace(build, b"9" + build[1:]))
    errors = smoke(folder)
    assert f"{path.name} is from build 9" in errors and "conda install --force-reinstall" in errors


def test_no_kernel_package(folder):
    for pack in folder.glob("hilt/libhilt_sm*"):
        pack.unlink()
    assert "conda install hilt" in smoke(folder)
    done = python("import hilt; hilt.kernels.resolve((10, 3), 13000)", HILT_LIBRARY_DIR=str(folder))
    assert "kernels for sm_100 are not installed" in done.stderr and "conda install hilt-kernels-sm100" in done.stderr


def test_no_native_library(tmp_path):
    assert "libhilt.so, is not in" in smoke(tmp_path)


@pytest.mark.gpu
def test_a_cuda_tensor_never_falls_back_to_the_reference(tmp_path):
    done = python("import torch, hilt; hilt.amax(torch.ones(1).cuda())", HILT_LIBRARY_DIR=str(tmp_path))
    assert done.returncode == 1 and "libhilt.so, is not in" in done.stderr


@pytest.mark.parametrize(
    ("capability", "driver", "message"),
    [((7, 5), 13000, r"7\.5, and hilt's kernels need 8\.0"), ((9, 0), 12020, r"up to 12\.2.*Install driver 5[58]0")],
)
def test_an_old_gpu_or_driver(capability, driver, message):
    with pytest.raises(RuntimeError, match=message):
        kernels.resolve(capability, driver)


def test_gpus_after_blackwell_never_get_its_kernels():
    if 120 not in kernels.installed_targets():
        pytest.skip("needs the sm_120 pack")
    assert kernels.resolve((12, 1), 13000) == kernels.Selection(120, "sm120")
    assert kernels.resolve((13, 0), 13000) == kernels.Selection(120, "sm89")


def test_the_family_cap(monkeypatch):
    capability = divmod(kernels.installed_targets()[-1], 10)
    monkeypatch.setenv("HILT_FAMILY", "sm80")
    assert kernels.resolve(capability, 13000).family == "sm80"
    monkeypatch.setenv("HILT_FAMILY", "fast")
    with pytest.raises(RuntimeError, match="HILT_FAMILY is 'fast'"):
        kernels.resolve(capability, 13000)


def test_an_old_pytorch():
    done = python("import torch; torch.__version__ = '2.8.0+cu128'; import hilt")
    assert (
        "needs PyTorch 2.9 or newer" in done.stderr and "found 2.8.0" in done.stderr and "conda install" in done.stderr
    )


def test_import_leaves_cuda_and_the_disk_alone(tmp_path):
    code = """
import ctypes, sys, torch
before = set(sys.modules)
import hilt
assert not torch.cuda.is_initialized()
assert "libhilt_sm" not in open("/proc/self/maps").read()
assert not {"torch._dynamo", "sympy"} & (set(sys.modules) - before)
if HAS_GPU:
    assert ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 3  # Not initialized.
""".replace("HAS_GPU", str(torch.cuda.is_available()))
    done = python(code, tmp_path, HOME=str(tmp_path), TMPDIR=str(tmp_path))
    assert done.returncode == 0, done.stderr
    assert not list(tmp_path.iterdir())


def test_the_binding_reads_its_arguments_under_this_pytorch():
    cuda = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    matrix, vector = torch.ones(2, 2), torch.ones(2)
    for a, message in ((vector, "must be matrices"), (matrix, "must be on a GPU")):
        with pytest.raises(ValueError, match=message):
            torch.ops.hilt.scaled_mm.default.redispatch(cuda, a, matrix, vector, vector, vector, torch.half, True)
