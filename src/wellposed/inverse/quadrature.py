"""What a run of conjugate gradients reveals of A's spectrum, through Golub and Kahan's bidiagonal matrix."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import linalg

from wellposed.data.columns import squares
from wellposed.data.rows import Array
from wellposed.inverse.noise import Measure
from wellposed.problems.linear import thin_svd


class Bidiagonal(NamedTuple):
    """R and φ for one column. In Lanczos's basis, iterate t solves R y = φ with φ cut after t entries."""

    diagonal: Array  # (t,)
    upper: Array  # (t − 1,)
    phi: Array  # (t,)
    misfit: float  # ‖A f − g‖² at the last iterate.

    @classmethod
    def of(cls, alpha: Array, rho: Array, misfit: float) -> "Bidiagonal":
        """From the length α of each step, and ρ = ‖A*(g − A f)‖² before it. A stopped run has α = 0."""
        alpha = alpha[alpha > 0]
        rho = rho[: len(alpha)]
        return cls(alpha**-0.5, -np.sqrt(rho[1:] / rho[:-1] / alpha[:-1]), np.sqrt(alpha * rho), misfit)

    def _gram(self) -> tuple[Array, Array]:
        """The two diagonals of R Rᵀ."""
        return self.diagonal**2 + np.append(self.upper**2, 0), self.diagonal[1:] * self.upper

    def _svd(self) -> tuple[Array, Array]:
        """R's singular values and left vectors. The quick way may fail where rounding has repeated values."""
        with suppress(linalg.LinAlgError):
            squared, left = linalg.eigh_tridiagonal(*self._gram())
            if squared[0] > 1e-12 * squared[-1]:  # Smaller squares have lost their digits.
                return np.sqrt(squared), left
        left, values, _ = thin_svd(np.diag(self.diagonal) + np.diag(self.upper, 1))
        return values, left

    def condition(self) -> float:
        """A lower bound on A's condition number."""
        if len(self.diagonal) == 0:
            return 0.0
        values = linalg.eigvalsh_tridiagonal(*self._gram())
        return float(np.sqrt(values[-1] / max(values[0], 1e-32 * values[-1])))

    def quadrature(self) -> tuple[Measure, Array]:
        """The Gauss–Radau rule for g's energy at each singular value, and R's left singular vectors."""
        values, left = self._svd()
        weights = np.append((self.phi @ left) ** 2, self.misfit)
        return Measure(np.append(values, 0.0), weights[:, None]), left

    def nearest_iterate(self, shares_at: Callable[[Array], Array]) -> int:
        """The iterate nearest to the f that fits the given share of the data at each singular value."""
        energies, left = self.quadrature()
        shares = shares_at(energies.values[:-1])
        truncations = np.triu(np.tile(self.phi[:, None], len(self.phi)))
        gaps = truncations - (left @ (shares * (self.phi @ left)))[:, None]
        bands = [np.append(0, self.upper), self.diagonal]
        return 1 + int(squares(linalg.solve_banded((0, 1), bands, gaps)).argmin())
