"""The scale of the features, and the lengths that a search starts from."""

from typing import Any

import numpy as np

from wellposed.data.rows import Array, Points
from wellposed.kernels import Gaussian, Linear, Polynomial
from wellposed.kernels.pairwise import self_statistic
from wellposed.kernels.terms import FormulaKernel

# Spread evenly over even one dimension, a twentieth of the pairs are three times as far apart as this.
_TIGHT = 0.02


def feature_scales(X: Array) -> Array:
    """For each feature, a standard deviation that a few wild values cannot inflate.

    A feature that is nearly always the same is measured by the size of its exceptions, so that a rare
    category is no farther from the rest than a common one. A constant feature has a spread of zero.
    """
    median = np.median(X[:: 1 + len(X) // 4000].astype(float), axis=0)
    spreads = np.zeros(X.shape[1])
    for k, column in enumerate(X.T):
        deviations = column - median[k]
        if len(sizes := abs(deviations[deviations != 0])):
            typical = np.quantile(sizes[:: 1 + len(sizes) // 4000], 0.9, method="lower")
            clipped = (deviations / typical).clip(-5, 5)
            spreads[k] = typical * max(clipped.std(), 0.3)
    return spreads


def scalings(X: Points, spreads: Array | None) -> list[Any]:
    """Lengths at which typical rows are about one apart: with standardised features, and as they are.

    Rows in tight clusters, far from each other, also get lengths that suit the inside of a cluster.
    """
    if spreads is None or not spreads.any():
        return [_distance(X, 1.0, 0.5)]
    varying = spreads > 0
    # A feature that never varied tells nothing, whatever value it takes later.
    endless = 1e12 * (1 + abs(X[0].astype(float)))
    standardised = np.where(varying, spreads * np.sqrt(2 * varying.sum()), endless)
    alike = np.ptp(np.log(spreads[varying])) < np.log(1.5)
    lengths = [standardised] if alike else [standardised, float(np.sqrt(2) * np.hypot.reduce(spreads))]
    near = _distance(X, standardised, 0.05)
    return [*lengths, 3 * near * standardised] if near < _TIGHT else lengths


def _distance(X: Points, lengths: Any, share: float) -> float:
    """The distance, in these lengths, that this share of the pairs of different rows are within."""
    anchors = Gaussian(lengths).anchor(X[:: 1 + X.shape[0] // 200])
    squares = anchors.measure(anchors.points)
    return float(np.sqrt(np.quantile(squares[squares > 0], share))) if squares.any() else 1.0


def dot_kernels(name: str, X: Points, spreads: Array | None) -> list[FormulaKernel]:
    """The candidates of the family "linear" or "polynomial"."""
    if name == "linear":
        return [Linear()] if spreads is None else [Linear(), Linear(np.where(spreads > 0, spreads, 1.0))]
    if spreads is None:
        sizes = np.sqrt(self_statistic(X.astype(float), "dot").mean()) or 1.0
    else:
        sizes = np.sqrt(np.mean(np.square(X, dtype=float), axis=0) * X.shape[1])
        sizes[sizes == 0] = 1.0
    return [Polynomial(length_scale=sizes * factor) for factor in (1.0, 0.3, 3.0)]
