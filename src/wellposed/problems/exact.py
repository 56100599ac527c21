"""Least squares with every row as a centre."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.engines.base import Engine, KernelMatrix, LinearMap, Precision, Symmetric, weigh_gram
from wellposed.kernels import Kernel
from wellposed.problems.base import Batches, Eigensystem
from wellposed.problems.batches import ExactBatches
from wellposed.problems.learning import LearningProblem
from wellposed.problems.model import Model

_PROBE_ROWS = 256


class ExactProblem(LearningProblem):
    """The dual form, with G = P S K S P.

    S holds the square roots of the rows' shares of the weight. P projects out the constant function if
    there is an intercept.
    """

    dual = True

    def __init__(
        self, data: Dataset, kernel: Kernel, penalty: ArrayLike, engine: Engine, **options: Any
    ) -> None:
        data = (
            data if data.weights is None and type(data.X) is type(data.Y) is np.ndarray else data.in_memory()
        )
        super().__init__(data, kernel, data.X, penalty, engine, **options)
        self.roots = np.sqrt(data.row_weights() / data.moments.total_weight)[:, None]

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
        return self.project(self.roots * matrix.product(self.roots * self.project(V)))

    def dense(self, *, keep_constant: bool = False) -> Array:
        """G, on the host. `keep_constant` gives the constant function, which no rhs has, an eigenvalue."""
        G = self._new_matrix(np.float64, 0).dense()
        shares = self.roots[:, 0] ** 2
        self.kernel_mean = weigh_gram(G, shares, centered=self.fit_intercept, keep_constant=keep_constant)
        return G

    def _system(self) -> tuple[Symmetric, Array]:
        # The constant keeps its eigenvalue, so that rounding error is judged beside K before centring.
        shares = self.roots[:, 0] ** 2
        G, self.kernel_mean = self.engine.gram(self.kernel, self.centers, shares, centered=self.fit_intercept)
        return G, self.rhs

    @property
    def least_eigenvalue_bound(self) -> float:
        """Coefficients grow with the step, and must still cancel to some digits."""
        return 1e-6 * self.mean_diagonal

    def eigensystem(self, least: float = 0.0) -> Eigensystem:
        return Eigensystem.of(self.dense(), self.rhs, least)

    def batches(self) -> Batches:
        return ExactBatches(self)

    def preconditioner(self, rows: int, *, head_start: bool = False) -> LinearMap:
        """The inverse of a Nyström approximation of G, by Woodbury's identity. It stores nothing n × rows."""
        landmarks = self.data.sample(max(rows, 1), self.rng(1)).X[:]
        basis = self.engine.basis(self.kernel, landmarks)
        # The captured part of the spectrum is moved in among the part that the landmarks miss.
        probe = self._probe()
        features = basis.whiten(self.engine.matrix(self.kernel, probe, basis.centers).dense().T)
        diagonal = self.kernel.diagonal(probe).mean()
        missed = max(0.0, diagonal - np.mean(np.sum(features**2, axis=0)))
        level = self.typical_penalty + missed / self.data.n_rows + 1e-11 * (diagonal or 1.0)
        inputs = Dataset(self.data.X, np.zeros((self.data.n_rows, 1)), self.data.weights)
        covariance = basis.covariance(inputs, np.float64, centered=self.fit_intercept, allowance=level / 10)
        inverse = covariance.matrix.inverse(level)
        matrix = self.engine.matrix(
            self.kernel, self.data.X, basis.centers, cache_bytes=self.cache_bytes // 2
        )

        def precondition(R: Array) -> Array:
            R = self.project(R)
            C = basis.coefficients(inverse(basis.whiten(matrix.adjoint(self.roots * R))))
            return (R - self.project(self.roots * matrix.product(C))) / level

        return precondition

    def model(self, x: Array) -> Model:
        coefficients = self.roots * self.project(x) * self.scale
        return Model(self.kernel, self.centers, coefficients, self.offset - self.kernel_mean @ coefficients)

    def coordinates(self, model: Model) -> Array | None:
        coefficients = model.coefficients_on(self.centers)
        return None if coefficients is None else coefficients / (self.roots * self.scale)

    def _new_matrix(self, precision: Precision, cache_bytes: int) -> KernelMatrix:
        return self.engine.matrix(self.kernel, self.centers, self.centers, precision, cache_bytes=cache_bytes)

    def _probe(self) -> Any:
        return self.data.sample(_PROBE_ROWS, self.rng(2)).X[:]

    def _product_error(self, x: Array) -> Array:
        """The squared norm of what float32 adds to G x."""
        rough, exact = self._both_products(self._probe(), self.centers, self.roots * self.project(x))
        return np.mean((rough - exact) ** 2, axis=0)

    def _float32_resolves(self) -> bool:
        x = self.rng(3).standard_normal((self.data.n_rows, 1))
        return bool(np.sqrt(self._product_error(x / np.linalg.norm(x))[0]) < 0.02 * self.resolution)

    def rounding_excess(self, x: Array, precondition: LinearMap) -> Array:
        return (
            self._product_error(x)
            if self.precision is np.float32
            else super().rounding_excess(x, precondition)
        )
