"""The clouds that `hilt bench spconv` reads or simulates."""

import argparse
import json

import pytest
from hilt.bench.clouds import read_cloud, simulated_sweep, voxelize
from hilt.cli import main

import torch

np = pytest.importorskip("numpy")
POINTS = [[1.5, 0.25, -1, 9, 9], [np.nan, 0, 0, 9, 9], [0, 0, 0, 9, 9], [1.75, 0, -1, 9, 9]]


@pytest.mark.parametrize(
    ("name", "columns", "dtype"), [("a.npy", 3, ">f8"), ("a.npy", 5, "f2"), ("a.BIN", 4, "f4"), ("a.pcd.bin", 5, "f4")]
)
def test_each_format(name, columns, dtype, tmp_path):
    array = np.array(POINTS, dtype)[:, :columns]
    np.save(tmp_path / name, array) if name.endswith("npy") else array.tofile(tmp_path / name)
    indices, shape = voxelize(read_cloud(str(tmp_path / name)), 0.5, 2)
    assert (indices.tolist(), shape) == ([[0, 0, 0, 3], [0, 2, 0, 0], [1, 0, 0, 3], [1, 2, 0, 0]], [3, 1, 4])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.bin", b"\0" * 20, "20 bytes are not rows of 4 float32 values"),
        ("a.bin", b"\xff" * 16, "no finite points"),
        ("a.npy", b"1,2,3\n", "cannot read"),
        ("a.npy", np.zeros((3, 900)), r"shape \[3, 900\]"),
        ("a.ply", b"ply", r"must end in \.npy or \.bin"),
    ],
)
def test_a_bad_file_is_named(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content) if isinstance(content, bytes) else np.save(tmp_path / name, content)
    with pytest.raises(argparse.ArgumentTypeError, match=message):
        read_cloud(str(tmp_path / name))


def test_a_voxel_size_too_small_for_the_cloud():
    with pytest.raises(argparse.ArgumentTypeError, match="choose a larger --voxel-size"):
        voxelize(torch.tensor([[0, 0, 0], [1e9, 0, 0]]), 0.1, 1)


def test_the_simulated_sweep_is_the_size_of_a_real_one():
    assert 60_000 < len(voxelize(simulated_sweep(), 0.1, 1)[0]) < 130_000


@pytest.mark.gpu
def test_bench_times_the_sparse_ops(capsys):
    assert (
        main(
            ["bench", "spconv", "gather_gemm_scatter", "--channels", "32", "--m", "999", "--voxel-size", "1", "--json"]
        )
        == 0
    )
    results = json.loads(capsys.readouterr().out)["results"]
    assert len(results) == 7
    assert all(result["us"]["hilt"] > 0 for result in results)
