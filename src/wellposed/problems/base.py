"""All that a solver knows of a problem."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from wellposed.data.columns import dots, squares
from wellposed.data.rows import Array
from wellposed.engines.base import LinearMap
from wellposed.engines.cpu.symmetric import eigenpairs
from wellposed.parameters import named_rng

# A fit that is nearly perfect is judged as if it left this share of the data's energy unexplained.
_LEAST_OBJECTIVE = 1e-8


class Eigensystem(NamedTuple):
    """G = vectors · diag(values) · vectorsᵀ, without the directions that rounding cannot tell from null."""

    values: Array
    vectors: Array
    rhs: Array  # In the basis of the vectors.

    @classmethod
    def of(cls, G: Array, rhs: Array, least: float = 0.0) -> "Eigensystem":
        """G is overwritten."""
        values, vectors = eigenpairs(G, np.finfo(float).eps, least)
        return cls(values, vectors, vectors.T @ rhs)


class Resolvent(NamedTuple):
    inverse: LinearMap  # (G + λ)⁻¹
    rhs: Array  # Without any part that the inverse leaves out.


class Origin(NamedTuple):
    """The x at which an iteration begins, with its residual and the objective's value there."""

    x: Array
    residual: Array
    objective: Array


class Problem(ABC):
    """Minimise ‖A f − g‖² + λ‖f‖² for each column of g, by solving (G + λ) x = rhs.

    In primal form x is f, G = A*A and rhs = A*g. In dual form f = A*x, G = A A* and rhs = g.

    A problem never changes. Where a solver needs another origin or better arithmetic, it gets a new one.
    """

    dual: bool
    penalty: Array  # λ for each column.
    seed: int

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

    @abstractmethod
    def eigensystem(self, least: float = 0.0) -> Eigensystem:
        """It may leave out the eigenvalues below `least`."""

    def resolvent(self) -> Resolvent:
        values, vectors, rhs = self.eigensystem()
        return Resolvent(
            lambda B: vectors @ (vectors.T @ B / (values[:, None] + self.penalty)), vectors @ rhs
        )

    @cached_property
    def rhs_squares(self) -> Array:
        return squares(self.rhs)

    @cached_property
    def origin(self) -> Origin:
        return Origin(np.zeros_like(self.rhs), self.rhs, self.energy)

    def rounding(self, largest: Array) -> Array:
        """The relative error of `apply`, roughly, if this is G's largest eigenvalue."""
        return np.full_like(largest, 1e-14)

    @property
    def noise(self) -> float:
        """An eigenvalue of G below this may be all rounding error, as when centring leaves nothing of K."""
        return 0.0

    @property
    def layout(self) -> Array:
        """Indices of the retained centres, to which x's rows belong. A checkpoint must match them."""
        return np.empty(0, int)

    def rng(self, purpose: str) -> np.random.Generator:
        return named_rng(self.seed, purpose)

    def misfit(self, x: Array, residual: Array) -> Array:
        """‖A f − g‖² for each column."""
        unpenalized = residual + self.penalty * x
        if self.dual:
            return squares(unpenalized)
        return np.maximum(self.energy - dots(x, self.rhs + unpenalized), 0)

    def regularized(self, V: Array) -> Array:
        """(G + λ) V."""
        return self.apply(V) + self.penalty * V

    def residual(self, x: Array) -> Array:
        """rhs − (G + λ) x, in the best arithmetic allowed."""
        return self.rhs - self.regularized(x)

    def objective(self, x: Array, residual: Array) -> Array:
        """An estimate of the least value of the objective, for each column."""
        origin = self.origin
        gained = dots(x - origin.x, origin.residual + residual)
        value = self.penalty * gained if self.dual else origin.objective - gained
        return np.maximum(value, _LEAST_OBJECTIVE * self.energy + np.finfo(float).tiny)

    def preconditioned(self, rows: int, *, head_start: bool = False) -> tuple[Self, LinearMap]:
        """The problem to iterate on, and an approximation of (G + λ)⁻¹ from this many rows of the data.

        With `head_start`, that problem's origin may be the solution for those rows.
        """
        return self, np.copy

    def refined(self, x: Array) -> tuple[Self, Array]:
        """`residual`, and the problem to go on with, which has mended any rounding that the pass revealed."""
        return self, self.residual(x)

    def rounding_excess(self, x: Array, precondition: LinearMap) -> Array:
        """How much rounding may add to the objective at x, unseen by the solver. Infinite if unknown."""
        return np.full(x.shape[1], np.inf)

    @property
    def refines(self) -> bool:
        """Whether `residual` works in better arithmetic than `apply`."""
        return False

    @property
    def least_eigenvalue_bound(self) -> float:
        """An automatic step size takes G's largest eigenvalue to be at least this."""
        return 0.0

    def in_float64(self) -> Self:
        """The same problem, with `apply` as accurate as `residual`."""
        return self
