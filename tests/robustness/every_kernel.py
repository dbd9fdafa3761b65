"""Runs kernels by name on small problems, for ci/sanitize.sh. Takes the tool's name, then any patterns.

Operands and answers are made on the CPU, so nearly all that the GPU runs is hilt's. Operands end where their
allocations do, and no tile divides them. racecheck is far slower than the other tools, so its problems are `lean`.
"""

import contextlib
import copy
import functools
import re
import sys

import hilt
import hilt.spconv as spconv
from cast_helpers import varied
from helpers import assert_same, exact_quantized, integers, tf32_allowed
from hilt.spconv.utils import PointToVoxel
from kernels.test_cast_catalogue import DTYPES, LAST, ON_THE_WAY, SHAPES
from kernels.test_gemm_kernels import DTYPES as ELEMENTS
from kernels.test_gemm_kernels import OPTIONS, PLAIN, format_of
from sparse_helpers import random_voxels, with_integers
from torch.utils._pytree import tree_leaves, tree_map_only

import torch

SIZES = (131, 136, 1696)
GRID = (7, 8, 9)
# Named as hilt's kernels are, which the tool is limited to.
RACING = """
extern "C" __global__ void kernel_entry(int* out) {
  volatile __shared__ int cells[64];
  cells[threadIdx.x] = threadIdx.x;
  out[threadIdx.x] = cells[63 - threadIdx.x];
}
"""
REPACKED = {"repack": torch.int8, "repack_16bit": torch.float16, "repack_32bit": torch.float32}


def on_gpu(operand):
    return copy.deepcopy(operand).cuda() if isinstance(operand, torch.nn.Module) else operand.cuda()


class Problem:
    def __init__(self, call, *operands, exact=True):
        self.call, self.exact, self.expected = call, exact, tree_leaves(call(*operands))
        self.on_cpu = operands

    @functools.cached_property
    def operands(self):
        return tree_map_only((torch.Tensor, torch.nn.Module), on_gpu, self.on_cpu)

    def check(self):
        for got, wanted in zip(tree_leaves(self.call(*self.operands)), self.expected, strict=True):
            if self.exact:
                assert_same(got.cpu(), wanted)
            else:
                got, wanted = got.cpu().double(), wanted.double()
                assert (got - wanted).norm() <= 0.05 * wanted.norm()


@functools.cache
def plain_products(dtype, m, n, k):
    shapes = ((m, k), (n, k)), ((k, m + 13), (k, n + 8))
    by_rows, by_columns = ([integers(*shape, device="cpu", dtype=dtype) for shape in pair] for pair in shapes)
    return Problem(lambda a, b: hilt.gemm(a, b.t()), *by_rows), Problem(lambda a, b: hilt.gemm(a.t(), b), *by_columns)


@functools.cache
def quantized_products(a, b, blocks, fast, m, n, k):
    weight = exact_quantized(format_of(b, blocks), n, k, "cpu", ELEMENTS[b])
    if a in ("bf16", "f16"):
        x = integers(m, k, device="cpu", dtype=ELEMENTS[a])
    else:
        x = exact_quantized(format_of(a, blocks and "block"), m, k, "cpu", ELEMENTS[a])
    if fast:
        return [
            Problem(lambda x, w: hilt.scaled_mm(x.data, w.data.t(), x.scale, w.scale.t(), fast_accum=True), x, weight)
        ]

    def with_epilogue(x, weight, bias, residual):
        return hilt.linear(x, weight, bias, input_format=None, residual=residual, out_dtype=torch.float32)

    return [
        Problem(functools.partial(hilt.linear, input_format=None), x, weight),
        Problem(with_epilogue, x, weight, integers(n, device="cpu"), integers(m, n, device="cpu")),
    ]


