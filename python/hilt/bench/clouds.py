"""Point clouds for the sparse benchmarks: a user's file, or a simulated LiDAR sweep."""

import argparse
import importlib
import math
from pathlib import Path

import torch
from torch import Tensor

from ..reference.sparse import keys_of, lowest_places
from .shapes import sizes


def read_cloud(text: str) -> Tensor:
    """The finite points [N, 3] of a .npy array or of a KITTI or nuScenes .bin file."""
    path = Path(text).expanduser()
    try:
        if path.suffix.lower() == ".npy":
            points = torch.from_numpy(
                importlib.import_module("numpy").load(path).astype("float32", casting="same_kind")
            )
        elif path.suffix.lower() == ".bin":
            columns, content = 5 if path.name.lower().endswith(".pcd.bin") else 4, bytearray(path.read_bytes())
            if not content or len(content) % (4 * columns):
                raise ValueError(f"its {len(content)} bytes are not rows of {columns} float32 values")
            points = torch.frombuffer(content, dtype=torch.float32).view(-1, columns)
        else:
            raise ValueError("its name must end in .npy or .bin")
        if points.dim() != 2 or not 3 <= points.shape[1] <= 64:
            raise ValueError(f"it has shape {list(points.shape)}, but must have a row of x, y, z for each point")
        points = points[points[:, :3].isfinite().all(1), :3]
        if not len(points):
            raise ValueError("it has no finite points")
    except (OSError, ValueError, TypeError, EOFError, AttributeError, ImportError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {text}: {error}") from None
    return points


def simulated_sweep(beams: int = 64, steps: int = 2650) -> Tensor:
    """One turn of a sensor 2 m above the ground, among walls and bushes, in metres."""
    generator = torch.Generator().manual_seed(0)
    pitch = torch.linspace(math.radians(2.4), math.radians(-17.6), beams)[:, None]
    yaw = torch.linspace(0, 2 * math.pi, steps)
    sectors = torch.rand(2, steps // 25 + 1, generator=generator).repeat_interleave(25, 1)[:, :steps]
    roughness = torch.where(sectors[1] < 0.3, 0.3, 0.02) * torch.randn(beams, steps, generator=generator)
    ground = torch.where(pitch < 0, -2 / pitch.tan(), torch.inf)
    reach = torch.minimum(
        ground + 0.02 * torch.randn(beams, steps, generator=generator), 8 + 60 * sectors[0] ** 2 + roughness
    )
    return torch.stack([reach * yaw.cos(), reach * yaw.sin(), reach * pitch.tan()], -1).flatten(0, 1)


def points_of(args: argparse.Namespace) -> Tensor:
    points: Tensor = simulated_sweep() if args.cloud is None else args.cloud
    return points


def voxelize(points: Tensor, size: float, batch_size: int) -> tuple[Tensor, list[int]]:
    """Indices in order of each voxel's first point, repeated for every sample, and their spatial shape."""
    cells = (points.double() / size).floor().flip(1)
    cells -= cells.amin(0)
    if not cells.max() < 1 << 20:
        raise argparse.ArgumentTypeError(
            f"the cloud spans {float(cells.max()):.3g} voxels of size {size}; choose a larger --voxel-size"
        )
    shape = [int(extent) + 1 for extent in cells.amax(0)]
    keys = keys_of(cells.long(), shape)
    cells = cells[lowest_places(keys, keys) == torch.arange(len(keys), device=keys.device)].int()
    return torch.cat([torch.nn.functional.pad(cells, (1, 0), value=sample) for sample in range(batch_size)]), shape


def voxel_size(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive length")
    return float(text)


def add_cloud_arguments(parser: argparse.ArgumentParser, *, channels: bool = True) -> None:
    parser.add_argument("--cloud", type=read_cloud, help="a .npy or KITTI .bin file for spconv; simulated by default")
    parser.add_argument("--voxel-size", type=voxel_size, default=0.1, help="in the cloud's unit; 0.1 by default")
    if channels:
        parser.add_argument("--channels", type=sizes, help="for spconv and gather_gemm_scatter, such as 32,128")
