"""The Gaussian process whose mean is the fitted function, and its variance.

With prior covariance k and noise of variance λ Σw / wᵢ at row i, the posterior mean is the ridge solution.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import linalg

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points, Rows, slices
from wellposed.engines.base import Engine, LinearMap
from wellposed.kernels import Kernel
from wellposed.memory import NotEnoughMemory, format_size
from wellposed.problems.features import FeatureMap

# Up to here the covariance of the features is cheap to estimate, and small enough to store.
_FEW_CENTERS = 256
MOST_LINEAR_FEATURES = 2048
_COVARIANCE_ROWS = 2048
_BLOCK_ENTRIES = 2**23
_ENTRY_BYTES = 48  # A block of K and its working copies.


@dataclass(eq=False)
class Posterior:
    """All that the variance needs beside the model. Its variance is `signal` · v(x) + `noise`.

    With many centres, v(x) is that of a process observed at the centres alone, each with its share of the
    total weight. That is exact when every row is a centre. With few, the features' covariance is kept.
    """

    penalty: Array  # For each output.
    signal: Array
    noise: Array
    shares: Array | None = field(default=None, repr=False)  # None for equal ones.
    spectrum: Array | None = field(default=None, repr=False)
    directions: Array | None = field(default=None, repr=False)  # From kernel values to eigenfunctions.

    @classmethod
    def of(
        cls, kernel: Kernel, centers: Points | None, penalty: float | Array, data: Dataset, engine: Engine
    ) -> "Posterior":
        """The posterior with a signal of 1 and no noise. `centers` are points, or None for every row."""
        posterior = cls(np.full(data.n_outputs, penalty), np.ones(data.n_outputs), np.zeros(data.n_outputs))
        spans = kernel.is_linear and data.n_features <= MOST_LINEAR_FEATURES
        if centers is None:
            if data.weights is not None:
                weights = data.row_weights()
                posterior.shares = weights[weights > 0] / weights.sum()
        elif centers.shape[0] <= max(_FEW_CENTERS, data.n_features * spans):
            features = FeatureMap(kernel, centers, engine)
            sample = data.sample(max(_COVARIANCE_ROWS, 8 * centers.shape[0]), np.random.default_rng(0))
            inputs = Dataset.unlabeled(sample.X, sample.weights)
            values, vectors = linalg.eigh(features.moments(inputs, np.float64, centered=False).matrix.dense())
            posterior.spectrum = values.clip(np.finfo(float).tiny)
            posterior.directions = features.coefficients(vectors)
        return posterior


class Variance:
    """v(x) for each output. It holds a factorization as large as the centres' kernel matrix."""

    def __init__(self, posterior: Posterior, kernel: Kernel, centers: Points) -> None:
        self.posterior, self.kernel, self.centers = posterior, kernel, centers
        self.penalty = posterior.penalty
        self._factorized: tuple[object, LinearMap] | None = None

    def std(self, X: Rows, engine: Engine) -> Array:
        return np.sqrt(self.posterior.signal * self(X, engine) + self.posterior.noise)

    def __call__(self, X: Rows, engine: Engine) -> Array:
        variance, size = np.empty((X.shape[0], len(self.penalty))), self.centers.shape[0]
        engine.expect(size * max(size, X.shape[0]))
        entries = min(_BLOCK_ENTRIES, X.shape[0] * size)
        factor_bytes = 8 * size**2 if engine.host is engine else 0
        if not engine.host.holds(factor_bytes + _ENTRY_BYTES * entries):
            entries = (engine.host.memory - factor_bytes) // _ENTRY_BYTES
        for penalty in np.unique(self.penalty):
            explained = self._explained(float(penalty), engine)
            for rows in slices(X.shape[0], max(16, entries // size)):
                block = X[rows]
                left = self.kernel.diagonal(block) - explained(
                    engine.matrix(self.kernel, block, self.centers).dense()
                )
                variance[rows, self.penalty == penalty] = left.clip(0)[:, None]
        return variance

    def _explained(self, penalty: float, engine: Engine) -> Callable[[Array], Array]:
        """From rows of kernel values to the part of the prior variance that the data removes."""
        spectrum, directions, size = self.posterior.spectrum, self.posterior.directions, self.centers.shape[0]
        if spectrum is not None:
            return lambda K: (K @ directions) ** 2 @ (spectrum / (spectrum + penalty))
        shares = self.posterior.shares
        weights = np.ones(size) if shares is None else size * shares
        if self._factorized is None or self._factorized[0] != (penalty, type(engine)):
            self._factorized = None
            if 8 * size**2 > max(2**20, engine.memory):
                raise NotEnoughMemory(
                    f"The standard deviation needs {format_size(8 * size**2)} of {engine.memory_name} for "
                    f"{size:,} centres, but {format_size(engine.memory)} is available. Use fewer centres."
                )
            gram, _ = engine.gram(self.kernel, self.centers, weights)
            self._factorized = (penalty, type(engine)), gram.inverse_form(size * penalty)
        form = self._factorized[1]
        return lambda K: form((K if shares is None else K * np.sqrt(weights)).T)
