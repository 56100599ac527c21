"""The squared loss."""

from dataclasses import dataclass

import numpy as np

from wellposed.data.rows import Array
from wellposed.losses.base import Loss


@dataclass(eq=False, repr=False)
class Squared(Loss):
    """(y − f)². With n rows, `Ridge`'s `alpha` is n · penalty."""

    quadratic = True
    error_name = "Mean squared error"

    def value(self, F: Array, Y: Array) -> Array:
        return (F - Y) ** 2

    def slope(self, F: Array, Y: Array) -> Array:
        return 2 * (F - Y)

    def curvature(self, F: Array, Y: Array) -> Array:
        return np.full_like(F, 2.0)
