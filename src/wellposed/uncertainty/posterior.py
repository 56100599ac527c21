"""The Gaussian process whose mean is the fitted function, and its variance.

With prior covariance k and noise of variance λ Σw / wᵢ at row i, the posterior mean is the ridge solution.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import linalg

from wellposed.alerts import warn
from wellposed.data.dataset import Dataset
from wellposed.data.functionals import Functionals, are_functionals
from wellposed.data.rows import Array, Points, Rows, blocks, densify, slices
from wellposed.engines.base import Engine, LinearMap
from wellposed.engines.neighborhoods import has_neighborhoods, tree_width
from wellposed.kernels import Kernel
from wellposed.memory import NotEnoughMemory, format_size
from wellposed.problems.features import FeatureMap
from wellposed.uncertainty.local import LocalProcess

# Up to here the covariance of the features is cheap to estimate, and small enough to store.
_FEW_CENTERS = 256
MOST_LINEAR_FEATURES = 2048
_FUNCTIONAL_FEATURES = 1024
_COVARIANCE_ROWS = 2048
_BLOCK_ENTRIES = 2**23
_ENTRY_BYTES = 48  # A block of K and its working copies.
# An exact fit to more rows than this takes its variances from each point's surroundings. With many features
# those are upper bounds, which calibration corrects, so without it the dense factor serves for longer.
MOST_DENSE_ROWS = 8192
_MOST_WIDE_ROWS, _MOST_WIDE_PLAIN_ROWS = 16_384, 50_000
_FAR_POWER = 3  # Of v(x) / k(x, x). It leaves the variance among the rows as it was calibrated.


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
    is_local: bool = False  # Whether v(x) comes from the rows around x, with no dense factor.
    # For each output, the least variance far from the data. A kernel that was tuned to the detail of dense
    # rows may leave out their broad relief, which is unknown in a gap.
    far_variance: Array | None = None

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
        elif are_functionals(data.X) or centers.shape[0] <= max(_FEW_CENTERS, data.n_features * spans):
            # Values at the centres cannot stand in for functionals. Fewer features overstate the variance.
            some = slice(
                None, None, 1 + (centers.shape[0] - 1) // _FUNCTIONAL_FEATURES * are_functionals(data.X)
            )
            features = FeatureMap(kernel, centers[some], engine)
            sample = data.sample(
                max(_COVARIANCE_ROWS, 8 * features.centers.shape[0]), np.random.default_rng(0)
            )
            inputs = Dataset.unlabeled(sample.X, sample.weights)
            values, vectors = linalg.eigh(features.moments(inputs, np.float64, centered=False).matrix.dense())
            posterior.spectrum = values.clip(np.finfo(float).tiny)
            posterior.directions = np.zeros((centers.shape[0], len(values)))
            posterior.directions[some] = features.coefficients(vectors)
        return posterior


def suits_local_variances(kernel: Kernel, X: Rows, n_rows: int, *, calibrated: bool) -> bool:
    """Whether an exact fit to this many rows is too large for a dense factor, and can do without."""
    if n_rows <= MOST_DENSE_ROWS or not has_neighborhoods(kernel, X):
        return False
    return bool(tree_width(kernel, X)) or n_rows > (_MOST_WIDE_ROWS if calibrated else _MOST_WIDE_PLAIN_ROWS)


class Variance:
    """v(x) for each output. Unless it is local, it holds a factor as large as the centres' kernel matrix."""

    def __init__(self, posterior: Posterior, kernel: Kernel, centers: Points) -> None:
        self.posterior, self.kernel, self.centers = posterior, kernel, centers
        self.penalty = posterior.penalty
        self._factorized: tuple[object, LinearMap] | None = None
        self._local: LocalProcess | None = None

    def is_local(self, engine: Engine, X: Rows | None = None) -> bool:
        """Local variances also stand in when the dense factor fits on neither the card nor the host.

        They are for points, so rows X that are functionals always need the dense factor.
        """
        if are_functionals(X):
            return False
        if self.posterior.is_local or self.posterior.spectrum is not None:
            return self.posterior.is_local
        fits = self._factorized is not None or any(map(self._factor_fits, (engine, engine.host)))
        return not fits and has_neighborhoods(self.kernel, self.centers)

    def local(self, engine: Engine) -> LocalProcess:
        if self._local is None:
            self._local = LocalProcess(self.kernel, self.centers, self.posterior.shares, engine.host)
        return self._local

    def std(self, X: Rows, engine: Engine) -> Array:
        posterior, v = self.posterior, self(X, engine)
        variance = posterior.signal * v + self.noise(X)
        if posterior.far_variance is not None and not isinstance(X, Functionals):
            prior = np.concatenate([self.kernel.diagonal(X[rows]) for rows in blocks(X)])[:, None]
            missing = (posterior.far_variance - posterior.signal * prior - posterior.noise).clip(0)
            variance += missing * (v / prior.clip(np.finfo(float).tiny)).clip(0, 1) ** _FAR_POWER
        return np.sqrt(variance)

    def noise(self, X: Rows) -> Array:
        """Its variance, for rows × outputs. A functional other than a value has only the uncertainty of f."""
        return self.posterior.noise * (
            X.are_values[:, None] if isinstance(X, Functionals) else np.ones((1, 1))
        )

    def __call__(self, X: Rows, engine: Engine) -> Array:
        if self.is_local(engine, X):
            return self._from_surroundings(X, engine)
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

    def dense_covariance(self, X: Points, penalty: float, engine: Engine) -> Array:
        """That of f at the rows, whose diagonal is v(x)."""
        C, spectrum = engine.matrix(self.kernel, X, X).dense(), self.posterior.spectrum
        across = engine.matrix(self.kernel, X, self.centers)
        for rows in slices(len(C), 1 + _BLOCK_ENTRIES // max(across.shape)):
            K = engine.matrix(self.kernel, X[rows], self.centers).dense()
            if spectrum is None:
                solved = self._roots[:, None] * self._factor(penalty, engine, "inverse")((K * self._roots).T)
            else:
                directions = np.asarray(self.posterior.directions)
                solved = directions @ (K @ directions * (spectrum / (spectrum + penalty))).T
            C[:, rows] -= across.product(solved)
        return C

    def _from_surroundings(self, X: Rows, engine: Engine) -> Array:
        variance, posterior = np.empty((X.shape[0], len(self.penalty))), self.posterior
        floors = posterior.noise / np.maximum(posterior.signal, np.finfo(float).tiny)
        for penalty in np.unique(self.penalty):
            outputs = self.penalty == penalty
            for rows in blocks(X):
                local = self.local(engine).variances(densify(X[rows]), float(penalty), floors[outputs].min())
                variance[rows, outputs] = local.variances[:, None]
        is_corrected = posterior.is_local and posterior.noise.any()
        if not (is_corrected or tree_width(self.kernel, self.centers) or local.has_settled(floors.min())):
            warn(
                f"With {len(self.centers):,} centres in this many features, the standard deviations are "
                "upper bounds. Fit with calibrate_std=True to scale them to the errors.",
                UserWarning,
            )
        return variance

    def _explained(self, penalty: float, engine: Engine) -> Callable[[Array], Array]:
        """From rows of kernel values to the part of the prior variance that the data removes."""
        spectrum, directions = self.posterior.spectrum, self.posterior.directions
        if spectrum is not None:
            return lambda K: (K @ directions) ** 2 @ (spectrum / (spectrum + penalty))
        form = self._factor(penalty, engine, "inverse_form")
        return lambda K: form((K if self.posterior.shares is None else K * self._roots).T)

    @cached_property
    def _roots(self) -> Array:
        """The square roots of the centres' weights, whose mean is 1."""
        shares, size = self.posterior.shares, self.centers.shape[0]
        return np.ones(size) if shares is None else np.sqrt(size * shares)

    def _factor_fits(self, engine: Engine) -> bool:
        needed = 8 * self.centers.shape[0] ** 2
        return needed <= 2**20 or engine.holds(needed)

    def _factor(self, penalty: float, engine: Engine, use: Literal["inverse", "inverse_form"]) -> LinearMap:
        """That method's result for the centres' weighted kernel matrix. The latest is kept."""
        key, size = (penalty, type(engine), use), self.centers.shape[0]
        if self._factorized is None or self._factorized[0] != key:
            had_room, self._factorized = self._factorized is not None, None
            if not (had_room or self._factor_fits(engine)):
                raise NotEnoughMemory(
                    f"The standard deviation needs {format_size(8 * size**2)} of {engine.memory_name} for "
                    f"{size:,} centres, but {format_size(engine.memory)} is available. Use fewer centres."
                )
            gram, _ = engine.gram(self.kernel, self.centers, self._roots**2)
            self._factorized = key, getattr(gram, use)(size * penalty)
        return self._factorized[1]