def run_product(kernel, lean):
    name, (_, _, a, b, schedule, *_) = kernel.name, kernel.name.split("_")
    steps = 13 if schedule == "persistent" and kernel.tile_m == 64 else 9  # One more than the most stages.
    sizes = (kernel.tile_m + 3, kernel.tile_n - 8, kernel.tile_k * steps - 32) if lean else SIZES
    if a == b and a in PLAIN:
        problems = plain_products(PLAIN[a], *sizes)
    else:
        problems = quantized_products(a, *re.fullmatch(r"(e\dm\d|i8)(\w*)", b).groups(), kernel.fast_accum, *sizes)
    if schedule == "collective":  # It writes no fp32.
        problems = problems[:1]
    trials = list(zip(problems, OPTIONS.get(schedule, [{}]) * 2, strict=False))
    if a == b and a in PLAIN and schedule == "persistent" and not lean:
        trials.append((problems[0], {"split": 1, "swap": 1}))
    for problem, options in trials:
        with hilt.kernels.force(name, **options), tf32_allowed(a == "tf32"):
            problem.check()


def sparse_step(layer, features, indices):
    features = features.detach().requires_grad_()
    out = layer(spconv.SparseConvTensor(features, indices, GRID, 2)).features
    return out.detach(), torch.autograd.grad(out, [features, *layer.parameters()], out.detach().sign())


@functools.cache
def sparse_problem(kind, dtype, inputs=8, outputs=8, voxels=301, kernel=3):
    indices = random_voxels(voxels, GRID)
    layers = {
        "subm": lambda: spconv.SubMConv3d(inputs, outputs, kernel),
        "strided": lambda: spconv.SparseConv3d(inputs, outputs, 3, 2, 1),
        "depthwise": lambda: spconv.SubMConv3d(inputs, outputs, 3, groups=inputs),
        "pool": lambda: spconv.SparseMaxPool3d(2),
        "norm": lambda: spconv.SparseSequential(
            spconv.SubMConv3d(inputs, outputs, 3, bias=False), torch.nn.BatchNorm1d(outputs)
        ),
    }
    layer, features = with_integers(layers[kind](), "cpu", dtype), integers(voxels, inputs, device="cpu", dtype=dtype)
    if kind == "strided":
        indices[-9:] = indices[:9]
    return Problem(sparse_step, layer, features, indices, exact=kind != "norm")


