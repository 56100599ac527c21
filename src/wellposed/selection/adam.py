"""Arrays that are learned by Adam (Kingma and Ba, 2015), under a prior."""

from typing import Any

import numpy as np

from wellposed.data.rows import Array

# How fast the means of the gradient and of its square forget. A descent has only a hundred steps or so.
_MEAN_RATE, _SQUARE_RATE = 0.25, 0.05
# A gradient that is far below this, in nats, moves nothing.
_NEGLIGIBLE = 1e-3


class Variable:
    """An array v that starts at zero, and takes steps of about `rate`.

    Its prior costs `precision` · √(1 + v²): Gaussian near zero, but with tails that let a few entries go far.
    """

    def __init__(self, shape: Any, rate: float | Array, precision: float = 0.0) -> None:
        self.value, self._mean, self._square = (np.zeros(shape) for _ in range(3))
        self.rate, self.precision, self._steps = rate, precision, 0

    def step(self, gradient: Any, cooling: float, prior_share: float = 0.0) -> None:
        """`prior_share` is the share of all the rows that the gradient is from."""
        gradient = gradient + prior_share * self.precision * self.value / np.hypot(1, self.value)
        self._steps += 1
        self._mean += _MEAN_RATE * (gradient - self._mean)
        self._square += _SQUARE_RATE * (gradient**2 - self._square)
        spread = np.sqrt(self._square / (1 - (1 - _SQUARE_RATE) ** self._steps)) + _NEGLIGIBLE
        self.value -= self.rate * cooling / (1 - (1 - _MEAN_RATE) ** self._steps) * self._mean / spread


Gradients = dict[Variable, Any]
