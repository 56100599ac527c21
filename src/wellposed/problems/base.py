"""All that a solver knows of a problem."""

from abc import ABC, abstractmethod

import numpy as np

from wellposed.data.rows import Array
from wellposed.engines.base import LinearMap

# A fit that is nearly perfect is judged as if it left this share of the data's energy unexplained.
_LEAST_OBJECTIVE = 1e-8


class Problem(ABC):
    """Minimise ‖A f − g‖² + λ‖f‖² for each column of g, by solving (G + λ) x = rhs.

    In primal form x is f, G = A*A and rhs = A*g. In dual form f = A*x, G = A A* and rhs = g.
    """

    dual: bool
    penalty: Array  # λ for each column.

    @property
    @abstractmethod
    def rhs(self) -> Array: ...

    @property
    @abstractmethod
    def energy(self) -> Array:
        """‖g‖² for each column."""

    @abstractmethod
    def apply(self, V: Array) -> Array:
        """G V."""

    @abstractmethod
    def solve_directly(self) -> Array: ...

    def regularized(self, V: Array) -> Array:
        """(G + λ) V."""
        return self.apply(V) + self.penalty * V

    def residual(self, x: Array) -> Array:
        """rhs − (G + λ) x, in the best arithmetic allowed."""
        return self.rhs - self.regularized(x)

    def objective(self, x: Array, residual: Array) -> Array:
        """An estimate of the least value of the objective, for each column."""
        explained = np.einsum("ij,ij->j", x, self.rhs + residual)
        value = self.penalty * explained if self.dual else self.energy - explained
        return np.maximum(value, _LEAST_OBJECTIVE * self.energy + np.finfo(float).tiny)

    def preconditioner(self, rows: int) -> LinearMap:
        """An approximation of (G + λ)⁻¹, from this many rows of the data."""
        return np.copy

    def rounding_excess(self, x: Array, precondition: LinearMap) -> Array:
        """How much rounding may add to the objective at x, unseen by the solver. Infinite if unknown."""
        return np.full(x.shape[1], np.inf)

    def raise_precision(self) -> bool:
        """Go on in better arithmetic, and say whether there was any."""
        return False