@functools.cache
def indexed_product(dtype, count=77):
    def call(a, b, out, a_index, out_index):
        return hilt.gather_gemm_scatter(a, b, out.clone(), a_index=a_index, out_index=out_index)

    matrices = (integers(*shape, device="cpu", dtype=dtype) for shape in ((50, 21), (21, 13), (count // 2, 13)))
    return Problem(call, *matrices, torch.randint(50, (count,)), (torch.rand(count) ** 3 * (count // 2)).long())


def global_pooling(dtype, channels):
    def call(features, indices):
        return spconv.SparseGlobalMaxPool()(spconv.SparseConvTensor(features, indices, GRID, 3))

    return Problem(call, integers(901, channels, device="cpu", dtype=dtype), random_voxels(901, GRID))


def voxelize(points):
    return PointToVoxel([0.3] * 3, [-2, -2, -2, 2, 2, 2], 5, 500, 3, points.device).generate_voxel_with_id(points)


def sparse_problems(label, dtype, lean):
    if tile := re.search(r"(\d+)x(\d+)", label):
        m, n = map(int, tile.groups())
        channels = (m, n) if "direct" in label else (96, 96) if "persistent" in label else (40, 40)
        return [sparse_problem("subm", dtype, *channels, *((101, (1, 3, 3)) if lean else ()))]
    if label in ("sparse_pool", "sparse_norm"):
        return [sparse_problem(label.removeprefix("sparse_"), dtype)]
    if label == "sparse_global_pool":
        return [global_pooling(dtype, channels) for channels in (5, 72)]
    if label.endswith("_voxels"):
        return [Problem(voxelize, torch.randn(count, 5)) for count in (301, 6201)]
    if label.endswith("scalar"):
        return [sparse_problem("depthwise", dtype, 5, 10)]
    if label in ("sparse_map_sort", "sparse_sort_keys"):
        return [indexed_product(dtype, 16_401 if "map" in label else 263_001)]
    if label in ("sparse_gathered", "sparse_prepare", "sparse_scatter"):
        return [
            *(indexed_product(dtype, count) for count in (77, 2201, 16_401)),
            sparse_problem("strided", dtype, 3, 5),
        ]
    return [sparse_problem("strided", dtype, 3, 5), sparse_problem("subm", dtype, 19, 21)]


def gated_mlp(dtype):
    weights = (hilt.quantize(torch.randn(shape), "fp8_tensor") for shape in ((72, 48), (72, 48), (48, 72)))
    mlp = hilt.nn.GatedMLP(*map(hilt.nn.QuantizedLinear, weights))
    return Problem(lambda mlp, x: mlp(x), mlp, varied(19, 48, dtype=dtype) / 64, exact=False)


@functools.cache
def problems_of(label, lean):
    """For a kernel that is not a dense product, whose name is a family and this label."""
    suffix = label.rpartition("_")[2]
    label, dtype = (label.removesuffix(f"_{suffix}"), DTYPES[suffix]) if suffix in DTYPES else (label, torch.float32)
    if label.startswith("sparse"):
        return sparse_problems(label, dtype, lean)
    if label in REPACKED:  # Strided rows, and dense ones of which the last ends at an odd address.
        a = integers(37, 651, device="cpu", dtype=REPACKED[label])
        return [Problem(lambda a: hilt.gemm(a[:, :-1:2], a[:, -325:].t()), a)]
    if label == "sum_parts":
        return [Problem(hilt.gemm, *(integers(*shape, device="cpu") for shape in ((19, 40_000), (40_000, 21))))]
    if label == "gate":
        return [gated_mlp(dtype)]
    if label.startswith("rms_norm"):
        norm = functools.partial(hilt.rms_norm, format="int8_row" if "quantize" in label else None)
        return [Problem(norm, varied(9, k, dtype=dtype), varied(k, dtype=dtype), exact=False) for k in (1024, 8203)]
    return [Problem((LAST | ON_THE_WAY)[label], varied(*shape, dtype=dtype)) for shape in SHAPES]


def run(kernel, lean):
    name = kernel.name
    if "_gemm_" in name:
        return run_product(kernel, lean)
    problems = problems_of(name.partition("_")[2], lean)
    with hilt.kernels.force(name):
        for problem in problems:
            problem.check()


def provoke(tool):
    """A fault that the tool must report, or its silence about the other kernels would prove nothing."""
    if tool == "racecheck":
        out = torch.empty(64, dtype=torch.int32, device="cuda")
        torch.cuda._compile_kernel(RACING, "kernel_entry")(block=(64, 1, 1), args=[out])
        return torch.cuda.synchronize()
    x = torch.empty(1024, device="cuda")
    if tool == "memcheck":
        x.untyped_storage().resize_(x.nbytes - 64)
    with contextlib.suppress(RuntimeError):
        hilt.amax(x)
        torch.cuda.synchronize()


def main(tool, *patterns):
    say = functools.partial(print, file=sys.stderr)
    torch.manual_seed(0)
    pack = hilt.kernels.describe(hilt.kernels.resolve(torch.cuda.get_device_capability()).target)
    kernels, usable = {kernel.name: kernel for kernel in pack}, hilt.kernels.names()
    names = [name for name in usable if hilt.kernels.matches(name, patterns or ["*"])]
    for name in names:
        say(f"listed: {name}")
    for name in names:
        say(f"running: {name}")
        try:
            run(kernels[name], lean=tool == "racecheck")
            say(f"right: {name}")
        except (AssertionError, ValueError) as error:
            say(f"wrong: {name} {error}")
    say("running: control")
    provoke(tool)


if __name__ == "__main__":
    main(*sys.argv[1:])
