"""Huber's loss."""

from dataclasses import dataclass

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.losses.robust import MOST_AGREEMENT, RobustLoss, target_quantiles


@dataclass(eq=False, repr=False)
class Huber(RobustLoss):
    """r² for a residual r = y − f within δ of zero, and 2 δ |r| − δ² beyond.

    The penalty means what it does for the squared loss, and does not change with the units of y.

    Parameters
    ----------
    threshold : "auto", float or array of shape (n_outputs,), default="auto"
        δ, in the units of y. "auto" is 1.345 robust standard deviations of a pilot fit's residuals, which
        keeps 95% of the efficiency of least squares under normal noise.
    """

    threshold: str | float | Array = "auto"

    error_name = "Huber loss"
    width_name = "threshold"
    auto_width = 1.345

    def value(self, F: Array, Y: Array) -> Array:
        inner = np.minimum(sizes := abs(F - Y), self.width)
        return inner * (2 * sizes - inner)

    def slope(self, F: Array, Y: Array) -> Array:
        return 2 * np.clip(F - Y, -self.width, self.width)

    def curvature(self, F: Array, Y: Array) -> Array:
        return 2.0 * (abs(F - Y) <= self.width)

    def step_curvature(self, F: Array, Y: Array, expected: Array) -> Array:
        sizes = np.maximum(abs(F - Y), self.width)
        agreement = np.clip(expected * np.sign(F - Y) / (2 * self.width), -1, MOST_AGREEMENT)
        return 2 * np.where(sizes > self.width, (1 - agreement) * self.width / sizes, 1.0)

    def constant(self, data: Dataset) -> Array:
        """The median, which is near the best constant."""
        return target_quantiles(data, 0.5)
