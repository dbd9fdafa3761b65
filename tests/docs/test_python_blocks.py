"""Runs each page's Python blocks in order. On the CPU, "cuda" reads as "cpu", and a few blocks are left out."""

import inspect
import re
import shutil
from functools import partial

import hilt
import hilt.spconv as spconv
import pytest
from docs_helpers import PAGES, ROOT, blocks
from model_helpers import language_model
from sparse_helpers import sparse_input

import torch
from torch import distributed, nn

NEEDS_GPU = re.compile(r"hilt\.kernels|CUDAGraph|SyncBatchNorm")
SIGNATURE = re.compile(r"(hilt\.\w+)(\(.*, \*, .*\))\n")


def floats(device, *shape):
    return torch.randn(shape, device=device, dtype=torch.bfloat16)


def layers(device):
    layer = nn.Linear(512, 64).to(device, torch.bfloat16)
    return {"x": floats(device, 16, 512), "layer": layer, "weight": hilt.quantize(layer.weight.detach(), "fp8_row")}


def quantized_layer(device):
    return layers(device) | {"model": hilt.quantize_model(nn.Sequential(layers(device)["layer"]), "fp8_row")}


def stored_parts(device):
    x = floats(device, 8, 101)
    block, nv, mx = (hilt.quantize(x, format) for format in ("fp8_block2d", "nvfp4", "mxfp4"))
    parts = {"weight": block.data, "weight_scale_inv": block.scale, "packed": nv.data, "scale_bytes": mx.scale}
    return parts | {"block_scale": nv.scale, "tensor_scale": nv.tensor_scale, "x": x, "rows": 8, "blocks": 4}


def llama(device):
    return {"model": language_model("llama", device), "path": "model.safetensors", "world_size": 1}


def pretrained(device):
    """transformers takes a folder before a model of that name on the hub."""
    language_model("llama").save_pretrained("HuggingFaceTB/SmolLM2-135M")
    prompt = {"input_ids": torch.ones(1, 4, dtype=torch.long, device=device)}
    weights = [floats(device, *shape) for shape in ((128, 64), (128, 64), (64, 128))]
    return {"prompt": prompt, "weights": weights, "norm_weight": floats(device, 64), "x": floats(device, 4, 64)}


def sparse_network(device):
    model = spconv.SparseSequential(spconv.SparseConv3d(8, 8, 3, 2), nn.BatchNorm1d(8), nn.ReLU()).to(device).eval()
    x, next_x = (sparse_input(8, device) for _ in range(2))
    x.features.requires_grad_(False), next_x.features.requires_grad_(False)
    return {"model": model, "x": x, "next_x": next_x, "typical_clouds": [x, next_x]}


def tile_winners(device):
    shutil.copy(ROOT / "tests/tile/winners-v1.json", "tile-winners.json")
    return {"a": torch.ones(8, 16).half(), "b": torch.ones(16, 8).half()}


# What each page's blocks take for granted. It is made anew for each block.
GIVEN = {
    "checkpoints": llama,
    "commands": layers,
    "distributed": llama,
    "formats": stored_parts,
    "models": pretrained,
    "products": layers,
    "profiling": quantized_layer,
    "sparse-networks": sparse_network,
    "tile": tile_winners,
    "training": llama,
}


def check_signature(name, parameters):
    """A page may leave out keyword arguments, and give `...` for a default."""
    scope = {"hilt": hilt, "torch": torch}
    exec(f"def shown{parameters}: pass", scope)
    shown, actual = (inspect.signature(eval(each, scope)).parameters for each in ("shown", name))
    assert [each for each in actual if each in shown] == list(shown)
    for each in shown.values():
        assert each.kind == actual[each.name].kind and each.default in (..., actual[each.name].default)


@pytest.fixture
def surroundings(page, device, tmp_path, monkeypatch):
    """An empty folder, a tuning file of its own, a compiler that is quick, and where it is needed a process group."""
    monkeypatch.chdir(tmp_path)
    if page in ("distributed", "sparse-networks"):
        backend = "nccl" if device == "cuda" else "gloo"
        distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    (tmp_path / "tuning.txt").touch()
    hilt.kernels.use_tuning("tuning.txt")
    yield
    hilt.kernels.use_tuning(None)
    if distributed.is_initialized():
        distributed.destroy_process_group()


@pytest.mark.filterwarnings("error:Parallelize plan")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python") and page != "adding-an-op"])
def test_blocks(page, device, surroundings):
    scope = {"hilt": hilt, "torch": torch, "nn": nn} if page != "README" else {}
    runnable = [code for code in blocks(page, "python") if device == "cuda" or not NEEDS_GPU.search(code)]
    if not runnable:
        pytest.skip("every block needs a GPU")
    for code in runnable:
        if signature := SIGNATURE.fullmatch(code):
            check_signature(*signature.groups())
        elif all(name in hilt.kernels.names() for name in re.findall(r'force\("(\w+)"', code)):
            scope |= GIVEN[page](device) if page in GIVEN else {}
            exec(code.replace('"cuda"', f'"{device}"').replace(".cuda()", f".{device}()"), scope)
