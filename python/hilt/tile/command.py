"""`hilt tune --backend nvrtc|nvcc`: compile the candidates, check them, time them and keep the winners."""

import argparse
import itertools
import math
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from ..bench.shapes import size
from ..profile.fields import require_count
from . import space, toolchain, winners
from .build import build
from .cache import Cache
from .errors import TileError
from .kernel import Kernel, arch_of
from .race import race
from .screen import Shape, screen
from .toolchain import ARCHS

DEFAULT_SHAPE = (1024, 4096, 1024)


def archs(text: str) -> list[int]:
    if text.strip() == "all":
        return list(ARCHS)
    found = []
    for part in text.split(","):
        match = re.fullmatch(r"(?:sm_?)?([0-9]{1,2}\.?[0-9])[af]?", part.strip().lower())
        if not match or (arch := int(match[1].replace(".", ""))) not in ARCHS:
            raise argparse.ArgumentTypeError(f"{part!r} is neither all nor one of {', '.join(map(str, ARCHS))}")
        found.append(arch)
    return list(dict.fromkeys(found))


def add_arguments(group: argparse._ActionsContainer) -> None:
    group.add_argument("--search-space", type=Path, metavar="FILE", help="the tiles and hints to try")
    group.add_argument("--arch", type=archs, help="compile for these, such as 80,90 or all; this GPU by default")
    group.add_argument("--compile-only", action="store_true", help="fill the cache, and time nothing")
    group.add_argument("--cache", type=Path, metavar="DIR", help="the folder of compiled candidates")
    group.add_argument("--toolchain", type=Path, metavar="DIR", help="where CUDA 13.3's compilers are installed")
    group.add_argument("--jobs", type=size, help="compilers to run at once; one a core by default")
    group.add_argument("--timeout", type=size, default=120, metavar="SECONDS", help="to compile or check a candidate")


def report_failure(candidate: space.Candidate, cause: str) -> None:
    print(f"FAIL  {candidate.name}: {cause}", flush=True)


def compile_for(arch: int, candidates: Sequence[space.Candidate], args: argparse.Namespace) -> list[Kernel]:
    cache = Cache(args.cache or toolchain.home() / "tile", args.backend)
    tools = None
    try:
        tools = toolchain.find(args.backend, args.toolchain)
    except TileError as error:
        if args.toolchain:
            raise
        present = sum(cache.get(candidate, arch, None) is not None for candidate in candidates)
        lack = f"{cache.folder} has {present} of the {len(candidates)} candidates for sm_{arch}, and {error}"
        if not present:
            raise TileError(lack) from None
        if present < len(candidates):
            print(f"hilt tune: {lack}", file=sys.stderr)

    kernels, cached = [], 0
    jobs = args.jobs or len(os.sched_getaffinity(0))
    for done, built in enumerate(build(candidates, arch, cache, tools, jobs, args.timeout), 1):
        if built.error:
            report_failure(built.candidate, built.error)
        else:
            kernels.append(Kernel(built.candidate, built.cubin))
            cached += built.cached
        if sys.stderr.isatty():
            print(f"sm_{arch}: {done} of {len(candidates)}", end="\r", file=sys.stderr)
    counts = f"{len(kernels) - cached} compiled, {cached} cached, {len(candidates) - len(kernels)} failed"
    print(f"sm_{arch}: {counts}, in {cache.folder}", flush=True)
    return kernels


def tune(kernels: Sequence[Kernel], shapes: Sequence[Shape], output: Path, timeout: float) -> None:
    right = []
    for kernel, objection in zip(kernels, screen(kernels, shapes, timeout), strict=True):
        if objection:
            report_failure(kernel.candidate, objection)
        else:
            right.append(kernel)
    if not right:
        raise TileError("no candidate compiled and gave right results, so there is no winner")
    for m, n, k in shapes:
        print(f"\n{m} x {n} x {k} on {torch.cuda.get_device_name()}", flush=True)
        winner, times = race(right, (m, n, k))
        winners.add(output, winner)
        for name in sorted(times, key=times.__getitem__):
            print(f"{times[name]:10.1f} us {2e-6 * m * n * k / times[name]:7.1f} TFLOP/s  {name}")
        ratio = f"{winner.cublas_us / winner.us:.2f}x the speed of cuBLAS ({winner.cublas_us:.1f} us)"
        print(f"winner: {winner.kernel.candidate.name}, {winner.us:.1f} us, {ratio}")
    print(f"\nSaved. To call it: import hilt.tile; hilt.tile.load({str(output)!r})(a, b)")


def sweep(args: argparse.Namespace) -> int:
    extents = [given or [usual] for given, usual in zip((args.m, args.n, args.k), DEFAULT_SHAPE, strict=True)]
    require_count(math.prod(map(len, extents)))
    source = args.search_space or space.DEFAULT
    candidates = space.read(source)
    if args.dry_run:
        print(*(candidate.name for candidate in candidates), sep="\n")
        print(f"{len(candidates)} candidate{'s' * (len(candidates) != 1)} in {source}")
        return 0

    present = arch_of() if torch.cuda.is_available() else None
    targets = args.arch or ([present] if present else [])
    if not targets:
        raise TileError("PyTorch sees no GPU. To compile for another machine, name its GPU, such as --arch 90")
    timed = None if args.compile_only or present not in targets else present
    output = args.output or winners.DEFAULT
    if timed:
        winners.require_writable(output)

    kernels = {arch: compile_for(arch, candidates, args) for arch in targets}
    if timed:
        tune(kernels[timed], list(itertools.product(*extents)), output, args.timeout)
    if barren := [f"sm_{arch}" for arch in targets if not kernels[arch]]:
        raise TileError(f"no candidate compiled for {', '.join(barren)}")
    if not timed:
        print("Nothing was timed. Copy the cache to a machine with the GPU, and give it to --cache there.")
    return 0


def run(args: argparse.Namespace) -> int:
    try:
        return sweep(args)
    except (TileError, OSError, torch.OutOfMemoryError) as error:
        print(error if isinstance(error, space.BadFile) else f"hilt tune: {error}", file=sys.stderr)
        return 1
