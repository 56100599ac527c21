"""Preconditioned conjugate gradients, for each column of a block."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from wellposed.data.columns import dots
from wellposed.data.rows import Array
from wellposed.engines.base import LinearMap


class Krylov(NamedTuple):
    """The state of the iteration for H x = b, with preconditioner P."""

    x: Array
    residual: Array
    direction: Array
    rho: Array  # residualᵀ P⁻¹ residual
    alphas: Array  # A row for each step so far.
    betas: Array

    @classmethod
    def begin(cls, x: Array, residual: Array, precondition: LinearMap) -> "Krylov":
        direction, none = precondition(residual), np.empty((0, x.shape[1]))
        return cls(x, residual, direction, dots(residual, direction), none, none)

    def advance(self, apply: LinearMap, precondition: LinearMap) -> "Krylov":
        image = apply(self.direction)
        alpha = ratio(self.rho, dots(self.direction, image))
        residual = self.residual - alpha * image
        preconditioned = precondition(residual)
        rho = dots(residual, preconditioned)
        beta = ratio(rho, self.rho)
        x, direction = self.x + alpha * self.direction, preconditioned + beta * self.direction
        return Krylov(
            x, residual, direction, rho, np.vstack([self.alphas, alpha]), np.vstack([self.betas, beta])
        )

    def least_eigenvalue(self, column: int) -> float:
        """The least eigenvalue of P⁻¹ H that this column has met, from its Lanczos matrix."""
        moved = np.logical_and.accumulate(self.alphas[:, column] > 0)
        alphas, betas = self.alphas[moved, column], self.betas[moved, column][:-1]
        if len(alphas) == 0:
            return np.inf
        diagonal = 1 / alphas + np.append(0, betas / alphas[:-1])
        return eigvalsh_tridiagonal(diagonal, np.sqrt(betas) / alphas[:-1], "i", (0, 0))[0]


def ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient, or zero for a column that has nothing left to solve."""
    return np.divide(
        numerator, denominator, out=np.zeros_like(numerator), where=(denominator > 0) & (numerator > 0)
    )
