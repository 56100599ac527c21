"""Any smooth loss over the span of some centres."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wellposed.data.columns import dots
from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Mapped
from wellposed.engines.base import KernelMatrix, LinearMap, Precision, Pullback
from wellposed.losses import Loss
from wellposed.problems import links
from wellposed.problems.model import Model
from wellposed.problems.nystrom import NystromProblem, shrinkage

# The share of a preconditioner's rows that are drawn without regard to curvature. Where the curvature is
# small beside its mean, it may still be large beside the penalty.
_EVEN_SHARE = 0.2
# Outputs share a preconditioner if their curvatures overlap by this much.
_ALIKE = 0.7


class Slope(NamedTuple):
    gradient: Array
    value: Array  # The objective of each part.
    size: Array  # What an excess over the least objective is measured against, for each part.


class Hessian(NamedTuple):
    multiply: LinearMap
    preconditioner: Callable[[int], LinearMap]  # Makes an approximate inverse, from this many rows.
    rows: tuple[Array, Array, Array] | None  # Each row's value, slope and curvature, if there is room.


@dataclass(frozen=True, eq=False)
class SmoothProblem:
    """Minimise Σ wᵢ loss(f(xᵢ), yᵢ) / Σ wᵢ + λ‖f‖², with the basis and the matrix K of `squares`.

    x has a column for each output, which holds the coordinates of f and then the intercept. Each output is
    an independent part of the problem, except that the scores of classes form a single part.
    """

    squares: NystromProblem
    loss: Loss
    penalty: Array  # λ for each output.

    def with_penalty(self, penalty: ArrayLike) -> "SmoothProblem":
        """The same problem with another λ. It shares the basis and K, and so costs nothing."""
        return replace(self, penalty=np.full(self.penalty.shape, penalty, dtype=float))

    def in_float64(self) -> "SmoothProblem":
        return replace(self, squares=self.squares.in_float64())

    @property
    def precision(self) -> Precision:
        return self.squares.precision

    @property
    def layout(self) -> Array:
        return self.squares.layout

    @property
    def n_parts(self) -> int:
        return 1 if self.loss.classifies else len(self.penalty)

    def dots(self, A: Array, B: Array) -> Array:
        """The inner product within each part."""
        return links.row_sums(dots(A, B)[None], self.n_parts)[0]

    def constant(self) -> Array:
        """The x of the best constant, or of zero if there is no intercept."""
        x = np.zeros((len(self.layout) + 1, len(self.penalty)))
        if self.squares.fit_intercept:
            x[-1] = self.loss.constant(self.squares.data)
        return x

    def slope(self, x: Array, *, rough: bool = False) -> Slope:
        """`rough` allows float32."""
        squares, unit = self.squares, self._unit
        C, sizes = self._coefficients(x)
        matrix = squares.matrix if rough else squares.best_matrix
        sums = matrix.pullback(
            C, links.Gradient(self.loss, sizes, x[-1], unit), squares.data.Y, squares.scaled.weights
        )
        losses, squared_slopes, curvatures = np.split(sums.loss / squares.data.n_rows, 3)
        pull = self._penalty_gradient(x)
        penalties = self.dots(x, pull) / 2
        # One wild target can make up all of the loss. It adds little to slope² / curvature, which
        # is otherwise of the same size.
        size = np.minimum(losses, squared_slopes / np.maximum(curvatures, 1e-30 * unit[: self.n_parts]))
        return Slope(unit * self._mean(sums) + pull, losses + penalties, size + penalties)

    def hessian(
        self, x: Array, *, warm: bool = False, last: Hessian | None = None, step: ArrayLike = 1.0
    ) -> Hessian:
        """The Hessian for a step from x, which was reached by `step` times the Newton step for `last`.

        With no last step, the slopes are expected to vanish, unless x is a `warm` start.
        """
        squares, loss, data = self.squares, self.loss, self.squares.data
        matrix, weights, unit = squares.matrix, squares.scaled.weights, self._unit
        kept = by_row = None
        # Keeping each row's curvature, if there is room, makes a product twice as fast or more.
        if squares.engine.host.holds(squares.reserved_bytes + 128 * data.n_rows * x.shape[1]):
            F, Y = self._values(matrix, x), data.targets()
            slopes = loss.slope(F, Y)
            expected = slopes * (links.KEPT_SLOPE if warm else 0.0)
            if last is not None and last.rows is not None:
                last_F, last_slopes, last_curvatures = last.rows
                expected = last_slopes + last_curvatures * (F - last_F) / np.where(step, step, 1.0)
            curvatures = loss.step_curvature(F, Y, expected)
            by_row = F, slopes, curvatures
            # As a source of rows, and not a plain array, it is sent to a cluster once.
            if x.shape[1] == 1:
                kept = Mapped(np.asarray, curvatures[:, 0] / unit * squares.scaled.row_weights())
            else:
                kept = Mapped(np.asarray, np.ascontiguousarray(loss.hessians(F, curvatures)))

        def multiply(V: Array) -> Array:
            C, sizes = self._coefficients(V)
            if kept is None:
                both, both_sizes = self._coefficients(np.hstack([x, V]))
                fresh = links.FreshHessian(loss, both_sizes, np.append(x[-1], V[-1]), unit * sizes)
                sums = matrix.pullback(both, fresh, data.Y, weights)
            elif x.shape[1] == 1:
                sums = matrix.normal(C, V[-1] / sizes, kept)
            else:
                sums = matrix.pullback(C, links.KeptHessian(loss, sizes, V[-1], unit * sizes), kept, weights)
            return unit * sizes * self._mean(sums) + self._penalty_gradient(V)

        def preconditioner(rows: int) -> LinearMap:
            if kept is not None:
                return self._preconditioner(data, curvatures, rows)
            pool = data.sample(8 * rows, squares.rng("pool")).in_memory()
            F = self._values(squares.features.matrix(pool.X), x)
            return self._preconditioner(pool, links.plain_curvature(loss, F, pool.targets()), rows)

        return Hessian(multiply, preconditioner, by_row)

    def slope_changes(self, x: Array, V: Array, steps: Array) -> Array:
        """How much the objective's derivative along V grows from x to x + step · V: steps × parts."""
        squares = self.squares
        C, sizes = self._coefficients(both := np.hstack([x, V]))
        line = links.Line(self.loss, sizes, both[-1], self._unit, np.vstack([0 * steps[0], steps]))
        sums = squares.matrix.pullback(C, line, squares.data.Y, squares.scaled.weights)
        slopes = sums.loss.reshape(-1, self.n_parts) / squares.data.n_rows
        return slopes[1:] - slopes[0] + steps * self.dots(V, self._penalty_gradient(V))

    def model(self, x: Array) -> Model:
        """The function that x stands for, before the loss's inverse link."""
        # A shift of all the classes' scores changes nothing.
        intercept = x[-1] - x[-1].mean() * (x.shape[1] > self.n_parts)
        return self.squares.features.model(x[:-1], intercept)

    def _preconditioner(self, pool: Dataset, curvatures: Array, rows: int) -> LinearMap:
        """One for each output if they are curved at different rows and there is room, or else one for all."""
        squares, weights = self.squares, pool.row_weights() / pool.moments.total_weight
        curvatures = links.row_sums(curvatures + 1e-12 * self._unit, self.n_parts)
        levels = weights @ curvatures * self.n_parts / len(self.penalty)
        shapes, ridges = curvatures / (weights @ curvatures), 2 * self.penalty / levels
        common = shapes.mean(axis=1, keepdims=True)
        alike = (weights @ np.minimum(shapes, common)).min() > _ALIKE and ridges.max() <= 4 * ridges.min()
        room = squares.reserved_bytes + self.n_parts * 16 * len(self.layout) ** 2
        if alike or not squares.engine.holds(room):
            inverse = self._inverse(pool, common[:, 0], np.sqrt(ridges.min() * ridges.max()), rows)
            return lambda R: inverse(R) / levels
        inverses = [self._inverse(pool, *each, rows) for each in zip(shapes.T, ridges, strict=True)]
        return lambda R: np.hstack([inverse(R[:, [j]]) for j, inverse in enumerate(inverses)]) / levels

    def _inverse(self, pool: Dataset, curvatures: Array, ridge: float, rows: int) -> LinearMap:
        """FALKON's preconditioner for curvatures whose mean is 1, from rows drawn where they are large."""
        squares, size = self.squares, len(self.layout)
        weights = pool.row_weights() / pool.moments.total_weight
        chances = _chances(weights * curvatures, (1 - _EVEN_SHARE) * rows) + _EVEN_SHARE * rows * weights
        chances = np.minimum(chances, 1) if rows < pool.n_rows else np.sign(weights)
        drawn = np.flatnonzero(squares.rng("preconditioner").random(pool.n_rows) < chances)
        sample = Dataset.unlabeled(pool.X[drawn], (weights * curvatures)[drawn] / chances[drawn])
        covariance = squares.features.moments(sample, squares.precision, centered=squares.fit_intercept)
        # A sample misses rare rows, which matter most where the variance is small. Ridge stands in.
        unseen = shrinkage(size, rows, squares.data.n_rows)
        extra = min(1.5 * unseen * np.quantile(covariance.matrix.diagonal(), 0.25), 20 * ridge)
        inverse, mean = covariance.matrix.inverse(ridge + max(extra, 0.0)), covariance.mean

        def precondition(R: Array) -> Array:
            coordinates = inverse(R[:-1] - np.outer(mean, R[-1]))
            return np.vstack([coordinates, R[-1] - mean @ coordinates])

        return precondition

    @property
    def _unit(self) -> Array:
        return self.loss.penalty_unit(self.squares.data)

    def _coefficients(self, x: Array) -> tuple[Array, Array]:
        """The centres' coefficients, divided by each column's size for float32's sake, and the sizes."""
        sizes = abs(x).max(axis=0)
        sizes[sizes == 0] = 1.0
        return self.squares.basis.coefficients(x[:-1] / sizes), sizes

    def _values(self, matrix: KernelMatrix, x: Array) -> Array:
        C, sizes = self._coefficients(x)
        return matrix.product(C) * sizes + x[-1]

    def _mean(self, sums: Pullback) -> Array:
        rows = [self.squares.basis.whiten(sums.adjoint), sums.total * self.squares.fit_intercept]
        return np.vstack(rows) / self.squares.data.n_rows

    def _penalty_gradient(self, x: Array) -> Array:
        return np.vstack([2 * self.penalty * self.squares.basis.metric(x[:-1]), np.zeros(x.shape[1])])


def _chances(sizes: Array, count: float) -> Array:
    """Chances of being drawn, in proportion to `sizes` but at most 1, that add up to nearly `count`."""
    chances = sizes * (count / sizes.sum())
    for _ in range(8):
        left = count - np.count_nonzero(certain := chances >= 1)
        if (others := chances[~certain].sum()) == 0 or others > 0.9 * left:
            break
        chances = np.where(certain, 1.0, chances * (left / others))
    return np.minimum(chances, 1)
