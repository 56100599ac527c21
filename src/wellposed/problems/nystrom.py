"""Least squares over the span of M centres, in an orthonormal basis of that span."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from wellposed.data.columns import dots, squares
from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Mapped, Rows, blocks
from wellposed.engines.base import Basis, KernelMatrix, LinearMap, Precision, Pullback, Symmetric
from wellposed.problems.base import Eigensystem, Origin
from wellposed.problems.features import FeatureMap
from wellposed.problems.learning import LearningProblem
from wellposed.problems.model import Model

_PROBE_ROWS, _MOST_PROBE_ROWS = 192, 4096
# The rounding error that a preconditioner may have, as a share of the penalty.
PRECONDITIONER_ALLOWANCE = 0.1
# With fewer centres a float32 preconditioner saves nothing, and a few steps may not reveal its error.
_FEW_CENTERS = 128
# A `kernel_mean` from float32 adds the square of its error to G. Past this, it is found again.
_MOST_INTERCEPT_ERROR = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class NystromProblem(LearningProblem):
    """The primal form, with G the weighted covariance of the features.

    Centring the features takes the intercept out of the system.
    """

    exact_basis: bool = field(default=True, kw_only=True)

    dual = False
    # The mean residual that the rounding of `kernel_mean` leaves, as `refined` measured it.
    _intercept_error: Array | float = 0.0
    _mean_is_best: bool = False

    @cached_property
    def features(self) -> FeatureMap:
        return FeatureMap(self.kernel, self.centers, self.engine, exact=self.exact_basis)

    @property
    def basis(self) -> Basis:
        return self.features.basis

    @property
    def layout(self) -> Array:
        return self.basis.kept

    @property
    def rhs(self) -> Array:
        return self._first_pass[0]

    @cached_property
    def kernel_mean(self) -> Array:
        """The weighted mean of K's rows, or zeros without an intercept."""
        return self._first_pass[1] if self.fit_intercept else np.zeros(self.features.size)

    @cached_property
    def _first_pass(self) -> tuple[Array, Array]:
        data = self.scaled
        U = Mapped(_and_ones, data.Y) if self.fit_intercept else data.Y
        weighted = U if data.weights is None else Mapped(lambda U, w: U * w[:, None], U, data.weights)
        sums = self.matrix.adjoint(weighted) / data.n_rows
        return self.basis.whiten(sums[:, : data.n_outputs]), sums[:, -1]

    def _starting_from(self, x: Array, intercept: Array) -> Self:
        """The problem with x as its origin. A rough intercept leaves nothing large for the pass to round."""
        data, t = self.scaled, self.data.n_outputs
        C, targets = self.basis.coefficients(x), data.Y
        if self.fit_intercept:  # One more column, whose residual is 1, finds the kernel's mean.
            C, intercept, targets = (
                np.pad(C, ((0, 0), (0, 1))),
                np.append(intercept, 2),
                Mapped(_and_ones, targets),
            )
        sums = self.matrix.normal(C, intercept, data.weights, targets)
        problem = self.replace(kernel_mean=sums.adjoint[:, -1] / data.n_rows) if self.fit_intercept else self
        sums = Pullback(*(part[..., :t] for part in sums))
        pull = self.penalty * self.basis.metric(x)
        misfit = sums.loss / data.n_rows - self.fit_intercept * (sums.total / data.n_rows) ** 2
        residual = -problem.centered(sums, data.n_rows) - pull
        return problem.replace(origin=Origin(x, residual, misfit + dots(x, pull)))

    def rounding(self, largest: Array) -> Array:
        """Barely distinct centres have large coefficients, which cancel."""
        pivots = self.basis.pivots
        return super().rounding(largest) * np.sqrt(pivots.max() / pivots.min())

    def apply(self, V: Array) -> Array:
        return self.centered(self._pull_back(self.matrix, V), self.data.n_rows)

    def regularized(self, V: Array) -> Array:
        return self.apply(V) + self.penalty * self.basis.metric(V)

    def residual(self, x: Array) -> Array:
        return self.refined(x)[1]

    def refined(self, x: Array) -> tuple[Self, Array]:
        sums = self._pull_back(self.best_matrix, x, self.scaled.Y)
        error = self.fit_intercept * sums.total / self.data.n_rows
        if abs(error).max() > _MOST_INTERCEPT_ERROR and not self._mean_is_best:
            ones = self.best_matrix.normal(np.zeros((len(x), 1)), np.ones(1), self.scaled.weights)
            mean = ones.adjoint[:, 0] / self.data.n_rows
            return self.replace(kernel_mean=mean, _mean_is_best=True).refined(x)
        residual = -self.centered(sums, self.data.n_rows) - self.penalty * self.basis.metric(x)
        return self.replace(_intercept_error=error), residual

    def _pull_back(self, matrix: KernelMatrix, x: Array, targets: Rows | None = None) -> Pullback:
        C = self.basis.coefficients(x)
        return matrix.normal(C, self._intercept(C), self.scaled.weights, targets)

    def _intercept(self, C: Array) -> Array:
        return -np.einsum("i,ij->j", self.kernel_mean, C)

    def centered(self, sums: Pullback, count: float) -> Array:
        # The total is zero but for rounding, which the preconditioner would magnify.
        return self.basis.whiten(sums.adjoint - np.outer(self.kernel_mean, sums.total)) / count

    def _system(self) -> tuple[Symmetric, Array]:
        return self._moments(self.allowance * self.penalty.min())

    def _moments(self, allowance: float) -> tuple[Symmetric, Array]:
        matrix, mean, cross = self.features.moments(
            self.scaled, np.float64, centered=self.fit_intercept, allowance=allowance
        )
        vars(self).setdefault("_feature_mean", mean)  # Caching it spares `model` a pass for `kernel_mean`.
        return matrix, cross

    def with_resolvable_penalty(self) -> Self:
        # Only the features of barely distinct centres carry rounding error worth fitting.
        basis, dropped = self.basis, self.features.size < self.centers.shape[0]
        if dropped or np.any(basis.pivots < 1e-10 * self.kernel.diagonal(basis.centers)):
            return super().with_resolvable_penalty()
        return self

    def eigensystem(self, least: float = 0.0) -> Eigensystem:
        G, rhs = self._moments(0.0)
        return Eigensystem.of(G.dense(), rhs, least)

    def preconditioned(self, rows: int, *, head_start: bool = False) -> tuple[Self, LinearMap]:
        """FALKON's preconditioner, with the covariance estimated from some rows as well as the centres."""
        size, least = self.features.size, self.penalty.min()
        # Half of the shrinkage is towards the centres' covariance, and the rest is extra penalty.
        weight = shrinkage(size, rows, self.data.n_rows)
        covariance = self.features.moments(
            self.scaled.sample(max(rows, 1), self.rng("preconditioner")),
            self.precision if size > _FEW_CENTERS else np.float64,
            centered=self.fit_intercept,
            center_share=weight / (2 - weight),
            allowance=PRECONDITIONER_ALLOWANCE * least,
        )
        # A sample misses rare rows, which matter most where the variance is small. The bound keeps the
        # preconditioned operator from having eigenvalues so small that the iteration would overlook them.
        small = np.partition(covariance.matrix.diagonal(), size // 4)[size // 4]
        extra = np.clip(0.6 * weight * small, 0, 20 * least) if rows else 0.0
        inverse = covariance.matrix.inverse(self.typical_penalty + float(extra))
        if not head_start or rows < size:
            return self, inverse
        x = inverse(covariance.cross)
        return self._starting_from(x, -covariance.mean @ x), inverse

    def model(self, x: Array) -> Model:
        C, mean = self.features.coefficients(x), vars(self).get("_feature_mean")
        shift = self._intercept(C[self.layout]) - self._intercept_error if mean is None else -mean @ x
        return Model(self.kernel, self.centers, C * self.scale, self.offset + shift * self.scale)

    def coordinates(self, model: Model) -> Array:
        return self.features.project(model.centers, model.coefficients / self.scale)

    def _new_matrix(self, precision: Precision, cache_bytes: int) -> KernelMatrix:
        return self.features.matrix(self.data.X, precision, cache_bytes)

    def float32_resolves(self, eigenvalue: float) -> bool:
        # Inverse iteration finds the unit functions whose coefficients cancel the most.
        x = self.rng("direction").standard_normal((self.features.size, 1))
        x = self.basis.whiten(self.basis.coefficients(x))
        C = self.basis.coefficients(x / np.linalg.norm(x))
        rough, exact = self._both_products(self._probe(_PROBE_ROWS, "probe").X, self.basis.centers, C)
        return bool(np.mean((rough - exact) ** 2) < 0.1 * (eigenvalue + np.median(exact**2)))

    def _probe(self, rows: int, purpose: str) -> Dataset:
        return self.scaled.sample(rows, self.rng(purpose)).in_memory()

    def rounding_excess(self, x: Array, precondition: LinearMap) -> Array:
        if self.precision is np.float64:
            return super().rounding_excess(x, precondition)
        rows = int(np.clip(self.data.n_rows // 32, _PROBE_ROWS, _MOST_PROBE_ROWS))
        first, second = (self._gradient_error(self._probe(rows, purpose), x) for purpose in ("one", "two"))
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
        rough, exact = self.features.matrix(probe.X, np.float32), self.features.matrix(probe.X)
        weights, Y = probe.row_weights() / probe.moments.total_weight * probe.n_rows, probe.targets()
        steps = self.basis.coefficients(np.hstack([self.origin.x, x - self.origin.x]))
        C = np.add(*np.hsplit(steps, 2))
        seen = rough.normal(steps, self._intercept(steps), weights, np.hstack([Y, 0 * Y]))
        true = exact.normal(C, self._intercept(C), weights, Y)
        errors = (np.add(*np.split(both, 2, axis=-1)) - part for both, part in zip(seen, true, strict=True))
        return self.centered(Pullback(*errors), probe.n_rows)


def shrinkage(n_centers: int, sampled: int, n_rows: int) -> float:
    """M / (M + s) · (1 − s / n): how far a covariance of M features from s of n rows is not to be trusted."""
    return n_centers / (n_centers + sampled) * max(0.0, 1 - sampled / n_rows)


def _and_ones(Y: Array) -> Array:
    return np.hstack([Y, np.ones((len(Y), 1))])
