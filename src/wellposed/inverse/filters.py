"""A linear regularizer's filter, found by running it on a diagonal matrix."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from wellposed.data.rows import Array
from wellposed.inverse.matrices import Matrix
from wellposed.problems.linear import LinearProblem
from wellposed.solvers import Solver
from wellposed.solvers.driver import run


class _Diagonal(Matrix):
    @cached_property
    def svd(self) -> tuple[Array, Array, Array]:
        identity = sparse.eye_array(self.shape[0], format="csr")
        return identity, self.A.diagonal(), identity


def fitted_shares(solver: Solver, eigenvalues: Array, penalties: ArrayLike, n_iter: int) -> Array:
    """The share of the data that is fitted at each eigenvalue (rows), for each penalty (columns)."""
    A = sparse.diags_array(np.sqrt(eigenvalues), format="csr")
    problem = LinearProblem(_Diagonal(A), np.ones((len(eigenvalues), np.size(penalties))), penalties)
    return A @ run(solver, problem, max_iter=n_iter, tol=0.0, counted=True).solution
