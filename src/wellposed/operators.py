"""Kernel matrices and the sampling operator, as SciPy operators that never store an n × M matrix."""

import copy
from typing import Any, Self

import numpy as np
from scipy.sparse.linalg import LinearOperator
from sklearn.utils import check_array

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points, as_points
from wellposed.engines import select_engine
from wellposed.engines.base import Engine, LinearMap
from wellposed.kernels import Kernel
from wellposed.selection.costs import check_centers_fit

__all__ = ["KernelOperator", "SamplingOperator"]


class KernelOperator(LinearOperator):
    """The matrix of k(x, z) for the rows x of X and z of `centers`, which are X itself if not given."""

    def __init__(
        self, kernel: Kernel, X: Any, centers: Any = None, *, device: str = "auto", n_jobs: int | None = None
    ) -> None:
        if not isinstance(kernel, Kernel):
            raise ValueError(f"kernel must be an object such as Gaussian(), not {kernel!r}.")
        X = _points(X, "X")
        self.kernel, self.centers = kernel, X if centers is None else _points(centers, "centers")
        kernel.check_features(X.shape[1])
        work = X.shape[0] * self.centers.shape[0] * (10 + X.shape[1])
        self._engine = select_engine(device, work=work, n_jobs=n_jobs)
        self._prepare(self._engine)
        self._place(X)

    def at(self, X: Any) -> Self:
        """The operator that evaluates the same functions at other points."""
        other = copy.copy(self)
        other._place(_points(X, "X"))
        return other

    def _prepare(self, engine: Engine) -> None:
        """Settle the centres."""

    def _place(self, X: Points) -> None:
        if X.shape[1] != self.centers.shape[1]:
            raise ValueError(f"X has {X.shape[1]} features, but the centres have {self.centers.shape[1]}.")
        self._matrix = self._engine.matrix(self.kernel, X, self.centers)
        super().__init__(np.float64, self._matrix.shape)

    def _matmat(self, V: Array) -> Array:
        return _by_parts(self._matrix.product, V)

    def _rmatmat(self, U: Array) -> Array:
        return _by_parts(self._matrix.adjoint, U)

    def _rmatvec(self, u: Array) -> Array:
        return self._rmatmat(u.reshape(-1, 1))


class SamplingOperator(KernelOperator):
    """(S f)ᵢ = f(xᵢ), for f in the span of k(z, ·) over the centres z.

    f is given by its coordinates in an orthonormal basis, so that their Euclidean norm is the norm of f.
    `S.H @ y` is then Σ yᵢ k(xᵢ, ·), projected on the span. Centres that others make redundant are dropped.
    """

    def coefficients(self, f: Array) -> Array:
        """The c with f = Σ cⱼ k(centersⱼ, ·)."""
        return _by_parts(self._basis.coefficients, np.reshape(f, (self.shape[1], -1))).reshape(np.shape(f))

    def _prepare(self, engine: Engine) -> None:
        check_centers_fit(self.centers, "auto", Dataset(self.centers, np.empty((0, 1))), engine)
        self._basis = engine.basis(self.kernel, self.centers, exact=True)
        self.centers = self._basis.centers

    def _matmat(self, V: Array) -> Array:
        return super()._matmat(self.coefficients(V))

    def _rmatmat(self, U: Array) -> Array:
        return _by_parts(self._basis.whiten, super()._rmatmat(U))


def _points(X: Any, name: str) -> Points:
    return as_points(check_array(X, accept_sparse="csr", input_name=name))


def _by_parts(function: LinearMap, V: Array) -> Array:
    """A real linear map of real or complex columns."""
    if np.iscomplexobj(V):
        return _by_parts(function, V.real) + 1j * _by_parts(function, V.imag)
    return function(np.ascontiguousarray(V, dtype=float))
