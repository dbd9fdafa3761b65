"""Suites that time every op on drawn shapes, which nothing was tuned for."""

from . import dense

SUITES = {
    "wide_dense": dense.cases,
}
