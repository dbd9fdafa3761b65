"""The scripts refuse early, and say why."""

import os
import subprocess
from pathlib import Path

import pytest

CI = Path(__file__).parents[2] / "ci"


def refusal(script, *args, **variables):
    result = subprocess.run(["bash", CI / script, *args], env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 1
    return result.stderr


@pytest.mark.parametrize("script", sorted({path.name for path in CI.glob("*.sh")} - {"common.sh"}))
def test_unknown_option(script):
    assert "unexpected argument '--nonsense'" in refusal(script, "--nonsense")


def test_install_without_a_conda_tool():
    assert "needs conda, mamba or micromamba" in refusal("install.sh", HILT_CONDA="absent")


def test_install_leaves_a_foreign_folder_alone(tmp_path):
    assert "these scripts did not make it" in refusal("install.sh", "--prefix", tmp_path, HILT_CONDA="false")
    assert tmp_path.exists()


def test_publish_never_replaces_a_package(tmp_path):
    for folder in ("built", "published"):
        (tmp_path / folder / "linux-64").mkdir(parents=True)
        (tmp_path / folder / "linux-64" / "libhilt-1-0.conda").write_text(folder)
    assert "is a different build" in refusal("publish.sh", tmp_path / "published", tmp_path / "built")
    assert (tmp_path / "published" / "linux-64" / "libhilt-1-0.conda").read_text() == "published"
