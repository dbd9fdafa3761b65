"""Which target and CUDA version a build chooses, given what nvidia-smi says."""

import argparse
import os
import subprocess
from pathlib import Path

import pytest

from generator.targets import parse_targets

CI = Path(__file__).parents[2] / "ci"


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def answer(text, status=0):
        program = tmp_path / "nvidia-smi"
        program.write_text(f"#!/bin/sh\nprintf '{text}\\n'\nexit {status}\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    return answer


def numbers(text):
    return [target.number for target in parse_targets(text)]


@pytest.mark.parametrize(
    ("capabilities", "targets"),
    [
        ("8.6", [80]),
        ("8.7", [87]),
        ("10.3", [100]),
        ("12.1", [120]),
        ("13.0", [120]),
        ("9.0\n7.5\n8.9\n9.0", [89, 90]),
        ("7.5", [90]),
    ],
)
def test_native_follows_the_gpus(nvidia_smi, capabilities, targets):
    nvidia_smi(capabilities)
    assert numbers("native") == targets


def test_native_without_a_working_driver(nvidia_smi):
    nvidia_smi("Driver/library version mismatch\nNVML library version: 580.65", status=18)
    assert numbers("native") == [90]


def test_lists_of_targets():
    assert numbers("90;86, 80") == [80, 90]
    with pytest.raises(argparse.ArgumentTypeError, match="no target 'sm90'; choose from 80, 86"):
        parse_targets("sm90")


@pytest.mark.parametrize(
    ("driver", "status", "cuda"),
    [("550.54.15", 0, "12.9"), ("580.65.06\n580.65.06", 0, "13.0"), ("No devices were found", 6, "13.0")],
)
def test_cuda_version_follows_the_driver(nvidia_smi, driver, status, cuda):
    nvidia_smi(driver, status)
    command = ["bash", "-c", 'source "$0" && cuda_for_driver', CI / "common.sh"]
    assert subprocess.check_output(command, text=True).strip() == cuda
