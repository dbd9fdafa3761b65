"""Suites that time every op on drawn shapes, which nothing was tuned for."""

from . import calls, casts, dense, gather_gemm, modules, quantized, sparse, voxels

SUITES = {
    "wide_casts": casts.cases,
    "wide_dense": dense.cases,
    "wide_quantized": quantized.cases,
    "wide_host": calls.host_cases,
    "wide_compiled": calls.compiled_cases,
    "wide_modules": modules.cases,
    "wide_growth": modules.growth_cases,
    "wide_gather_gemm": gather_gemm.cases,
    "wide_spconv": sparse.cases,
    "wide_voxels": voxels.cases,
}
