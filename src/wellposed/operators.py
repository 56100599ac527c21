"""Kernel matrices and the sampling operator, as SciPy operators that never store an n × M matrix."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse.linalg import LinearOperator
from sklearn.utils import check_array

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array, Points, as_points
from wellposed.engines import select_engine
from wellposed.engines.base import LinearMap
from wellposed.engines.failures import with_fallback
from wellposed.fitting.memory import check_centers_fit
from wellposed.kernels import Kernel, as_kernel
from wellposed.parameters import on_host
from wellposed.solvers import Falkon

__all__ = ["KernelOperator", "SamplingOperator"]


class KernelOperator(LinearOperator):
    """The matrix of k(x, z) for the rows x of X and z of `centers`, which are X itself if not given."""

    def __init__(
        self, kernel: Kernel, X: Any, centers: Any = None, *, device: str = "auto", n_jobs: int | None = None
    ) -> None:
        X = _points(X, "X")
        kernel = as_kernel(kernel, X.shape[1])
        self.kernel, self.centers = kernel, X if centers is None else _points(centers, "centers")
        kernel.check_features(X.shape[1])
        work = X.shape[0] * self.centers.shape[0] * (10 + X.shape[1])
        self._engine, self._may_fall_back = select_engine(device, work=work, n_jobs=n_jobs), device == "auto"
        self._place(X, self._build)

    def at(self, X: Any) -> Self:
        """The operator that evaluates the same functions at other points."""
        other = copy.copy(self)
        other._place(_points(X, "X"), other._build_matrix)
        return other

    def _place(self, X: Points, build: Callable[[], None]) -> None:
        if X.shape[1] != self.centers.shape[1]:
            raise ValueError(f"X has {X.shape[1]} features, but the centres have {self.centers.shape[1]}.")
        self._X = X
        with_fallback(build, self._move_to_cpu if self._may_fall_back else None)
        super().__init__(np.float64, self._matrix.shape)

    def _build(self) -> None:
        """Make all that the engine holds for this operator."""
        self._build_matrix()

    def _build_matrix(self) -> None:
        self._matrix = self._engine.matrix(self.kernel, self._X, self.centers)

    def _move_to_cpu(self) -> None:
        self._engine = self._engine.host
        self._build()

    def _apply(self, function: LinearMap, V: Array) -> Array:
        """A real linear map of real or complex columns. It must look up what `_build` makes on each call."""
        if np.iscomplexobj(V):
            return self._apply(function, V.real) + 1j * self._apply(function, V.imag)
        attempt = partial(function, np.ascontiguousarray(V, dtype=float))

        def on_cpu() -> Array:
            self._move_to_cpu()
            return attempt()

        return with_fallback(attempt, on_cpu if self._may_fall_back else None)

    def _matmat(self, V: Array) -> Array:
        return self._apply(lambda V: self._matrix.product(V), V)

    def _rmatmat(self, U: Array) -> Array:
        return self._apply(lambda U: self._matrix.adjoint(U), U)

    def _rmatvec(self, u: Array) -> Array:
        return self._rmatmat(u.reshape(-1, 1))


class SamplingOperator(KernelOperator):
    """(S f)ᵢ = f(xᵢ), for f in the span of k(z, ·) over the centres z.

    f is given by its coordinates in an orthonormal basis, so that their Euclidean norm is the norm of f.
    `S.H @ y` is then Σ yᵢ k(xᵢ, ·), projected on the span. Centres that others make redundant are dropped.
    """

    def coefficients(self, f: Array) -> Array:
        """The c with f = Σ cⱼ k(centersⱼ, ·)."""
        F = np.reshape(f, (self.shape[1], -1))
        return self._apply(lambda F: self._basis.coefficients(F), F).reshape(np.shape(f))

    def _build(self) -> None:
        check_centers_fit(self.centers.shape[0], Falkon(), Dataset.unlabeled(self.centers), self._engine)
        # An operator that moves to the CPU keeps the centres that it has, and so its shape.
        kept = np.arange(self.centers.shape[0]) if hasattr(self, "_basis") else None
        self._basis = self._engine.basis(self.kernel, self.centers, exact=True, kept=kept)
        self.centers = self._basis.centers
        self._build_matrix()

    def _matmat(self, V: Array) -> Array:
        return self._apply(lambda V: self._matrix.product(self._basis.coefficients(V)), V)

    def _rmatmat(self, U: Array) -> Array:
        return self._apply(lambda U: self._basis.whiten(self._matrix.adjoint(U)), U)


def _points(X: Any, name: str) -> Points:
    return as_points(check_array(on_host(X), accept_sparse="csr", input_name=name))
