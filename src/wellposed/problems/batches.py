"""Each problem, a batch of rows at a time, for stochastic gradients."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from wellposed.data.columns import squares
from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points, blocks, densify, row_width, slices
from wellposed.engines.base import KernelMatrix, centering
from wellposed.problems.base import Problem
from wellposed.problems.exact import ExactProblem
from wellposed.problems.linear import LinearProblem
from wellposed.problems.nystrom import NystromProblem

_FETCHED_ENTRIES = 2**24
_BLOCK_ROWS = 2048


class Batches(ABC):
    """A problem taken a few rows of A at a time. Row numbers are always ascending."""

    n_rows: int

    @abstractmethod
    def descent(self, rows: Array, x: Array) -> tuple[Array, Array]:
        """These rows' part of rhs − (G + λ) x, and of each column's misfit."""

    @abstractmethod
    def gram(self, rows: Array, others: Array) -> Array:
        """The inner products of some rows with others."""

    def gram_times(self, rows: Array, batch: Array, V: Array) -> Array:
        return self.gram(rows, batch) @ V

    @abstractmethod
    def largest_row(self) -> float:
        """A bound on the squared norm of any row."""

    def fetching(self, batches: list[Array]) -> Iterator[Array]:
        """Each batch in turn, with its rows read ahead if reading is slow."""
        return iter(batches)


def batches_of(problem: Problem) -> Batches:
    if isinstance(problem, LinearProblem):
        return RowBatches(problem)
    if isinstance(problem, NystromProblem):
        return NystromBatches(problem)
    assert isinstance(problem, ExactProblem)
    return ExactBatches(problem)


class RowBatches(Batches):
    def __init__(self, problem: LinearProblem) -> None:
        self.problem, self.A = problem, problem.operator.rows()
        self.n_rows = self.A.shape[0]

    def descent(self, rows: Array, x: Array) -> tuple[Array, Array]:
        block = self.A[rows]
        errors = self.problem.g[rows] - block @ x
        decay = self.problem.penalty * len(rows) / self.n_rows
        return block.T @ errors - decay * x, squares(errors)

    def gram(self, rows: Array, others: Array) -> Array:
        return densify(self.A[rows] @ self.A[others].T)

    def largest_row(self) -> float:
        A = self.A
        return float(np.max((A * A).sum(axis=1) if sparse.issparse(A) else np.einsum("ij,ij->i", A, A)))


class ExactBatches(Batches):
    """Only a batch is ever prepared as centres, and all rows stream past it, so no copy of X is held."""

    def __init__(self, problem: ExactProblem) -> None:
        self.problem, self.n_rows, self._held = problem, problem.data.n_rows, problem.small_matrix
        self._batch: tuple[Array, Points] | None = None
        shares, everything = problem.roots**2, np.arange(self.n_rows)
        if problem.fit_intercept and "kernel_mean" not in vars(problem):  # Found here, it needs no such copy.
            parts = [self._times(everything[rows], shares) for rows in slices(self.n_rows, _BLOCK_ROWS)]
            vars(problem)["kernel_mean"] = np.concatenate(parts)[:, 0]
        self._half_mean = centering(problem.kernel_mean, shares[:, 0], keep_constant=False)

    def descent(self, rows: Array, x: Array) -> tuple[Array, Array]:
        problem, direction = self.problem, np.zeros_like(x)
        C = problem.roots * problem.project(x)
        values = self._times(rows, C) - np.einsum("i,ij->j", problem.kernel_mean, C)
        errors = problem.rhs[rows] - problem.roots[rows] * values
        direction[rows] = errors - problem.penalty * x[rows]
        return direction, squares(errors)

    def gram(self, rows: Array, others: Array) -> Array:
        held, roots = self._held, self.problem.roots
        G = self._kernel(rows, others) if held is None else held[np.ix_(rows, others)]
        G -= self._half_mean[rows, None]
        G -= self._half_mean[others]
        G *= roots[rows]
        G *= roots[others].T
        return G

    def gram_times(self, rows: Array, batch: Array, V: Array) -> Array:
        if self._held is not None:
            return super().gram_times(rows, batch, V)
        roots, half_mean = self.problem.roots, self._half_mean
        V = roots[batch] * V
        product = self._against(batch, self.problem.centers[rows]).product(V)
        return roots[rows] * (product - np.outer(half_mean[rows], V.sum(axis=0)) - half_mean[batch] @ V)

    def largest_row(self) -> float:
        X = self.problem.centers
        diagonal = np.concatenate([self.problem.kernel.diagonal(X[rows]) for rows in blocks(X)])
        return float(np.max(self.problem.roots[:, 0] ** 2 * (diagonal - 2 * self._half_mean)))

    def _kernel(self, rows: Array, others: Array) -> Array:
        return self._against(others, self.problem.centers[rows]).dense().astype(float, copy=False)

    def _times(self, rows: Array, C: Array) -> Array:
        """These rows of K C."""
        if self._held is not None:
            return self._held[rows] @ C
        return self._against(rows, self.problem.centers).adjoint(C)

    def _against(self, batch: Array, X: Points) -> KernelMatrix:
        """K with a batch as its centres. An engine prepares them once if it is given the same array."""
        problem = self.problem
        if self._batch is None or self._batch[0] is not batch:
            self._batch = batch, problem.centers[batch]
        return problem.engine.matrix(problem.kernel, X, self._batch[1], problem.precision)


class NystromBatches(Batches):
    def __init__(self, problem: NystromProblem) -> None:
        self.problem, self.n_rows = problem, problem.data.n_rows
        self._fetched: tuple[Array, Dataset] | None = None

    def fetching(self, batches: list[Array]) -> Iterator[Array]:
        """Scattered rows cost a store as much as all of them, so many batches share each reading."""
        data = self.problem.scaled
        entries = len(batches[0]) * (row_width(data.X) + data.n_outputs)
        for group in slices(len(batches), 1 + _FETCHED_ENTRIES // entries):
            rows = np.sort(np.concatenate(batches[group]))
            self._fetched = rows, data.take(rows)
            yield from batches[group]

    def descent(self, rows: Array, x: Array) -> tuple[Array, Array]:
        assert self._fetched is not None
        problem, batch = self.problem, self._fetched[1].take(np.searchsorted(self._fetched[0], rows))
        C = problem.basis.coefficients(x)
        matrix = problem.features.matrix(batch.X, problem.precision)
        sums = matrix.normal(C, -np.einsum("i,ij->j", problem.kernel_mean, C), batch.weights, batch.Y)
        decay = problem.penalty * len(rows) / self.n_rows
        return -problem.centered(sums, self.n_rows) - decay * x, sums.loss / self.n_rows

    def gram(self, rows: Array, others: Array) -> Array:
        features = self._features(rows)
        return features.T @ (features if others is rows else self._features(others))

    def largest_row(self) -> float:
        """‖φ(x) − mean‖² is at most k(x, x) − 2 mean(x) + ‖mean‖²."""
        problem, data = self.problem, self.problem.scaled
        mean = problem.basis.whiten(problem.kernel_mean[:, None])
        values = problem.matrix.product(problem.basis.coefficients(mean))[:, 0]
        shift, largest = np.sum(mean**2), 0.0
        for rows in blocks(data.X):
            bounds = problem.kernel.diagonal(data.X[rows]) - 2 * values[rows] + shift
            largest = max(largest, np.max(data.row_weights(rows) * bounds))
        return float(largest) / self.n_rows

    def _features(self, rows: Array) -> Array:
        problem, batch = self.problem, self.problem.scaled.take(rows)
        K = problem.features.matrix(batch.X).dense()
        return problem.basis.whiten((K - problem.kernel_mean).T) * np.sqrt(batch.row_weights() / self.n_rows)
