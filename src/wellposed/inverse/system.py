"""The arguments of `solve` in the solvers' terms: real columns, measured from `start`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from wellposed.data.rows import Array
from wellposed.inverse.data import as_complex, as_real, numbers, refuse_masked
from wellposed.inverse.matrices import as_operator
from wellposed.priors import Prior
from wellposed.problems.linear import Operator
from wellposed.problems.penalized import Norm, Squares


class System:
    """A f = g as `operator` x = `data`, where x is f − start, and a complex row is two real ones."""

    def __init__(self, A: Any, g: ArrayLike, start: ArrayLike | None, n_jobs: int | None) -> None:
        values, self._known = numbers("g", g)
        self.operator = operator = as_operator(A, complex_data=values.dtype.kind == "c", n_jobs=n_jobs)
        self._shape = tuple(operator.shape[axis] // (1 + operator.complex_sides[axis]) for axis in (0, 1))
        self._n_jobs, self._columns, self.is_vector = n_jobs, values.shape[1:], values.ndim == 1
        self._limits: list[Array | None] = [None, None]
        self._start, self.data = None, self._real_columns("g", values, 0)
        if start is not None:
            refuse_masked("start", start)
            self._start = self._real_columns("start", numbers("start", start)[0], 1)
            self.data = self.data - operator.forward(self._start)

    def unknowns(self, x: Array) -> Array:
        """f, in the shape and type that the caller expects."""
        if self._start is not None:
            x = x + self._start
            if any(side is not None for side in self._limits):  # The sum may round past a bound.
                x = np.clip(x, self._limits[0], self._limits[1])
        f = as_complex(x) if self.operator.complex_sides[1] else x
        return f[:, 0] if self.is_vector else f

    def row_weights(self, weights: ArrayLike | None) -> Array | None:
        """Of shape (m, k), with zero where g is masked. None if every row has the weight 1."""
        known = self._known.reshape(self._shape[0], -1)
        if weights is None:
            return None if known.all() else known.astype(float)
        refuse_masked("weights", weights)
        values = numbers("weights", weights)[0]
        if values.shape not in (self._known.shape, known.shape[:1]):
            raise ValueError(f"weights has shape {values.shape}, but g has shape {self._known.shape}.")
        if values.dtype.kind == "c" or (values < 0).any():
            raise ValueError("weights must be real numbers of zero or more.")
        return known * values.astype(float).reshape(len(known), -1)

    def prior(self, prior: Any) -> tuple[Norm, Operator | None]:
        """φ and L, such that R(f) = φ(L f). L is None for the identity."""
        n, is_complex = self._shape[1], self.operator.complex_sides[1]
        if isinstance(prior, str | type):
            raise ValueError(
                f"prior must be an operator, or an object such as TotalVariation(), not {prior!r}."
            )
        L = prior.operator(n, is_complex) if isinstance(prior, Prior) else prior
        if L is not None:
            L = self._transform(L, is_complex)
            is_complex = L.complex_sides[0]
        return prior.norm(is_complex) if isinstance(prior, Prior) else Squares(), L

    def bounds(self, bounds: Any) -> list[Array | None]:
        """The lower and upper bound on x. Each has one row or n, or is None if it binds nowhere."""
        if bounds is None:
            return self._limits
        if hasattr(bounds, "lb"):  # SciPy's Bounds
            bounds = np.squeeze(bounds.lb), np.squeeze(bounds.ub)
        if not isinstance(bounds, tuple | list | np.ndarray) or len(bounds) != 2:
            raise ValueError("bounds must be a pair (lower, upper), such as (0, None).")
        self._limits = lower, upper = [self._limit(bounds[0], -np.inf), self._limit(bounds[1], np.inf)]
        if lower is not None and upper is not None and (crossed := lower > upper).any():
            raise ValueError(f"The lower bound is above the upper one at row {np.argwhere(crossed)[0, 0]}.")
        return [side if side is None or self._start is None else side - self._start for side in self._limits]

    def _limit(self, side: Any, absent: float) -> Array | None:
        refuse_masked("bounds", side)
        values, n = np.asarray(absent if side is None else side), self._shape[1]
        if values.dtype.kind not in "biuf" or np.isnan(values).any() or (values == -absent).any():
            raise ValueError(f"A bound must hold real numbers, or {absent} where there is none.")
        if values.shape not in ((), (n,), (n, *self._columns)):
            raise ValueError(f"A bound has shape {values.shape}, but f has shape {(n, *self._columns)}.")
        if (values == absent).all():
            return None
        if self.operator.complex_sides[1]:
            raise ValueError("bounds need real unknowns. Give A an rmatvec that takes the real part.")
        return values.astype(float).reshape(n if values.ndim else 1, -1)

    def _transform(self, L: Any, is_complex: bool) -> Operator:
        operator = as_operator(L, complex_data=is_complex, n_jobs=self._n_jobs, name="prior")
        if operator.complex_sides[1] and not is_complex:  # As a Fourier transform of real unknowns is.
            operator = as_operator(_on_real_unknowns(operator), name="prior")
        if operator.shape[1] != self.operator.shape[1]:
            raise ValueError(f"prior has shape {np.shape(L)}, but A has {self._shape[1]:,} columns.")
        if not np.isfinite(operator.forward(np.ones((operator.shape[1], 1)))).all():
            raise ValueError("prior contains NaN or infinity.")
        return operator

    def _real_columns(self, name: str, values: Array, axis: int) -> Array:
        if values.shape != (self._shape[axis], *self._columns):
            raise ValueError(f"{name} has shape {values.shape}, which does not fit A of shape {self._shape}.")
        if self.operator.complex_sides[axis]:
            values = as_real(values)
        elif values.dtype.kind == "c" and values.imag.any():
            raise ValueError(f"{name} is complex, but the unknowns are real.")
        return values.real.astype(float, copy=False).reshape(len(values), -1)


def _on_real_unknowns(L: Operator) -> LinearOperator:
    return LinearOperator(
        (L.shape[0] // 2, L.shape[1] // 2),
        matvec=lambda v: as_complex(L.forward(as_real(v))),
        rmatvec=lambda u: L.adjoint(as_real(u))[0::2],
        dtype=complex,
    )
