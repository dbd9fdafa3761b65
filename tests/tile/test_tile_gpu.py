"""Tuning and calling on a GPU. Without the toolchain, the cache must hold the candidates of small.txt."""

import json
import threading
from pathlib import Path

import hilt.tile
import pytest
from hilt.cli import main
from hilt.tile import space, toolchain, winners
from hilt.tile.build import build
from hilt.tile.cache import Cache
from hilt.tile.kernel import Kernel, arch_of
from hilt.tile.screen import screen
from torch.fx.experimental.proxy_tensor import make_fx

import torch

pytestmark = pytest.mark.gpu

SMALL = Path(__file__).with_name("small.txt")
STORED = Path(__file__).with_name("winners-v1.json")


def compiled(backend):
    try:
        tools = toolchain.find(backend)
    except hilt.tile.TileError:
        tools = None
    results = list(build(space.read(SMALL), arch_of(), Cache(toolchain.home() / "tile", backend), tools, 2, 120))
    if not tools and any(each.error for each in results):
        pytest.skip("needs the CUDA Tile toolchain, or a cache that it filled")
    return [Kernel(each.candidate, each.cubin) for each in results]


@pytest.fixture(params=["nvrtc", "nvcc", "stored"])
def matmul(request, tmp_path):
    if request.param == "stored":
        stored()
        return hilt.tile.load(STORED)
    large, small = compiled(request.param)
    found = {(1024, 1024, 1024): large, (16, 16, 16): small}
    winners.add(tmp_path / "w.json", *(winners.Winner("", arch_of(), shape, 1, 1, k) for shape, k in found.items()))
    return hilt.tile.load(tmp_path / "w.json")


def stored():
    [winner] = winners.read(STORED)
    if winner.arch != arch_of():
        pytest.skip(f"the stored winner is for sm_{winner.arch}")
    return winner.kernel


def integers(*size):
    return torch.randint(-3, 4, size, dtype=torch.float16, device="cuda")


def assert_right(matmul, a, b):
    torch.full((len(a), b.size(1)), torch.nan, device="cuda")  # The output reuses this memory.
    c = matmul(a, b)
    assert c.dtype == torch.float32 and c.is_contiguous()
    assert torch.equal(c.double(), a.double() @ b.double())


def test_any_shape(matmul):
    shapes = [(0, 8, 8), (8, 0, 8), (8, 8, 0), (1, 1, 1), (3, 50257, 100), (1153, 264, 2880), (256, 256, 447)]
    for m, n, k in shapes + [(m, 72, 40) for m in range(1, 131)]:
        assert_right(matmul, integers(m, k), integers(k, n))


def test_any_strides(matmul):
    views = [
        integers(512, 512),
        integers(1024, 1024)[:512, :512],
        integers(512, 512).t(),
        integers(512 * 512 + 1)[1:].view(512, 512),
        integers(512, 515)[:, :512],
        integers(512, 1024)[:, ::2],
        integers(1, 512).expand(512, 512),
    ]
    for a in views:
        for b in views:
            assert_right(matmul, a, b)


def test_nan_stays_in_its_row(matmul):
    a = torch.full((136, 136), torch.nan, dtype=torch.float16, device="cuda")[:130, :72].fill_(1)
    a[5, 7] = torch.nan
    assert matmul(a, integers(72, 40)).isnan().sum(1).tolist() == [40 * (row == 5) for row in range(130)]


@pytest.mark.parametrize("n, k", [(8, 2048), (2048, 8)])
@pytest.mark.parametrize("matmul", ["stored"], indirect=True)
def test_past_32_bits(matmul, n, k):
    a, b = torch.zeros((1 << 20) + 200, k, dtype=torch.float16, device="cuda"), integers(k, n)
    a[-300:] = integers(300, k)
    assert torch.equal(matmul(a, b)[-400:].double(), a[-400:].double() @ b.double())


def test_graph_follows_new_inputs(matmul):
    a, b, graph = integers(300, 200), integers(200, 136), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        c = matmul(a, b)
    matmul(integers(64, 64), integers(64, 64))
    a.copy_(integers(300, 200))
    graph.replay()
    assert torch.equal(c.double(), a.double() @ b.double())


def test_a_tracer_sees_the_op(matmul):
    a, b = integers(64, 64), integers(64, 64)
    matmul(a, b)
    assert_right(make_fx(lambda a, b: matmul(a, b))(a, b), integers(64, 64), b)


def test_new_thread(matmul):
    a, b, results = integers(64, 64), integers(64, 64), []
    thread = threading.Thread(target=lambda: results.append(matmul(a, b)))
    thread.start()
    thread.join()
    assert torch.equal(results[0].double(), a.double() @ b.double())


@pytest.mark.parametrize("matmul", ["stored"], indirect=True)
def test_opcheck(matmul):
    torch.library.opcheck(torch.ops.hilt.tile_matmul.default, (integers(33, 20), integers(20, 9), matmul.key))


def test_winners_of_another_gpu_are_refused(tmp_path):
    kernel = Kernel(space.read(SMALL)[0], b"unused")
    winners.add(tmp_path / "w.json", winners.Winner("other", arch_of() + 1, (8, 8, 8), 1, 1, kernel))
    with pytest.raises(hilt.tile.TileError, match=f"no winner was tuned for sm_{arch_of()}"):
        hilt.tile.load(tmp_path / "w.json")(integers(8, 8), integers(8, 8))


def ptx(body):
    """A kernel with the matmul's parameters, which the driver takes in place of a cubin."""
    parameters = ", ".join(f".param .u{64 if index < 3 else 32} p{index}" for index in range(8))
    header = ".version 7.0\n.target sm_80\n.address_size 64\n"
    return f"{header}.visible .entry hilt_tile_matmul({parameters}) {{ {body} ret; }}".encode()


def test_a_hang_is_cut_short():
    wait = """.reg .u64 now, end; .reg .pred early; mov.u64 end, %globaltimer; add.u64 end, end, 6000000000;
        again: mov.u64 now, %globaltimer; setp.lt.u64 early, now, end; @early bra again;"""
    assert list(screen([Kernel(space.read(SMALL)[0], ptx(wait))], [], timeout=2)) == ["it did not end within 2 s"]


def test_only_a_right_candidate_wins(tmp_path, capsys, monkeypatch):
    cubins = [ptx(""), b"junk", ptx("trap;"), stored().cubin]
    (tmp_path / "space.txt").write_text("tile 128 128 64\nload_latency 1 2 3 5\nstore_latency 1")
    for candidate, cubin in zip(space.read(tmp_path / "space.txt"), cubins, strict=True):
        Cache(tmp_path, "nvrtc").put(candidate, arch_of(), "elsewhere", cubin)
    monkeypatch.setattr(toolchain, "usual_folders", list)
    monkeypatch.chdir(tmp_path)
    command = "tune --backend nvrtc --search-space space.txt --cache . --m 100,256 --n 72 --k 64"
    assert main(command.split()) == 0
    idle, junk, fault = (line for line in capsys.readouterr().out.splitlines() if line.startswith("FAIL"))
    assert "values are wrong" in idle and "cuModuleLoadData failed" in junk and "CUDA error" in fault
    saved = json.loads(Path("tile-winners.json").read_text())["winners"]
    assert [(each["m"], each["candidate"]["load_latency"]) for each in saved] == [(100, 5), (256, 5)]
    assert_right(hilt.tile.load(), integers(100, 64), integers(64, 72))
