"""An equation in the functionals of f, and its linearization."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wellposed.data.functionals import Functionals
from wellposed.data.rows import Array

# The step of a central difference, as a share of the argument's size: about the cube root of ε.
_DIFFERENCE = 6e-6


class Equation:
    """residual(L₁ f, L₂ f, …) = 0 in each row of the functionals L₁, L₂, …, which have equally many rows.

    `residual` gets a vector for each of them, and returns a vector. Its row i may depend only on their
    rows i. It is differentiated numerically.
    """

    def __init__(self, residual: Callable[..., Any], *functionals: Functionals) -> None:
        if not (callable(residual) and functionals and all(isinstance(L, Functionals) for L in functionals)):
            raise TypeError("An Equation takes a function, and then the functionals that give its arguments.")
        if len({L.shape for L in functionals}) > 1:
            raise ValueError(
                f"An Equation's functionals must have one shape, not {[L.shape for L in functionals]}."
            )
        self.residual, self.functionals = residual, functionals

    def __call__(self, arguments: Array) -> Array:
        """The residuals, for arguments with an axis for the functionals and one for the rows."""
        with np.errstate(all="ignore"):
            residuals = np.asarray(self.residual(*arguments.copy()), dtype=float)
        if residuals.shape != arguments.shape[1:]:
            raise ValueError(
                f"An Equation's function returned shape {residuals.shape}, not {arguments.shape[1:]}."
            )
        return residuals

    def slopes(self, arguments: Array) -> Array:
        """The residuals' derivative in each argument, by central differences."""
        slopes, here = np.empty(arguments.shape), self(arguments)
        for k, own in enumerate(arguments):
            step = np.zeros(arguments.shape)
            step[k] = _DIFFERENCE * (abs(own) + (abs(own).mean() or 1.0))
            # Beside a large known term, a step may be lost in rounding. It grows until it shows.
            for growth in 100.0 ** np.arange(10):
                ahead = self(arguments + growth * step)
                if not abs(ahead - here).max() < 1e-11 * abs(here).max():
                    break
            with np.errstate(invalid="ignore"):
                slopes[k] = (ahead - self(arguments - growth * step)) / (2 * growth * step[k])
        return slopes
