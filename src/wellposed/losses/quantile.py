"""The pinball loss, smoothed."""

from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.losses.robust import MOST_AGREEMENT, RobustLoss, target_quantiles


@dataclass(eq=False, repr=False)
class Quantile(RobustLoss):
    """(τ − ½) r + ½ √(r² + h²) for a residual r = y − f. As h → 0 it becomes the pinball loss.

    The loss has the units of y, so multiplying y by c calls for penalty / c. `QuantileRegressor` has the
    same loss, but its `alpha` weighs an L1 norm: the two agree where both penalties are zero.

    Parameters
    ----------
    quantile : float, default=0.5
        τ, the share of the targets that should lie below f.
    smoothing : "auto", float or array of shape (n_outputs,), default="auto"
        h, in the units of y. "auto" is 0.03 robust standard deviations of a pilot fit's residuals.
    """

    quantile: float = 0.5
    smoothing: str | float | Array = "auto"

    error_name = "Pinball loss"
    width_name = "smoothing"
    auto_width = 0.03  # A third of this takes a third more steps, on data like that of benchmarks/losses.py.

    def check(self) -> None:
        if not (isinstance(self.quantile, Real) and 0 < self.quantile < 1):
            raise ValueError(f"quantile must be a number between 0 and 1, not {self.quantile!r}.")
        super().check()

    def value(self, F: Array, Y: Array) -> Array:
        return (self.quantile - 0.5) * (Y - F) + self._rounded(F - Y) / 2

    def slope(self, F: Array, Y: Array) -> Array:
        return 0.5 - self.quantile + (F - Y) / self._rounded(F - Y) / 2

    def curvature(self, F: Array, Y: Array) -> Array:
        return (self.width / self._rounded(F - Y)) ** 3 / (2 * self.width)

    def step_curvature(self, F: Array, Y: Array, expected: Array) -> Array:
        rounded = self._rounded(F - Y)
        signs = np.clip(2 * (expected + self.quantile) - 1, -MOST_AGREEMENT, MOST_AGREEMENT)
        return (1 - signs * (F - Y) / rounded) / (2 * rounded)

    def errors(self, F: Array, Y: Array) -> Array:
        return (Y - F) * (self.quantile - (Y < F))

    def constant(self, data: Dataset) -> Array:
        return target_quantiles(data, self.quantile)

    def penalty_unit(self, data: Dataset) -> Array:
        """The mean curvature is the density of the noise at its quantile. The noise is taken to be normal."""
        normal, noise = NormalDist(), self.width / self.auto_width
        return np.full(data.n_outputs, normal.pdf(normal.inv_cdf(self.quantile)) / 2) / noise

    def _rounded(self, residuals: Array) -> Array:
        return np.hypot(residuals, self.width)
