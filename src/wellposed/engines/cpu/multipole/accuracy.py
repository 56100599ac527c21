"""How far fast sums may move an entry of K, as a share of the kernel's size."""

from typing import Any, NamedTuple

import numpy as np

from wellposed.engines.base import Allowance, Precision

# Solvers measure float32's error on a few rows, which are multiplied densely. Rounding errors average out
# over a row and ours need not, so ours must be far smaller for that measurement to cover them.
_LEAST_ERROR = {np.float32: 1e-9, np.float64: 2e-15}
# With smooth coefficients, errors add up where they would otherwise average out. So however large the ridge,
# they stay below this part of an allowance's share. `python -m benchmarks.fast_sums errors` checks it.
_MOST_ERROR = 3e-4


class Accuracy(NamedTuple):
    least: float
    most: float
    row: float  # The norm of the errors in a row.

    @classmethod
    def of(cls, precision: Precision, allowance: Allowance, kernel_size: float) -> "Accuracy":
        least, (share, ridge) = _LEAST_ERROR[precision], allowance
        return cls(least, max(least, _MOST_ERROR * share), share * ridge / kernel_size)

    def among(self, count: Any) -> Any:
        """The error allowed in each of `count` entries of a row."""
        return np.clip(self.row / np.sqrt(count), self.least, self.most)
