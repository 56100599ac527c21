"""How the size of the errors changes from place to place.

log E|error| is a sum of piecewise-linear functions of the prediction and of single features. A term is added
only if held-out errors clearly call for it, so noise that is the same everywhere gets none.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.special import chdtrc

from wellposed.data.rows import Array

# These constants were set on benchmarks/intervals.py.
_FALSE_ALARMS = 0.002  # The chance that even noise gets a term.
_MOST_TERMS = 8
_ROWS_PER_KNOT, _MOST_KNOTS = 80, 8
_ROWS_PER_LEVEL, _MOST_LEVELS = 15, 24
_LARGEST_RATIO = 6.0  # An error counts as at most this many times its expected size.
_RIDGE = 1.0  # Draws each knot's value towards zero, as this many rows would.
_STEPS = 25


@dataclass(eq=False)
class Term:
    """A function of one column, which is linear between the knots and constant beyond them."""

    column: int
    knots: Array
    values: Array

    def __call__(self, inputs: Array) -> Array:
        return np.interp(inputs[:, self.column], self.knots, self.values)


def fit_terms(
    inputs: Array, sizes: Array, weights: Array, categorical: Collection[int], coarse: Collection[int]
) -> list[Term]:
    """Terms whose sum η minimises Σ w (size · exp(−η) + η), up to a constant. `inputs` is rows × columns.

    The `coarse` columns get the fewest knots.
    """
    weights = weights / weights.mean()
    n_rows = weights.sum() ** 2 / (weights @ weights)
    weights = weights * n_rows / len(weights)
    knots = [
        _knots(column, n in categorical, n_rows * (n not in coarse)) for n, column in enumerate(inputs.T)
    ]
    groups = [_groups(column, *pair) for column, pair in zip(inputs.T, knots, strict=True)]
    chosen: list[int] = []
    design, ratios = np.ones((len(sizes), 1)), sizes / np.average(sizes, weights=weights)
    for _ in range(_MOST_TERMS):
        chances = [1.0 if n in chosen else _chance(group, ratios, weights) for n, group in enumerate(groups)]
        if min(chances) * len(chances) > _FALSE_ALARMS:
            break
        chosen.append(best := int(np.argmin(chances)))
        places, is_free = knots[best]
        hats = [np.interp(inputs[:, best], places, places == place) for place in places[is_free]]
        design = np.column_stack([design, *hats])
        coefficients = _regress(design, sizes, weights)
        ratios = sizes * np.exp(-design @ coefficients)
    terms, first = [], 1
    for number in chosen:
        places, is_free = knots[number]
        terms.append(Term(number, places, np.zeros(len(places))))
        terms[-1].values[is_free] = coefficients[first : first + is_free.sum()]
        first += is_free.sum()
    return terms


def _knots(column: Array, is_code: bool, n_rows: float) -> tuple[Array, Array]:
    """The knots, and which of them have a value to fit. Those of rare levels stay at zero."""
    if not is_code:
        shares = np.linspace(0, 1, int(np.clip(n_rows / _ROWS_PER_KNOT, 3, _MOST_KNOTS)))
        # They lie closer towards the ends, where the noise tends to change fastest.
        shares = 0.5 - 0.49 * np.cos(np.pi * shares)
        knots = np.unique(np.sort(column)[(shares * len(column)).astype(int)])
        return knots, np.ones(len(knots), bool)
    codes, counts = np.unique(column, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    common = codes[commonest[counts[commonest] >= _ROWS_PER_LEVEL]]
    knots = np.unique(np.r_[-1, common - 1, common, common + 1])
    return knots, np.isin(knots, common)


def _groups(column: Array, knots: Array, is_free: Array) -> Array:
    """Each row's nearest knot. Those with no value of their own are one group."""
    nearest = np.searchsorted(knots[:-1] / 2 + knots[1:] / 2, column)
    return np.where(is_free[nearest], nearest, len(knots))


def _chance(groups: Array, ratios: Array, weights: Array) -> float:
    """The p-value of the differences between the groups' mean ratios, by the analysis of variance."""
    deviations = np.minimum(ratios, _LARGEST_RATIO)
    deviations -= weights @ deviations / weights.sum()
    totals, sums = np.bincount(groups, weights), np.bincount(groups, weights * deviations)
    filled, variance = totals > 0, weights @ deviations**2 / weights.sum()
    if filled.sum() < 2 or variance < 1e-12:
        return 1.0
    return float(chdtrc(filled.sum() - 1, np.sum(sums[filled] ** 2 / totals[filled]) / variance))


def _regress(design: Array, sizes: Array, weights: Array) -> Array:
    """Gamma regression with a log link, by Fisher scoring. The first column is the intercept's."""
    ridges = np.r_[0, np.full(design.shape[1] - 1, _RIDGE)]
    factor = linalg.cho_factor(design.T * weights @ design + np.diag(ridges))
    coefficients = np.zeros(len(ridges))
    coefficients[0] = np.log(np.average(sizes, weights=weights))
    for _ in range(_STEPS):
        ratios = np.minimum(sizes * np.exp(-design @ coefficients), _LARGEST_RATIO)
        coefficients += linalg.cho_solve(factor, design.T @ (weights * (ratios - 1)) - ridges * coefficients)
    return coefficients
