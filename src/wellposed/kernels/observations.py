"""The kernel between functionals, Lᵢ Lⱼ′ k, where L acts on the kernel's first point and L′ on its second."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from wellposed.data.functionals import Functionals
from wellposed.data.rows import Array, Points, as_points, slices
from wellposed.data.stencils import Stencil, stencils_of
from wellposed.kernels.derivatives import AnchoredStencil, Pairing
from wellposed.kernels.forms import Form

# The pairs of slots that are evaluated at once.
_HELD_ENTRIES = 2**21
# A diagonal is read from square blocks of about this many terms, which cost as much as preparing them.
_DIAGONAL_TERMS = 256


class AnchoredFunctionals:
    """A kernel with fixed centres Z, which are functionals or points. It evaluates blocks in float64."""

    def __init__(self, kernel: Any, Z: Functionals | Points) -> None:
        self.kernel, self.count, self.stencils = kernel, Z.shape[0], stencils_of(Z)
        self._anchored: dict[Stencil, AnchoredStencil] = {}

    @cached_property
    def form(self) -> Form:
        if not self.kernel.has_formula:
            raise ValueError(
                f"Derivatives need a built-in kernel, or sums and products of them, not {self.kernel!r}."
            )
        return Form(self.kernel.trace)

    def pairing(self, rows: Stencil, centers: Stencil) -> Pairing:
        if centers not in self._anchored:
            self._anchored[centers] = AnchoredStencil(self.form, centers)
        return Pairing(rows, self._anchored[centers])

    def between(self, rows: Stencil, centers: Stencil) -> Array:
        """The rows' slots × the centres' slots."""
        if rows.word or centers.word or self.kernel.has_formula:
            return self.pairing(rows, centers).evaluate()
        return self.kernel(rows.points, centers.points)

    def evaluate(
        self, X: Functionals | Points, between: Callable[[Stencil, Stencil], Array] | None = None
    ) -> Array:
        """The rows of X × the centres. `between` may take the place of the method of that name."""
        between, K = between or self.between, None
        for centers in self.stencils:
            by_slot = None
            for rows in stencils_of(X):
                parts = slices(len(rows.points), 1 + _HELD_ENTRIES // (rows.depth * centers.n_slots))
                blocks = [between(rows.at(points), centers) for points in parts]
                by_slot = _add(by_slot, rows.to_rows(blocks[0] if len(blocks) == 1 else np.vstack(blocks)))
            if by_slot is not None:
                K = _add(K, centers.to_rows(by_slot.T).T)
        return np.zeros((X.shape[0], self.count)) if K is None else K


def _add(total: Array | None, part: Array) -> Array:
    return part if total is None else np.add(total, part, out=total)


def slots_per_row(X: Functionals | Points) -> int:
    """About the most that a row has. It bounds how many rows can be evaluated at once."""
    return int(np.diff(X.weights.indptr).max(initial=1)) if isinstance(X, Functionals) else 1


def gram(kernel: Any, A: Any, B: Any = None) -> Array:
    A, B = (X if isinstance(X, Functionals) else as_points(X) for X in (A, A if B is None else B))
    if A.shape[1] != B.shape[1]:
        raise ValueError(f"The points have {A.shape[1]} and {B.shape[1]} features; they must agree.")
    kernel.check_features(A.shape[1])
    anchored, K = AnchoredFunctionals(kernel, B), np.empty((A.shape[0], B.shape[0]))
    width = slots_per_row(A) * sum(stencil.n_slots for stencil in anchored.stencils)
    for rows in slices(len(K), 1 + _HELD_ENTRIES // (1 + width)):
        K[rows] = anchored.evaluate(A[rows])
    return K


def gram_diagonal(kernel: Any, X: Functionals) -> Array:
    parts = slices(len(X), 1 + _DIAGONAL_TERMS // slots_per_row(X))
    return np.concatenate([gram(kernel, X[rows]).diagonal() for rows in parts])
