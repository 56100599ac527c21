"""The Poisson loss, with a log link."""

from dataclasses import dataclass

import numpy as np
from scipy.special import exprel, xlogy

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, blocks
from wellposed.losses.base import Loss
from wellposed.losses.robust import quantiles

# Far beyond any count, and small enough that sums of squared means stay finite.
_LARGEST_LOG = 300.0


@dataclass(eq=False, repr=False)
class Poisson(Loss):
    """μ − y + y log(y / μ) for the mean μ = exp(f), which is half the deviance.

    Targets are counts or rates: zero or more, and not always whole. `PoissonRegressor`'s `alpha` is
    2 · penalty. Multiplying y by c calls for c · penalty.
    """

    error_name = "Poisson deviance"

    def value(self, F: Array, Y: Array) -> Array:
        return np.maximum(self.predictions(F) - Y + xlogy(Y, Y) - Y * np.minimum(F, _LARGEST_LOG), 0)

    def slope(self, F: Array, Y: Array) -> Array:
        return self.predictions(F) - Y

    def curvature(self, F: Array, Y: Array) -> Array:
        return self.predictions(F)

    def step_curvature(self, F: Array, Y: Array, expected: Array) -> Array:
        """The mean of exp between F and the logarithm of the expected mean."""
        means = self.predictions(F) + np.finfo(float).tiny
        change = np.log(np.maximum(Y + expected, means / 20)) - np.log(means)
        return means * exprel(np.minimum(change, _LARGEST_LOG))

    def errors(self, F: Array, Y: Array) -> Array:
        return 2 * self.value(F, Y)

    def predictions(self, F: Array) -> Array:
        return np.exp(np.minimum(F, _LARGEST_LOG, dtype=float))

    def link_slope(self, F: Array) -> Array:
        return self.predictions(F)

    def noise_scale(self, F: Array) -> Array:
        return self.predictions(np.maximum(F / 2, -_LARGEST_LOG))

    def check_targets(self, data: Dataset) -> None:
        if (least := min(data.targets(rows).min() for rows in blocks(data.Y))) < 0:
            raise ValueError(
                f"The Poisson loss takes counts or rates, but y has a negative value: {least:g}."
            )
        if not data.moments.mean.all():
            where = f" in output {data.moments.mean.argmin()}" if data.n_outputs > 1 else ""
            raise ValueError(f"The Poisson loss needs a count above zero, but y is all zero{where}.")

    def constant(self, data: Dataset) -> Array:
        return np.log(2 * self.penalty_unit(data))

    def penalty_unit(self, data: Dataset) -> Array:
        # A sample of rare counts may hold none.
        return np.where(data.moments.mean > 0, data.moments.mean, 1e-12) / 2

    def pseudo_targets(self, data: Dataset, F: Array | None = None) -> Array:
        """Logarithms of the counts, after adding half of a small one for the sake of the zeros."""
        Y = data.targets()
        small = quantiles(Y, data.row_weights()[:, None] * (Y > 0), 0.1)
        return np.log(Y + np.where(small > 0, small, 1.0) / 2)
