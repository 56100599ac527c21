"""Least squares over the span of M centres, in an orthonormal basis of that span."""

import dataclasses
from functools import cached_property

import numpy as np

from wellposed.data.dataset import Dataset, Moments
from wellposed.data.rows import Array, Mapped, Rows
from wellposed.engines.base import Basis, KernelMatrix, LinearMap, Precision, Pullback
from wellposed.problems.base import Batches, Eigensystem
from wellposed.problems.batches import NystromBatches
from wellposed.problems.learning import LearningProblem
from wellposed.problems.model import Model

_PROBE_ROWS = 512


class NystromProblem(LearningProblem):
    """The primal form, with G the weighted covariance of the features T⁻ᵀ k(Z, x).

    Centring the features takes the intercept out of the system.
    """

    dual = False
    # The features' mean, if a factorization has found it, which spares a pass.
    _direct_mean: Array | None = None
    # The mean residual that the rounding of `kernel_mean` leaves, once a true residual has shown it.
    _intercept_error: Array | float = 0.0

    @cached_property
    def basis(self) -> Basis:
        return self.engine.basis(self.kernel, self.centers)

    @cached_property
    def scaled(self) -> Dataset:
        """The data as the solver sees it. Its weights have a mean of 1."""
        # No closure holds `self`, so that the factors are freed as soon as the problem is.
        data, offset, scale = self.data, self.offset, self.scale
        mean_weight = data.moments.total_weight / data.n_rows
        weights = (
            None if data.weights is None else Mapped(lambda w: w.astype(float) / mean_weight, data.weights)
        )
        scaled = Dataset(data.X, Mapped(lambda Y: (Y - offset) / scale, data.Y), weights)
        # They are known without another pass over the targets.
        _, mean, variance = data.moments
        vars(scaled)["moments"] = Moments(float(data.n_rows), (mean - offset) / scale, variance / scale**2)
        return scaled

    @property
    def rhs(self) -> Array:
        return self._first_pass[0]

    @property
    def kernel_mean(self) -> Array:
        """The weighted mean of K's rows, or zeros without an intercept."""
        return self._first_pass[1]

    @cached_property
    def _first_pass(self) -> tuple[Array, Array]:
        sums = self.matrix.adjoint(_ones_and_targets(self.scaled)) / self.data.n_rows
        return self.basis.whiten(sums[:, 1:]), sums[:, 0] * self.fit_intercept

    def rounding(self, largest: Array) -> Array:
        """Barely distinct centres have large coefficients, which cancel."""
        pivots = self.basis.pivots
        return super().rounding(largest) * np.sqrt(pivots.max() / pivots.min())

    def apply(self, V: Array) -> Array:
        return self.centered(self._pull_back(self.matrix, V), self.data.n_rows)

    def regularized(self, V: Array) -> Array:
        return self.apply(V) + self.penalty * self.basis.metric(V)

    def residual(self, x: Array) -> Array:
        sums = self._pull_back(self.best_matrix, x, self.scaled.Y)
        if self.fit_intercept:
            self._intercept_error = sums.total / self.data.n_rows
        return -self.centered(sums, self.data.n_rows) - self.penalty * self.basis.metric(x)

    def _pull_back(self, matrix: KernelMatrix, x: Array, targets: Rows | None = None) -> Pullback:
        C = self.basis.coefficients(x)
        return matrix.normal(C, self._intercept(C), self.scaled.weights, targets)

    def _intercept(self, C: Array) -> Array:
        return -np.einsum("i,ij->j", self.kernel_mean, C)

    def centered(self, sums: Pullback, count: float) -> Array:
        # The total is zero but for rounding, which the preconditioner would magnify.
        return self.basis.whiten(sums.adjoint - np.outer(self.kernel_mean, sums.total)) / count

    def solve_directly(self) -> Array:
        covariance = self.basis.covariance(self.scaled, np.float64, centered=self.fit_intercept)
        self._direct_mean = covariance.mean
        return covariance.matrix.solve(self.penalty, covariance.cross)

    def raise_negligible_penalty(self) -> None:
        # Only the features of barely distinct centres carry rounding error worth fitting.
        basis = self.basis
        if len(basis.kept) < self.centers.shape[0] or np.any(
            basis.pivots < 1e-10 * self.kernel.diagonal(basis.centers)
        ):
            super().raise_negligible_penalty()

    def eigensystem(self) -> Eigensystem:
        covariance = self.basis.covariance(self.scaled, np.float64, centered=self.fit_intercept)
        self._direct_mean = covariance.mean
        return Eigensystem.of(covariance.matrix.dense(), covariance.cross)

    def batches(self) -> Batches:
        return NystromBatches(self)

    def preconditioner(self, rows: int) -> LinearMap:
        """FALKON's, with the covariance estimated from some rows as well as from the centres."""
        n, size = self.data.n_rows, len(self.basis.kept)
        sample = self.scaled.sample(max(rows, 1), self.rng(1))
        # The centres are as good as rows until the rows are nearly all there.
        share = size / (size + rows) * max(0.0, 1 - rows / n)
        covariance = self.basis.covariance(
            dataclasses.replace(sample, Y=np.zeros((sample.n_rows, 1))),
            self.precision,
            centered=self.fit_intercept,
            center_share=share,
        )
        return covariance.matrix.inverse(self.typical_penalty)

    def model(self, x: Array) -> Model:
        C = self.basis.coefficients(x)
        mean = self._direct_mean
        shift = self._intercept(C) - self._intercept_error if mean is None else -mean @ x
        coefficients = np.zeros((self.centers.shape[0], x.shape[1]))
        coefficients[self.basis.kept] = C * self.scale
        return Model(self.kernel, self.centers, coefficients, self.offset + shift * self.scale)

    def coordinates(self, model: Model) -> Array:
        """The model's projection on the span of the centres, which its values there decide."""
        values = self.engine.matrix(self.kernel, self.basis.centers, model.centers)
        return self.basis.whiten(values.product(model.coefficients / self.scale))

    def _new_matrix(self, precision: Precision, cache_bytes: int) -> KernelMatrix:
        return self.engine.matrix(
            self.kernel, self.data.X, self.basis.centers, precision, cache_bytes=cache_bytes
        )

    def _float32_resolves(self) -> bool:
        # Inverse iteration finds the unit functions whose coefficients cancel the most.
        x = self.rng(2).standard_normal((len(self.basis.kept), 1))
        x = self.basis.whiten(self.basis.coefficients(x))
        C = self.basis.coefficients(x / np.linalg.norm(x))
        rough, exact = self._both_products(self._probe(_PROBE_ROWS, 3).X, self.basis.centers, C)
        return bool(np.mean((rough - exact) ** 2) < 0.1 * (self.resolution + np.median(exact**2)))

    def _probe(self, rows: int, purpose: int) -> Dataset:
        return self.scaled.sample(rows, self.rng(purpose)).in_memory()

    def rounding_excess(self, x: Array, precondition: LinearMap) -> Array:
        if self.precision is np.float64:
            return super().rounding_excess(x, precondition)
        C = self.basis.coefficients(x)
        rows = int(np.clip(self.data.n_rows // 32, _PROBE_ROWS, 8 * _PROBE_ROWS))
        first, second = (self._gradient_error(self._probe(rows, purpose), C) for purpose in (4, 5))
        # What two samples share stays over all rows. The rest averages out.
        shared = np.einsum("ij,ij->j", first, precondition(second))
        differing = np.einsum("ij,ij->j", first - second, precondition(first - second)) / 2
        return abs(shared) + differing * rows / self.data.n_rows

    def _gradient_error(self, probe: Dataset, C: Array) -> Array:
        """What float32 adds to the gradient over a few rows, taking the steps that the solver took."""
        rough, exact = (
            self.engine.matrix(self.kernel, probe.X, self.basis.centers, p) for p in (np.float32, np.float64)
        )
        shift, weights = self._intercept(C), probe.row_weights() / probe.moments.total_weight * probe.n_rows
        seen, true = rough.normal(C, shift, weights), exact.normal(C, shift, weights, probe.Y)
        weighted = weights[:, None] * probe.targets()
        adjoint = seen.adjoint - rough.adjoint(weighted) - true.adjoint
        total = seen.total - weighted.sum(axis=0) - true.total
        return self.centered(Pullback(adjoint, total, true.loss), probe.n_rows)


def _ones_and_targets(data: Dataset) -> Rows:
    rows = Mapped(lambda Y: np.hstack([np.ones((len(Y), 1)), Y]), data.Y)
    return rows if data.weights is None else Mapped(lambda U, w: U * w[:, None], rows, data.weights)
