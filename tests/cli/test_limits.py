"""Sweeps and files past the limits that the manual states are refused before any work starts."""

import hilt
import pytest
from hilt.cli import main
from hilt.tune import file as tuning_file

import torch

BILLION = "--m=1:1000 --n=1:1000 --k=1:1000"


def sparse_file(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


@pytest.mark.parametrize(
    "command",
    [
        f"profile {BILLION}",
        "profile --A=bf16 --B=bf16 --stages=1:1000 --swizzle_size=2:1000",
        f"tune {BILLION}",
        f"tune --backend=nvrtc --arch=90 {BILLION}",
        "bench --workloads=sweep.yaml",
        "tune --workloads=sweep.yaml",
    ],
)
def test_sweeps(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: pytest.fail("it went on to look for a GPU"))
    (tmp_path / "sweep.yaml").write_text("- {m: 1:1000, n: 1:1000, k: 1:1000}")
    assert main(command.split()) == 2 and "at most 100000" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "limit"),
    [("profile --workloads", "4 MiB"), ("tune --backend=nvrtc --search-space", "1,048,576 characters")],
)
def test_files_that_users_type(command, limit, tmp_path, capsys):
    assert main([*command.split(), str(sparse_file(tmp_path / "huge", 1 << 30))])
    assert f"at most {limit}" in capsys.readouterr().err


def test_a_tuning_file(tmp_path):
    with pytest.raises(RuntimeError, match="at most 64 MiB"):
        tuning_file.read(sparse_file(tmp_path / "huge", 1 << 30))


def test_a_checkpoint_index(tmp_path):
    sparse_file(tmp_path / "model.safetensors.index.json", 1 << 30)
    with pytest.raises(ValueError, match="larger than 256 MiB"):
        hilt.load_model(torch.nn.Sequential(), tmp_path)
