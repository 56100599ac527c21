"""Rows with an extreme cell, such as −9999 for a missing value.

A bounded kernel is simply far from such a row. Under an unbounded one, such as the linear, it has
a leverage that outweighs all the other rows, and values that drown them in rounding error.
"""

import dataclasses
from functools import partial

import numpy as np
from scipy import sparse

from wellposed.alerts import warn
from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Mapped, Points, scan
from wellposed.engines.base import Engine
from wellposed.fitting import Plan, fit
from wellposed.kernels import Kernel
from wellposed.losses import Loss
from wellposed.problems.precision import FLOAT64
from wellposed.solvers import Direct

# A cell is extreme if it is `_GAP` times as far from its column's median as all but `_FEW` sampled cells.
_GAP, _FEW = 4.0, 3
# A column in which fewer cells differ from the median has no scale to compare with.
_LEAST_VARYING = 10
_SAMPLE_ROWS, _PILOT_ROWS = 2000, 400
# A row with this many times the other rows' total k(x, x) is fitted exactly, to six digits.
_MOST_LEVERAGE = 1e6


def is_unbounded(kernel: Kernel, data: Dataset) -> bool:
    """Whether k(x, x) grows with x."""
    with np.errstate(over="ignore"):
        return len(set(kernel.diagonal(data.X[:8]).tolist() + kernel.diagonal(0 * data.X[:1]).tolist())) > 1


def is_warped(kernel: Kernel) -> bool:
    """Whether a warp makes an extreme cell look much like its column's largest or least."""
    return any(getattr(leaf, "warp", None) is not None for leaf in kernel.leaves)


def extreme_rows(data: Dataset) -> Array:
    """The ascending numbers of the rows with an extreme cell: at most three, or one in a thousand."""
    X = data.sample(_SAMPLE_ROWS, np.random.default_rng(0)).in_memory().X[:]
    values = X.data[:, None] if sparse.issparse(X) else X
    if len(values) < _LEAST_VARYING:
        return np.empty(0, int)
    median = np.zeros(1) if sparse.issparse(X) else np.median(values, axis=0)
    sizes = np.partition(abs(values - median), (-_LEAST_VARYING, -_FEW - 1), axis=0).astype(float)
    reach = np.where(sizes[-_LEAST_VARYING] > 0, _GAP * sizes[-_FEW - 1], np.inf)
    found = scan(data.X, partial(_beyond_reach, median=median, reach=reach))
    rows, excess = (np.concatenate(part) for part in zip(*found, strict=True))
    if len(rows) and data.weights is not None:
        excess *= np.asarray(data.weights[rows]) > 0
    worst = np.argsort(-excess)[: max(_FEW, data.n_rows // 1000)]
    return np.sort(rows[worst[excess[worst] > 0]])


def _beyond_reach(block: Points, first_row: int, median: Array, reach: Array) -> tuple[Array, Array]:
    """The rows that have a cell farther than `reach` from the median, and by what factor."""
    if sparse.issparse(block):
        excess = abs(block).max(axis=1).toarray().ravel() / reach[0]
    elif (median - reach).max() < block.min() and block.max() < (median + reach).min():
        excess = np.empty(0)  # The usual case, found at a fifth of the cost.
    else:
        with np.errstate(over="ignore"):
            excess = np.max(abs(np.subtract(block, median, dtype=float)) / reach, axis=1)
    rows = np.flatnonzero(excess > 1)
    return first_row + rows, excess[rows]


def without_extreme_rows(sample: Dataset) -> Dataset:
    rows = extreme_rows(sample)
    return sample.take(np.delete(np.arange(sample.n_rows), rows)) if len(rows) else sample


def without_wrong_rows(
    data: Dataset, rows: Array, kernel: Kernel, ridge: float, loss: Loss, engine: Engine
) -> Dataset:
    """The data with no weight on those of these extreme rows that a fit to the others shows to be wrong."""
    pilot, extreme = (
        data.without(rows).sample(_PILOT_ROWS, np.random.default_rng(0)).in_memory(),
        data.take(rows),
    )
    both = loss.pseudo_targets(
        Dataset(np.empty((pilot.n_rows + len(rows), 0)), np.vstack([pilot.targets(), extreme.targets()]))
    )
    pilot, targets = dataclasses.replace(pilot, Y=both[: pilot.n_rows]), both[pilot.n_rows :]
    penalty = 1e-8 * float(np.median(kernel.diagonal(pilot.X)))
    penalty = max(penalty, is_warped(kernel) * ridge / pilot.n_rows)
    model, _ = fit(Plan(kernel, penalty, None, solver=Direct(), precision=FLOAT64), pilot, engine)
    _, mean, variance = pilot.moments
    with np.errstate(over="ignore", invalid="ignore"):
        predictions = model.predict(extreme.X, engine)
        # A true extreme takes its target along, for at least half of the way that the pilot expects.
        plausible = abs(predictions - targets) < np.maximum(abs(predictions - mean) / 2, np.sqrt(variance))
        if is_warped(kernel):  # Such a fit is not misled by much, and its pilot expects too little.
            beyond = (targets - predictions) * (predictions - mean) > 0
            plausible |= beyond | (abs(predictions - targets) < 2 * np.sqrt(variance))
    if not len(wrong := rows[~plausible.all(axis=1)]):
        return data
    names = ", ".join(map(str, wrong[:5])) + (f" and {len(wrong) - 5} more" if len(wrong) > 5 else "")
    warn(f"Left out of the fit, for a cell far beyond its column's range: row {names} of X.", UserWarning)
    return data.without(wrong)


def with_bounded_leverage(data: Dataset, rows: Array, kernel: Kernel) -> Dataset:
    """The data with less weight on these extreme rows, which keeps the solution and spares the digits.

    Past some leverage a row is a constraint that the solution meets exactly, whatever its weight.
    """
    others = data.without(rows).sample(_PILOT_ROWS, np.random.default_rng(0)).in_memory()
    most = _MOST_LEVERAGE * data.moments.total_weight * np.median(kernel.diagonal(others.X))
    weights = np.array(data.row_weights())
    with np.errstate(over="ignore", divide="ignore"):
        weights[rows] = np.minimum(weights[rows], most / kernel.diagonal(data.X[rows]))
    return dataclasses.replace(data, weights=Mapped(np.asarray, weights)) if most > 0 else data
