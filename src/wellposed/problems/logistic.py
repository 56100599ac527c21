"""The logistic loss over the span of some centres."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Mapped
from wellposed.engines.base import KernelMatrix, LinearMap, Link, Pullback
from wellposed.losses.logistic import class_scores, log_losses, log_softmax
from wellposed.problems.model import Model
from wellposed.problems.nystrom import NystromProblem


def _probabilities(F: Array) -> Array:
    return np.exp(log_softmax(class_scores(F)))[:, -F.shape[1] :]


@dataclass
class _Gradient:
    intercept: Array

    def __call__(self, F: Array, Y: Array) -> tuple[Array, Array]:
        F = F + self.intercept
        return _probabilities(F) - (Y > 0), log_losses(F, Y)[:, None]


@dataclass
class _Curvature:
    """Takes the values of a direction, and the probabilities in place of the targets."""

    intercept: Array

    def __call__(self, V: Array, P: Array) -> tuple[Array, Array]:
        V = V + self.intercept
        return P * (V - np.einsum("ij,ij->i", P, V)[:, None]), np.zeros((len(V), 1))


@dataclass
class _CurvatureAfresh:
    """Takes the values of a function and of a direction side by side, so that nothing is kept per row."""

    intercepts: Array

    def __call__(self, both: Array, Y: Array) -> tuple[Array, Array]:
        F, V = np.hsplit(both + self.intercepts, 2)
        return _Curvature(np.zeros(1))(V, _probabilities(F))


@dataclass
class _Line:
    """The losses some steps along a direction."""

    intercepts: Array
    steps: Array

    def __call__(self, both: Array, Y: Array) -> tuple[Array, Array]:
        F, V = np.hsplit(both + self.intercepts, 2)
        return np.zeros_like(F), np.column_stack([log_losses(F + step * V, Y) for step in self.steps])


class Slope(NamedTuple):
    value: float
    gradient: Array


class LogisticProblem:
    """Minimise Σ wᵢ logloss(f(xᵢ), yᵢ) / Σ wᵢ + λ‖f‖², in the basis of a least-squares problem.

    x holds the coordinates of f, with the intercept as its last row.
    """

    def __init__(self, squares: NystromProblem) -> None:
        self.squares, self.data, self.basis = squares, squares.data, squares.basis
        squares.raise_negligible_penalty()
        self.penalty = float(squares.penalty[0])
        self.layout = squares.layout
        self.shape = (len(self.basis.kept) + 1, self.data.n_outputs)

    def slope(self, x: Array, *, rough: bool = False) -> Slope:
        sums = self._pull(self._matrix(rough), x, _Gradient(x[-1]))
        penalty_gradient = self._penalty_gradient(x)
        value = sums.loss[0] / self.data.n_rows + np.vdot(x, penalty_gradient) / 2
        return Slope(float(value), self._mean(sums) + penalty_gradient)

    def curvature(self, x: Array) -> LinearMap:
        """Multiplication by the Hessian at x."""
        pull = self._curvature_sums(x)

        def multiply(V: Array) -> Array:
            size = abs(V).max() or 1.0  # Directions shrink without end, and float32 must hold them.
            return size * self._mean(pull(V / size)) + self._penalty_gradient(V)

        return multiply

    def _curvature_sums(self, x: Array) -> Callable[[Array], Pullback]:
        """Keeping each row's probabilities, if there is room, makes a product twice as fast or more."""
        matrix, data, coefficients = self.squares.matrix, self.squares.scaled, self.basis.coefficients
        if not self.squares.engine.holds(self.squares.reserved_bytes + 128 * data.n_rows * x.shape[1]):
            return lambda V: self._pull(matrix, both := np.hstack([x, V]), _CurvatureAfresh(both[-1]))
        P = self._probabilities(matrix, x)
        # As a source of rows, and not a plain array, it is sent to a cluster once.
        if x.shape[1] == 1:
            weights = Mapped(np.asarray, P[:, 0] * (1 - P[:, 0]) * data.row_weights())
            return lambda V: matrix.normal(coefficients(V[:-1]), V[-1], weights)
        kept = Mapped(np.asarray, np.ascontiguousarray(P))
        return lambda V: matrix.pullback(coefficients(V[:-1]), _Curvature(V[-1]), kept, data.weights)

    def along(self, x: Array, V: Array, steps: Array, *, rough: bool = False) -> Array:
        """The objective at x + step · V, for each step."""
        both = np.hstack([x, V])
        losses = self._pull(self._matrix(rough), both, _Line(both[-1], steps)).loss / self.data.n_rows
        at_x, at_V = self._penalty_gradient(x), self._penalty_gradient(V)
        return losses + (np.vdot(x, at_x) + 2 * steps * np.vdot(V, at_x) + steps**2 * np.vdot(V, at_V)) / 2

    def preconditioner(self, x: Array, rows: int) -> LinearMap:
        """FALKON's, from `rows` rows that are drawn where the loss is most curved."""
        squares, rng = self.squares, self.squares.rng(21)
        pool = self.data.sample(8 * rows, rng).in_memory()
        values = squares.engine.matrix(squares.kernel, pool.X, self.basis.centers, squares.precision)
        P = self._probabilities(values, x)
        weights = pool.row_weights() * (np.mean(P * (1 - P), axis=1) + 1e-12)
        level = weights.sum() / pool.moments.total_weight
        sample = Dataset(pool.X, np.zeros((pool.n_rows, 1)), weights).sample(rows, rng)
        covariance = self.basis.covariance(sample, squares.precision, centered=squares.fit_intercept)
        inverse, mean = covariance.matrix.inverse(2 * self.penalty / level), covariance.mean

        def precondition(R: Array) -> Array:
            coordinates = inverse(R[:-1] - np.outer(mean, R[-1]))
            return np.vstack([coordinates, R[-1] - mean @ coordinates]) / level

        return precondition

    def raise_precision(self) -> bool:
        return self.squares.raise_precision()

    def model(self, x: Array) -> Model:
        coefficients = np.zeros((self.squares.centers.shape[0], x.shape[1]))
        coefficients[self.basis.kept] = self.basis.coefficients(x[:-1])
        # A shift of all the classes' scores changes nothing.
        intercept = x[-1] - x[-1].mean() * (x.shape[1] > 1)
        return Model(self.squares.kernel, self.squares.centers, coefficients, intercept)

    def _matrix(self, rough: bool) -> KernelMatrix:
        return self.squares.matrix if rough else self.squares.best_matrix

    def _probabilities(self, matrix: KernelMatrix, x: Array) -> Array:
        return _probabilities(matrix.product(self.basis.coefficients(x[:-1])) + x[-1])

    def _pull(self, matrix: KernelMatrix, x: Array, link: Link) -> Pullback:
        return matrix.pullback(
            self.basis.coefficients(x[:-1]), link, self.data.Y, self.squares.scaled.weights
        )

    def _mean(self, sums: Pullback) -> Array:
        rows = [self.basis.whiten(sums.adjoint), sums.total * self.squares.fit_intercept]
        return np.vstack(rows) / self.data.n_rows

    def _penalty_gradient(self, x: Array) -> Array:
        return np.vstack([2 * self.penalty * self.basis.metric(x[:-1]), np.zeros(x.shape[1])])
