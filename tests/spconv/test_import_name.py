"""What models do with spconv, under the import name that the hilt-spconv package provides."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """
import numpy as np
import torch

# OpenPCDet
import spconv
assert float(spconv.__version__[2:]) >= 2.2
spconv.constants.SPCONV_USE_DIRECT_TABLE = False
import cumm.tensorview as tv
import spconv.utils
assert not hasattr(spconv.utils, "VoxelGenerator")
voxelizer = spconv.utils.Point2VoxelCPU3d(
    vsize_xyz=[1, 1, 1], coors_range_xyz=np.float32([0, 0, 0, 4, 4, 4]), num_point_features=4,
    max_num_points_per_voxel=5, max_num_voxels=9,
)
points = np.float32([[3, 2, 1, 7], [2, 2, 1, 8]])
voxels, cells, counts = (each.numpy() for each in voxelizer.point_to_voxel(tv.from_numpy(points)))
assert cells.tolist() == [[1, 2, 3], [1, 2, 2]]
import spconv.pytorch as spconv
layer = spconv.SubMConv3d(4, 2, 3, algo=spconv.ConvAlgo.MaskImplicitGemm, indice_key="k")
assert isinstance(layer, spconv.conv.SparseConvolution)

# mmdetection3d
from spconv.pytorch import (
    SparseConv2d, SparseConv3d, SparseConv4d, SparseConvTranspose2d, SparseConvTranspose3d,
    SparseInverseConv2d, SparseInverseConv3d, SparseModule, SubMConv2d, SubMConv3d, SubMConv4d,
)
from spconv.pytorch.modules import SparseSequential
from spconv.pytorch.utils import PointToVoxel
loaded = []
SparseModule._version = 2
SparseModule._load_from_state_dict = lambda self, state, prefix, metadata, *_: loaded.append(metadata["version"])
layer.load_state_dict(layer.state_dict())
assert loaded == [2]

# Pointcept
assert spconv.modules.is_spconv_module(layer) and not spconv.modules.is_spconv_module(spconv.Identity())

# TRELLIS
indices = torch.nn.functional.pad(torch.from_numpy(cells), (1, 0))
x = spconv.SparseConvTensor(torch.zeros(2, 4), indices, list(indices.amax(0) + 1)[1:], 1, None, None, {})
x._features = torch.from_numpy(voxels[:, 0])
y = layer(x)
for name in ("benchmark", "benchmark_record", "thrust_allocator", "_timer", "force_algo", "int8_scale"):
    setattr(x, name, getattr(y, name))
dense = torch.nn.functional.conv3d(x.dense(), layer.weight.movedim(-1, 1), layer.bias, padding=1)
torch.testing.assert_close(y.features, dense[0, :, 1, 2, [3, 2]].t())
print(type(layer).__module__)
"""


def test_models_need_no_edit():
    folders = [str(Path(__file__).parents[2] / "compat"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
    result = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert result.stdout == "hilt.spconv.conv\n", result.stderr
