"""The errors' quantiles, in standard deviations. They may be lopsided, and change with the prediction."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit, ndtr

from wellposed.data.rows import Array

# Quantiles are kept at these log-odds, in which an exponential tail is a straight line.
_LOG_ODDS = np.linspace(-7, 7, 29)
# These constants were set on benchmarks/intervals.py.
_ROWS_PER_GROUP, _MOST_GROUPS = 200, 5
_LEAST_BEYOND = 3  # Errors beyond a quantile, for it to be read from them.
_PRIOR_BEYOND = 4  # A group's quantile is drawn towards the overall one, as by this many errors beyond it.
_NORMAL_MISFIT = 1.8  # The 10% point of the Anderson-Darling statistic, where the variance is estimated.


@dataclass(eq=False)
class Shape:
    """`quantiles[g]` are those of the errors where the prediction is `predictions[g]`."""

    predictions: Array
    quantiles: Array

    def __post_init__(self) -> None:
        if self.quantiles.shape != (len(self.predictions), len(_LOG_ODDS)):
            raise ValueError("the quantiles of the errors do not match their predictions")

    @classmethod
    def of(cls, errors: Array, predictions: Array, weights: Array) -> Self | None:
        """None if the errors could be standard normal."""
        n_rows = weights.sum() ** 2 / (weights @ weights)
        if n_rows < 10 * _LEAST_BEYOND or _misfit(errors, weights, n_rows) < _NORMAL_MISFIT:
            return None
        overall = _quantiles(errors, weights, n_rows)
        count = int(np.clip(n_rows / _ROWS_PER_GROUP, 1, _MOST_GROUPS))
        groups = np.array_split(np.argsort(predictions), count)
        own = np.array([_quantiles(errors[rows], weights[rows], n_rows / count) for rows in groups])
        beyond = n_rows / count * expit(-abs(_LOG_ODDS))
        quantiles = overall + (own - overall) * beyond / (beyond + _PRIOR_BEYOND)
        return cls(np.array([np.median(predictions[rows]) for rows in groups]), np.sort(quantiles))

    def __call__(self, share: float, predictions: Array) -> Array:
        """The error that this share of the errors lies below."""
        by_group = [_extended(logit(share), _LOG_ODDS, quantiles) for quantiles in self.quantiles]
        return np.interp(predictions, self.predictions, by_group)


def _shares_below(errors: Array, weights: Array, n_rows: float) -> tuple[Array, Array]:
    """The errors in order, and the chance that a new one lies below each: k / (n + 1) for equal weights."""
    order = np.argsort(errors)
    middles = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    return errors[order], (middles * n_rows + 0.5) / (n_rows + 1)


def _misfit(errors: Array, weights: Array, n_rows: float) -> float:
    """Anderson and Darling's distance from the standard normal distribution."""
    ordered, shares = _shares_below(errors, weights, n_rows)
    return float(n_rows * np.mean((ndtr(ordered) - shares) ** 2 / (shares * (1 - shares))))


def _quantiles(errors: Array, weights: Array, n_rows: float) -> Array:
    ordered, shares = _shares_below(errors, weights, n_rows)
    seen = _LOG_ODDS[n_rows * expit(-abs(_LOG_ODDS)) >= _LEAST_BEYOND]
    return _extended(_LOG_ODDS, seen, np.interp(seen, logit(shares), ordered))


def _extended(x: Array, knots: Array, values: Array) -> Array:
    """Linear interpolation, which goes on at each end with the slope of the last four stretches."""
    low, high = ((values[a] - values[b]) / (knots[a] - knots[b]) for a, b in ((4, 0), (-1, -5)))
    return (
        np.interp(x, knots, values) + low * np.minimum(x - knots[0], 0) + high * np.maximum(x - knots[-1], 0)
    )
