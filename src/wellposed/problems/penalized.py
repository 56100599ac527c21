"""A linear inverse problem with any convex prior, and with bounds."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from wellposed.data.columns import dots, squares
from wellposed.data.rows import Array
from wellposed.engines.base import LinearMap
from wellposed.problems.linear import LinearProblem, Operator


class Norm(ABC):
    """A convex function φ of each column. In the methods it has the weight μ > 0."""

    is_quadratic = False

    @abstractmethod
    def value(self, z: Array) -> Array: ...

    @abstractmethod
    def shrink(self, z: Array, mu: Array) -> None:
        """Replace z by the u that minimises ½‖u − z‖² + μ φ(u)."""

    @abstractmethod
    def shrink_dual(self, p: Array, mu: Array, step: Array) -> None:
        """Replace p by the q that minimises ½‖q − p‖² + step · (μ φ)*(q), where * is the convex conjugate."""

    @abstractmethod
    def gap(self, z: Array, p: Array, mu: Array) -> Array:
        """μ φ(z) + (μ φ)*(p) − ⟨z, p⟩, which is zero if p is a slope of μ φ at z."""


class Squares(Norm):
    """φ(z) = ‖z‖²."""

    is_quadratic = True

    def value(self, z: Array) -> Array:
        return squares(z)

    def shrink(self, z: Array, mu: Array) -> None:
        z *= 1 / (1 + 2 * mu)

    def shrink_dual(self, p: Array, mu: Array, step: Array) -> None:
        p *= 2 * mu / (2 * mu + step)

    def gap(self, z: Array, p: Array, mu: Array) -> Array:
        return squares(2 * mu * z - p) / (4 * mu)


@dataclass(frozen=True)
class Magnitudes(Norm):
    """φ(z) = Σᵢ ‖zᵢ‖, where zᵢ has an entry from each of z's equal blocks. A complex entry takes two rows."""

    n_blocks: int
    is_complex: bool

    def value(self, z: Array) -> Array:
        return self._magnitudes(z)[1].sum(axis=(0, 1))

    def shrink(self, z: Array, mu: Array) -> None:
        groups, sizes = self._magnitudes(z)
        groups *= 1 - mu / np.maximum(sizes, mu, out=sizes)

    def shrink_dual(self, p: Array, mu: Array, step: Array) -> None:
        groups, sizes = self._magnitudes(p)
        groups *= np.divide(mu, np.maximum(sizes, mu, out=sizes), out=sizes)

    def gap(self, z: Array, p: Array, mu: Array) -> Array:
        return mu * self.value(z) - dots(z, p)

    def _magnitudes(self, z: Array) -> tuple[Array, Array]:
        """A view of z as (blocks, entries, parts, columns), and magnitudes of shape (entries, 1, columns)."""
        groups = z.reshape(self.n_blocks, -1, 1 + self.is_complex, z.shape[1])
        sizes = np.einsum("bipk,bipk->ik", groups, groups)[:, None]
        return groups, np.sqrt(sizes, out=sizes)


@dataclass(frozen=True)
class PenalizedProblem:
    """Minimise ‖A f − g‖² + λ φ(L f) with lower ≤ f ≤ upper, for each column of g."""

    data: LinearProblem  # A, g and λ.
    norm: Norm
    transform: Operator | None  # L, unless it is the identity.
    # Each has one row or n, and one column or k. None stands for no bound.
    lower: Array | None = None
    upper: Array | None = None
    # Whether the columns are perturbed copies of the first, which must all take the same steps.
    copies: bool = False

    @property
    def layout(self) -> Array:
        return self.data.layout

    @property
    def is_bounded(self) -> bool:
        return self.lower is not None or self.upper is not None

    @property
    def is_least_squares(self) -> bool:
        return not self.is_bounded and self.norm.is_quadratic

    @property
    def is_plain(self) -> bool:
        """Whether it is just `data`, with the penalty λ‖f‖²."""
        return self.is_least_squares and self.transform is None

    def replace(self, **changes: Any) -> "PenalizedProblem":
        return dataclasses.replace(self, **changes)

    def with_penalty(self, penalty: float) -> "PenalizedProblem":
        return self.replace(data=self.data.with_penalty(penalty))

    def columns(self, which: Array) -> "PenalizedProblem":
        lower, upper = (
            side if side is None or side.shape[1] == 1 else side[:, which]
            for side in (self.lower, self.upper)
        )
        return self.replace(data=self.data.columns(which), lower=lower, upper=upper)

    def clip(self, x: Array) -> None:
        """Move x into the bounds, in place."""
        if self.lower is not None:
            np.maximum(x, self.lower, out=x)
        if self.upper is not None:
            np.minimum(x, self.upper, out=x)

    def prior(self, x: Array) -> Array:
        """φ(L x) for each column."""
        return self.norm.value(x if self.transform is None else self.transform.forward(x))

    def stacked(self, start: Array | None) -> tuple[LinearProblem, LinearMap]:
        """If it `is_least_squares`: [A; √λ L] f = [g; 0], posed from `start`, and the map back to f.

        All columns must have the same λ.
        """
        A, L, penalty = self.data.operator, self.transform, self.data.penalty[0]
        assert L is not None
        stack, g = _Stack(A, L, penalty**0.5), np.pad(self.data.g, ((0, L.shape[0]), (0, 0)))
        origin = np.zeros(1) if start is None else start
        residual = g if start is None else g - stack.forward(start)
        if (M := L.preconditioner(penalty / A.gain)) is None:
            return LinearProblem(stack, residual, 0.0, self.data.seed), lambda x: origin + x
        return LinearProblem(
            _Product(stack, M), residual, 0.0, self.data.seed
        ), lambda x: origin + M.forward(x)


class _Stack(Operator):
    """A above a multiple of L."""

    def __init__(self, A: Operator, L: Operator, scale: float) -> None:
        self._A, self._L, self._scale = A, L, scale
        self.shape, self.entries = (A.shape[0] + L.shape[0], A.shape[1]), A.entries + L.entries

    def forward(self, V: Array) -> Array:
        return np.concatenate([self._A.forward(V), self._L.forward(self._scale * V)])

    def adjoint(self, U: Array) -> Array:
        m = self._A.shape[0]
        return self._A.adjoint(U[:m]) + self._scale * self._L.adjoint(U[m:])


class _Product(Operator):
    """A times a square M."""

    def __init__(self, A: Operator, M: Operator) -> None:
        self._A, self._M, self.shape, self.entries = A, M, A.shape, A.entries

    def forward(self, V: Array) -> Array:
        return self._A.forward(self._M.forward(V))

    def adjoint(self, U: Array) -> Array:
        return self._M.adjoint(self._A.adjoint(U))
