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
_MOST_OPTIMISM, _LEAST_RANGE = 0.15, 1.5


@dataclass(eq=False)
class Spread:
    """A factor exp(`offset` + Σ terms) on the posterior's standard deviation, and the errors' `shape`.

    The terms' columns are the prediction, the posterior's deviation, and then the features. The factor was
    seen to hold up to a deviation of `reach`. Any more comes from leaving the data, and is never reduced.
    """

    terms: list[Term] = field(default_factory=list)
    offset: float = 0.0
    reach: float = 0.0
    shape: Shape | None = None

    @classmethod
    def of(
        cls,
        X: Array,
        predictions: Array,
        errors: Array,
        std: Array,
        weights: Array,
        categorical: Collection[int],
    ) -> Self:
        """From held-out rows: their features, predictions and errors, and the posterior's `std`."""
        # A trial's deviations differ a little from the final fit's, so only their broad trend can be used.
        varies = np.quantile(std, 0.95) > _LEAST_RANGE * np.quantile(std, 0.05)
        inputs = np.column_stack([predictions, std * varies, X])
        terms = fit_terms(
            inputs, abs(errors) / std, weights, {number + 2 for number in categorical}, coarse={1}
        )
        if not terms:
            return cls()
        squares = (errors / std / np.exp(sum(term(inputs) for term in terms))) ** 2
        offset = np.log(variance_of(squares, weights / weights.sum())) / 2
        return cls(terms, float(offset), float(np.quantile(std, 0.99)))

    def allow_for_tuning(self, n_rows: int, tuned_share: float) -> None:
        """Widen by Akaike's correction, since the terms were fitted to the same `n_rows` errors.

        So was the kernel, with `tuned_share` parameters for each row.
        """
        share = tuned_share + 2 * sum(np.count_nonzero(term.values) for term in self.terms) / n_rows
        self.offset += float(np.log1p(min(share, _MOST_OPTIMISM)))

    def factors(self, X: Rows, predictions: Array, std: Array) -> Array:
        """What multiplies the posterior's `std` at each row."""
        if not self.terms:
            return np.full(len(std), np.exp(self.offset))
        logs, needs_features = np.full(len(std), self.offset), any(term.column > 1 for term in self.terms)
        for rows in blocks(X):
            inputs = np.column_stack(
                [predictions[rows], std[rows], *([densify(X[rows])] if needs_features else [])]
            )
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
