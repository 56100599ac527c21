"""Choosing the basis of a spectral embedding, by how rough its functions are on rows that it has not seen."""

from typing import NamedTuple

import numpy as np
from sklearn.metrics import euclidean_distances

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points, densify
from wellposed.engines.base import Engine
from wellposed.kernels import FormulaKernel, Kernel
from wellposed.problems.laplacian import Galerkin, distinct_features, single_term
from wellposed.selection.unsupervised import column_units

_SAMPLE_ROWS, _LEAST_ROWS = 10_000, 8
_RIDGES = 10.0 ** np.arange(1, -7, -1)
_MOST_HALVINGS = 6
# A smaller ridge or a shorter length must make the functions this much smoother.
_WORTHWHILE = 1.02
# A centre moves this share of the usual distance between neighbours. Swiss rolls unroll from 0.3 to 1.
_DISPLACEMENT = 0.3
# Wider centres stay where they are, and sparse if they are. Moving those of the digits gained nothing.
_MOST_DISPLACED_COLUMNS = 32


class Trial(NamedTuple):
    roughness: float
    kernel: Kernel
    ridge: float


def displaced(centers: Points, rng: np.random.Generator) -> Points:
    """The distinct centres, each moved a little at random.

    The eigenfunctions have no slope across the surface on which the rows lie. With every centre exactly on
    that surface, a function's values along it decide that slope, so the span would not hold them.
    """
    if centers.shape[1] > _MOST_DISPLACED_COLUMNS or len(Z := np.unique(densify(centers), axis=0)) < 2:
        return centers
    spreads, varies = column_units(Z), np.ptp(Z, axis=0) > 0
    units = varies * (1.0 if spreads is None else spreads)
    distances = euclidean_distances((Z - Z[0]) / np.where(units > 0, units, 1.0))
    np.fill_diagonal(distances, np.inf)
    step = _DISPLACEMENT * np.median(distances.min(axis=1)) / np.sqrt(varies.sum())
    return (Z + step * units * rng.standard_normal(Z.shape)).astype(Z.dtype)


def choose_basis(
    kernel: Kernel,
    centers: Points,
    data: Dataset,
    units: Array | float,
    count: int,
    engine: Engine,
    rng: np.random.Generator,
    *,
    shortens: bool,
) -> Trial:
    """The ridge, and if it `shortens` the kernel's lengths, for `count` eigenfunctions.

    The true eigenfunctions have the least sum of eigenvalues of any span, so that sum judges a candidate.
    """
    X = data.sample(_SAMPLE_ROWS, rng).X[:]
    if X.shape[0] < _LEAST_ROWS:
        return Trial(np.inf, kernel, _RIDGES[0])
    halves = np.array_split(rng.permutation(X.shape[0]), 2)

    def trial(kernel: Kernel) -> Trial:
        features, best = distinct_features(kernel, centers, engine), Trial(np.inf, kernel, _RIDGES[0])
        seen, unseen = (Galerkin.of_gradients(features, X[rows], units) for rows in halves)
        for ridge in _RIDGES:
            span = seen.smoothest(count, ridge)
            values, expected = unseen.eigenpairs(span)[0], seen.eigenpairs(span)[0]
            # A function that is flat on the unseen rows only fitted the others.
            roughness = values.sum() if len(values) >= len(expected) else np.inf
            if not roughness * _WORTHWHILE < best.roughness:
                break
            best = Trial(float(roughness), kernel, ridge)
        return best

    best = trial(kernel)
    for _ in range(_MOST_HALVINGS if shortens and single_term(kernel).statistic != "dot" else 0):
        shorter = trial(best.kernel.map_leaves(_halved))
        if not shorter.roughness * _WORTHWHILE < best.roughness:
            break
        best = shorter
    return best


def _halved(leaf: Kernel) -> Kernel:
    if not isinstance(leaf, FormulaKernel):
        return leaf
    lengths = np.divide(leaf.length_scale, 2)
    return leaf.replace(length_scale=lengths if lengths.ndim else float(lengths))
