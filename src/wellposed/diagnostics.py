"""How ill-posed a problem is, and what a regularizer does about it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from wellposed.data.rows import Array, as_points
from wellposed.inverse.data import as_real, numbers, refuse_masked
from wellposed.inverse.filters import fitted_shares
from wellposed.inverse.matrices import as_operator, weigh_rows
from wellposed.kernels import Kernel
from wellposed.parameters import check_count, check_positive
from wellposed.problems.base import Eigensystem
from wellposed.solvers import Solver

__all__ = ["Spectrum", "filter_factors", "kernel_spectrum", "spectrum"]


@dataclass(eq=False)
class Spectrum:
    eigenvalues: Array  # Of A*A or K/n, descending: the scale on which a penalty acts.
    coefficients: Array | None = None  # The size of the data along each eigenvector.

    @property
    def singular_values(self) -> Array:
        return np.sqrt(self.eigenvalues)

    def effective_dimension(self, penalty: ArrayLike) -> Array:
        """Σ σ / (σ + λ): about how many directions a penalty leaves free."""
        return np.sum(self.eigenvalues / (self.eigenvalues + np.asarray(penalty)[..., None]), axis=-1)


def spectrum(A: Any, g: ArrayLike | None = None) -> Spectrum:
    """The spectrum of a matrix or LinearOperator, from a dense SVD. A complex one has each value twice.

    A row that is masked in any column of g is left out.
    """
    operator = as_operator(A, complex_data=np.iscomplexobj(g))  # type: ignore[arg-type]
    if g is None:
        return Spectrum(operator.svd[1] ** 2)
    data, known = _columns("g", g, np.shape(A)[0])
    operator, data = weigh_rows(operator, as_real(data) if operator.complex_sides[0] else data, known)
    U, s, _ = operator.svd
    return Spectrum(s**2, np.linalg.norm(U.T @ data, axis=1))


def kernel_spectrum(
    kernel: Kernel, X: Any, y: ArrayLike | None = None, *, max_rows: int = 2000, random_state: int = 0
) -> Spectrum:
    """The spectrum of K/n, estimated from at most `max_rows` random rows, of those where y has no mask."""
    if not callable(kernel):
        raise ValueError(f"kernel must be an object such as Gaussian(), not {kernel!r}.")
    check_count("max_rows", max_rows)
    refuse_masked("X", X)
    X = as_points(check_array(X, accept_sparse="csr"))
    targets, known = _columns("y", np.zeros(X.shape[0]) if y is None else y, X.shape[0])
    rows = np.sort(np.random.default_rng(random_state).permutation(np.flatnonzero(known))[:max_rows])
    values, _, along = Eigensystem.of(kernel(X[rows]) / len(rows), targets[rows] / np.sqrt(len(rows)))
    return Spectrum(values[::-1], None if y is None else np.linalg.norm(along, axis=1)[::-1])


def filter_factors(solver: Solver, eigenvalues: ArrayLike, *, penalty: float = 0.0, n_iter: int = 1) -> Array:
    """The share of the data that a solver fits along an eigenvector with each eigenvalue."""
    if not isinstance(solver, Solver):
        raise ValueError(f"solver must be an object such as Landweber(), not {solver!r}.")
    if not solver.has_filter:
        raise ValueError(f"{type(solver).__name__} has no filter of its own: its steps depend on the data.")
    check_positive("penalty", penalty, or_zero=True)
    check_count("n_iter", n_iter)
    refuse_masked("eigenvalues", eigenvalues)
    values = np.asarray(eigenvalues, dtype=float)
    if values.ndim != 1 or not np.all((values > 0) & (values < np.inf)):
        raise ValueError("eigenvalues must be a vector of finite numbers above zero.")
    return fitted_shares(solver, values, penalty, n_iter)[:, 0]


def _columns(name: str, values: ArrayLike, n_rows: int) -> tuple[Array, Array]:
    """The values as columns, and whether each row is free of masks."""
    array, known = numbers(name, values)
    if len(array) != n_rows:
        raise ValueError(f"{name} has shape {array.shape}, but there are {n_rows} rows.")
    if not (complete := known.reshape(n_rows, -1).all(axis=1)).any():
        raise ValueError(f"Every row of {name} has a masked entry. Pass its columns one at a time.")
    return array.reshape(n_rows, -1), np.asarray(complete)
