"""Least squares with every row as a centre."""

from functools import cached_property
from typing import Self

import numpy as np

from wellposed.data.columns import squares
from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.engines.base import Allowance, KernelMatrix, LinearMap, Precision, Symmetric, weigh_gram
from wellposed.problems.base import Eigensystem
from wellposed.problems.features import FeatureMap
from wellposed.problems.learning import LearningProblem
from wellposed.problems.model import Model

_PROBE_ROWS = 256
_HELD_ENTRIES = 2**23
_FLOAT64_ERROR = 1e-14  # In a product with G, and in the sums of a recurrence, as a share of its norm.


class ExactProblem(LearningProblem):
    """The dual form, with G = P S K S P.

    S holds the square roots of the rows' shares of the weight. P projects out the constant function if
    there is an intercept. The data must be in memory, with no row of zero weight.
    """

    dual = True

    @cached_property
    def roots(self) -> Array:
        return np.sqrt(self.data.row_weights() / self.data.moments.total_weight)[:, None]

    @cached_property
    def small_matrix(self) -> Array | None:
        """K whole, if it is so small that a batch of it costs less than a call to the engine."""
        if self.data.n_rows**2 > min(_HELD_ENTRIES, self.engine.host.memory // 32):
            return None
        return self._new_matrix(self.precision, 0).dense().astype(float, copy=False)

    @cached_property
    def rhs(self) -> Array:
        return self.roots * (self.data.targets() - self.offset) / self.scale

    @cached_property
    def kernel_mean(self) -> Array:
        """The weighted mean of K's rows, or zeros without an intercept."""
        if not self.fit_intercept:
            return np.zeros(self.data.n_rows)
        return self.best_matrix.product(self.data.n_rows * self.roots**2)[:, 0] / self.data.n_rows

    def project(self, V: Array) -> Array:
        return V - self.roots * np.einsum("i,ij->j", self.roots[:, 0], V) if self.fit_intercept else V

    def apply(self, V: Array) -> Array:
        return self._apply(self.matrix, V)

    def residual(self, x: Array) -> Array:
        return self.rhs - self._apply(self.best_matrix, x) - self.penalty * x

    def _apply(self, matrix: KernelMatrix, V: Array) -> Array:
        C = self.roots * self.project(V)
        is_best = not (self.refines and matrix is self.matrix)
        if not (self.fit_intercept and is_best and self._is_large and "kernel_mean" not in vars(self)):
            return self.project(self.roots * matrix.product(C))
        # One more column costs far less than the product that `kernel_mean` would take.
        F = matrix.product(np.hstack([C, self.data.n_rows * self.roots**2]))
        vars(self)["kernel_mean"] = F[:, -1] / self.data.n_rows
        return self.project(self.roots * F[:, :-1])

    @property
    def _is_large(self) -> bool:
        return self.data.n_rows**2 > _HELD_ENTRIES

    def _system(self) -> tuple[Symmetric, Array]:
        # The constant keeps its eigenvalue, so that rounding error is judged beside K before centring.
        G, mean = self.engine.gram(
            self.kernel, self.centers, self.roots[:, 0] ** 2, centered=self.fit_intercept
        )
        vars(self).setdefault("kernel_mean", mean)  # Caching it spares a pass.
        return G, self.rhs

    @property
    def least_eigenvalue_bound(self) -> float:
        """Coefficients grow with the step, and must still cancel to some digits."""
        return 1e-6 * self.mean_diagonal

    def eigensystem(self, least: float = 0.0) -> Eigensystem:
        G = self._new_matrix(np.float64, 0).dense()
        mean = weigh_gram(G, self.roots[:, 0] ** 2, centered=self.fit_intercept, keep_constant=False)
        vars(self).setdefault("kernel_mean", mean)
        return Eigensystem.of(G, self.rhs, least)

    def preconditioned(self, rows: int, *, head_start: bool = False) -> tuple[Self, LinearMap]:
        """The inverse of a Nyström approximation of G, by Woodbury's identity. It stores nothing n × rows."""
        landmarks = self.data.sample(max(rows, 1), self.rng("preconditioner")).X[:]
        features = FeatureMap(self.kernel, landmarks, self.engine, exact=False)
        # The captured part of the spectrum is moved in among the part that the landmarks miss.
        probe = self._probe()
        left = self.kernel.diagonal(probe.X) - np.sum(features.transform(probe.X) ** 2, axis=1)
        missed = max(0.0, np.average(left, weights=probe.row_weights()))
        level = self.typical_penalty + missed / self.data.n_rows + 1e-11 * (self.mean_diagonal or 1.0)
        inputs = Dataset.unlabeled(self.data.X, self.data.weights)
        covariance = features.moments(inputs, np.float64, centered=self.fit_intercept, allowance=level / 10)
        inverse = covariance.matrix.inverse(level)
        basis, matrix = features.basis, features.matrix(self.data.X, cache_bytes=self.cache_bytes // 2)

        def precondition(R: Array) -> Array:
            R = self.project(R)
            C = basis.coefficients(inverse(basis.whiten(matrix.adjoint(self.roots * R))))
            return (R - self.project(self.roots * matrix.product(C))) / level

        return self, precondition

    @property
    def row_noise(self) -> Array:
        """The diagonal of N = λ S⁻², for which S K S + λ is S (K + N) S."""
        return self.typical_penalty / self.roots[:, 0] ** 2

    def preconditioner_from(self, inverse: LinearMap) -> LinearMap:
        """An approximation of (G + λ)⁻¹, from one of (K + N)⁻¹."""
        roots = self.roots
        constant = inverse(np.ones_like(roots)) if self.fit_intercept else roots

        def precondition(R: Array) -> Array:
            C = inverse(self.project(R) / roots)
            if self.fit_intercept:  # The intercept takes the part that keeps the coefficients' sum at zero.
                C -= constant * (C.sum(axis=0) / constant.sum())
            return C / roots

        return precondition

    def model(self, x: Array) -> Model:
        coefficients = self.roots * self.project(x) * self.scale
        return Model(self.kernel, self.centers, coefficients, self.offset - self.kernel_mean @ coefficients)

    def coordinates(self, model: Model) -> Array | None:
        coefficients = model.coefficients_on(self.centers)
        return None if coefficients is None else coefficients / (self.roots * self.scale)

    def _new_matrix(self, precision: Precision, cache_bytes: int) -> KernelMatrix:
        K = self.engine.matrix(self.kernel, self.centers, self.centers, precision, cache_bytes=cache_bytes)
        return K.relaxed(self._allowance_in_kernel)

    @property
    def _allowance_in_kernel(self) -> Allowance:
        """S K S + λ is S (K + λ S⁻²) S, so the heaviest row has the least ridge."""
        return Allowance(self.allowance, self.penalty.min() / self.roots.max() ** 2)

    def product_seconds(self, precision: Precision) -> float:
        Z, n_outputs = self.centers, self.data.n_outputs
        return self.engine.product_seconds(self.kernel, Z, Z, n_outputs, precision, self._allowance_in_kernel)

    def in_fastest_precision(self, ignored: float = 0.0) -> Self:
        """Fast sums that use the allowance may be as fast in float64, and then need no refinement."""
        if self.policy.insists_on_float32 or self.product_seconds(np.float32) < self.product_seconds(
            np.float64
        ):
            return super().in_fastest_precision(ignored)
        return self

    def _probe(self) -> Dataset:
        return self.data.sample(_PROBE_ROWS, self.rng("probe")).in_memory()

    def _product_error(self, x: Array) -> Array:
        """The squared norm of what float32 adds to G x."""
        rough, exact = self._both_products(self._probe().X, self.centers, self.roots * self.project(x))
        return np.mean((rough - exact) ** 2, axis=0)

    def float32_resolves(self, eigenvalue: float) -> bool:
        x = self.rng("direction").standard_normal((self.data.n_rows, 1))
        return bool(np.sqrt(self._product_error(x / np.linalg.norm(x))[0]) < 0.02 * eigenvalue)

    def rounding_excess(self, x: Array, precondition: LinearMap) -> Array:
        if self.precision is np.float32:
            return self._product_error(x)
        # G's norm is at most its trace. On a small problem the true residual costs little.
        bound = (_FLOAT64_ERROR * self.mean_diagonal) ** 2 * squares(x)
        return bound if self._is_large else super().rounding_excess(x, precondition)
