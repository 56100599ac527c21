"""Least squares over the span of M centres, in an orthonormal basis of that span."""

from functools import cached_property

import numpy as np

from wellposed.data.columns import dots, squares
from wellposed.data.dataset import Dataset, Moments
from wellposed.data.rows import Array, Mapped, Rows, blocks
from wellposed.engines.base import Basis, KernelMatrix, LinearMap, Precision, Pullback, Symmetric
from wellposed.problems.base import Batches, Eigensystem, Origin
from wellposed.problems.batches import NystromBatches
from wellposed.problems.learning import LearningProblem
from wellposed.problems.model import Model

_PROBE_ROWS, _MOST_PROBE_ROWS = 192, 4096
# The rounding error that a preconditioner may have, as a share of the penalty.
PRECONDITIONER_ALLOWANCE = 0.1
# With fewer centres a float32 preconditioner saves nothing, and a few steps may not reveal its error.
_FEW_CENTERS = 128
# A `kernel_mean` from float32 adds the square of its error to G. Past this, it is found again.
_MOST_INTERCEPT_ERROR = 1e-4


class NystromProblem(LearningProblem):
    """The primal form, with G the weighted covariance of the features T⁻ᵀ k(Z, x).

    Centring the features takes the intercept out of the system.
    """

    dual = False
    # The features' mean, if a factorization has found it, which spares a pass.
    _direct_mean: Array | None = None
    # The mean residual that the rounding of `kernel_mean` leaves, once a true residual has shown it.
    _intercept_error: Array | float = 0.0
    _mean_is_best = False

    @cached_property
    def basis(self) -> Basis:
        return self.engine.basis(self.kernel, self.centers)

    @property
    def layout(self) -> Array:
        return self.basis.kept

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

    @cached_property
    def kernel_mean(self) -> Array:
        """The weighted mean of K's rows, or zeros without an intercept."""
        return self._first_pass[1] if self.fit_intercept else np.zeros(len(self.basis.kept))

    @cached_property
    def _first_pass(self) -> tuple[Array, Array]:
        data = self.scaled
        U = Mapped(_and_ones, data.Y) if self.fit_intercept else data.Y
        weighted = U if data.weights is None else Mapped(lambda U, w: U * w[:, None], U, data.weights)
        sums = self.matrix.adjoint(weighted) / data.n_rows
        return self.basis.whiten(sums[:, : data.n_outputs]), sums[:, -1]

    def _move_origin(self, x: Array, intercept: Array) -> None:
        """Take the first pass from x. With a rough intercept, there is nothing large for it to round."""
        data, t = self.scaled, self.data.n_outputs
        C, targets = self.basis.coefficients(x), data.Y
        if self.fit_intercept:  # One more column, whose residual is 1, finds the kernel's mean.
            C, intercept, targets = (
                np.pad(C, ((0, 0), (0, 1))),
                np.append(intercept, 2),
                Mapped(_and_ones, targets),
            )
        sums = self.matrix.normal(C, intercept, data.weights, targets)
        if self.fit_intercept:
            self.kernel_mean = sums.adjoint[:, -1] / data.n_rows
        sums = Pullback(*(part[..., :t] for part in sums))
        pull = self.penalty * self.basis.metric(x)
        misfit = sums.loss / data.n_rows - self.fit_intercept * (sums.total / data.n_rows) ** 2
        residual = -self.centered(sums, data.n_rows) - pull
        self.origin = Origin(x, residual, misfit + dots(x, pull))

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
            if abs(self._intercept_error).max() > _MOST_INTERCEPT_ERROR and not self._mean_is_best:
                ones = self.best_matrix.normal(np.zeros((len(x), 1)), np.ones(1), self.scaled.weights)
                self.kernel_mean, self._mean_is_best = ones.adjoint[:, 0] / self.data.n_rows, True
                return self.residual(x)
        return -self.centered(sums, self.data.n_rows) - self.penalty * self.basis.metric(x)

    def _pull_back(self, matrix: KernelMatrix, x: Array, targets: Rows | None = None) -> Pullback:
        C = self.basis.coefficients(x)
        return matrix.normal(C, self._intercept(C), self.scaled.weights, targets)

    def _intercept(self, C: Array) -> Array:
        return -np.einsum("i,ij->j", self.kernel_mean, C)

    def centered(self, sums: Pullback, count: float) -> Array:
        # The total is zero but for rounding, which the preconditioner would magnify.
        return self.basis.whiten(sums.adjoint - np.outer(self.kernel_mean, sums.total)) / count

    def _system(self) -> tuple[Symmetric, Array]:
        allowance = self.direct_allowance * self.penalty.min()
        covariance = self.basis.covariance(
            self.scaled, np.float64, centered=self.fit_intercept, allowance=allowance
        )
        self._direct_mean = covariance.mean
        return covariance.matrix, covariance.cross

    def raise_negligible_penalty(self) -> None:
        # Only the features of barely distinct centres carry rounding error worth fitting.
        basis = self.basis
        if len(basis.kept) < self.centers.shape[0] or np.any(
            basis.pivots < 1e-10 * self.kernel.diagonal(basis.centers)
        ):
            super().raise_negligible_penalty()

    def eigensystem(self, least: float = 0.0) -> Eigensystem:
        covariance = self.basis.covariance(self.scaled, np.float64, centered=self.fit_intercept)
        self._direct_mean = covariance.mean
        return Eigensystem.of(covariance.matrix.dense(), covariance.cross, least)

    def batches(self) -> Batches:
        return NystromBatches(self)

    def preconditioner(self, rows: int, *, head_start: bool = False) -> LinearMap:
        """FALKON's, with the covariance estimated from some rows as well as from the centres."""
        n, size, least = self.data.n_rows, len(self.basis.kept), self.penalty.min()
        # What the rows leave in doubt. The centres fill half of it, and more penalty the rest.
        doubt = size / (size + rows) * max(0.0, 1 - rows / n)
        covariance = self.basis.covariance(
            self.scaled.sample(max(rows, 1), self.rng(1)),
            self.precision if size > _FEW_CENTERS else np.float64,
            centered=self.fit_intercept,
            center_share=doubt / (2 - doubt),
            allowance=PRECONDITIONER_ALLOWANCE * least,
        )
        # A sample misses rare rows, which matter most where the variance is small. The bound keeps the
        # preconditioned operator from having eigenvalues so small that the iteration would overlook them.
        small = np.partition(covariance.matrix.diagonal(), size // 4)[size // 4]
        extra = np.clip(0.6 * doubt * small, 0, 20 * least) if rows else 0.0
        inverse = covariance.matrix.inverse(self.typical_penalty + float(extra))
        if head_start and rows >= size:
            x = inverse(covariance.cross)
            self._move_origin(x, -covariance.mean @ x)
        return inverse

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
        rows = int(np.clip(self.data.n_rows // 32, _PROBE_ROWS, _MOST_PROBE_ROWS))
        first, second = (self._gradient_error(self._probe(rows, purpose), x) for purpose in (4, 5))
        # What two samples share stays over all rows. The rest averages out.
        shared = dots(first, precondition(second))
        differing = dots(first - second, precondition(first - second)) / 2
        # Over only a few coordinates, these sums may be far too small by chance.
        return (abs(shared) + differing * rows / self._effective_rows) * (1 + 64 / len(x))

    @cached_property
    def _effective_rows(self) -> float:
        """The number of equal rows over which errors would average out as well as over these."""
        data = self.scaled
        if data.weights is None:
            return data.n_rows
        return data.n_rows**2 / sum(float(squares(data.row_weights(rows))) for rows in blocks(data.Y))

    def _gradient_error(self, probe: Dataset, x: Array) -> Array:
        """What float32 adds to the gradient over a few rows, in the pass at the origin and those since."""
        rough, exact = (
            self.engine.matrix(self.kernel, probe.X, self.basis.centers, p) for p in (np.float32, np.float64)
        )
        weights, Y = probe.row_weights() / probe.moments.total_weight * probe.n_rows, probe.targets()
        steps = self.basis.coefficients(np.hstack([self.origin.x, x - self.origin.x]))
        C = np.add(*np.hsplit(steps, 2))
        seen = rough.normal(steps, self._intercept(steps), weights, np.hstack([Y, 0 * Y]))
        true = exact.normal(C, self._intercept(C), weights, Y)
        errors = (np.add(*np.split(both, 2, axis=-1)) - part for both, part in zip(seen, true, strict=True))
        return self.centered(Pullback(*errors), probe.n_rows)


def _and_ones(Y: Array) -> Array:
    return np.hstack([Y, np.ones((len(Y), 1))])
