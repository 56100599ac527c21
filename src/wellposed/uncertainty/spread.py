"""Standard deviations and intervals that follow the noise, for one output."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.special import ndtri

from wellposed.data.rows import Array, Rows, blocks, densify
from wellposed.uncertainty.noise import Term, fit_terms
from wellposed.uncertainty.shape import Shape

_ROWS_FOR_A_TAIL = 1000


@dataclass(eq=False)
class Spread:
    """A factor exp(`offset` + Σ terms) on the posterior's standard deviation, and the errors' `shape`.

    Column 0 of the terms is the prediction, and column j + 1 is feature j. The factor was seen to hold up to
    a posterior deviation of `reach`. What lies beyond comes from leaving the data, and is never reduced.
    """

    terms: list[Term] = field(default_factory=list)
    offset: float = 0.0
    reach: float = 0.0
    shape: Shape | None = None

    @classmethod
    def of(
        cls, inputs: Array, errors: Array, std: Array, weights: Array, categorical: Collection[int]
    ) -> Self:
        """From held-out rows: their predictions and features, their errors, and the posterior's `std`."""
        terms = fit_terms(inputs, abs(errors) / std, weights, {number + 1 for number in categorical})
        if not terms:
            return cls()
        squares = (errors / std / np.exp(sum(term(inputs) for term in terms))) ** 2
        # The terms were fitted to these very errors.
        optimism = 1 + sum(np.count_nonzero(term.values) for term in terms) / len(errors)
        offset = np.log(variance_of(squares, weights / weights.sum()) * optimism**2) / 2
        return cls(terms, float(offset), float(np.quantile(std, 0.99)))

    def factors(self, X: Rows, predictions: Array, std: Array) -> Array:
        """What multiplies the posterior's `std` at each row."""
        if not self.terms:
            return np.ones(len(std))
        logs, needs_features = np.full(len(std), self.offset), any(term.column for term in self.terms)
        for rows in blocks(X):
            inputs = np.column_stack([predictions[rows], *([densify(X[rows])] if needs_features else [])])
            logs[rows] += sum(term(inputs) for term in self.terms)
        squares, beyond = np.exp(2 * logs), 1 - (self.reach / np.maximum(std, self.reach)) ** 2
        return np.sqrt(squares + beyond * np.maximum(1 - squares, 0))

    def quantile(self, share: float, predictions: Array) -> Array:
        """The error, in standard deviations, that this share of the errors lies below."""
        return (
            np.full(len(predictions), ndtri(share)) if self.shape is None else self.shape(share, predictions)
        )


def variance_of(squares: Array, shares: Array) -> Array:
    """The mean of squared errors. With many, it moves towards the variance that makes ±1.96 σ cover 95%.

    Errors are rarely normal, and it is the 95% interval that is most often read.
    """
    mean = shares @ squares
    if len(squares) < _ROWS_FOR_A_TAIL:
        return mean
    tail = np.quantile(squares, 0.95, axis=0, weights=shares, method="inverted_cdf") / 1.96**2
    return np.clip(tail, 0.7 * mean, 2 * mean)
