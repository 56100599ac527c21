"""Any linear inverse problem A f = g, in primal form."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from wellposed.data.columns import squares
from wellposed.data.rows import Array, Points
from wellposed.memory import NotEnoughMemory, available_memory, format_size
from wellposed.problems.base import Eigensystem, Problem

# A misfit below this share of ‖g‖² has lost too many digits to be taken from the normal equations.
_CANCELLED = 1e-8


def thin_svd(A: Array) -> tuple[Array, Array, Array]:
    try:
        return linalg.svd(A, full_matrices=False)
    except linalg.LinAlgError:  # Divide and conquer can fail on clustered values. QR iteration is slower.
        return linalg.svd(A, full_matrices=False, lapack_driver="gesvd")


class Operator(ABC):
    """A real matrix A, applied to blocks of columns."""

    shape: tuple[int, int]
    entries = 0  # How many are stored.
    # Whether g, and whether f, are complex. Their real and imaginary parts then take rows in turn.
    complex_sides = (False, False)

    @abstractmethod
    def forward(self, V: Array) -> Array: ...

    @abstractmethod
    def adjoint(self, U: Array) -> Array: ...

    def dense(self) -> Array:
        m, n = self.shape
        return self.forward(np.eye(n)) if n <= m else self.adjoint(np.eye(m)).T

    def descend(self, direction: Array, errors: Array, step_for: Callable[[Array], Any]) -> tuple[Any, Array]:
        """Take a step times A · direction from `errors`, in place. Gives the step, and A* of what is left.

        `step_for` chooses the step from A · direction. One column may come as a vector.
        """
        image = self.forward(direction)
        image *= (step := step_for(image))
        errors -= image
        return step, self.adjoint(errors)

    def rows(self) -> Points:
        raise ValueError(
            "Stochastic gradients need the rows of A, which a LinearOperator does not give. "
            "Pass a dense or sparse matrix, or use ConjugateGradient."
        )

    @cached_property
    def gain(self) -> float:
        """About ‖A‖², from three steps of the power method. It is 1 for an A that is zero."""
        v = np.random.default_rng(0).uniform(-1, 2, (self.shape[1], 1))
        for _ in range(3):
            v = self.adjoint(self.forward(v / (math.sqrt(squares(v)[0]) or 1.0)))
        return math.sqrt(squares(v)[0]) or 1.0

    def preconditioner(self, weight: float) -> "Operator | None":
        """An M for which M* (I + weight · A*A) M is near the identity, if one is known and worth its cost."""
        return None

    @property
    def svd_cost(self) -> int:
        """In proportion to the time of the SVD."""
        return math.prod(self.shape) * min(self.shape)

    @property
    def svd_bytes(self) -> int:
        return 8 * (3 * math.prod(self.shape) + 5 * min(self.shape) ** 2)

    def svd_fits(self) -> bool:
        return self.svd_bytes <= 2**24 or self.svd_bytes <= available_memory()

    @property
    def is_factorized(self) -> bool:
        return "svd" in vars(self)

    @cached_property
    def svd(self) -> tuple[Array, Array, Array]:
        """U, s and V, without the singular values that are rounding error."""
        if not self.svd_fits():
            (m, n), free = self.shape, available_memory()
            raise NotEnoughMemory(
                f"The SVD of a {m:,} × {n:,} matrix needs {format_size(self.svd_bytes)}, but "
                f"{format_size(free)} is available. Use ConjugateGradient, which needs only products."
            )
        U, s, Vt = thin_svd(self.dense())
        rank = np.count_nonzero(s > math.sqrt(max(self.shape)) * np.finfo(float).eps * s[0])
        return U[:, :rank], s[:rank], Vt[:rank].T


class LinearProblem(Problem):
    dual = False

    def __init__(
        self, operator: Operator, g: Array, penalty: ArrayLike, seed: int = 0, is_residual: bool = False
    ) -> None:
        """g `is_residual` if it is what a guess of f leaves of the data."""
        self.operator, self.g, self.seed, self.is_residual = operator, g, seed, is_residual
        self.penalty = np.broadcast_to(np.asarray(penalty, dtype=float), g.shape[1])

    def columns(self, which: Array) -> "LinearProblem":
        return LinearProblem(
            self.operator, self.g[:, which], self.penalty[which], self.seed, self.is_residual
        )

    def with_penalty(self, penalty: ArrayLike) -> "LinearProblem":
        return LinearProblem(self.operator, self.g, penalty, self.seed, self.is_residual)

    def with_system(self, operator: Operator, g: Array) -> "LinearProblem":
        return LinearProblem(operator, g, self.penalty, self.seed, self.is_residual)

    @property
    def units(self) -> Array:
        """The weights that turn each column's misfit into the mean squared error of them all."""
        return np.full(self.g.shape[1], 1 / self.g.size)

    @cached_property
    def rhs(self) -> Array:
        rhs = self.operator.adjoint(self.g)
        if not np.isfinite(rhs).all():
            raise ValueError("A contains NaN or infinity, or its products overflow.")
        return rhs

    @cached_property
    def energy(self) -> Array:
        return squares(self.g)

    def apply(self, V: Array) -> Array:
        return self.operator.adjoint(self.operator.forward(V))

    def misfit(self, x: Array, residual: Array) -> Array:
        quick = super().misfit(x, residual)
        return quick if np.all(quick >= _CANCELLED * self.energy) else self.exact_misfit(x)

    def exact_misfit(self, x: Array) -> Array:
        errors = self.g - self.operator.forward(x)
        return squares(errors)

    def eigensystem(self, least: float = 0.0) -> Eigensystem:
        U, s, V = self.operator.svd
        return Eigensystem(s**2, V, s[:, None] * (U.T @ self.g))

    def solve_directly(self) -> Array:
        values, vectors, rhs = self.eigensystem()
        return vectors @ (rhs / (values[:, None] + self.penalty))
