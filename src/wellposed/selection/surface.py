"""A criterion of fit as a smooth function of a kernel's free parameters and the ridge."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.kernels import Constant, Kernel
from wellposed.kernels.free import Freedom, FreeParameters

# Where amplitudes are learned, this share of k(x, x) is added to the ridge. Otherwise they could grow
# until the least ridge was lost in rounding.
_RIDGE_FLOOR = 1e-8


class Candidate(NamedTuple):
    kernel: Any
    ridge: float  # The penalty times the number of rows, which changes little as rows are added.
    freedom: Freedom = "common"

    def __str__(self) -> str:
        terms = [leaf for leaf in self.kernel.leaves if not isinstance(leaf, Constant)]
        return ", ".join(type(term).__name__ for term in terms) + " with a length per feature" * (
            self.freedom == "each"
        )


def typical_value(kernel: Kernel, rows: Dataset) -> float:
    """The median of k(x, x) over a few of the rows."""
    return float(np.median(kernel.diagonal(rows.X[:: 1 + rows.n_rows // 32])))


class Surface:
    """A criterion as a function of θ, which is zero at the start.

    θ holds the logarithm of a factor on the ridge, and then the kernel's `FreeParameters`.
    """

    def __init__(
        self, start: Candidate, sample: Dataset, ridges: tuple[float, float], request: Kernel | None = None
    ) -> None:
        self.start, self.sample = start, sample
        self.parameters = FreeParameters(start.kernel, request, start.freedom, sample.n_features)
        self.kinds = np.array(["ridge", *self.parameters.kinds])
        self.size, self.ridge = len(self.kinds), float(np.clip(start.ridge, *ridges))
        widths = self.by_kind(ridge=0, amplitude=14, common=5, each=7)
        self.bounds = np.array([-widths, widths])
        self.bounds[:, 0] = np.log(np.array(ridges) / self.ridge)
        self._noise = 1 / sample.row_weights().clip(1e-6)
        self._floor = _RIDGE_FLOOR if "amplitude" in self.kinds and ridges[0] < ridges[1] else 0.0
        self._intercept = typical_value(start.kernel, sample)  # The intercept's prior variance.

    def by_kind(self, **values: float) -> Array:
        """A vector like θ, with one value for each kind of entry."""
        return np.select([self.kinds == kind for kind in values], list(map(float, values.values())))

    def candidate(self, theta: Array) -> Candidate:
        kernel = self.parameters.kernel(theta[1:])
        floor = self._floor and self._floor * typical_value(kernel, self.sample)
        return self.start._replace(kernel=kernel, ridge=float(self.ridge * np.exp(theta[0]) + floor))

    def at(
        self, theta: Array, rows: Array | None, criterion: Callable[[Array], tuple[float, Array]]
    ) -> tuple[float, Array]:
        """The criterion on some rows, or on all, and its gradient in θ."""
        X, noise = (self.sample.X, self._noise) if rows is None else (self.sample.X[rows], self._noise[rows])
        noise = self.ridge * np.exp(theta[0]) * noise
        covariance, gradient = self.parameters.gram(theta[1:], X)
        diagonal = slice(None, None, len(noise) + 1)
        covariance.flat[diagonal] += noise + self._floor * covariance.diagonal()
        covariance += self._intercept
        value, derivative = criterion(covariance)
        by_ridge = derivative.diagonal() @ noise
        derivative.flat[diagonal] *= 1 + self._floor
        return value, np.append(by_ridge, gradient(derivative))
