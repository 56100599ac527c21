"""Inputs that break other kernel libraries."""

from functools import cache
from typing import NamedTuple

import numpy as np

from tests.reference import smooth_problem
from wellposed.kernels import Gaussian, Kernel, Laplacian, Linear


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    kernel: Kernel = Gaussian()
    weights: np.ndarray | None = None


@cache
def cases(n):
    """By name, with about n rows each. Their arrays are read-only, so a fit that writes to one fails."""
    (X, y), rng, rows = smooth_problem(n), np.random.default_rng(1), np.arange(n)
    times, counts = np.sort(rng.random((n, 1)), axis=0), rng.integers(0, 4, n)
    wave = np.sin(9 * times[:, 0]) + 0.1 * rng.standard_normal(n)
    unused, wide = counts == 0, smooth_problem(n, 9)[0]
    table = {
        "float32 near 500": Case((500 + times).astype(np.float32), wave, Gaussian(0.1)),
        "sorted timestamps": Case((1.7e9 + 86400 * times).astype(np.int64), wave, Laplacian(2e4)),
        "close points with large norms": Case(X + 1e5 * (rows % 2)[:, None], y, Laplacian(2.0)),
        "half repeated": Case(X[rows // 2], y),
        "seven distinct rows": Case(X[rows % 7], y),
        "rank-deficient linear": Case(np.c_[X, X[:, 0] + X[:, 1]], y, Linear()),
        "offset linear": Case(X + 300, y, Linear()),
        "constant column": Case(np.c_[X, np.full(n, 7.0)], y),
        "constant features": Case(np.full_like(X, 3.0), y),
        "constant features, linear": Case(np.full_like(X, 3.3), y, Linear()),
        "short length": Case(X, y, Gaussian(1e-6)),
        "wide kernel": Case(X, y, Gaussian(30.0)),
        "long length": Case(X, y, Laplacian(1e6)),
        "outlier at 1e4": Case(np.r_[np.full((1, 3), 1e4), X[1:]], y),
        "outlier at 1e300": Case(np.r_[np.full((1, 3), 1e300), X[1:]], y),
        "whole weights": Case(X, y, weights=counts),
        "junk with no weight": Case(X + 1e9 * unused[:, None], y + 1e30 * unused, Linear(), counts),
        "Fortran booleans": Case(np.asfortranarray(wide > 0), y, Gaussian(2.0)),
        "strided bytes": Case((128 + 30 * wide).astype(np.uint8)[::-1, ::3], y, Gaussian(30.0)),
    }
    for case in table.values():
        for part in case:
            if isinstance(part, np.ndarray):
                part.flags.writeable = False
    return table


NAMES = list(cases(10))
