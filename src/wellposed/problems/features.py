"""The Nyström feature map, in which a kernel model over fixed centres is a linear one."""

import numpy as np

from wellposed.data.rows import Array, Points, Rows
from wellposed.engines.base import Engine, KernelMatrix, Precision
from wellposed.kernels import Kernel
from wellposed.problems.model import Model


class FeatureMap:
    """φ(x) = T⁻ᵀ k(Z, x), for centres Z with Tᵀ T = k(Z, Z).

    The features are orthonormal functions, so f = φ · x has the norm ‖f‖ = ‖x‖. A centre that others make
    redundant has no feature. `exact` and `kept` are those of `Engine.basis`.
    """

    def __init__(
        self,
        kernel: Kernel,
        centers: Points,
        engine: Engine,
        *,
        exact: bool = True,
        kept: Array | None = None,
    ) -> None:
        self.kernel, self.centers, self.engine = kernel, centers, engine
        self.basis = engine.basis(kernel, centers, exact=exact, kept=kept)
        self.size = len(self.basis.kept)
        self.moments = self.basis.covariance

    def matrix(self, X: Rows, precision: Precision = np.float64, cache_bytes: int = 0) -> KernelMatrix:
        """K for these rows and the centres that have a feature."""
        return self.engine.matrix(self.kernel, X, self.basis.centers, precision, cache_bytes=cache_bytes)

    def transform(self, X: Rows) -> Array:
        """The features, rows × size."""
        return self.basis.whiten(self.matrix(X).dense().T).T

    def coefficients(self, x: Array) -> Array:
        """From coordinates, size × outputs, to the coefficients of all the centres."""
        coefficients = np.zeros((self.centers.shape[0], x.shape[1]))
        coefficients[self.basis.kept] = self.basis.coefficients(x)
        return coefficients

    def model(self, x: Array, intercept: Array) -> Model:
        """The function φ · x + intercept."""
        return Model(self.kernel, self.centers, self.coefficients(x), intercept)

    def project(self, centers: Points, coefficients: Array) -> Array:
        """The coordinates nearest to Σ coefficientsⱼ k(·, centersⱼ), which agree with it at our centres."""
        values = self.engine.matrix(self.kernel, self.basis.centers, centers).product(coefficients)
        return self.basis.whiten(values)
